// A sweep's jobs in order, and its best one.

import { html } from "../dom.js";
import { count, plural } from "../format.js";
import { askToUseModel } from "../job/go_on.js";
import { formatOf, inSentence } from "../metrics.js";
import { isActive, titleOf } from "../status.js";
import { button, card, notice, prose } from "../widgets.js";

/** A job goes by the values that the grid gave it. Its name has them behind the sweep's. */
export function nameInSweep(sweep, job) {
  const prefix = `${sweep.name}: `;
  return sweep.name && job.name?.startsWith(prefix) ? job.name.slice(prefix.length) : titleOf(job);
}

/** "Train longer" changes a job's config, but not its name or the other jobs. */
function plannedEpochs(sweep, job, jobs) {
  const swept = nameInSweep(sweep, job).match(/(?:^|, )epochs=(\d+)/);
  return swept ? Number(swept[1]) : Math.min(...jobs.map(({ config }) => config.epochs));
}

function trainedLonger(sweep, best, jobs) {
  const planned = plannedEpochs(sweep, best, jobs);
  if (!best.result || best.result.epoch <= planned) return null;
  const held = `Its model is from epoch ${count(best.result.epoch)}`;
  return notice("warning", `This job was trained longer. ${held}, and the sweep gave it ${plural(planned, "epoch")}.`);
}

/** A job is ranked by its model's figure. An evaluation has no model, and goes by its own. */
function rankedFigure(job, { name }) {
  return (job.result?.metrics ?? (job.status === "succeeded" ? job.metrics : {}))[name];
}

/** The jobs that have a rank come first, and then the rest as they were made. */
export function ranked(sweep, jobs) {
  const order = [...sweep.ranked_job_ids, ...sweep.job_ids];
  return jobs.toSorted((one, other) => order.indexOf(one.id) - order.indexOf(other.id));
}

function noBest(sweep) {
  if (sweep.unranked_reason) return card("No best job", prose(sweep.unranked_reason));
  if (isActive(sweep)) return null;
  const cause = sweep.counts.succeeded ? "Its jobs have no figure to rank them by." : "None of its jobs has succeeded.";
  return card("No best job", cause);
}

/** Says how the best job was chosen among those with the same figure. */
function tie({ ranked_by: metric, tie_breaker: loss }, best, jobs) {
  const equals = jobs.filter((job) => job !== best && rankedFigure(job, metric) === rankedFigure(best, metric)).length;
  const reason = loss ? "but no lower loss" : "and this one comes first in the grid";
  return equals > 0 && `. ${plural(equals, "other job has", "other jobs have")} the same, ${reason}.`;
}

function verdict(sweep, best, jobs) {
  const metric = sweep.ranked_by;
  const value = formatOf(metric)(rankedFigure(best, metric));
  const rows = metric.name.startsWith("val_") ? "validation " : "";
  const extreme = metric.better === "higher" ? "highest" : "lowest";
  return html("p", `The ${extreme} ${rows}${inSentence(metric)}: `, html("b", value), tie(sweep, best, jobs));
}

export function bestCard(sweep, best, jobs) {
  if (!best) return noBest(sweep);
  const warnings = best.warnings.filter(({ about }) => about === "result");
  const buttons = html(
    "div.buttons",
    best.result && button("Use this model", () => askToUseModel(best)),
    html("a.button.primary", { href: `#/jobs/${best.id}` }, "Open the job"),
  );
  const about = html("div", html("strong", nameInSweep(sweep, best)), verdict(sweep, best, jobs));
  return card(
    isActive(sweep) ? "Best so far" : "Best job",
    null,
    html("div.best", about, buttons),
    trainedLonger(sweep, best, jobs),
    warnings.map(({ detail }) => notice("warning", detail)),
  );
}

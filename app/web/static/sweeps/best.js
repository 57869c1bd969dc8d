// A sweep's jobs in order, and its best one.

import { settingText } from "../compare/settings.js";
import { valueAt } from "../config.js";
import { html } from "../dom.js";
import { plural } from "../format.js";
import { askToUseModel } from "../job/go_on.js";
import { formatOf, inSentence } from "../metrics.js";
import { isActive, titleOf } from "../status.js";
import { button, card, notice, prose } from "../widgets.js";

/** A job goes by what the grid gave it, which is all that sets it apart. */
export function nameInSweep({ grid }, job) {
  const setting = (path) => `${path}=${settingText(valueAt(job.requested_config, path))}`;
  return Object.keys(grid).map(setting).join(", ") || titleOf(job);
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

function verdict(metric, best, jobs) {
  const value = rankedFigure(best, metric);
  const equals = jobs.filter((job) => job !== best && rankedFigure(job, metric) === value).length;
  const rows = metric.name.startsWith("val_") ? "validation " : "";
  const extreme = metric.better === "higher" ? "highest" : "lowest";
  const tie = equals > 0 && `. ${plural(equals, "other job has", "other jobs have")} the same.`;
  return html("p", `The ${extreme} ${rows}${inSentence(metric)}: `, html("b", formatOf(metric)(value)), tie);
}

export function bestCard(sweep, best, jobs) {
  if (!best) return noBest(sweep);
  const warnings = best.warnings.filter(({ about }) => about === "result");
  const buttons = html(
    "div.buttons",
    best.result && button("Use this model", () => askToUseModel(best)),
    html("a.button.primary", { href: `#/jobs/${best.id}` }, "Open the job"),
  );
  const about = html("div", html("strong", nameInSweep(sweep, best)), verdict(sweep.ranked_by, best, jobs));
  return card(
    isActive(sweep) ? "Best so far" : "Best job",
    null,
    html("div.best", about, buttons),
    warnings.map(({ detail }) => notice("warning", detail)),
  );
}

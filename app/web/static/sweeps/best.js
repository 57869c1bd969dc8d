// A sweep's jobs in order, and its best one.

import { settingText } from "../compare/settings.js";
import { html } from "../dom.js";
import { askToUseModel } from "../job/go_on.js";
import { formatOf, inSentence } from "../metrics.js";
import { isActive, titleOf } from "../status.js";
import { button, card, prose } from "../widgets.js";

const valueAt = (config, path) => path.split(".").reduce((group, key) => group?.[key], config);

/** A job goes by what the grid gave it, which is all that sets it apart. */
export function nameInSweep({ grid }, job) {
  const setting = (path) => `${path} = ${settingText(valueAt(job.requested_config, path))}`;
  return Object.keys(grid).map(setting).join(", ") || titleOf(job);
}

/** A job is ranked by its model's figure. An evaluation has no model, and goes by its own. */
function rankedFigure(job, { name }) {
  return (job.result?.metrics ?? (job.status === "succeeded" ? job.metrics : {}))[name];
}

/** The best comes first, then the others that have a figure, then the rest as they were made. */
export function ranked({ job_ids: ids, ranked_by: metric, best_job_id: bestId }, jobs) {
  const made = jobs.toSorted((one, other) => ids.indexOf(one.id) - ids.indexOf(other.id));
  if (!metric) return made;
  const sign = metric.better === "higher" ? -1 : 1;
  const rank = (job) => {
    if (job.id === bestId) return -Number.MAX_VALUE;
    const value = rankedFigure(job, metric);
    return value == null ? Number.MAX_VALUE : sign * value;
  };
  return made.toSorted((one, other) => Math.sign(rank(one) - rank(other)));
}

function noBest(sweep) {
  if (sweep.unranked_reason) return card("No best job", prose(sweep.unranked_reason));
  if (isActive(sweep)) return null;
  const cause = sweep.counts.succeeded ? "Its jobs have no figure to rank them by." : "None of its jobs has succeeded.";
  return card("No best job", cause);
}

export function bestCard(sweep, best) {
  if (!best) return noBest(sweep);
  const metric = sweep.ranked_by;
  const value = formatOf(metric)(rankedFigure(best, metric));
  const rows = metric.name.startsWith("val_") ? "validation " : best.config.task === "train" ? "training " : "";
  const label = inSentence(metric).replace(/^(validation|training) /, "");
  const extreme = metric.better === "higher" ? "highest" : "lowest";
  return card(
    isActive(sweep) ? "Best so far" : "Best job",
    null,
    html(
      "div.best",
      html(
        "div",
        html("strong", nameInSweep(sweep, best)),
        html("p", `The ${extreme} ${rows}${label}: `, html("b", value)),
      ),
      html(
        "div.buttons",
        best.result && button("Use this model", () => askToUseModel(best)),
        html("a.button.primary", { href: `#/jobs/${best.id}` }, "Open the job"),
      ),
    ),
  );
}

// What has come of a job so far, in a line or two.

import { html } from "./dom.js";
import { capitalised, count, plural } from "./format.js";
import { headlineMetric } from "./metrics.js";
import { allRows, hasOlderResult, placeInLine, progressBar, stepReached, timeLeft, timeTaken } from "./status.js";
import { taskOf } from "./tasks.js";

function stage(job) {
  const { epoch, epochs } = job.progress;
  return epoch > 0 ? `Epoch ${count(epoch)} of ${count(epochs)}` : taskOf(job).doing;
}

function ending(job) {
  if (job.status === "failed") return capitalised((job.error?.code ?? "failed").replaceAll("_", " "));
  return job.progress.step ? `Stopped at ${stepReached(job)}` : "Stopped before the first step";
}

/** Where a job stands that has not succeeded. */
export function standing(job) {
  if (job.status === "running") {
    return [progressBar(job), html("p.hint", [stage(job), timeLeft(job)].filter(Boolean).join(" · "))];
  }
  return html("p.hint", job.status === "queued" ? placeInLine(job) : ending(job));
}

export function outcome(job) {
  if (job.status === "succeeded") {
    const result = job.config.task === "predict" ? plural(allRows(job), "row") : headlineMetric(job);
    return [html("p", result), timeTaken(job) && html("p.hint", `${taskOf(job).noun} took ${timeTaken(job)}`)];
  }
  const headline = headlineMetric(job);
  if (headline && hasOlderResult(job)) return [html("p", `${headline}, from an earlier run`), standing(job)];
  return [job.status === "cancelled" && html("p", headline), standing(job)];
}

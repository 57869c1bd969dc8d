// Says which model the page's figures belong to, wherever that is not the end of the curves.

import { count } from "../format.js";
import { headlineOf } from "../metrics.js";
import { hasOlderResult, isActive } from "../status.js";
import { notice } from "../widgets.js";

export function resultPlace({ step, epoch }) {
  return step ? `epoch ${count(epoch)} (step ${count(step)})` : "before the first step";
}

function olderResult(job) {
  const { result, status, progress } = job;
  const headline = headlineOf(job.metric_definitions, result.metrics);
  const ending = status === "failed" ? "failed" : "was cancelled";
  const sentences = [
    `The model to download is from the earlier run: ${resultPlace(result)}${headline ? `, with ${headline}` : ""}.`,
    "The metrics and pictures below are that model’s, while the curves go on.",
    `The later run ${ending} at step ${count(progress.step)}, and made no model.`,
    status === "cancelled" && "Resume it to get one.",
  ];
  return notice("warning", sentences.filter(Boolean).join(" "));
}

function earlyStop({ result, progress }) {
  if (result.epoch >= progress.epoch) return null;
  const stop =
    result.stopped_early && `The job stopped early, after epoch ${count(progress.epoch)} of ${count(progress.epochs)}.`;
  const held = result.step
    ? `The files hold epoch ${count(result.epoch)}, which had the lowest validation loss.`
    : "The files hold the starting weights, since no epoch had a lower validation loss.";
  return notice(result.step ? "good" : "warning", [stop, held].filter(Boolean).join(" "));
}

export function provenance(job) {
  if (isActive(job) || !job.result || job.config.task !== "train") return null;
  const recalibration =
    "The model’s BatchNorm statistics were estimated again after training. " +
    "Its figures were measured after that, and the curves before, so they can differ.";
  return [
    hasOlderResult(job) ? olderResult(job) : earlyStop(job),
    job.result.recalibrated && notice("good", recalibration),
  ];
}

// How far a job is, and its main figures.

import { html } from "../dom.js";
import { count, figure, MISSING, plural } from "../format.js";
import { change, formatOf, inSentence, isLoss, measured, mostTellingFirst } from "../metrics.js";
import {
  allRows,
  hasOlderResult,
  isActive,
  placeInLine,
  progressBar,
  shareDone,
  stepReached,
  timeLeft,
  timeTaken,
} from "../status.js";
import { taskOf } from "../tasks.js";

/** A job that changes a model has tiles for its first metric and its loss. A table has the others. */
export const METRIC_TILES = 2;

function activity(job) {
  const { epoch, epochs, step } = job.progress;
  if (job.status === "queued") return placeInLine(job);
  if (!step) return taskOf(job).doing;
  const stage = epochs ? `Epoch ${count(epoch)} of ${count(epochs)}` : taskOf(job).doing;
  return `${stage} · ${stepReached(job)}`;
}

export function progressLine(job) {
  const speed = job.progress.samples_per_second;
  const pace = [job.status === "running" && speed && `${count(Math.round(speed))} rows a second`, timeLeft(job)];
  return html(
    "div.card.progress-line",
    html("p", activity(job)),
    html("p.hint", pace.filter(Boolean).join(" · ")),
    progressBar(job),
  );
}

const tile = (label, value, remark) =>
  html("div.tile", html("dt", label), html("dd", html("strong", value), html("p.hint", remark)));

function metricTile(metric, isValidated) {
  const { before, after } = metric;
  const format = formatOf(metric);
  const title = isValidated ? `Validation ${inSentence(metric)}` : metric.label;
  if (after == null) return tile(title, format(before), "before the job");
  if (before == null) return tile(title, format(after));
  const direction = change(metric);
  return tile(title, format(after), direction ? [direction, ` from ${format(before)}`] : "the same as before");
}

function workDone({ epoch, epochs, step }) {
  if (epochs) return `${plural(epoch, "epoch")}, ${plural(step, "step")}`;
  return step > 0 && plural(step, "batch", "batches");
}

function effort(job) {
  if (job.status === "succeeded") return tile("Took", timeTaken(job) ?? MISSING, workDone(job.progress));
  if (!job.finished_at || !job.progress.step) return null;
  return tile("Stopped at", `${Math.floor(100 * shareDone(job))}%`, stepReached(job));
}

function tileRow(all, remark) {
  const shown = all.filter(Boolean);
  return [shown.length > 0 && html("dl.tiles", shown), remark && html("p.hint", remark)];
}

function trainingLossTile(job) {
  if (job.config.task !== "train") return null;
  if (job.result && !isActive(job)) {
    const { epoch, metrics } = job.result;
    return metrics.loss != null && tile("Training loss", figure(metrics.loss), `in epoch ${count(epoch)}`);
  }
  return job.progress.step > 0 && tile("Training loss", figure(job.metrics.loss), "in the latest epoch");
}

function caveat(job, { isValidated, metrics }) {
  if (!metrics.length) return null;
  if (!isValidated) return "There is no validation data, so these figures are from training rows.";
  const hasNoModel = !isActive(job) && job.status !== "succeeded" && !hasOlderResult(job);
  const hasEpoch = metrics.some(({ after }) => after != null);
  return hasNoModel && hasEpoch && "The validation figures are from the last whole epoch. The job made no model.";
}

function changeTiles(job, report) {
  const { isValidated, metrics } = measured(job, report);
  const main = [metrics.find((metric) => !isLoss(metric)), metrics.find(isLoss)].filter(Boolean);
  const all = [...main.map((metric) => metricTile(metric, isValidated)), trainingLossTile(job), effort(job)];
  return tileRow(all, caveat(job, { isValidated, metrics }));
}

export function measuredRows({ metrics }) {
  return plural(metrics.after.rows, metrics.data === "dataset" ? "row" : `${metrics.data} row`);
}

export function tiles(job, report) {
  if (taskOf(job).changesModel) return changeTiles(job, report);
  if (!report) return tileRow([effort(job)]);
  if (job.config.task === "predict") return tileRow([tile("Predicted", count(allRows(job)), "rows"), effort(job)]);
  const figures = mostTellingFirst(measured(job, report).metrics).map((metric) => metricTile(metric, false));
  const time = timeTaken(job) ? `, in ${timeTaken(job)}` : "";
  return tileRow(figures, `Measured on ${measuredRows(report)}${time}.`);
}

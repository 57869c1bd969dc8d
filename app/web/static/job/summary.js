// How far a job is, and its figures before and after.

import { html } from "../dom.js";
import { capitalised, count, figure, MISSING, plural } from "../format.js";
import { METRICS, progressBar, shareDone, timeLeft, timeTaken } from "../status.js";

export function progressLine(job) {
  const { epoch, epochs, step, steps, samples_per_second: speed } = job.progress;
  const place = `Epoch ${count(epoch)} of ${count(epochs)} · step ${count(step)} of ${count(steps)}`;
  const beginning = job.config.task === "recalibrate" ? "Measuring the statistics" : "Getting ready";
  const doing = job.status === "queued" ? "Waiting for a worker" : step ? place : beginning;
  const pace = [job.status === "running" && speed && `${count(Math.round(speed))} rows a second`, timeLeft(job)];
  return html(
    "div.card.progress-line",
    html("p", doing),
    html("p.hint", pace.filter(Boolean).join(" · ")),
    progressBar(job),
  );
}

const tile = (label, value, remark) =>
  html("div.tile", html("dt", label), html("dd", html("strong", value), html("p.hint", remark)));

function comparison({ label, format, isShare }, prefix, before, after) {
  const title = capitalised(`${prefix}${label}`);
  if (after == null) return tile(title, format(before), "before the job");
  if (before == null) return tile(title, format(after));
  const isBetter = isShare ? after > before : after < before;
  if (format(after) === format(before)) return tile(title, format(after), "the same as before");
  const direction = html(isBetter ? "span.better" : "span.worse", after > before ? "up" : "down");
  return tile(title, format(after), [direction, ` from ${format(before)}`]);
}

function effort(job) {
  const { epoch, step, steps } = job.progress;
  if (job.status === "succeeded")
    return tile("Took", timeTaken(job) ?? MISSING, steps > 0 && `${plural(epoch, "epoch")}, ${plural(step, "step")}`);
  if (!job.finished_at || !step) return null;
  return tile("Stopped at", `${Math.floor(100 * shareDone(job))}%`, `step ${count(step)} of ${count(steps)}`);
}

/** Without validation data, only the report has figures that compare with those from before. */
export function tiles(job, measuredAfter) {
  const validated = "val_loss" in job.baseline;
  const comparisons = METRICS.map((metric) => {
    const key = validated ? `val_${metric.key}` : metric.key;
    const [before, after] = [job.baseline[key], validated ? job.metrics[key] : measuredAfter?.[key]];
    return (before ?? after) != null && comparison(metric, validated ? "validation " : "", before, after);
  });
  const trainingLoss = job.progress.step > 0 && tile("Training loss", figure(job.metrics.loss), "in the latest epoch");
  const all = [...comparisons, trainingLoss, effort(job)].filter(Boolean);
  const caveat =
    !validated && comparisons.some(Boolean) && "There is no validation data, so these figures are from training rows.";
  return [all.length > 0 && html("dl.tiles", all), caveat && html("p.hint", caveat)];
}

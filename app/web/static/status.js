// How a job's name, state and figures are put, in the list and on its own page.

import { html } from "./dom.js";
import { capitalised, count, duration } from "./format.js";

export const STATUSES = ["queued", "running", "succeeded", "failed", "cancelled"];

export const totalOf = (counts) => STATUSES.reduce((total, status) => total + counts[status], 0);

export const isActive = (job) => job.status === "queued" || job.status === "running";
/** Whether a run that was to replace the job's model ended without doing so. */
export const hasOlderResult = (job) => Boolean(job.result) && (job.status === "cancelled" || job.status === "failed");
export const filesOf = (job) => `${job.model_filename} on ${job.dataset_filename}`;
export const titleOf = (job) => job.name || filesOf(job);
export const shareDone = ({ progress }) => (progress.steps ? progress.step / progress.steps : null);
export const allRows = ({ data }) => data.training_rows + data.validation_rows;
export const badge = (status) => html(`span.badge.${status}`, capitalised(status));

export function progressBar(job) {
  const value = job.status === "running" ? shareDone(job) : (shareDone(job) ?? 0);
  return html("progress", { value, max: 1, "aria-label": "Progress" });
}

export function placeInLine({ queue_position: place }) {
  return `Waiting for a worker · ${place > 1 ? `number ${count(place)}` : "next"} in line`;
}

export function timeLeft({ status, progress }) {
  if (status !== "running") return null;
  if (progress.steps && progress.step === progress.steps) return "finishing";
  return progress.eta_seconds == null ? null : `${duration(progress.eta_seconds)} left`;
}

/** The time spent running, without the waits between runs. An earlier release did not keep it for a resumed job. */
export const timeTaken = ({ run_seconds: seconds }) => (seconds == null ? null : duration(seconds));

/** A job without epochs counts its batches as steps. */
export function stepReached({ progress: { epochs, step, steps } }) {
  return `${epochs ? "step" : "batch"} ${count(step)} of ${count(steps)}`;
}

/** All that a job offers, in the order by which a link names one. */
export const remediesOf = ({ error, warnings }) => [error, ...warnings].flatMap((message) => message?.remedies ?? []);

// Whether the figures of several jobs can be set against each other.

import { listing } from "../format.js";
import { figuresOf } from "../metrics.js";
import { settingText } from "./settings.js";

const distinct = (values) => [...new Set(values.map((value) => JSON.stringify(value)))];
const differ = (jobs, read) => distinct(jobs.map(read)).length > 1;

export const isOnTrainingRows = (job) => job.config.task === "train" && !job.data.validation_rows;

/** A figure that was not measured is undefined. */
export function figureOf(job, name) {
  const figures = figuresOf(job);
  const isValidated = job.config.task !== "evaluate" && job.data.validation_rows > 0;
  return figures[isValidated ? `val_${name}` : name] ?? undefined;
}

/** The file that a job is measured on, and which of its rows. */
function measuredOn(job, uploads) {
  const { dataset, validation } = uploads.of(job);
  if (validation) return { file: validation, rows: "all" };
  if (!job.data.validation_rows) return { file: dataset, rows: "all" };
  if (dataset.hasOwnSplit) return { file: dataset, rows: "its own" };
  return { file: dataset, rows: [job.data.validation_rows, job.config.seed] };
}

function otherData(jobs, uploads) {
  const files = jobs.map((job) => measuredOn(job, uploads).file);
  if (differ(files, (file) => file.content)) {
    const doubt = files.some((file) => file.isDeleted) ? "uploads, which may hold different " : "";
    return `These jobs were measured on different ${doubt}data.`;
  }
  if (differ(jobs, isOnTrainingRows)) return "Only some of these jobs were measured on the rows that they trained on.";
  if (differ(jobs, (job) => measuredOn(job, uploads).rows)) {
    return "These jobs were measured on different rows of the dataset, as `seed` and `validation_split` choose them.";
  }
  if (differ(jobs, ({ data }) => [Object.values(data.targets ?? {}), data.class_names?.toSorted()])) {
    return "These jobs have different targets or classes.";
  }
  return null;
}

/** `notes` say what cannot be compared and why, and `allows` whether a metric can. */
export function fairness(allJobs, uploads) {
  const jobs = allJobs.filter((job) => job.metric_definitions.length > 0);
  const cause = otherData(jobs, uploads);
  const losses = [...new Set(jobs.map((job) => settingText(job.config.loss)))];
  const areAllOnTrainingRows = jobs.length > 0 && jobs.every(isOnTrainingRows);
  const notes = [
    cause && `${cause} Their figures are not comparable.`,
    losses.length > 1 && `These jobs have different losses (${listing(losses, 4)}), so their loss is not comparable.`,
    areAllOnTrainingRows && "There is no validation data. A lower training loss need not mean a better model.",
  ];
  return { notes: notes.filter(Boolean), allows: (name) => !cause && (name !== "loss" || losses.length === 1) };
}

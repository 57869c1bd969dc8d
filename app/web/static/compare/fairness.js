// Whether the figures of several jobs can be set against each other.

import { listing } from "../format.js";
import { figuresOf } from "../metrics.js";
import { settingText } from "./settings.js";

const TARGET_KEYS = ["table", "file_column", "label_separator", "colours", "other_colours"];
const TABLE_KEYS = ["header", "delimiter", "decimal", "encoding"];
const MADE_FROM_LOSS = ["loss", "perplexity"];
// Such a loss is taken over a whole pass, so it depends on the number of rows in one.
const SPANS_BATCH = /contrastive|detection|"output"/;
const IGNORED_LABEL = /"ignore_index":(-?\d+)/g;
const USUAL_IGNORED_LABEL = -100;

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

/** A label that the loss ignores is left out of every metric too. */
function ignoredLabels({ loss }) {
  const given = [...JSON.stringify(loss).matchAll(IGNORED_LABEL)].map(([, label]) => Number(label));
  return distinct(given.filter((label) => label !== USUAL_IGNORED_LABEL));
}

function targetsOf({ data, config }) {
  return [
    ignoredLabels(config),
    Object.values(data.targets ?? {}),
    data.class_names?.toSorted(),
    TARGET_KEYS.map((key) => config.data[key] ?? null),
  ];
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
  if (differ(jobs, (job) => TABLE_KEYS.map((key) => job.config.data[key] ?? null))) {
    return "These jobs were told to read their table in different ways.";
  }
  if (differ(jobs, targetsOf)) return "These jobs have different targets or classes.";
  const languageModels = jobs.filter((job) => job.metric_definitions.some(({ name }) => name === "perplexity"));
  if (
    differ(languageModels, (job) => [uploads.of(job).model.tokenizer, job.config.data.text, job.config.data.max_length])
  ) {
    return "These jobs cut their texts into different tokens.";
  }
  return null;
}

function otherLoss(jobs) {
  const losses = [...new Set(jobs.map((job) => settingText(job.config.loss)))];
  if (losses.length > 1) return `These jobs have different losses (${listing(losses, 4)})`;
  const spansBatch = jobs.some((job) => SPANS_BATCH.test(JSON.stringify(job.config.loss)));
  const rowsInPass = ({ config }) => Math.min(config.batch_size, config.micro_batch_size ?? Infinity);
  return spansBatch && differ(jobs, rowsInPass) && "These jobs have batches of different sizes";
}

/** `notes` say what cannot be compared and why, and `allows` whether a metric can. */
export function fairness(allJobs, uploads) {
  const jobs = allJobs.filter((job) => job.config.task !== "predict" && job.metric_definitions.length > 0);
  const ofData = otherData(jobs, uploads);
  const ofLoss = otherLoss(jobs);
  const areAllOnTrainingRows = jobs.length > 0 && jobs.every(isOnTrainingRows);
  const notes = [
    ofData && `${ofData} Their figures are not comparable.`,
    ofLoss && `${ofLoss}, so their loss is not comparable.`,
    areAllOnTrainingRows && "There is no validation data. A lower training loss need not mean a better model.",
  ];
  return { notes: notes.filter(Boolean), allows: (name) => !ofData && !(ofLoss && MADE_FROM_LOSS.includes(name)) };
}

/** As `fairness`, for a sweep. The service has decided it, and the sweep's page says why it has no best job. */
export function fairnessOfSweep({ ranked_by: rankedBy, tie_breaker: sharedLoss }) {
  const notes = rankedBy && !sharedLoss ? ["These jobs compute their loss differently, so it is not comparable."] : [];
  return { notes, allows: (name) => Boolean(rankedBy) && Boolean(sharedLoss || !MADE_FROM_LOSS.includes(name)) };
}

// The settings in which jobs differ.

import { flattened, isObject } from "../config.js";

// Every job's config has every key. These are the ones that count where a job does not train.
const ALWAYS = ["task", "batch_size", "data", "nms", "tf32", "device"];
const BY_TASK = {
  recalibrate: [...ALWAYS, "loss", "batchnorm", "seed", "validation_split", "freeze", "train_only", "engine"],
  evaluate: [...ALWAYS, "loss"],
  predict: [...ALWAYS, "max_new_tokens"],
};

const applies = (path, task) => BY_TASK[task]?.includes(path.split(".")[0]) ?? true;
const differ = (values) => new Set(values).size > 1;

export function settingText(value) {
  const isEmpty = value == null || (typeof value === "object" && Object.keys(value).length === 0);
  if (isEmpty) return "none";
  if (Array.isArray(value) && !value.some(isObject)) return value.join(", ");
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** Different files of one name get the start of their checksum. */
function fileColumn(title, files) {
  const isAmbiguous = (file) => files.some((other) => other?.name === file.name && other.content !== file.content);
  const text = (file) => (isAmbiguous(file) ? `${file.name} (${file.mark})` : file.name);
  const cells = files.map((file) => (file ? text(file) : "none"));
  return differ(files.map((file) => file?.content)) && { title, cells };
}

/** Each column has a `title` and a cell for each job, which is null where the setting does not apply. */
export function differingSettings(jobs, uploads) {
  const configs = jobs.map((job) => flattened(job.config));
  const paths = new Set(configs.flatMap((config) => [...config.keys()]));
  const column = (path) => {
    const cell = (job, index) => (applies(path, job.config.task) ? settingText(configs[index].get(path)) : null);
    const cells = jobs.map(cell);
    return differ(cells.filter((text) => text !== null)) && { title: path, cells };
  };
  const files = (role) => jobs.map((job) => uploads.of(job)[role]);
  return [
    fileColumn("Model", files("model")),
    fileColumn("Dataset", files("dataset")),
    fileColumn("Validation dataset", files("validation")),
    ...[...paths].map(column),
  ].filter(Boolean);
}

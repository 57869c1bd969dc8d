// What an address such as `#/?from=JOB` or `#/?model=ID&task=evaluate` fills the form with.

import { get, jobPath } from "../api.js";
import { changedSettings, defaultSettings, merged, nested } from "../config.js";
import { remediesOf } from "../status.js";

// With another split, the next job would be validated on rows that its model has trained on.
const KEYS_OF_READING = ["data", "loss", "seed", "validation_split"];

const upload = (id) => (id ? { id } : null);

async function withSettings(jobId) {
  const [job, defaults] = await Promise.all([get(jobPath(jobId)), defaultSettings()]);
  return { job, config: nested(changedSettings(job.requested_config, defaults)) };
}

/** A job that goes on from another reads and splits the data as that one did. */
async function sequelTo(jobId) {
  const { config } = await withSettings(jobId);
  return { config: Object.fromEntries(Object.entries(config).filter(([key]) => KEYS_OF_READING.includes(key))) };
}

async function copyOf(jobId, remedyIndex) {
  const { job, config } = await withSettings(jobId);
  return {
    name: job.name ?? "",
    files: {
      model: upload(job.model_id),
      dataset: upload(job.dataset_id),
      validation: upload(job.validation_dataset_id),
    },
    config: merged(config, remediesOf(job)[remedyIndex]?.config ?? {}),
  };
}

function basis(query) {
  if (query.get("from")) return copyOf(query.get("from"), query.get("remedy"));
  return query.get("after") ? sequelTo(query.get("after")) : {};
}

/** A draft's state. The address's files and task replace those of the job that it copies. */
export async function stateFrom(query) {
  const { name = "", files = {}, config = {} } = await basis(query);
  for (const place of ["model", "dataset", "validation"]) files[place] = upload(query.get(place)) ?? files[place];
  return { name, files, settings: { config }, task: query.get("task") };
}

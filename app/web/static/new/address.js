// What an address such as `#/?from=JOB` or `#/?model=ID&task=evaluate` fills the form with.

import { get, jobPath } from "../api.js";
import { changedSettings, defaultSettings, merged, nested } from "../config.js";
import { remediesOf } from "../status.js";

const upload = (id) => (id ? { id } : null);

async function copyOf(jobId, remedyIndex) {
  const [job, defaults] = await Promise.all([get(jobPath(jobId)), defaultSettings()]);
  const config = nested(changedSettings(job.requested_config, defaults));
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

/** A draft's state. The address's files and task replace those of the job that it copies. */
export async function stateFrom(query) {
  const jobId = query.get("from");
  const { name = "", files = {}, config = {} } = jobId ? await copyOf(jobId, query.get("remedy")) : {};
  for (const place of ["model", "dataset", "validation"]) files[place] = upload(query.get(place)) ?? files[place];
  return { name, files, settings: { config }, task: query.get("task") };
}

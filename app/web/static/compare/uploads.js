// The files that jobs ran on. They go by their content, since one file may have been uploaded twice.

import { get } from "../api.js";

const MARK_LENGTH = 6;

const pathsOf = (job) => ({
  model: `v1/models/${job.model_id}`,
  dataset: `v1/datasets/${job.dataset_id}`,
  validation: job.validation_dataset_id && `v1/datasets/${job.validation_dataset_id}`,
});

export async function unlessDeleted(request) {
  try {
    return await request;
  } catch (problem) {
    if (problem.status !== 404) throw problem;
    return null;
  }
}

export class Uploads {
  #reports = new Map();

  async load(jobs) {
    const paths = new Set(jobs.flatMap((job) => Object.values(pathsOf(job))));
    const unknown = [...paths].filter((path) => path && !this.#reports.has(path));
    await Promise.all(unknown.map(async (path) => this.#reports.set(path, await unlessDeleted(get(path)))));
  }

  /** The job's `model`, `dataset` and `validation`, of which the last may be null. */
  of(job) {
    const { model, dataset, validation } = pathsOf(job);
    return {
      model: this.#describe(model, job.model_filename),
      dataset: this.#describe(dataset, job.dataset_filename),
      validation: validation && this.#describe(validation, "a deleted file"),
    };
  }

  #describe(path, knownName) {
    const report = this.#reports.get(path);
    if (!report) return { name: knownName, content: path, mark: path.slice(-MARK_LENGTH), isDeleted: true };
    // Two models may differ only in the weights beside them.
    const checksums = (report.files ?? [report]).map(({ sha256 }) => sha256);
    return {
      name: report.filename,
      content: checksums.join(),
      mark: checksums.map((checksum) => checksum.slice(0, MARK_LENGTH)).join(" "),
      tokenizer: report.files?.find(({ role }) => role === "tokenizer")?.sha256,
      hasOwnSplit: report.validation_rows > 0,
    };
  }
}

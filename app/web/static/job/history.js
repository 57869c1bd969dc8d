// A job's curve, in a bounded number of points however long the job runs.

import { get, jobPath } from "../api.js";

const POINTS = 500;

/** Keeps the last point of each of `POINTS` equal stretches of steps, and the very first. */
function thinned(points) {
  if (points.length <= 2 * POINTS) return points;
  const stretch = (point) => Math.ceil((point.step / points.at(-1).step) * POINTS);
  return points.filter(
    (point, index) => index === 0 || index === points.length - 1 || stretch(point) !== stretch(points[index + 1]),
  );
}

export class History {
  steps = [];
  validations = [];
  #seen = null;

  /** The points of a validation figure, from its value before the job, over the axis `step` or `epoch`. */
  validated(job, name, axis) {
    const key = `val_${name}`;
    return [[0, job.baseline[key]], ...this.validations.map((point) => [point[axis], point[key]])];
  }

  /** Fetches what is new. Returns whether anything changed. */
  async follow(job) {
    const [seen, { step }] = [this.#seen, job.progress];
    // A new attempt goes back to its checkpoint, and the service forgets the steps after that.
    const hasMovedOn = seen?.attempt !== job.attempt || seen.status !== job.status;
    const restarted = hasMovedOn || step < seen.progress.step;
    const after = restarted ? 0 : (this.steps.at(-1)?.step ?? 0);
    if (!restarted && step <= after) return false;
    const points = Math.ceil((POINTS * (step - after + 1)) / (step + 1)); // the new steps' share of the curve
    const { data } = await get(`${jobPath(job.id)}/metrics`, { after, points });
    if (restarted) [this.steps, this.validations] = [[], []];
    this.steps = thinned(this.steps.concat(data));
    this.validations = thinned(this.validations.concat(data.filter((point) => point.val_loss != null)));
    this.#seen = job;
    return true;
  }
}

// How a sweep's name and progress are put, in the list and on its own page.

import { html } from "../dom.js";
import { count, plural } from "../format.js";
import { STATUSES, totalOf } from "../status.js";

export const sweepPath = (id) => `v1/sweeps/${encodeURIComponent(id)}`;
export const gridKeys = (sweep) => Object.keys(sweep.grid).join(", ");
export const sweepTitle = (sweep) => sweep.name || `Sweep over ${gridKeys(sweep)}`;
export const endedJobs = ({ counts }) => totalOf(counts) - counts.queued - counts.running;

export function countsInWords({ counts }) {
  const present = STATUSES.filter((status) => counts[status] > 0);
  return present.map((status) => `${count(counts[status])} ${status}`).join(" · ");
}

export const endedInWords = (sweep) => `${count(endedJobs(sweep))} of ${plural(totalOf(sweep.counts), "job")} ended`;

/** `underWay` is the sum of the shares that its running jobs have done. */
export function sweepBar(sweep, underWay = 0) {
  const value = endedJobs(sweep) + underWay;
  return html("progress", { value, max: totalOf(sweep.counts), "aria-label": "Progress" });
}

// The jobs that the address names, compared.

import { get, jobPath } from "../api.js";
import { fill, html, refill } from "../dom.js";
import { plural } from "../format.js";
import { keepPlace, listAddress } from "../place.js";
import { poll } from "../poll.js";
import { isActive } from "../status.js";
import { deadEnd, notice } from "../widgets.js";
import { Comparison, MOST_COMPARED } from "./comparison.js";
import { unlessDeleted } from "./uploads.js";

const ACTIVE_MS = 1500;
const ENDED_MS = 5000;

export function compareView({ query, signal }) {
  document.title = "Comparison · onnxfit";
  const ids = new Set((query.get("jobs") ?? "").split(",").filter(Boolean));
  const back = (label) => html("a.button.plain", { href: listAddress() }, label);
  const page = html("div.page", html("p.empty", "Loading…"));
  const end = (title, text) => fill(page, deadEnd(title, text, back("See the jobs")));
  if (ids.size > MOST_COMPARED) {
    end("Too many jobs", `At most ${MOST_COMPARED} can be compared.`);
    return page;
  }

  const restorePlace = keepPlace(signal);
  const comparison = new Comparison(() => wake());
  const title = html("h1");
  const missing = html("div");
  const heading = html("div.heading", title, back("Choose other jobs"));
  let remaining = [...ids];

  async function refresh() {
    const jobs = (await Promise.all(remaining.map((id) => unlessDeleted(get(jobPath(id)))))).filter(Boolean);
    remaining = jobs.map(({ id }) => id);
    if (!jobs.length) {
      end("No jobs to compare", ids.size ? "They may have been deleted." : "Tick some in the list of jobs.");
      return null;
    }
    await comparison.show(jobs);
    if (!heading.isConnected) fill(page, heading, missing, comparison.element);
    refill(title, jobs.length, (number) => `Comparison of ${plural(number, "job")}`);
    const gone = (number) => `${plural(number, "job was", "jobs were")} not found, and may have been deleted.`;
    refill(missing, ids.size - jobs.length, (number) => number > 0 && notice("warning", gone(number)));
    restorePlace();
    return jobs.some(isActive) ? ACTIVE_MS : ENDED_MS;
  }

  const wake = poll(refresh, { signal, onProblem: (problem) => end("The jobs cannot be shown", problem.message) });
  return page;
}

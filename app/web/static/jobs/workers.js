// The live workers, with their devices.

import { html } from "../dom.js";
import { notice } from "../widgets.js";

function describe(worker) {
  const doing = worker.job_id
    ? html("a", { href: `#/jobs/${worker.job_id}` }, "Running a job")
    : html("span.hint", "Idle");
  const runtime = `${worker.runtime} ${worker.runtime_version} · ${worker.engines.join(", ")}`;
  return html("li", html("div", html("strong", worker.device.toUpperCase()), html("p.hint", runtime)), doing);
}

export function workerList(workers) {
  if (!workers.length)
    return notice("warning", "No worker is running, so jobs wait. Whoever runs the service can start one.");
  return html("ul.rows", workers.map(describe));
}

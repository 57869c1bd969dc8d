// One sweep: its progress, its best job, and all its jobs compared.

import { get, post, remove } from "../api.js";
import { Comparison, MOST_COMPARED } from "../compare/comparison.js";
import { fairnessOfSweep } from "../compare/fairness.js";
import { ask, closeQuestions } from "../dialog.js";
import { fill, html, refill } from "../dom.js";
import { capitalised, plural } from "../format.js";
import { keepPlace } from "../place.js";
import { poll, problemNotice } from "../poll.js";
import { badge, filesOf, isActive, shareDone, totalOf } from "../status.js";
import { button, deadEnd, notice, requestButton } from "../widgets.js";
import { bestCard, nameInSweep, ranked } from "./best.js";
import { countsInWords, endedInWords, sweepBar, sweepPath, sweepTitle } from "./summary.js";

const ACTIVE_MS = 1000;
const ENDED_MS = 4000;

function askToDelete(sweep) {
  const jobs = plural(totalOf(sweep.counts), "job");
  ask({
    title: "Delete this sweep?",
    text: `This deletes its ${jobs} too, the best included, with every download. The files that you uploaded stay.`,
    verb: "Delete the sweep",
    kind: "danger",
    act: () => remove(sweepPath(sweep.id)).then(() => location.replace("#/sweeps")),
  });
}

function progressLine(sweep, jobs) {
  const running = jobs.filter((job) => job.status === "running");
  const underWay = running.reduce((total, job) => total + (shareDone(job) ?? 0), 0);
  return html(
    "div.card.progress-line",
    html("p", endedInWords(sweep)),
    html("p.hint", countsInWords(sweep)),
    sweepBar(sweep, underWay),
  );
}

/** Many of its jobs wait for the same thing, so each reason is given once. */
function waits(jobs) {
  const isWait = ({ code }) => code === "no_worker" || code === "disk_full";
  const reasons = (job) => job.warnings.filter(isWait).map(({ detail }) => detail);
  return [...new Set(jobs.filter((job) => job.status === "queued").flatMap(reasons))];
}

export function sweepView({ id, signal }) {
  const restorePlace = keepPlace(signal);
  const comparison = new Comparison(() => wake());
  const title = html("h1");
  const status = html("span", { role: "status" });
  const about = html("p.lead");
  const buttons = html("div.buttons");
  const [refusal, progress, warnings, best] = Array.from({ length: 4 }, () => html("div.stack"));
  const heading = html("div.heading", html("div", html("div.title", title, status), about), buttons);
  const page = html("div.page", html("p.empty", "Loading…"));

  async function cancel() {
    await post(`${sweepPath(id)}/cancel`);
    fill(refusal);
    wake();
  }

  function action(sweep) {
    if (!isActive(sweep)) return button("Delete", () => askToDelete(sweep));
    const onProblem = (problem) => fill(refusal, problemNotice(problem));
    return requestButton({ label: "Cancel the sweep", busyLabel: "Cancelling…", send: cancel, onProblem });
  }

  function show(sweep, jobs) {
    if (!heading.isConnected) fill(page, heading, refusal, progress, warnings, best, comparison.element);
    document.title = `${capitalised(sweep.status)} · ${sweepTitle(sweep)} · onnxfit`;
    comparison.element.hidden = jobs.length === 0;
    const facts = [
      jobs.length ? filesOf(jobs[0]) : "Its jobs have been deleted",
      !isActive(sweep) && countsInWords(sweep),
    ];
    const bestJob = jobs.find((job) => job.id === sweep.best_job_id);
    refill(title, sweepTitle(sweep), (text) => text);
    refill(status, sweep.status, badge);
    refill(about, facts, () => facts.filter(Boolean).join(" · "));
    refill(buttons, isActive(sweep) || sweep.counts, () => action(sweep));
    fill(progress, isActive(sweep) && progressLine(sweep, jobs));
    refill(warnings, waits(jobs), (details) => details.map((detail) => notice("warning", detail)));
    refill(best, [sweep.counts, bestJob?.id, bestJob?.result], () => bestCard(sweep, bestJob, jobs));
  }

  async function refresh() {
    const sweep = await get(sweepPath(id));
    const { data: jobs } = await get("v1/jobs", { sweep_id: id, limit: MOST_COMPARED });
    await comparison.show(ranked(sweep, jobs), {
      bestId: sweep.best_job_id,
      nameOf: (job) => nameInSweep(sweep, job),
      judge: () => fairnessOfSweep(sweep),
    });
    if (signal.aborted) return null;
    show(sweep, jobs);
    restorePlace();
    return isActive(sweep) ? ACTIVE_MS : ENDED_MS;
  }

  function onProblem({ status: code, message }) {
    const back = html("a.button.plain", { href: "#/sweeps" }, "See the sweeps");
    const isGone = code === 404;
    const what = isGone ? "There is no such sweep" : "The sweep cannot be shown";
    closeQuestions();
    document.title = `${what} · onnxfit`;
    fill(page, deadEnd(what, isGone ? "It may have been deleted." : message, back));
  }

  document.title = "Sweep · onnxfit";
  const wake = poll(refresh, { signal, onProblem });
  return page;
}

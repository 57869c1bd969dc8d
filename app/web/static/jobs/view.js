// The live list of jobs. The filter and the page are in the address.

import { get } from "../api.js";
import { fill, html, refill } from "../dom.js";
import { ago, capitalised, count, moment, plural } from "../format.js";
import { headlineMetric } from "../metrics.js";
import { poll } from "../poll.js";
import {
  allRows,
  badge,
  filesOf,
  isActive,
  placeInLine,
  progressBar,
  STATUSES,
  stepReached,
  timeLeft,
  timeTaken,
  titleOf,
} from "../status.js";
import { taskOf } from "../tasks.js";
import { card, emptyState, notice } from "../widgets.js";
import { workerList } from "./workers.js";

const PAGE_SIZE = 20;
const [BUSY_MS, IDLE_MS] = [1000, 4000];

function address(status, cursors) {
  const search = String(
    new URLSearchParams([...(status ? [["status", status]] : []), ...cursors.map((c) => ["cursor", c])]),
  );
  return search ? `#/jobs?${search}` : "#/jobs";
}

function filters(chosen) {
  const link = (status) =>
    html("a", { href: address(status, []), "aria-current": status === chosen && "true" }, capitalised(status ?? "all"));
  return html("nav.filters", { "aria-label": "Filter by status" }, [null, ...STATUSES].map(link));
}

function stage(job) {
  const { epoch, epochs } = job.progress;
  return epoch > 0 ? `Epoch ${count(epoch)} of ${count(epochs)}` : taskOf(job).doing;
}

function outcome(job) {
  if (job.status === "running") {
    return [progressBar(job), html("p.hint", [stage(job), timeLeft(job)].filter(Boolean).join(" · "))];
  }
  if (job.status === "queued") return html("p.hint", placeInLine(job));
  if (job.status === "failed") return html("p.hint", capitalised((job.error?.code ?? "failed").replaceAll("_", " ")));
  if (job.status === "cancelled") {
    const stopped = job.progress.step ? `Stopped at ${stepReached(job)}` : "Stopped before the first step";
    return [html("p", headlineMetric(job)), html("p.hint", stopped)];
  }
  const result = job.config.task === "predict" ? plural(allRows(job), "row") : headlineMetric(job);
  return [html("p", result), html("p.hint", `${taskOf(job).noun} took ${timeTaken(job)}`)];
}

/** The link is made once, so that it keeps the focus while the rest of the row changes. */
function jobRow(job) {
  const link = html("a", { href: `#/jobs/${job.id}` }, titleOf(job));
  const [state, result, age] = [
    html("div.state"),
    html("div.result"),
    html("time.hint", { title: moment(job.created_at) }),
  ];
  const element = html("li", html("div.name", link, job.name && html("p.hint", filesOf(job))), state, result, age);
  function update(latest) {
    refill(state, latest.status, badge);
    refill(result, latest, outcome);
    refill(age, ago(latest.created_at), (text) => text);
  }
  return { element, update };
}

function nothingFound(status, cursors) {
  if (cursors.length) return emptyState("No older jobs", "The list ends before this page.");
  if (status) return emptyState(`No ${status} jobs`, "They appear here as soon as there are any.");
  const start = html("a.button.primary", { href: "#/" }, "Start a job");
  return emptyState("No jobs yet", "Start one with your own files, or try the example.", start);
}

function pager(status, cursors, next) {
  return [
    cursors.length > 0 && html("a.button.plain", { href: address(status, cursors.slice(0, -1)) }, "Newer"),
    next && html("a.button.plain", { href: address(status, [...cursors, next]) }, "Older"),
  ];
}

export function jobsView({ query, signal }) {
  document.title = "Jobs · onnxfit";
  const [status, cursors] = [query.get("status"), query.getAll("cursor")];
  const [list, paging, workers] = [
    html("div.card.flush", html("p.empty", "Loading…")),
    html("div.buttons.pager"),
    html("div"),
  ];
  let rows = new Map();

  function showJobs(jobs) {
    rows = new Map(jobs.map((job) => [job.id, rows.get(job.id) ?? jobRow(job)]));
    for (const job of jobs) rows.get(job.id).update(job);
    const focused = document.activeElement;
    const elements = [...rows.values()].map((row) => row.element);
    refill(list, [...rows.keys()], () => (jobs.length ? html("ul.jobs", elements) : nothingFound(status, cursors)));
    if (list.contains(focused)) focused.focus({ preventScroll: true });
  }

  async function refresh() {
    const asked = { limit: PAGE_SIZE, status, cursor: cursors.at(-1) };
    const [page, live] = await Promise.all([get("v1/jobs", asked), get("v1/workers")]);
    showJobs(page.data);
    refill(paging, page.next_cursor, (next) => pager(status, cursors, next));
    refill(workers, live.data, workerList);
    return page.data.some(isActive) ? BUSY_MS : IDLE_MS;
  }

  poll(refresh, { signal, onProblem: (problem) => fill(list, notice("error", problem.message)) });
  return html(
    "div.page",
    html("div.heading", html("h1", "Jobs"), filters(status)),
    list,
    paging,
    card("Workers", null, workers),
  );
}

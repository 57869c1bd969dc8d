// The live list of jobs. The search, the filter and the page are in the address.

import { get } from "../api.js";
import { fill, html, refill } from "../dom.js";
import { capitalised, count } from "../format.js";
import { addressOf, PAGE_SIZE, pager } from "../paging.js";
import { keepPlace, rememberList } from "../place.js";
import { poll, problemNotice } from "../poll.js";
import { isActive, STATUSES, totalOf } from "../status.js";
import { card, emptyState } from "../widgets.js";
import { jobRow } from "./row.js";
import { Selection, selectionBar } from "./selection.js";
import { workerList } from "./workers.js";

const PATH = "#/jobs";
const BUSY_MS = 1000;
const IDLE_MS = 4000;
const TYPING_MS = 200;
const LONGEST_SEARCH = 255;

/** The links are made once, so that they keep the focus while their counts change. */
function statusFilters(chosen) {
  const links = [null, ...STATUSES].map((status) => {
    const number = html("span.count");
    const link = html("a", { "aria-current": status === chosen && "true" }, capitalised(status ?? "all"), " ", number);
    return { status, number, link };
  });
  function update(q, counts) {
    for (const { status, number, link } of links) {
      link.href = addressOf(PATH, { status, q });
      if (counts) refill(number, status ? counts[status] : totalOf(counts), count);
    }
  }
  const anchors = links.map(({ link }) => link);
  return { element: html("nav.filters", { "aria-label": "Filter by status" }, anchors), update };
}

function nothingFound({ status, q }, cursors) {
  const jobs = status ? `${status} jobs` : "jobs";
  if (cursors.length) return emptyState("No older jobs", "The list ends before this page.");
  if (q) return emptyState(`No ${jobs} match`, "The search looks at names, ids and the names of files.");
  if (status) return emptyState(`No ${jobs}`, "They appear here as soon as there are any.");
  const start = html("a.button.primary", { href: "#/" }, "Start a job");
  return emptyState("No jobs yet", "Start one with your own files, or try the example.", start);
}

export function jobsView({ query, signal }) {
  document.title = "Jobs · onnxfit";
  const status = STATUSES.includes(query.get("status")) ? query.get("status") : null;
  let filters = { status, q: query.get("q") ?? "" };
  let cursors = query.getAll("cursor");
  let jobs = [];
  let rows = new Map();
  let typing;

  const selection = new Selection(showRows);
  const restorePlace = keepPlace(signal);
  const statuses = statusFilters(status);
  const search = html("input", {
    type: "search",
    value: filters.q,
    maxlength: LONGEST_SEARCH,
    placeholder: "Search by name, file or id",
    "aria-label": "Search the jobs",
    oninput: () => {
      clearTimeout(typing);
      typing = setTimeout(searchNow, TYPING_MS);
    },
  });
  const chooseAll = html("input", { type: "checkbox", onchange: () => selection.set(jobs, chooseAll.checked) });
  const listHead = html("label.toggle.choose-all", { hidden: true }, chooseAll, "Choose all on this page");
  const list = html("div", html("p.empty", "Loading…"));
  const paging = html("div.buttons.pager");
  const refusal = html("div");
  const chosen = html("div");
  const workers = html("div");

  function searchNow() {
    if (signal.aborted) return;
    filters = { status, q: search.value.trim() };
    cursors = [];
    history.replaceState(null, "", addressOf(PATH, filters));
    noteAddress();
    wake();
  }

  function noteAddress() {
    rememberList(addressOf(PATH, filters, cursors));
    statuses.update(filters.q);
  }

  function showRows() {
    for (const job of jobs) rows.get(job.id).update(job);
    const ticked = jobs.filter((job) => selection.has(job)).length;
    listHead.hidden = !jobs.length;
    chooseAll.checked = ticked === jobs.length;
    chooseAll.indeterminate = ticked > 0 && ticked < jobs.length;
    const handlers = { onDeleted: wake, onProblem: (problem) => fill(refusal, problemNotice(problem)) };
    refill(chosen, [selection.entries, ticked], () => {
      fill(refusal);
      return selectionBar(selection, jobs, handlers);
    });
  }

  function showJobs(found) {
    jobs = found;
    rows = new Map(jobs.map((job) => [job.id, rows.get(job.id) ?? jobRow(job, selection)]));
    showRows();
    const focused = document.activeElement;
    const elements = [...rows.values()].map((row) => row.element);
    const draw = () => (jobs.length ? html("ul.jobs.choosable", elements) : nothingFound(filters, cursors));
    refill(list, [filters, ...rows.keys()], draw);
    if (list.contains(focused)) focused.focus({ preventScroll: true });
  }

  async function refresh() {
    const asked = filters;
    const q = asked.q || null;
    const [page, counts, live] = await Promise.all([
      get("v1/jobs", { limit: PAGE_SIZE, status, q, cursor: cursors.at(-1) }),
      get("v1/jobs/counts", { q }),
      get("v1/workers"),
    ]);
    if (asked !== filters) return 0;
    showJobs(page.data);
    statuses.update(q, counts);
    refill(paging, [filters, cursors, page.next_cursor], () => pager(PATH, filters, cursors, page.next_cursor));
    refill(workers, live.data, workerList);
    restorePlace();
    return page.data.some(isActive) ? BUSY_MS : IDLE_MS;
  }

  noteAddress();
  const wake = poll(refresh, {
    signal,
    onProblem: (problem) => refill(list, problem.code, () => problemNotice(problem)),
  });
  return html(
    "div.page",
    html("div.heading", html("h1", "Jobs"), html("a.button.plain", { href: "#/sweeps" }, "Sweeps")),
    html("div.finder", search, statuses.element),
    html("div.card.flush", listHead, list),
    paging,
    html("div.stack.at-foot", refusal, chosen),
    card("Workers", null, workers),
  );
}

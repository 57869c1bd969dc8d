// The live list of sweeps.

import { get } from "../api.js";
import { html, refill } from "../dom.js";
import { ago, moment } from "../format.js";
import { PAGE_SIZE, pager } from "../paging.js";
import { keepPlace, listAddress } from "../place.js";
import { poll, problemNotice } from "../poll.js";
import { badge, isActive } from "../status.js";
import { emptyState } from "../widgets.js";
import { countsInWords, gridKeys, sweepBar, sweepTitle } from "./summary.js";

const BUSY_MS = 1500;
const IDLE_MS = 4000;

function sweepRow(sweep) {
  const link = html("a.whole", { href: `#/sweeps/${sweep.id}` }, sweepTitle(sweep));
  return html(
    "li",
    html("div.name", link, sweep.name && html("p.hint", `Over ${gridKeys(sweep)}`)),
    html("div.state", badge(sweep.status)),
    html("div.result", isActive(sweep) && sweepBar(sweep), html("p.hint", countsInWords(sweep))),
    html("time.hint", { title: moment(sweep.created_at) }, ago(sweep.created_at)),
  );
}

function nothingFound(cursors) {
  if (cursors.length) return emptyState("No older sweeps", "The list ends before this page.");
  const start = html("a.button.primary", { href: "#/" }, "Start one");
  return emptyState("No sweeps yet", "A sweep tries several values of some settings, and names the best job.", start);
}

export function sweepsView({ query, signal }) {
  document.title = "Sweeps · onnxfit";
  const cursors = query.getAll("cursor");
  const restorePlace = keepPlace(signal);
  const list = html("div.card.flush", html("p.empty", "Loading…"));
  const paging = html("div.buttons.pager");

  async function refresh() {
    const { data, next_cursor: next } = await get("v1/sweeps", { limit: PAGE_SIZE, cursor: cursors.at(-1) });
    const focused = document.activeElement.href;
    const draw = () => (data.length ? html("ul.jobs", data.map(sweepRow)) : nothingFound(cursors));
    refill(list, [data, data.map((sweep) => ago(sweep.created_at))], draw);
    [...list.querySelectorAll("a")].find(({ href }) => href === focused)?.focus({ preventScroll: true });
    refill(paging, next, () => pager("#/sweeps", {}, cursors, next));
    restorePlace();
    return data.some(isActive) ? BUSY_MS : IDLE_MS;
  }

  poll(refresh, { signal, onProblem: (problem) => refill(list, problem.code, () => problemNotice(problem)) });
  const heading = html(
    "div.heading",
    html("h1", "Sweeps"),
    html("a.button.plain", { href: listAddress() }, "All jobs"),
  );
  return html("div.page", heading, list, paging);
}

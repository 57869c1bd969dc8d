// The jobs that are ticked in the list. The choice lasts through searches, pages and a reload.

import { jobPath, remove } from "../api.js";
import { MOST_COMPARED } from "../compare/comparison.js";
import { ask } from "../dialog.js";
import { html } from "../dom.js";
import { count, listing, plural } from "../format.js";
import { Problem } from "../problem.js";
import { titleOf } from "../status.js";
import { button, scroller } from "../widgets.js";

const KEY = "onnxfit.chosen";

export class Selection {
  #titles = new Map(JSON.parse(sessionStorage.getItem(KEY)));
  #onChange;

  constructor(onChange = () => null) {
    this.#onChange = onChange;
  }

  /** Each as `[id, title]`. */
  get entries() {
    return [...this.#titles];
  }

  has({ id }) {
    return this.#titles.has(id);
  }

  set(jobs, isChosen) {
    if (!isChosen) return this.forget(jobs.map(({ id }) => id));
    for (const job of jobs) this.#titles.set(job.id, titleOf(job));
    this.#save();
  }

  forget(ids) {
    for (const id of ids) this.#titles.delete(id);
    this.#save();
  }

  #save() {
    sessionStorage.setItem(KEY, JSON.stringify(this.entries));
    this.#onChange();
  }
}

/** A job that cannot be deleted does not hold up the others, and stays chosen. */
async function deleteChosen(selection) {
  const unfinished = [];
  for (const [id, title] of selection.entries) {
    try {
      await remove(jobPath(id));
    } catch (problem) {
      if (problem.code === "in_use") {
        unfinished.push(title);
        continue;
      }
      if (problem.status !== 404) throw problem;
    }
    selection.forget([id]);
  }
  return unfinished;
}

function askToDelete(selection, { onDeleted, onProblem }) {
  const titles = selection.entries.map(([, title]) => html("li", html("bdi", title)));
  async function act() {
    const unfinished = await deleteChosen(selection).finally(onDeleted);
    if (!unfinished.length) return;
    const kept = `${plural(unfinished.length, "job is", "jobs are")} queued or running, and must be cancelled first`;
    onProblem(new Problem("in_use", `${kept}: ${listing(unfinished)}.`));
  }
  ask({
    title: `Delete ${plural(titles.length, "job")}?`,
    text: "A job’s downloads and its log are deleted with it. The files that you uploaded stay.",
    content: scroller("Jobs to delete", html("ul.nodes", titles)),
    verb: `Delete ${plural(titles.length, "job")}`,
    kind: "danger",
    act,
  });
}

/** What can be done with the chosen jobs. `shown` are those that the list has now. */
export function selectionBar(selection, shown, handlers) {
  const ids = selection.entries.map(([id]) => id);
  if (!ids.length) return null;
  const unseen = ids.length - shown.filter((job) => selection.has(job)).length;
  const remarks = [
    unseen > 0 && `${count(unseen)} not on this page`,
    ids.length === 1 && "choose another to compare",
    ids.length > MOST_COMPARED && `at most ${MOST_COMPARED} can be compared`,
  ];
  const canCompare = ids.length > 1 && ids.length <= MOST_COMPARED;
  return html(
    "div.card.selection",
    html("p", html("strong", `${count(ids.length)} chosen `), html("span.hint", remarks.filter(Boolean).join(" · "))),
    html(
      "div.buttons",
      button("Clear", () => selection.forget(ids), "quiet"),
      button("Delete", () => askToDelete(selection, handlers)),
      canCompare && html("a.button.primary", { href: `#/compare?jobs=${ids.join(",")}` }, "Compare"),
    ),
  );
}

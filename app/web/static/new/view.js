// The view that starts a job. Each entry of the tab's history keeps its draft, through Back and through a reload.

import { html } from "../dom.js";
import { poll } from "../poll.js";
import { notice } from "../widgets.js";
import { stateFrom } from "./address.js";
import { Draft, randomKey } from "./draft.js";
import { configSchema } from "./schema.js";

/** Names the draft that "New job" leads to: the latest one, until it is started. */
const LATEST = "onnxfit.latest-draft";
// Kept while other views are open, so that a look at the jobs ends no upload.
const drafts = new Map();

function keyOfThisEntry(query) {
  const latest = query.size === 0 ? sessionStorage.getItem(LATEST) : null;
  const key = history.state?.draft ?? latest ?? `onnxfit.draft.${randomKey()}`;
  history.replaceState({ draft: key }, "");
  return key;
}

async function openDraft(key, query, complain) {
  function withoutJob(problem) {
    if (problem.status !== 404) throw problem;
    complain("The job to copy has been deleted.");
    return {};
  }
  const schema = await configSchema();
  const state = JSON.parse(sessionStorage.getItem(key)) ?? (await stateFrom(query).catch(withoutJob));
  function onChange(changed) {
    sessionStorage.setItem(key, JSON.stringify(changed));
    sessionStorage.setItem(LATEST, key);
  }
  function onStarted() {
    if (sessionStorage.getItem(LATEST) === key) sessionStorage.removeItem(LATEST);
  }
  const draft = new Draft(schema, { onChange, onStarted });
  draft.restore(state);
  return draft;
}

export function newJobView({ query, signal }) {
  document.title = "New job · onnxfit";
  const key = keyOfThisEntry(query);
  const view = html("div.stack");
  const complain = (text) => view.prepend(notice("error", text));
  async function load() {
    const draft = drafts.get(key) ?? (await openDraft(key, query, complain));
    if (signal.aborted) return;
    drafts.set(key, draft);
    if (!view.contains(draft.element)) view.append(draft.element);
    await draft.refresh();
  }
  poll(load, { signal, onProblem: (problem) => complain(problem.message) });
  return view;
}

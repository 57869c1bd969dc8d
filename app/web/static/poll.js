// Repeats a request while a view is open, and says so when the service is away.

import { html, refill } from "./dom.js";
import { notice } from "./widgets.js";

const HIDDEN_MS = 20_000;
const LONGEST_RETRY_MS = 5000;
const BACK_NOTE_MS = 3000;
const NOTES = { away: "The service does not answer. Trying again…", back: "Connected again." };
const OUTAGES = ["unreachable", "unexpected_answer", "shutting_down", "database_unavailable", "storage_unavailable"];
const banner = document.querySelector("#connection");
let connection = "fine";

function setConnection(state) {
  connection = state;
  refill(banner, state, () => NOTES[state] && html(`p.${state}`, NOTES[state]));
  if (state === "back") setTimeout(() => connection === "back" && setConnection("fine"), BACK_NOTE_MS);
}

/** The error of a failed request. That of an outage goes away once the service answers again. */
export function problemNotice(problem) {
  const shown = notice("error", problem.message);
  shown.classList.toggle("outage", OUTAGES.includes(problem.code) && problem.isPassing);
  return shown;
}

function noteAnswer() {
  if (connection === "away") setConnection("back");
  for (const outdated of document.querySelectorAll(".notice.outage")) outdated.remove();
}

/**
 * Calls `step` until `signal` aborts. It returns the milliseconds to wait, or null to rest until woken.
 * A problem that waiting cannot cure goes to `onProblem`. Returns the function that wakes it.
 */
export function poll(step, { signal, onProblem }) {
  let [timer, busy, wokenMeanwhile, resting, failures] = [null, false, false, false, 0];

  async function attempt() {
    try {
      const delay = await step();
      failures = 0;
      noteAnswer();
      return delay;
    } catch (problem) {
      if (signal.aborted) return null;
      if (!problem.isPassing) {
        noteAnswer();
        onProblem(problem);
        return null;
      }
      setConnection("away");
      return Math.min(500 * 2 ** failures++, LONGEST_RETRY_MS);
    }
  }

  async function wake() {
    clearTimeout(timer);
    wokenMeanwhile = busy;
    if (busy || signal.aborted) return;
    busy = true;
    const delay = await attempt();
    [busy, resting] = [false, delay == null];
    if (wokenMeanwhile) wake();
    else if (!resting) timer = setTimeout(wake, document.hidden ? HIDDEN_MS : delay);
  }

  document.addEventListener("visibilitychange", () => document.hidden || resting || wake(), { signal });
  wake();
  return wake;
}

// How the job would read its dataset: the target and the classes, as the service finds them before Start.

import { post } from "../api.js";
import { fill, html } from "../dom.js";
import { count, listing } from "../format.js";
import { Problem } from "../problem.js";
import { button, notice } from "../widgets.js";

const PAUSE_MS = 400;
const TASKS = ["train", "evaluate"];
// Any other setting can change without another look at the data.
const READING_KEYS = ["task", "data", "loss", "replace_head", "batch_size", "micro_batch_size", "validation_split"];

export const decidesReading = (path) => READING_KEYS.includes(path.split(".")[0]);

const pause = (signal) =>
  new Promise((resolve) => {
    setTimeout(resolve, PAUSE_MS);
    signal.addEventListener("abort", resolve);
  });

function classesInWords({ class_names: names, numbered_classes: numbered }) {
  if (names)
    return `The classes are, in the model’s order: ${listing(
      names.map((name) => `“${name}”`),
      12,
    )}.`;
  if (!numbered) return null;
  const [all, last] = [count(numbered.count), count(numbered.count - 1)];
  return `The labels are read as positions among ${all} classes: 0 is the first, and ${last} the last.`;
}

function absentInWords({ numbered_classes: numbered }) {
  if (!numbered?.absent.includes(0)) return null;
  return "No row has the label 0. If the labels start at another number, list them under Classes.";
}

export const targetOf = (preview) => listing(Object.values(preview?.targets ?? {}), 3);
export const isGuessed = (preview) => Boolean(preview?.warnings.some(({ code }) => code === "target_guessed"));

export class Reading {
  element = html("div.stack.reading", { "aria-live": "polite" });
  #ready = Promise.resolve(null);
  /** The target that the service takes if none is named, once a preview has shown it for these files. */
  automaticTarget = null;
  #files = null;
  #isRefusal = false;
  #asked = null;
  #asking = new AbortController();
  #hurry = new AbortController();
  #listener;

  /** `listener` has `onRead()`, `onRetry()` and `onRemedy(remedy)`. */
  constructor(listener) {
    this.#listener = listener;
  }

  /** `ids` is null while a file is missing, or a setting is wrong. */
  follow(ids, config) {
    const own = Object.fromEntries(Object.entries(config).filter(([key]) => decidesReading(key)));
    const body = ids && TASKS.includes(config.task ?? "train") ? { ...ids, config: own } : null;
    if (JSON.stringify(body) === this.#asked) return;
    if (JSON.stringify(ids) !== this.#files) this.#show(null);
    this.#files = JSON.stringify(ids);
    this.cancel();
    this.#asked = JSON.stringify(body);
    this.#ready = body ? this.#ask(body, this.#asking.signal) : Promise.resolve(null);
    if (!body) this.#show(null);
  }

  /** Skips the pause for further typing. Resolves to the service's preview, or to null where there is none. */
  now() {
    this.#hurry.abort();
    return this.#ready;
  }

  /** Ends a request that is under way. The next `follow` sends it again. */
  cancel() {
    if (this.element.ariaBusy) this.#asked = null;
    this.#asking.abort();
    this.#asking = new AbortController();
  }

  /** Start's own error stands at its field, and replaces the same refusal here or a reading that it cut short. */
  stepAside() {
    if (this.#isRefusal || this.element.ariaBusy) this.#show(null);
  }

  async #ask(body, signal) {
    // The old text stays, faded, so that Start does not move away under a pointer.
    this.element.ariaBusy = "true";
    if (!this.element.hasChildNodes()) fill(this.element, html("p.hint", "Finding out how the data will be read…"));
    this.#hurry = new AbortController();
    await pause(this.#hurry.signal);
    if (signal.aborted) return null;
    const preview = await post("v1/jobs/preview", body, {}, signal).catch((problem) => {
      if (!(problem instanceof Problem)) throw problem;
      return { failure: problem, targets: {}, warnings: [] };
    });
    if (signal.aborted) return null;
    if (preview.failure?.isPassing) this.#asked = null;
    this.#show(preview, body.config.data?.target == null);
    return preview;
  }

  #show(preview, isTargetOpen = false) {
    this.automaticTarget = isTargetOpen ? targetOf(preview) : null;
    this.#isRefusal = Boolean(preview?.refusal || preview?.failure);
    this.element.ariaBusy = null;
    fill(this.element, preview && this.#describe(preview));
    this.#listener.onRead();
  }

  #describe(preview) {
    const { failure, refusal, warnings } = preview;
    const retry = failure?.isPassing && button("Try again", this.#listener.onRetry);
    if (failure) return notice("warning", `How the data will be read is not known. ${failure.message}`, retry);
    if (refusal) return this.#warning(refusal);
    const absent = absentInWords(preview);
    const saidInOtherWords = ["target_guessed", "class_order"];
    return [
      isGuessed(preview) &&
        notice("warning", `The target “${targetOf(preview)}” is a guess. Check it before you start.`),
      html("p", classesInWords(preview)),
      absent && notice("warning", absent),
      warnings.filter(({ code }) => !saidInOtherWords.includes(code)).map((warning) => this.#warning(warning)),
    ];
  }

  #warning({ detail, remedies }) {
    return notice(
      "warning",
      detail,
      ...remedies.map((remedy) => button(remedy.label, () => this.#listener.onRemedy(remedy))),
    );
  }
}

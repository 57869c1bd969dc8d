// A place for one upload: its drop zone, then its transfer, then its report.

import { get, upload } from "../api.js";
import { fill, html, svg } from "../dom.js";
import { bytes } from "../format.js";
import { Problem } from "../problem.js";
import { button, notice } from "../widgets.js";
import { reveal } from "./complaints.js";
import { earlierMenu, filesIn } from "./earlier.js";

const ARROW = "M12 15V4m0 0L7.5 8.5M12 4l4.5 4.5M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3";
const RECENT = 40;

const filesOf = (form) => [form.file, form.model_data, form.tokenizer].filter(Boolean);
const lacksTokenizer = ({ tokenizer, inputs }) => !tokenizer && inputs?.some(({ name }) => name === "input_ids");

export class Slot {
  #body = html("div.stack.slot-body");
  /** Why the slot is empty. It stays until the slot gets another file. */
  #refusal = html("div");
  /** What a job or a later drop was told. */
  #complaint = html("div");
  #earlier = html("div");
  #transfer = new AbortController();
  #kind;
  #listener;
  /** The files that were chosen here, by their form field. */
  #form = {};
  /** What a reload needs: the upload's `id` once it has one, and its file's `name`. Null for an empty slot. */
  state = null;
  report = null;
  wantsWeights = false;
  /** Resolves once no transfer is under way. */
  #settled = Promise.resolve();

  /**
   * `kind` has the `noun`, the API's `path`, a `hint`, `describe(report)`, and whether it `isOptional`.
   * `listener` has `onFiles(files)` for what was chosen, and `onChange()`.
   */
  constructor(kind, listener) {
    this.#kind = kind;
    this.#listener = listener;
    const highlight = (on) => this.element.classList.toggle("dragging", on);
    const listeners = {
      ondragover: () => highlight(true),
      ondragleave: () => highlight(false),
      ondrop: () => highlight(false),
    };
    this.element = html("div.stack.slot", listeners, this.#body, this.#refusal, this.#complaint);
    this.#showZone();
  }

  get isRefused() {
    return this.#refusal.hasChildNodes();
  }

  async settled() {
    for (let awaited; awaited !== this.#settled;) await (awaited = this.#settled);
  }

  clear() {
    this.#begin(null);
    this.#showZone();
  }

  /** Takes an upload that the service already has. */
  use(report) {
    this.#begin({ id: report.id, name: report.filename }, report);
    const change = button("Change", () => this.#startOver(), "quiet");
    change.ariaLabel = `Change the ${this.#kind.noun}`;
    fill(this.#body, fileLines(filesIn(report), change), this.#kind.describe(report));
  }

  /** Takes a `state`, or only the `id` of an upload. */
  restore(state) {
    if (!state) return this.clear();
    const signal = this.#begin(state);
    if (!state.id) return this.#refuse(`${state.name} was not uploaded. Choose it again.`);
    fill(this.#body, html("p.hint", "Loading…"));
    this.#settled = this.#fetch(state, signal);
  }

  async offerEarlier() {
    const { data } = await get(this.#kind.path, { limit: RECENT });
    const take = (report) => {
      this.use(report);
      this.#body.querySelector("button").focus();
    };
    fill(this.#earlier, earlierMenu(this.#kind.noun, data, take));
  }

  /** Files without a model join the one that is here, or wait for one. */
  send(form) {
    if (form.file) this.#send(this.#form.file ? form : { ...this.#form, ...form });
    else if (this.#form.file) this.#send({ ...this.#form, ...form });
    else if (this.report) this.complain(`Drop ${filesOf(form)[0].name} together with its model.`);
    else this.#wait({ ...this.#form, ...form });
  }

  /** For files that were not sent. An empty slot keeps the reason. */
  turnAway(text) {
    if (this.state) this.complain(text);
    else this.#refuse(text);
  }

  complain(text, ...actions) {
    fill(this.#complaint, notice("error", text, actions));
    this.show();
  }

  withdrawComplaint() {
    fill(this.#complaint);
  }

  show() {
    reveal(this.element);
    this.element.querySelector(".notice.error")?.scrollIntoView({ block: "nearest" });
  }

  #showZone() {
    const { noun, hint } = this.#kind;
    const zone = html(
      "label.drop",
      picker(`Choose the ${noun}`, this.#listener.onFiles, true),
      svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ARROW })),
      html("strong", `Drop the ${noun} here, or `, html("span.link", "choose a file")),
      html("span.hint", hint),
    );
    fill(this.#body, zone, this.#earlier);
  }

  async #fetch(state, signal) {
    try {
      const report = await get(`${this.#kind.path}/${encodeURIComponent(state.id)}`);
      if (!signal.aborted) this.use(report);
    } catch (problem) {
      if (!(problem instanceof Problem)) throw problem;
      if (signal.aborted) return;
      const gone = `${state.name ?? `The ${this.#kind.noun}`} has been deleted. Upload it again.`;
      const retry = problem.isPassing && button("Try again", () => this.restore(state));
      this.#refuse(problem.status === 404 ? gone : problem.message, retry);
    }
  }

  #wait(form) {
    this.clear();
    this.#form = form;
    const forget = button("Remove", () => this.#startOver(), "quiet");
    this.#body.prepend(fileLines(filesOf(form), forget, "Waits for its model."));
  }

  #send(form) {
    const signal = this.#begin({ name: form.file.name });
    this.#form = form;
    reveal(this.element);
    const empty = filesOf(form).find(({ size }) => size === 0);
    if (empty) this.#refuse(`${empty.name} is empty.`);
    else this.#settled = this.#upload(form, signal);
  }

  async #upload(form, signal) {
    const bar = html("progress", { max: 1, value: 0, "aria-label": "Upload" });
    const state = html("span", "Uploading…");
    const cancel = button("Cancel", () => this.#startOver(), "quiet");
    fill(this.#body, fileLines(filesOf(form), cancel, state), bar);
    const onProgress = (sent, total) => {
      state.textContent = sent < total ? `${bytes(sent)} of ${bytes(total)}` : "Reading it…";
      if (sent < total) bar.value = sent / total;
      else bar.removeAttribute("value");
    };
    try {
      const report = await upload(this.#kind.path, form, onProgress, signal);
      this.use(report);
      this.#form = form;
      if (lacksTokenizer(report)) this.#offerTokenizer();
    } catch (problem) {
      if (signal.aborted) return;
      if (!(problem instanceof Problem)) throw problem;
      this.#uploadRefused(problem, form);
    }
  }

  #offerTokenizer() {
    const adder = this.#adder("Add the tokenizer", "tokenizer");
    this.#body.append(notice("warning", "To give it plain text, add its tokenizer.json.", adder));
  }

  /** A button that sends the form again, with one more file. */
  #adder(label, field) {
    const input = picker(label, ([file]) => this.send({ [field]: file }));
    return html("label.button.plain", input, label);
  }

  #uploadRefused(problem, form) {
    this.wantsWeights = ["invalid_model_data", "missing_model_data"].includes(problem.code);
    this.#refuse(
      problem.message,
      this.wantsWeights && this.#adder("Add the weights file", "model_data"),
      problem.code === "invalid_tokenizer" && this.#adder("Add another tokenizer", "tokenizer"),
      problem.isPassing && button("Try again", () => this.#send(form)),
    );
  }

  #refuse(text, ...actions) {
    const files = filesOf(this.#form);
    const leaveOut = this.#kind.isOptional && button("Go on without it", () => this.#startOver());
    this.#showZone();
    if (files.length) this.#body.prepend(fileLines(files, null, "Not uploaded."));
    fill(this.#refusal, notice("error", text, actions, leaveOut));
    this.show();
  }

  #begin(state, report = null) {
    this.#transfer.abort();
    this.#transfer = new AbortController();
    Object.assign(this, { state, report, wantsWeights: false });
    this.#form = {};
    fill(this.#refusal);
    this.withdrawComplaint();
    this.#listener.onChange();
    return this.#transfer.signal;
  }

  #startOver() {
    this.clear();
    this.#body.querySelector("input").focus();
    this.offerEarlier().catch(() => null); // the older menu still works
  }
}

function picker(label, take, multiple = false) {
  const onchange = ({ target }) => {
    const files = [...target.files];
    target.value = ""; // so that the same file can be chosen again
    if (files.length) take(files);
  };
  return html("input.unseen", { type: "file", multiple, "aria-label": label, onchange });
}

function fileLines(files, action, state) {
  const line = ({ name, size }) => html("p", html("strong", name), " ", size != null && html("span.hint", bytes(size)));
  return html("div.file", html("div", files.map(line), state && html("p.hint", state)), action);
}

// A place for one file: its drop zone, then its upload, then its report.

import { get, upload } from "../api.js";
import { fill, html, svg } from "../dom.js";
import { ago, bytes } from "../format.js";
import { Problem } from "../problem.js";
import { button, notice } from "../widgets.js";
import { lacksTokenizer, modelForm } from "./model_files.js";

const ARROW = "M12 15V4m0 0L7.5 8.5M12 4l4.5 4.5M4 15v3a2 2 0 0 0 2 2h12a2 2 0 0 0 2-2v-3";
const RECENT = 20;

export class Slot {
  #body = html("div.stack.slot-body");
  #problem = html("div");
  #earlier = html("div");
  #transfer = new AbortController();
  #kind;
  /** The files that the shown report is about, by their form field, if they were sent from here. */
  #sent = null;
  /** Resolves to the report, or to null while there is no file. */
  ready = Promise.resolve(null);

  /** `kind` has the `noun`, the API's `path`, a `hint`, `describe(report)`, and whether it takes files `besides`. */
  constructor(kind) {
    this.#kind = kind;
    const highlight = (on) => this.element.classList.toggle("dragging", on);
    const ondrop = (event) => {
      highlight(false);
      this.#drop(event.dataTransfer);
    };
    const listeners = { ondragover: () => highlight(true), ondragleave: () => highlight(false), ondrop };
    this.element = html("div.stack.slot", listeners, this.#body, this.#problem);
    this.clear();
  }

  clear() {
    this.#begin(null);
    const { noun, hint, besides } = this.#kind;
    const zone = html(
      "label.drop",
      this.#picker(`Choose the ${noun}`, (files) => this.send(files), besides),
      svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: ARROW })),
      html("strong", `Drop the ${noun} here, or `, html("span.link", "choose a file")),
      html("span.hint", hint),
    );
    fill(this.#body, zone, this.#earlier);
  }

  /** Takes a file that the service already has. */
  use(report) {
    this.#begin(report);
    const change = button("Change", () => this.#startOver(), "quiet");
    change.ariaLabel = `Change the ${this.#kind.noun}`;
    fill(this.#body, fileLine(report.filename, bytes(report.size), change), this.#kind.describe(report));
  }

  async offerEarlier() {
    const { data } = await get(this.#kind.path, { limit: RECENT });
    const distinct = data.filter(
      (report, index) => data.findIndex((other) => other.sha256 === report.sha256) === index,
    );
    const options = distinct.map((report) => html("option", `${report.filename} · ${ago(report.created_at)}`));
    const onchange = ({ target }) => {
      this.use(distinct[target.selectedIndex - 1]);
      target.selectedIndex = 0;
      this.#body.querySelector("button").focus();
    };
    const label = `Or use an earlier ${this.#kind.noun}`;
    fill(
      this.#earlier,
      options.length > 0 && html("select", { "aria-label": label, onchange }, html("option", label), options),
    );
  }

  send(files) {
    const form = this.#kind.besides ? modelForm(files) : files.length === 1 && { file: files[0] };
    if (!form) this.showProblem("Put these files into one zip, and drop that.");
    else if (form.file) this.#sendForm(form);
    else if (this.#sent) this.#sendForm({ ...this.#sent, tokenizer: form.tokenizer });
    else this.showProblem("Drop the tokenizer together with its model.");
  }

  #sendForm(form) {
    this.#begin(null);
    this.ready = this.#upload(form, this.#transfer.signal);
  }

  async #upload(form, signal) {
    const [bar, state] = [html("progress", { max: 1, value: 0, "aria-label": "Upload" }), html("span", "Uploading…")];
    fill(
      this.#body,
      fileLine(
        form.file.name,
        state,
        button("Cancel", () => this.#startOver(), "quiet"),
      ),
      bar,
    );
    const onProgress = (sent, total) => {
      state.textContent = sent < total ? `${bytes(sent)} of ${bytes(total)}` : "Reading it…";
      if (sent < total) bar.value = sent / total;
      else bar.removeAttribute("value");
    };
    try {
      const report = await upload(this.#kind.path, form, onProgress, signal);
      this.use(report);
      this.#sent = form;
      if (this.#kind.besides && lacksTokenizer(report)) this.#offerTokenizer(form);
      return report;
    } catch (problem) {
      if (signal.aborted) return null;
      if (!(problem instanceof Problem)) throw problem;
      this.#refused(problem, form);
      return null;
    }
  }

  #offerTokenizer(form) {
    const adder = this.#adder("Add the tokenizer", form, "tokenizer");
    this.#body.append(notice("warning", "To give it plain text, add its tokenizer.json.", adder));
  }

  /** A button that sends the form again, with one more file. */
  #adder(label, form, field) {
    const picker = this.#picker(label, ([file]) => this.#sendForm({ ...form, [field]: file }));
    return html("label.button.plain", picker, label);
  }

  #refused(problem, form) {
    this.clear();
    const wantsWeights = ["invalid_model_data", "missing_model_data"].includes(problem.code);
    this.showProblem(
      problem.message,
      wantsWeights && this.#adder("Add the weights file", form, "model_data"),
      problem.code === "invalid_tokenizer" && this.#adder("Add another tokenizer", form, "tokenizer"),
      problem.isPassing && button("Try again", () => this.#sendForm(form)),
    );
  }

  showProblem(text, ...actions) {
    fill(this.#problem, notice("error", text, actions));
    const details = this.element.closest("details");
    if (details) details.open = true;
    this.#problem.scrollIntoView({ block: "nearest" });
  }

  clearProblem() {
    fill(this.#problem);
  }

  get hasProblem() {
    return this.#problem.hasChildNodes();
  }

  #begin(report) {
    this.#transfer.abort();
    this.#transfer = new AbortController();
    this.ready = Promise.resolve(report);
    this.#sent = null;
    this.clearProblem();
  }

  #startOver() {
    this.clear();
    this.#body.querySelector("input").focus();
  }

  #drop({ items, files }) {
    const isFolder = [...items].some((item) => item.webkitGetAsEntry()?.isDirectory);
    if (isFolder) this.showProblem("That is a folder. Make a zip of it, and drop that.");
    else if (files.length) this.send([...files]);
  }

  #picker(label, take, multiple = false) {
    const onchange = ({ target }) => target.files.length && take([...target.files]);
    return html("input.unseen", { type: "file", multiple, "aria-label": label, onchange });
  }
}

const fileLine = (name, state, action) =>
  html("div.file", html("div", html("strong", name), html("p.hint", state)), action);

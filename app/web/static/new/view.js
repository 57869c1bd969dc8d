// The view that starts a job.

import { get, getFile, jobPath, post } from "../api.js";
import { changedSettings, defaultSettings } from "../config.js";
import { fill, html } from "../dom.js";
import { poll } from "../poll.js";
import { Problem } from "../problem.js";
import { remediesOf } from "../status.js";
import { button, card, notice } from "../widgets.js";
import { labelled } from "./controls.js";
import { EXAMPLES } from "./examples.js";
import { placeOf } from "./remedies.js";
import { describeDataset, describeModel } from "./reports.js";
import { SettingsForm } from "./settings.js";
import { Slot } from "./slot.js";

const MODEL = { noun: "model", path: "v1/models", describe: describeModel, besides: true };
const DATASET = { noun: "dataset", path: "v1/datasets", describe: describeDataset };

// `crypto.randomUUID` exists only on HTTPS and localhost.
const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

class Draft {
  slots = {
    model: new Slot({ ...MODEL, hint: "An .onnx file with any .data file or tokenizer.json, or a zip of its folder" }),
    dataset: new Slot({ ...DATASET, hint: "CSV, Parquet, JSON Lines, plain text, an .npz, or a zip of image folders" }),
    validation: new Slot({ ...DATASET, noun: "validation dataset", hint: "Optional: other data to measure on" }),
  };
  #settings = new SettingsForm(this.slots.validation.element);
  #name = html("input", { maxlength: 255, placeholder: "Optional", autocomplete: "off" });
  #start = html("button.primary", "Start the job");
  #problem = html("div");
  #lastRequest = null;
  #busy = false;

  constructor() {
    const lead = html("p.lead", "Give it an ONNX model and a dataset, to train it, measure it or get its predictions.");
    const onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    this.element = html(
      "form.page",
      { onsubmit, novalidate: true },
      html(
        "div.heading",
        html("div", html("h1", "New job"), lead),
        html(
          "div.buttons",
          EXAMPLES.map((example) => button(example.label, () => this.#tryExample(example))),
        ),
      ),
      html(
        "div.columns",
        card("Model", null, this.slots.model.element),
        card("Dataset", null, this.slots.dataset.element),
      ),
      card(
        "Settings",
        null,
        this.#settings.element,
        this.#problem,
        html("div.start", labelled(this.#name, "Name"), this.#start),
      ),
    );
  }

  /** With a `jobId` the form copies that job, and with a `remedyIndex` also takes that one of its remedies. */
  async load(jobId, remedyIndex) {
    const defaults = await defaultSettings();
    this.#settings.showDefaults(defaults);
    await Promise.all(Object.values(this.slots).map((slot) => slot.offerEarlier()));
    if (jobId) await this.#copy(await get(jobPath(jobId)), defaults, remedyIndex);
  }

  showProblem(problem, buttons = []) {
    fill(this.#problem, notice("error", problem.message, buttons));
    this.#problem.scrollIntoView({ block: "center" });
  }

  async #copy(job, defaults, remedyIndex) {
    this.#name.value = job.name ?? "";
    this.#settings.replace(changedSettings(job.requested_config, defaults));
    const remedy = remediesOf(job)[remedyIndex];
    if (remedy) this.#settings.applyRemedy(remedy);
    const take = async (slot, path, id) => {
      try {
        if (id) slot.use(await get(`${path}/${id}`));
      } catch (problem) {
        if (problem.status !== 404) throw problem;
        slot.showProblem("The job’s file has been deleted. Upload it again.");
      }
    };
    await take(this.slots.model, MODEL.path, job.model_id);
    await take(this.slots.dataset, DATASET.path, job.dataset_id);
    await take(this.slots.validation, DATASET.path, job.validation_dataset_id);
  }

  async #tryExample(example) {
    this.#clearProblems();
    try {
      const names = [example.dataset, ...example.model];
      const [dataset, ...model] = await Promise.all(names.map((name) => getFile(`v1/example/${name}`)));
      this.slots.model.send(model);
      this.slots.dataset.send([dataset]);
      this.slots.validation.clear();
      this.#settings.replace(new Map(Object.entries(example.settings)));
      this.#name.value = example.name;
      this.#start.focus({ preventScroll: true });
    } catch (problem) {
      this.showProblem(problem);
    }
  }

  #clearProblems() {
    fill(this.#problem);
    this.#settings.clearProblem();
    for (const slot of Object.values(this.slots)) slot.clearProblem();
  }

  #setBusy(label) {
    this.#busy = Boolean(label);
    this.#start.ariaDisabled = label && "true"; // `disabled` would drop the focus
    this.#start.textContent = label ?? "Start the job";
  }

  async #submit() {
    if (this.#busy) return;
    this.#clearProblems();
    this.#setBusy("Waiting for the files…");
    const slots = Object.values(this.slots).filter((slot) => !slot.element.hidden);
    const [model, dataset, validation] = await Promise.all(slots.map((slot) => slot.ready));
    try {
      if (!dataset && !this.slots.dataset.hasProblem) this.slots.dataset.showProblem("Choose a dataset.");
      if (!model && !this.slots.model.hasProblem) this.slots.model.showProblem("Choose a model.");
      if (slots.some((slot) => slot.hasProblem)) return;
      this.#setBusy("Checking the job…");
      const ids = { model_id: model.id, dataset_id: dataset.id, validation_dataset_id: validation?.id };
      const job = await this.#create({
        ...ids,
        name: this.#name.value.trim() || null,
        config: this.#settings.config(),
      });
      if (draft === this) draft = null;
      if (this.element.isConnected) location.hash = `#/jobs/${job.id}`;
    } catch (problem) {
      if (!(problem instanceof Problem)) throw problem;
      this.#refused(problem);
    } finally {
      this.#setBusy(null);
    }
  }

  /** A request whose answer was lost is repeated under the same key, so that it starts one job at most. */
  #create(body) {
    const text = JSON.stringify(body);
    if (this.#lastRequest?.text !== text) this.#lastRequest = { text, key: randomKey() };
    return post("v1/jobs", body, { "Idempotency-Key": this.#lastRequest.key });
  }

  #refused(problem) {
    const accept = (remedy) => {
      this.#settings.applyRemedy(remedy);
      this.#submit();
    };
    const buttons = problem.remedies.map((remedy) => button(remedy.label, () => accept(remedy)));
    const { path, file } = placeOf(problem, this.#settings);
    if (path) this.#settings.showProblem(path, notice("error", problem.message, buttons));
    else if (file) this.slots[file].showProblem(problem.message, ...buttons);
    else this.showProblem(problem, buttons);
  }
}

// Kept while other views are open, so that a look at the jobs ends no upload and loses no setting.
let draft = null;

export function newJobView({ query, signal }) {
  document.title = "New job · onnxfit";
  const copied = query.get("from");
  const shown = (draft = copied || !draft ? new Draft() : draft);
  poll(() => shown.load(copied, query.get("remedy")), { signal, onProblem: (problem) => shown.showProblem(problem) });
  return shown.element;
}

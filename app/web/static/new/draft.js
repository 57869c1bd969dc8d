// The whole form: a job or a sweep that has not been started.

import { getFile, post } from "../api.js";
import { flattened, same, valueAt, withValue } from "../config.js";
import { ask } from "../dialog.js";
import { fill, html, refill } from "../dom.js";
import { Problem } from "../problem.js";
import { button, card, notice } from "../widgets.js";
import { Complaints } from "./complaints.js";
import { labelled } from "./controls.js";
import { EXAMPLES } from "./examples.js";
import { layerList } from "./layers.js";
import { decidesReading, isGuessed, Reading, targetOf } from "./reading.js";
import { placeOf } from "./remedies.js";
import { SettingsForm } from "./settings.js";
import { SweepForm } from "./sweep.js";
import { Uploads } from "./uploads.js";

const LEAD = "Give it an ONNX model and a dataset, to train it, measure it or get its predictions.";

// `crypto.randomUUID` exists only on HTTPS and localhost.
export const randomKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export class Draft {
  #uploads = new Uploads(() => this.#changed());
  #reading = new Reading({
    onRead: () => this.#showTargets(),
    onRetry: () => this.#followReading(),
    onRemedy: (remedy) => this.#applyRemedy(remedy),
  });
  #layers = html("div");
  #settings;
  #sweep;
  #name = html("input", { maxlength: 255, placeholder: "Optional", autocomplete: "off" });
  #start = html("button.primary");
  #problem = html("div");
  #complaints = new Complaints();
  #listener;
  #lastRequest = null;
  /** What Start says while it works. */
  #doing = null;

  /** `listener` has `onChange(state)` and `onStarted()`. */
  constructor(schema, listener) {
    this.#listener = listener;
    const { model, dataset, validation } = this.#uploads.slots;
    const extras = { reading: this.#reading.element, Validation: validation.element, "What is trained": this.#layers };
    this.#settings = new SettingsForm(schema, extras, () => this.#changed());
    this.#sweep = new SweepForm(this.#settings.controls, schema.maxJobs, () => {
      this.#complaints.withdrawIn(this.#sweep.element);
      this.#changed();
    });
    this.#name.addEventListener("input", () => this.#changed());

    const onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    const oninput = ({ target }) => {
      const changesOthers = target === this.#settings.json || target === this.#settings.inputFor("task");
      this.#complaints.withdrawIn(changesOthers ? this.element : target);
    };
    const examples = EXAMPLES.map((example) => button(example.label, () => this.#tryExample(example)));
    const clearer = button("Clear", () => this.#clear(), "quiet");
    const last = html("div.start", labelled(this.#name, "Name"), html("div.buttons", clearer, this.#start));
    this.element = html(
      "form.page.draft",
      { onsubmit, oninput, ondrop: (event) => this.#uploads.drop(event), novalidate: true },
      html("div.heading", html("div", html("h1", "New job"), html("p.lead", LEAD)), html("div.buttons", examples)),
      html("div.columns", card("Model", null, model.element), card("Dataset", null, dataset.element)),
      card("Settings", null, this.#settings.element, this.#sweep.element, this.#problem, last),
    );
  }

  get state() {
    return {
      name: this.#name.value,
      files: this.#uploads.state,
      settings: this.#settings.state,
      sweep: this.#sweep.state,
    };
  }

  /** Every part of `state` is optional. */
  restore({ name = "", files, settings = {}, sweep, task }) {
    this.#clearProblems();
    this.#name.value = name;
    this.#settings.restore(settings);
    if (task && task !== this.#settings.task) this.#settings.set("task", task);
    this.#sweep.restore(sweep);
    this.#uploads.restore(files);
  }

  /** For each time that it comes on show. */
  refresh() {
    this.#followReading();
    return this.#uploads.offerEarlier();
  }

  /** Brings every part into line with the others. */
  #changed() {
    const { model, validation } = this.#uploads.slots;
    const { task } = this.#settings;
    validation.element.hidden = task === "predict";
    this.#sweep.fitTo(task);
    this.#settings.markSwept(Object.keys(this.#sweep.grid ?? {}));
    refill(this.#layers, model.report?.id ?? null, () => model.report && layerList(model.report, this.#freeze));
    this.#followReading();
    this.#showTargets();
    this.#showStart();
    this.#listener.onChange(this.state);
  }

  #followReading() {
    const isWrong = this.#mistakes.some(({ path }) => path && decidesReading(path));
    this.#reading.follow(isWrong ? null : this.#uploads.ids, this.#firstConfig);
  }

  get #grid() {
    const swept = Object.entries(this.#sweep.grid ?? {});
    return Object.fromEntries(swept.map(([path, values]) => [this.#settings.keyFor(path, values), values]));
  }

  /** That of the job, or of a sweep's first job. */
  get #firstConfig() {
    const swept = Object.entries(this.#grid);
    return swept.reduce((config, [path, [first]]) => withValue(config, path, first), this.#settings.config);
  }

  get #leavesTargetOpen() {
    return valueAt(this.#settings.config, "data.target") == null;
  }

  #showTargets() {
    const found = this.#reading.automaticTarget;
    this.#settings.offerTargets(this.#uploads.slots.dataset.report, found ? `Automatic: ${found}` : "Automatic");
  }

  #showStart() {
    const label = this.#sweep.grid ? "Start the sweep" : "Start the job";
    this.#start.ariaDisabled = this.#doing && "true"; // `disabled` would drop the focus
    this.#start.textContent = this.#doing ?? label;
  }

  #freeze = (layer) => {
    const frozen = [this.#settings.config.freeze ?? []].flat();
    if (!frozen.includes(layer)) this.#settings.set("freeze", [...frozen, layer]);
  };

  #applyRemedy(remedy) {
    this.#clearProblems();
    this.#settings.applyRemedy(remedy);
  }

  /** Asks first, unless the form is empty or holds an example as it came. */
  #replace(question) {
    const { name, files, settings, sweep } = this.state;
    const held = [name, ...Object.values(files).map((file) => file?.name ?? null), settings.config];
    const replaceable = EXAMPLES.map(({ name, model, dataset, config }) => [name, model[0], dataset, null, config]);
    const isReplaceable = [["", null, null, null, {}], ...replaceable].some((values) => same(values, held));
    if (isReplaceable && !sweep.length && !settings.brokenJson) question.act();
    else ask(question);
  }

  #clear() {
    const text = "Its settings are lost. Its files stay on the service.";
    this.#replace({ title: "Clear the form?", text, verb: "Clear the form", act: () => this.restore({}) });
  }

  #tryExample(example) {
    const text = "It replaces the files and the settings on this form.";
    this.#replace({ title: "Load the example?", text, verb: "Load the example", act: () => this.#load(example) });
  }

  #load(example) {
    this.restore({ name: example.name, settings: { config: example.config } });
    const fetched = Promise.all([example.dataset, ...example.model].map((name) => getFile(`v1/example/${name}`)));
    this.#uploads.take(fetched, null);
    this.#start.focus({ preventScroll: true });
  }

  #clearProblems() {
    fill(this.#problem);
    this.#complaints.withdrawIn(this.element);
    this.#uploads.withdrawComplaints();
  }

  #setDoing(label) {
    this.#doing = label;
    this.#showStart();
  }

  async #submit() {
    if (this.#doing) return;
    this.#clearProblems();
    const seenTarget = this.#reading.automaticTarget;
    try {
      if (this.#showMistakes()) return;
      this.#setDoing("Waiting for the files…");
      if (!(await this.#uploads.whenReady())) return;
      this.#setDoing("Checking the job…");
      this.#followReading();
      if (await this.#askAboutTarget(seenTarget)) return;
      if (!(await this.#uploads.whenReady())) return; // a file may have been changed meanwhile
      this.#reading.cancel();
      await this.#create();
    } catch (problem) {
      if (!(problem instanceof Problem)) throw problem;
      this.#refused(problem);
    } finally {
      this.#setDoing(null);
    }
  }

  get #mistakes() {
    return [...this.#settings.mistakes(), ...this.#sweep.mistakes()];
  }

  #showMistakes() {
    const mistakes = this.#mistakes;
    for (const { input, text } of mistakes) this.#complaints.show(input, notice("error", text));
    return mistakes.length > 0;
  }

  /** No job starts on a guessed column that was not on show when Start was pressed. */
  async #askAboutTarget(seenTarget) {
    const input = this.#settings.inputFor("data.target");
    if (!input || !this.#leavesTargetOpen || !this.#uploads.slots.dataset.report.columns) return false;
    const preview = await this.#reading.now();
    if (!isGuessed(preview) || targetOf(preview) === seenTarget) return false;
    const text = `The target would be “${targetOf(preview)}”. Choose another, or press Start again.`;
    this.#complaints.show(input, notice("error", text));
    return true;
  }

  /** A request whose answer was lost is repeated under the same key, so that it starts one job at most. */
  async #create() {
    const grid = this.#sweep.grid ? this.#grid : undefined;
    const kind = grid ? "sweeps" : "jobs";
    const name = this.#name.value.trim() || null;
    const body = { ...this.#uploads.ids, name, config: this.#settings.config, grid };
    const text = JSON.stringify(body);
    if (this.#lastRequest?.text !== text) this.#lastRequest = { text, key: randomKey() };
    const { id } = await post(`v1/${kind}`, body, { "Idempotency-Key": this.#lastRequest.key });
    this.#lastRequest = null;
    this.#listener.onStarted();
    if (this.element.isConnected) location.hash = `#/${kind}/${id}`;
  }

  #refused(problem) {
    const accept = (remedy) => {
      this.#applyRemedy(remedy);
      this.#submit();
    };
    // The sweep's values would undo a remedy that changes the same setting.
    const isSwept = (path) => Boolean(this.#sweep.inputFor(path));
    const remedies = problem.remedies.filter(({ config }) => ![...flattened(config).keys()].some(isSwept));
    const buttons = remedies.map((remedy) => button(remedy.label, () => accept(remedy)));
    const { input, file } = placeOf(problem, this.#settings, this.#sweep);
    this.#reading.stepAside();
    if (input) this.#complaints.show(input, notice("error", problem.message, buttons));
    else if (file) this.#uploads.slots[file].complain(problem.message, ...buttons);
    else this.#showProblem(problem, buttons);
  }

  #showProblem(problem, buttons) {
    fill(this.#problem, notice("error", problem.message, buttons));
    this.#problem.scrollIntoView({ block: "center" });
  }
}

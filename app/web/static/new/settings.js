// The form of a job's settings. The fields and the JSON box are two views of one config.

import { flattened, isObject, merged, valueAt, withValue } from "../config.js";
import { html } from "../dom.js";
import { folded } from "../widgets.js";
import { reveal } from "./complaints.js";
import { controlFor, labelled } from "./controls.js";
import { FIELD_GROUPS, MAIN_FIELDS, otherFields, sourcesIn, TARGET_FIELDS } from "./fields.js";
import { mistakeIn } from "./values.js";

const NOT_JSON = "This is not valid JSON for a config. Check its braces, commas and quotation marks.";

const isFor = ({ tasks }, task) => !tasks || tasks.includes(task);

function parsedConfig(text) {
  try {
    const config = JSON.parse(text.trim() || "{}");
    return isObject(config) ? config : null;
  } catch {
    return null;
  }
}

export class SettingsForm {
  #schema;
  #onChange;
  #config = {};
  /** By path, the values of fields that the task does not have. They come back with a task that does. */
  #setAside = {};
  /** What fields were given while the JSON could not be read. */
  #editsMeanwhile = new Map();
  #dataset = null;
  #swept = [];
  #more;
  controls = [];
  json = html("textarea", { rows: 3, spellcheck: "false", placeholder: '{"loss": {"label_smoothing": 0.1}}' });

  /** `extras` are elements to put behind the target's fields, under `reading`, and into groups, by their titles. */
  constructor(schema, extras = {}, onChange = () => {}) {
    this.#schema = schema;
    this.#onChange = onChange;
    const main = [this.#grid(MAIN_FIELDS), this.#grid(TARGET_FIELDS), extras.reading];
    const groups = Object.entries(FIELD_GROUPS).map(([title, fields]) =>
      html("fieldset", html("legend", title), this.#grid(fields, title), extras[title]),
    );
    const others = folded("Rarer settings", this.#grid(otherFields(schema), "Rarer settings"));
    const box = labelled(
      this.json,
      "All settings, as JSON",
      "This is what is sent. It changes with the fields, and they with it.",
    );
    this.json.addEventListener("input", () => this.#readJson());
    this.#more = folded("More settings", groups, others, html("div", box));
    this.element = html("div.stack", main, this.#more);
    this.#show();
  }

  get config() {
    return this.#config;
  }

  get task() {
    return this.#config.task ?? "train";
  }

  get state() {
    return { config: this.#config, setAside: this.#setAside, brokenJson: this.#isJsonBroken ? this.json.value : null };
  }

  get #isJsonBroken() {
    return !parsedConfig(this.json.value);
  }

  restore({ config = {}, setAside = {}, brokenJson = null }) {
    this.#config = this.#schema.expanded(config);
    this.#setAside = setAside;
    this.#writeJson();
    if (brokenJson) this.json.value = brokenJson;
    const isMain = (path) => [...MAIN_FIELDS, ...TARGET_FIELDS].some((field) => field.path === path);
    const paths = [...flattened(this.#config).keys()];
    this.#more.open = Boolean(brokenJson) || !paths.every(isMain);
    for (const path of paths) if (this.inputFor(path)) reveal(this.inputFor(path));
    this.#changed();
  }

  applyRemedy({ config }) {
    this.restore({ config: merged(this.#config, config), setAside: this.#setAside });
  }

  /** Undefined gives a setting its default. */
  set(path, value) {
    const wasBroken = this.#isJsonBroken;
    this.#config = this.#with(this.#config, path, value);
    if (path === "task") this.#fitToTask();
    if (wasBroken) this.#editsMeanwhile.set(path, value);
    else this.#writeJson();
    this.#changed();
  }

  /** The input of this setting, if it is on show. */
  inputFor(path) {
    return this.controls.find((control) => control.path === path && this.#isOnShow(control))?.input;
  }

  /** Each has an `input`, a `text` that says what is wrong with it, and the `path` of a field. */
  mistakes() {
    const found = this.controls.filter(this.#isOnShow).flatMap((control) => {
      const { input, path, label } = control;
      const mistake = mistakeIn(control, valueAt(this.#config, path));
      return mistake ? [{ input, path, text: `${label}: ${mistake}` }] : [];
    });
    return this.#isJsonBroken ? [...found, { input: this.json, text: NOT_JSON }] : found;
  }

  /** `automatic` says which target the service would take. */
  offerTargets(dataset, automatic) {
    this.#dataset = dataset;
    const choices = sourcesIn(dataset).map((name) => [name, name]);
    this.controls.find((control) => control.offersSources).offer(choices, automatic);
    this.#show();
  }

  /** The key under which a sweep's values leave the setting's other options as they are. */
  keyFor(path, values) {
    return values.some((value) => typeof value === "object") ? path : this.#placeOf(this.#config, path);
  }

  markSwept(paths) {
    this.#swept = paths;
    this.#show();
  }

  #isOnShow = ({ element, input }) => !element.hidden && !input.hidden;

  #grid(fields, group = "Main settings") {
    const controls = fields.map((field) => controlFor({ ...this.#schema.settings.get(field.path), ...field, group }));
    for (const { input, path, read } of controls) input.addEventListener("input", () => this.set(path, read()));
    this.controls.push(...controls);
    return html("div.fields", ...controls.map((control) => control.element));
  }

  /** A loss that is written with its options has its name inside them. */
  #placeOf(config, path) {
    const { keys } = this.#schema.settings.get(path);
    const given = valueAt(config, path);
    const isOption = ([key, value]) => key in keys && !isObject(value);
    return keys && isObject(given) && Object.entries(given).every(isOption) ? `${path}.name` : path;
  }

  #with(config, path, value) {
    return withValue(config, typeof value === "object" ? path : this.#placeOf(config, path), value);
  }

  #fitToTask() {
    for (const control of this.controls) {
      const path = this.#schema.optionalGroupOf(control.path) ?? control.path;
      const value = valueAt(this.#config, path);
      if (isFor(control, this.task)) {
        this.#config = withValue(this.#config, path, value === undefined ? this.#setAside[path] : value);
        delete this.#setAside[path];
      } else if (value !== undefined) {
        this.#setAside[path] = value;
        this.#config = withValue(this.#config, path, undefined);
      }
    }
  }

  #readJson() {
    const config = parsedConfig(this.json.value);
    if (config) {
      this.#config = this.#schema.expanded(config);
      for (const [path, value] of this.#editsMeanwhile) this.#config = this.#with(this.#config, path, value);
      if (this.#editsMeanwhile.size) this.#writeJson();
    }
    this.#changed();
  }

  #writeJson() {
    this.#editsMeanwhile.clear();
    this.json.value = Object.keys(this.#config).length ? JSON.stringify(this.#config, null, 2) : "";
  }

  #changed() {
    this.#show();
    this.#onChange();
  }

  #show() {
    for (const control of this.controls) {
      const { path, element, when } = control;
      const group = this.#schema.optionalGroupOf(path);
      control.write(valueAt(this.#config, this.#placeOf(this.#config, path)), group && !valueAt(this.#config, group));
      control.setSwept(this.#swept.includes(path));
      element.hidden = !isFor(control, this.task) || (when ? !when(this.#dataset) : false);
    }
    for (const grid of this.element.querySelectorAll(".fields")) {
      grid.hidden = !grid.querySelector(".field:not([hidden])");
    }
  }
}

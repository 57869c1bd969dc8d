// The form of a job's settings.

import { flattened, isObject, merged, nested } from "../config.js";
import { html, newId } from "../dom.js";
import { Problem } from "../problem.js";
import { folded } from "../widgets.js";
import { controlFor, labelled } from "./controls.js";
import { FIELD_GROUPS, MAIN_FIELDS } from "./fields.js";

export const AS_JSON = "(json)";

export class SettingsForm {
  #controls = new Map();
  #json = html("textarea", { rows: 3, spellcheck: "false", placeholder: '{"loss": {"label_smoothing": 0.1}}' });
  #more;
  #validationSlot;
  #problem = null;

  constructor(validationSlot) {
    this.#validationSlot = validationSlot;
    const groups = Object.entries(FIELD_GROUPS).map(([title, fields]) =>
      html("fieldset", html("legend", title), this.#grid(fields), title === "Validation" && validationSlot),
    );
    const other = labelled(this.#json, "Other settings, as JSON", "Any key of a job’s config. The fields above win.");
    this.#more = folded("More settings", groups, html("div", other));
    this.element = html("div.stack", { onchange: () => this.#hideUnused() }, this.#grid(MAIN_FIELDS), this.#more);
  }

  #grid(fields) {
    const controls = fields.map(controlFor);
    for (const control of controls) this.#controls.set(control.path, control);
    return html(
      "div.fields",
      controls.map((control) => control.element),
    );
  }

  #hideUnused() {
    const task = this.#controls.get("task").read() ?? "train";
    for (const { element, tasks } of this.#controls.values()) element.hidden = tasks ? !tasks.includes(task) : false;
    this.#validationSlot.hidden = task === "predict";
    for (const group of this.#more.querySelectorAll("fieldset")) {
      group.hidden = !group.querySelector(":is(.fields > .field, .slot):not([hidden])");
    }
  }

  /** Whether this setting has a field for the chosen task. */
  has = (path) => this.#controls.get(path)?.element.hidden === false;

  showDefaults(defaults) {
    for (const { path, type, input, empty } of this.#controls.values()) {
      if (type === "text" && !empty) input.placeholder = defaults.get(path);
    }
  }

  /** Sets these and leaves the others. What no field can hold goes into the JSON. */
  update(settings) {
    const others = this.#readJson();
    for (const [path, value] of settings) {
      const control = this.#controls.get(path);
      others.delete(path);
      if (control?.write(value)) continue;
      control?.write(undefined);
      others.set(path, value);
    }
    this.#json.value = others.size ? JSON.stringify(nested(others), null, 2) : "";
    this.#hideUnused();
  }

  replace(settings) {
    this.#json.value = "";
    for (const control of this.#controls.values()) control.write(undefined);
    this.update(settings);
    this.#more.open = [...settings.keys()].some((path) => !MAIN_FIELDS.some((field) => field.path === path));
  }

  applyRemedy({ config }) {
    this.replace(flattened(merged(this.config(), config)));
  }

  config() {
    const settings = this.#readJson();
    for (const { path, read, element } of this.#controls.values()) {
      if (!element.hidden && read() !== undefined) settings.set(path, read());
    }
    return nested(settings);
  }

  #readJson() {
    try {
      const config = JSON.parse(this.#json.value.trim() || "{}");
      if (!isObject(config)) throw new Error("it must be an object in braces");
      return flattened(config);
    } catch (error) {
      throw new Problem("invalid_json", `This is not valid JSON: ${error.message}.`);
    }
  }

  /** Puts `message` under the row of the field for `path`, and moves the focus there. */
  showProblem(path, message) {
    const input = path === AS_JSON ? this.#json : this.#controls.get(path).input;
    const field = input.closest(".field");
    if (this.#more.contains(input)) this.#more.open = true;
    message.id = newId();
    const row = [...field.parentElement.children].filter((other) => other.offsetTop === field.offsetTop);
    row.at(-1).after(message);
    input.ariaInvalid = "true";
    input.setAttribute("aria-errormessage", message.id);
    input.focus({ preventScroll: true });
    message.scrollIntoView({ block: "center" });
    this.#problem = { input, message };
  }

  clearProblem() {
    this.#problem?.message.remove();
    this.#problem?.input.removeAttribute("aria-invalid");
    this.#problem?.input.removeAttribute("aria-errormessage");
    this.#problem = null;
  }
}

// The settings that get several values. Each combination of them becomes a job.

import { same } from "../config.js";
import { fill, html, newId } from "../dom.js";
import { count, listing, plural } from "../format.js";
import { button, folded } from "../widgets.js";
import { labelled, textInput } from "./controls.js";
import { choicesOf, wordFor } from "./fields.js";
import { isNumeric, mistakeIn, parsed, parts } from "./values.js";

const distinct = (values) => values.filter((value, index) => values.findIndex((other) => same(other, value)) === index);

function textValues(field) {
  const isOneNumber = isNumeric(field) && field.kind === "one";
  const input = textInput();
  const advice = isOneNumber
    ? "Put commas between the values."
    : "Put semicolons between the values. [] is an empty list.";
  const element = labelled(input, `Values of ${field.label}`, advice);
  const values = () => distinct(parts(input.value, isOneNumber ? /[\s,;]+/ : ";").map((text) => parsed(field, text)));
  // How the text was understood shows a decimal comma for what it became.
  function echo() {
    const understood = listing(
      values().map((value) => JSON.stringify(value)),
      12,
    );
    element.querySelector(".hint").textContent = understood
      ? `${plural(values().length, "value")}: ${understood}`
      : advice;
  }
  function restore(typed) {
    input.value = typed;
    echo();
  }
  input.addEventListener("input", echo);
  // Enter after one value would start the sweep without the others.
  input.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  return { input, element, values, typed: () => input.value, restore };
}

function tickedValues(field) {
  const choices = choicesOf(field);
  const boxes = choices.map(() => html("input", { type: "checkbox" }));
  const title = html("span.label", { id: newId() }, `Values of ${field.label}`);
  const toggles = choices.map((choice, index) => html("label.toggle", boxes[index], wordFor(field, choice)));
  const values = () => choices.filter((choice, index) => boxes[index].checked);
  function restore(ticked) {
    choices.forEach((choice, index) => (boxes[index].checked = ticked.some((value) => same(value, choice))));
  }
  const element = html("div.field", { role: "group", "aria-labelledby": title.id }, title, html("div.ticks", toggles));
  return { input: boxes[0], element, values, typed: values, restore };
}

export class SweepForm {
  #fields;
  #maxJobs;
  #onChange;
  #task = "train";
  /** By path. */
  #rows = new Map();
  #list = html("div.stack");
  #adder = html("select");
  #total = html("p", { role: "status" });

  /** `fields` are those of the settings' form. */
  constructor(fields, maxJobs, onChange) {
    const isFirstOfItsPath = (field) => fields.find(({ path }) => path === field.path) === field;
    this.#fields = fields.filter((field) => field.path !== "task" && isFirstOfItsPath(field));
    this.#maxJobs = maxJobs;
    this.#onChange = onChange;
    this.#adder.addEventListener("change", () => {
      const { input } = this.#add(this.#adder.value);
      this.#changed();
      input.focus();
    });
    this.#list.addEventListener("input", () => this.#changed());
    const adder = html("div.sweep-adder", labelled(this.#adder, "Add a setting to sweep"));
    this.element = folded("Sweep: try several values", this.#list, adder, this.#total);
    this.#show();
  }

  /** The values by path, or null if this is no sweep. */
  get grid() {
    return this.#active.length ? Object.fromEntries(this.#active.map((row) => [row.field.path, row.values()])) : null;
  }

  get jobCount() {
    return this.#active.reduce((product, row) => product * row.values().length, 1);
  }

  get state() {
    return [...this.#rows].map(([path, row]) => [path, row.typed()]);
  }

  /** A row that the task does not have is hidden, and not sent. */
  get #active() {
    return [...this.#rows.values()].filter(({ field }) => this.#isForTask(field));
  }

  restore(state = []) {
    this.#rows.clear();
    fill(this.#list);
    const known = state.filter(([path]) => this.#fields.some((field) => field.path === path));
    for (const [path, typed] of known) this.#add(path).restore(typed);
    this.element.open = known.length > 0;
    this.#changed();
  }

  fitTo(task) {
    if (task === this.#task) return;
    this.#task = task;
    this.#show();
  }

  inputFor(path) {
    return this.#active.find(({ field }) => field.path === path)?.input;
  }

  /** As those of the settings' form. */
  mistakes() {
    const found = this.#active.map(({ field, input, values }) => {
      const [mistake] = values().flatMap((value) => mistakeIn(field, value) ?? []);
      return {
        input,
        path: field.path,
        text: values().length ? mistake : "Give it values, or remove it from the sweep.",
      };
    });
    const wrong = found.filter(({ text }) => text);
    if (wrong.length || this.jobCount <= this.#maxJobs) return wrong;
    const text = `These are ${count(this.jobCount)} jobs, and a sweep has at most ${this.#maxJobs}.`;
    return [{ input: found.at(-1).input, text }];
  }

  #isForTask = ({ tasks }) => !tasks || tasks.includes(this.#task);

  #add(path) {
    const field = this.#fields.find((candidate) => candidate.path === path);
    const row = { field, ...(field.kind === "choice" ? tickedValues(field) : textValues(field)) };
    const remover = button("Remove", () => this.#remove(path), "quiet");
    remover.ariaLabel = `Remove ${field.label} from the sweep`;
    row.line = html("div.sweep-row", row.element, remover);
    this.#rows.set(path, row);
    this.#list.append(row.line);
    return row;
  }

  #remove(path) {
    this.#rows.get(path).line.remove();
    this.#rows.delete(path);
    this.#changed();
    this.#adder.focus();
  }

  #changed() {
    this.#show();
    this.#onChange();
  }

  #show() {
    for (const { line, field } of this.#rows.values()) line.hidden = !this.#isForTask(field);
    const offered = this.#fields.filter((field) => this.#isForTask(field) && !this.#rows.has(field.path));
    const option = ({ path, label }) => html("option", { value: path }, label);
    const groups = [...Map.groupBy(offered, ({ group }) => group)];
    fill(
      this.#adder,
      html("option", { value: "" }, "Choose a setting"),
      groups.map(([label, fields]) => html("optgroup", { label }, fields.map(option))),
    );
    const sizes = this.#active.map((row) => row.values().length);
    const product = sizes.length > 1 ? `${sizes.join(" × ")} = ` : "";
    const jobs = sizes.length ? `${product}${plural(this.jobCount, "job")}.` : "Each combination of values is a job.";
    this.#total.textContent = `${jobs} A sweep has at most ${this.#maxJobs}.`;
    this.#total.className = this.jobCount > this.#maxJobs ? "sweep-total too-many" : "sweep-total";
  }
}

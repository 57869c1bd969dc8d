// One labelled control for a field. `read` gives undefined for the default, and `write` shows any value as it is.

import { same } from "../config.js";
import { fill, html, newId } from "../dom.js";
import { prose } from "../widgets.js";
import { choicesOf, wordFor } from "./fields.js";
import { formatted, isNumeric, parsed } from "./values.js";

export const textInput = (attributes) =>
  html("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

function textControl(field) {
  const input = textInput({ inputmode: isNumeric(field) && field.kind === "one" && "decimal" });
  const read = () => parsed(field, input.value);
  function write(value, isGroupOff) {
    // What is being typed stays as it is, such as "0." or "a, ".
    if (!same(read(), value)) input.value = formatted(field, value);
    const hasDefault = field.default != null && !same(field.default, []);
    const showsDefault = hasDefault && !(isGroupOff && field.empty);
    input.placeholder = showsDefault ? formatted(field, field.default) : (field.empty ?? "");
  }
  return { input, read, write };
}

function choiceControl(field) {
  const input = html("select");
  let offered = [];
  let shown = [];
  let value;

  function draw() {
    const given = same(value, field.default) ? undefined : (value ?? undefined);
    const isOffered = offered.some(([choice]) => same(choice, given));
    shown = isOffered ? offered : [...offered, [given, typeof given === "string" ? given : JSON.stringify(given)]];
    const labels = shown.map(([, label]) => label);
    const drawn = [...input.options].map((option) => option.textContent);
    if (!same(labels, drawn)) fill(input, ...labels.map((label) => html("option", label)));
    input.selectedIndex = shown.findIndex(([choice]) => same(choice, given));
  }

  /** Takes the `[value, label]` of each choice beside the default. */
  function offer(choices, defaultLabel) {
    offered = [[undefined, defaultLabel], ...choices];
    draw();
  }

  function write(newValue) {
    value = newValue;
    draw();
  }

  const others = field.choices ? choicesOf(field).filter((choice) => choice !== field.default) : [];
  offer(
    others.map((choice) => [choice, wordFor(field, choice)]),
    wordFor(field, field.default ?? "auto"),
  );
  return { input, read: () => shown[input.selectedIndex][0], write, offer };
}

function checkControl() {
  const input = html("input", { type: "checkbox" });
  return { input, read: () => input.checked || undefined, write: (value) => (input.checked = Boolean(value)) };
}

export function labelled(input, label, hint) {
  input.id = newId();
  if (hint) input.setAttribute("aria-describedby", `${input.id}-hint`);
  const note = hint && html("p.hint", { id: `${input.id}-hint` }, prose(hint));
  return html("div.field", html("label", { for: input.id }, label), input, note);
}

function builderFor({ isCheckbox, kind, offersSources }) {
  if (isCheckbox) return checkControl;
  return kind === "choice" || offersSources ? choiceControl : textControl;
}

/** `field` is an entry of `fields.js`, together with its setting from the schema. */
export function controlFor(field) {
  const control = builderFor(field)(field);
  const element = labelled(control.input, field.label, field.help);
  const sweptNote = html("p.swept", { hidden: true }, "Set by the sweep");
  control.input.after(sweptNote);
  if (field.width) element.classList.add(field.width);
  function setSwept(isSwept) {
    control.input.hidden = isSwept;
    sweptNote.hidden = !isSwept;
    element.classList.toggle("check", Boolean(field.isCheckbox) && !isSwept);
  }
  return { ...field, ...control, element, setSwept };
}

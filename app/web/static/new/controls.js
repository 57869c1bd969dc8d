// One labelled control for a field. `read` gives undefined for the default; `write` says whether the value fits.

import { same } from "../config.js";
import { html, newId } from "../dom.js";

function textControl({ parse, format, inputmode, empty }) {
  const input = html("input", {
    inputmode,
    placeholder: empty,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
  });
  const read = () => (input.value.trim() ? parse(input.value.trim()) : undefined);
  function write(value) {
    input.value = value === undefined ? "" : format(value);
    return same(read(), value);
  }
  return { input, read, write };
}

function choiceControl({ choices }) {
  const input = html(
    "select",
    choices.map(([, label]) => html("option", label)),
  );
  const read = () => (input.selectedIndex > 0 ? choices[input.selectedIndex][0] : undefined);
  function write(value) {
    const index = choices.findIndex(([offered]) => same(offered, value));
    input.selectedIndex = Math.max(index, 0);
    return index >= 0;
  }
  return { input, read, write };
}

function checkControl() {
  const input = html("input", { type: "checkbox" });
  function write(value) {
    input.checked = value === true;
    return true;
  }
  return { input, read: () => input.checked || undefined, write };
}

const CONTROLS = { text: textControl, choice: choiceControl, check: checkControl };

export function labelled(input, label, hint) {
  input.id = newId();
  if (hint) input.setAttribute("aria-describedby", `${input.id}-hint`);
  const note = hint && html("p.hint", { id: `${input.id}-hint` }, hint);
  return html("div.field", html("label", { for: input.id }, label), input, note);
}

export function controlFor(field) {
  const control = CONTROLS[field.type](field);
  const element = labelled(control.input, field.label, field.hint);
  element.classList.toggle("check", field.type === "check");
  element.classList.toggle("wide", Boolean(field.wide));
  element.classList.toggle("half", Boolean(field.half));
  return { ...field, ...control, element };
}

// A question that must be answered before an action.

import { fill, html } from "./dom.js";
import { problemNotice } from "./poll.js";
import { button } from "./widgets.js";

/** The dialog stays open, with the reason, if `act` fails. */
export function ask({ title, text, content, verb, kind = "primary", act }) {
  const error = html("div");
  const confirm = html(`button.${kind}`, verb);
  async function onsubmit(event) {
    event.preventDefault();
    if (confirm.ariaDisabled) return;
    confirm.ariaDisabled = "true";
    fill(error);
    try {
      await act();
      dialog.close();
    } catch (problem) {
      fill(error, problemNotice(problem));
    } finally {
      confirm.ariaDisabled = null;
    }
  }
  const back = button("Back", () => dialog.close());
  const buttons = html("div.buttons", back, confirm);
  const form = html("form.stack", { onsubmit }, html("h2", title), html("p.hint", text), content, error, buttons);
  const dialog = html("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

/** For when the thing that they ask about has changed. */
export function closeQuestions() {
  for (const dialog of document.querySelectorAll("main > dialog")) dialog.close();
}

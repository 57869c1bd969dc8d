// Errors that stand at their fields.

import { newId } from "../dom.js";

export function reveal(element) {
  for (let fold = element.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

export class Complaints {
  #messages = new Map();

  /** Puts `message` under the row of the input's field. The first one also takes the focus. */
  show(input, message) {
    this.#withdraw(input);
    reveal(input);
    const field = input.closest(".field");
    const row = [...field.parentElement.children].filter((other) => other.offsetTop === field.offsetTop);
    const isInGrid = field.parentElement.matches(".fields");
    const neighbours = [...this.#messages].filter(([other]) => row.includes(other.closest(".field")));
    (neighbours.at(-1)?.[1] ?? (isInGrid ? row.at(-1) : field)).after(message);
    message.id = newId();
    input.ariaInvalid = "true";
    input.setAttribute("aria-errormessage", message.id);
    if (!this.#messages.size) {
      input.focus({ preventScroll: true });
      message.scrollIntoView({ block: "center" });
    }
    this.#messages.set(input, message);
  }

  #withdraw(input) {
    this.#messages.get(input)?.remove();
    this.#messages.delete(input);
    input.removeAttribute("aria-invalid");
    input.removeAttribute("aria-errormessage");
  }

  withdrawIn(element) {
    for (const input of this.#messages.keys()) {
      if (element.contains(input) || !input.isConnected) this.#withdraw(input);
    }
  }
}

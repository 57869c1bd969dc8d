// Small pieces that several views share.

import { html, newId } from "./dom.js";

/** The service marks settings with backticks. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? html("code", part) : part));

export const button = (label, onclick, kind = "plain") => html(`button.${kind}`, { type: "button", onclick }, label);

/** A button that shows `busyLabel` from its press on. It comes back if `send` fails. */
export function requestButton({ label, busyLabel, kind, send, onProblem }) {
  async function onclick() {
    if (element.ariaDisabled) return;
    element.ariaDisabled = "true";
    element.textContent = busyLabel;
    try {
      await send();
    } catch (problem) {
      element.ariaDisabled = null;
      element.textContent = label;
      onProblem(problem);
    }
  }
  const element = button(label, onclick, kind);
  return element;
}

export function notice(level, text, ...actions) {
  const offered = actions.flat().filter(Boolean);
  return html(
    `div.notice.${level}`,
    { role: level === "error" && "alert" },
    html("p", prose(text)),
    offered.length > 0 && html("div.buttons", offered),
  );
}

export function card(title, hint, ...content) {
  const id = newId();
  const heading = html("header", html("h2", { id }, title), hint && html("p.hint", hint));
  return html("section.card", { "aria-labelledby": id }, heading, content);
}

export const folded = (summary, ...content) => html("details", html("summary", summary), html("div.stack", content));

/** A list of `[term, description]`; rows without a description are left out. */
export function facts(rows) {
  const row = ([term, description]) => description && [html("dt", term), html("dd", description)];
  return html("dl.facts", rows.map(row));
}

/** `rows` are lists of cells. The style `figures` puts all columns but the first to the right. */
export function table(headings, rows, style) {
  const line = (tag, cells) => html("tr", ...cells.map((cell) => html(tag, cell)));
  const body = rows.map((cells) => line("td", cells));
  const selector = style ? `table.plain.${style}` : "table.plain";
  return html(selector, html("thead", line("th", headings)), html("tbody", body));
}

/** Focusable, so that a keyboard can scroll it. A phone hides its scroll bars, so a line says that there is more. */
export function scroller(label, ...content) {
  const area = html("div.scroller", { tabindex: 0, role: "group", "aria-label": label }, content);
  const sideways = html("p.hint.more", { hidden: true }, "Scroll sideways for more ↔");
  const upright = html("p.hint.more", { hidden: true }, "Scroll for more ↕");
  // Showing a line changes sizes, which an observer must not do within its own frame.
  const observer = new ResizeObserver(() =>
    requestAnimationFrame(() => {
      sideways.hidden = area.scrollWidth <= area.clientWidth + 1;
      upright.hidden = area.scrollHeight <= area.clientHeight + 1;
    }),
  );
  for (const element of [area, ...area.children]) observer.observe(element);
  return html("div.scrolling", sideways, area, upright);
}

export const emptyState = (title, text, action) => html("div.empty", html("h2", title), html("p", prose(text)), action);

/** In place of a view that has nothing to show. */
export const deadEnd = (title, text, action) => [
  html("h1.unseen", "onnxfit"),
  html("div.card", emptyState(title, text, action)),
];

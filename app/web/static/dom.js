// Builds elements. Strings always become text nodes, so a user's names can never be markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(element, classes, content) {
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(content));
  return element;
}

/** `html("a.quiet", { href }, "text")`. The attributes are optional; `onclick` listens and `--name` styles. */
export function html(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, content);
}

export function fill(element, ...children) {
  element.replaceChildren(...present(children));
}

const drawnFrom = new WeakMap();

/** Draws again only when `data` has changed, so that polling takes away neither focus nor selected text. */
export function refill(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawnFrom.get(element) === key) return;
  drawnFrom.set(element, key);
  fill(element, draw(data));
}

let lastId = 0;
export const newId = () => `element-${++lastId}`;

// Lists in pages. The address holds the cursor of every page before, so that "Newer" works after a reload.

import { html } from "./dom.js";

export const PAGE_SIZE = 20;

/** Values of `filters` that are empty are left out. */
export function addressOf(path, filters, cursors = []) {
  const given = Object.entries(filters).filter(([, value]) => value);
  const search = String(new URLSearchParams([...given, ...cursors.map((cursor) => ["cursor", cursor])]));
  return search ? `${path}?${search}` : path;
}

export function pager(path, filters, cursors, next) {
  const link = (label, to) => html("a.button.plain", { href: addressOf(path, filters, to) }, label);
  return [cursors.length > 0 && link("Newer", cursors.slice(0, -1)), next && link("Older", [...cursors, next])];
}

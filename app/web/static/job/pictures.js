// The first batch and the gallery. Each panel is cut from one PNG, and all words are text from the JSON beside it.

import { get } from "../api.js";
import { html, svg } from "../dom.js";
import { plural } from "../format.js";
import { card, folded } from "../widgets.js";
import { artifactPath } from "./downloads.js";

const MOST_OPEN_PANELS = 12;
const LEAST_OPEN_PICTURES = 6;
const MOST_TAGS = 12;
// A box that starts below this share of the height has room for its tag above it.
const ROOM_ABOVE = 0.08;

/** The sheet of this name, with the address of its image, or null if the job has none. */
export async function sheetOf(job, artifacts, name) {
  const image = artifacts.find((artifact) => artifact.name === `${name}.png`);
  if (!image) return null;
  const sheet = await get(artifactPath(job, `${name}.json`));
  // Training longer replaces the gallery. With the checksum, a browser cannot show the one that it has kept.
  return { ...sheet, url: `${artifactPath(job, image.name)}?sha256=${image.sha256}` };
}

const nameOf = ({ name, row }) => name ?? `Row ${row}`;

function tag({ text, colour, corners: [left, top, right] }) {
  const kinds = (top > ROOM_ABOVE ? ".above" : "") + (left > 0.5 ? ".ending" : "");
  const place = { "--left": left, "--top": top, "--right": right, "--colour": colour };
  return html(`bdi.tag${kinds}`, { ...place, "aria-hidden": "true" }, text);
}

function panel({ url, size: [width, height] }, picture, { title, place, boxes }) {
  const listed = boxes.map(({ kind, text }) => `${kind} box ${text}`).join(", ");
  const label = `${title} of ${nameOf(picture)}${listed && `: ${listed}`}`;
  const cut = svg("svg", { viewBox: place.join(" "), role: "img", "aria-label": label });
  cut.append(svg("image", { href: url, width, height }));
  return html(
    "div",
    picture.panels.length > 1 && html("p.hint", { "aria-hidden": "true" }, title),
    html("div.panel", cut, boxes.slice(0, MOST_TAGS).reverse().map(tag)),
  );
}

function figure(sheet, picture) {
  const caption = ({ title, text }) => html("p", html("span.hint", html("bdi", title), " "), html("bdi", text));
  const verdict = picture.is_wrong != null && (picture.is_wrong ? html("b.worse", "Wrong") : html("b.better", "Right"));
  const panels = picture.panels.map((one) => panel(sheet, picture, one));
  return html(
    "figure",
    html("div.panels", panels),
    html("figcaption", verdict, picture.captions.map(caption), html("p.hint", html("bdi", nameOf(picture)))),
  );
}

function legend({ legend: entries }) {
  const entry = ({ text, colour }) => html("li", { "--colour": colour }, html("bdi", text));
  return entries.length > 0 && html("ul.swatches", { "aria-label": "Colours" }, entries.map(entry));
}

function sheetCard(title, sheet) {
  const panels = sheet.pictures[0].panels.length;
  const open = Math.max(LEAST_OPEN_PICTURES, MOST_OPEN_PANELS / panels);
  const grid = (pictures) =>
    html(
      `div.pictures.of-${panels}`,
      pictures.map((picture) => figure(sheet, picture)),
    );
  const rest = sheet.pictures.slice(open);
  const more = rest.length > 0 && folded(plural(rest.length, "more row"), grid(rest));
  return card(title, sheet.about, legend(sheet), grid(sheet.pictures.slice(0, open)), more);
}

export const batchCard = (sheet) => sheet && sheetCard("What the model sees", sheet);

export const galleryCard = (sheet) => sheet && sheetCard("Gallery", sheet);

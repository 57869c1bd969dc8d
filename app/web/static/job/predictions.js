// The first lines of predictions.csv.

import { getStart } from "../api.js";
import { html } from "../dom.js";
import { count } from "../format.js";
import { card, scroller, table } from "../widgets.js";
import { artifactPath } from "./downloads.js";

const MOST_BYTES = 256 * 1024;
const MOST_ROWS = 10;
const MOST_COLUMNS = 12;
// A cell, quoted or not, and what ends it. A cell that the range cut off does not match.
const CELL = /(?:"((?:[^"]|"")*)"|([^",\r\n]*))(,|\r\n)/gy;

function wholeLines(text, most) {
  const lines = [];
  let cells = [];
  for (const [, quoted, bare, end] of text.matchAll(CELL)) {
    cells.push(bare ?? quoted.replaceAll('""', '"'));
    if (end === ",") continue;
    lines.push(cells);
    if (lines.length === most) break;
    cells = [];
  }
  return lines;
}

/** The header and the first rows, as lists of cells. */
export async function firstPredictions(job, artifacts) {
  const name = "predictions.csv";
  if (!artifacts.some((artifact) => artifact.name === name)) return [];
  return wholeLines(await getStart(artifactPath(job, name), MOST_BYTES), 1 + MOST_ROWS);
}

export function predictionsCard(lines) {
  if (lines.length < 2) return null;
  const [header, ...rows] = lines.map((cells) => cells.slice(0, MOST_COLUMNS));
  const columns = lines[0].length;
  const cut = columns > MOST_COLUMNS ? `, in ${MOST_COLUMNS} of its ${count(columns)} columns` : "";
  const preview = scroller("The first predictions", table(header, rows));
  return card("Predictions", `The first lines of predictions.csv${cut}.`, html("div.preview", preview));
}

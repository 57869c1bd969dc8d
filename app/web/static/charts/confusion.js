// A confusion matrix, or its largest mistakes where it has too many classes to show.

import { html } from "../dom.js";
import { count, percent } from "../format.js";
import { scroller, table } from "../widgets.js";

export const MOST_CLASSES = 20;
const MOST_MISTAKES = 10;
const LONGEST_COLUMN_NAME = 16;

const sum = (values) => values.reduce((total, value) => total + value, 0);
const short = (value) => (value < 10_000 ? String(value) : value.toLocaleString("en", { notation: "compact" }));

export function confusionMatrix(matrix, names) {
  const cell = (truth, total) => (value, predicted) => {
    const share = total ? value / total : 0;
    const kind = value === 0 ? "none" : predicted === truth ? "right" : "wrong";
    const title = `${names[truth]} taken for ${names[predicted]}: ${count(value)} (${percent(share)})`;
    // The root keeps rare mistakes visible.
    return html(`td.${kind}`, { title, "--share": Math.sqrt(share) }, short(value));
  };
  // Long names that were cut could read the same. So the rows have them whole, and the columns have their indices.
  const isNumbered = names.some((name) => name.length > LONGEST_COLUMN_NAME);
  const columnNames = isNumbered ? names.map((_, index) => `#${index}`) : names;
  const rowHeading = (index) =>
    html("th", { scope: "row" }, html("span", html("bdi", names[index]), isNumbered && html("b", ` #${index}`)));
  const columnHeading = (text, index) => html("th", { scope: "col", title: names[index] }, html("span", text));
  const rows = matrix.map((row, truth) => html("tr", rowHeading(truth), row.map(cell(truth, sum(row)))));
  const head = html("tr", html("td"), columnNames.map(columnHeading));
  const upright = columnNames.some((name) => name.length > (names.length > 6 ? 3 : 8)) ? ".upright" : "";
  return scroller(
    "Confusion matrix",
    html(`table.confusion${upright}`, { "--classes": names.length }, html("thead", head), html("tbody", rows)),
  );
}

export function largestMistakes(matrix, names, counted) {
  const mistakes = matrix
    .flatMap((row, truth) => row.map((value, predicted) => ({ truth, predicted, value })))
    .filter(({ truth, predicted, value }) => value > 0 && truth !== predicted)
    .sort((one, other) => other.value - one.value)
    .slice(0, MOST_MISTAKES);
  if (!mistakes.length) return html("p", "The model made no mistakes.");
  const row = ({ truth, predicted, value }) => [
    names[truth],
    names[predicted],
    `${count(value)} of ${count(sum(matrix[truth]))}`,
  ];
  return table(["True class", "Taken for", counted], mistakes.map(row));
}

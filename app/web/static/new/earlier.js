// The menu of files that the service already has.

import { html } from "../dom.js";
import { ago, bytes, clock } from "../format.js";

const UNNAMED = { model_data: "Its weights", tokenizer: "Its tokenizer" };

/** The `name`, `size` and `sha256` of each file of an upload, the main one first. */
export const filesIn = (report) =>
  (report.files ?? [report]).map(({ role, filename, size, sha256 }) => ({
    name: filename ?? UNNAMED[role],
    size,
    sha256,
  }));

function labelOf(report) {
  const files = filesIn(report);
  const size = files.reduce((sum, file) => sum + (file.size ?? 0), 0);
  return `${files.map(({ name }) => name).join(" + ")} · ${bytes(size)} · ${ago(report.created_at)}`;
}

/** Uploads count as one only if all of their files are the same. */
export function earlierMenu(noun, reports, take) {
  const alike = Map.groupBy(reports, (report) => JSON.stringify(filesIn(report)));
  const distinct = [...alike.values()].map(([newest]) => newest);
  const labels = distinct.map(labelOf);
  function option(report, index) {
    const label = labels[index];
    const hasTwin = labels.indexOf(label) !== labels.lastIndexOf(label);
    return html("option", hasTwin ? `${label}, at ${clock(report.created_at)} · ${report.id.slice(-4)}` : label);
  }
  function onchange({ target }) {
    const report = distinct[target.selectedIndex - 1];
    target.selectedIndex = 0;
    take(report);
  }
  const label = `Or use an earlier ${noun}`;
  return (
    distinct.length > 0 &&
    html("select", { "aria-label": label, onchange }, html("option", label), distinct.map(option))
  );
}

// A row for each job, with the settings that differ beside its results.

import { html, refill } from "../dom.js";
import { MISSING } from "../format.js";
import { formatOf, mostTellingFirst } from "../metrics.js";
import { standing } from "../outcome.js";
import { badge, hasOlderResult, timeTaken } from "../status.js";
import { scroller } from "../widgets.js";
import { figureOf, isOnTrainingRows } from "./fairness.js";

/** The definitions of all jobs, each once: the leading metric, then the loss, then the rest. */
export function metricsOf(jobs) {
  const byName = new Map(jobs.flatMap((job) => job.metric_definitions).map((metric) => [metric.name, metric]));
  const [leading] = mostTellingFirst([...byName.values()]);
  return [...new Set([leading, byName.get("loss"), ...byName.values()])].filter(Boolean);
}

/** A job that is under way, or was stopped, has no model with its figures. */
const isFinal = (job) => job.status === "succeeded" || hasOlderResult(job);

function bestOf(jobs, { name, better }) {
  const values = jobs.filter(isFinal).flatMap((job) => figureOf(job, name) ?? []);
  if (new Set(values).size < 2) return null;
  return better === "higher" ? Math.max(...values) : Math.min(...values);
}

function resultColumn(jobs, metric, isComparable) {
  const best = isComparable ? bestOf(jobs, metric) : null;
  const cell = (job) => {
    const value = figureOf(job, metric.name);
    const remarks = [isOnTrainingRows(job) && "in training", !isFinal(job) && "so far"].filter(Boolean);
    const remark = value === undefined ? "" : remarks.join(", ");
    return { text: formatOf(metric)(value), isBest: isFinal(job) && value === best, remark };
  };
  return { title: metric.label, cells: jobs.map(cell) };
}

function resultColumns(jobs, allows) {
  const metrics = metricsOf(jobs).filter(({ name }) => jobs.some((job) => figureOf(job, name) !== undefined));
  const times = jobs.map((job) => ({ text: (job.finished_at && timeTaken(job)) ?? MISSING }));
  return [...metrics.map((metric) => resultColumn(jobs, metric, allows(metric.name))), { title: "Took", cells: times }];
}

function state(job) {
  if (job.status === "succeeded") return null;
  return [badge(job.status), standing(job), hasOlderResult(job) && html("p.hint", "Figures of an earlier run")];
}

function resultCell({ text, isBest, remark }) {
  const value = isBest ? html("strong.better", text, html("span.unseen", " (best)")) : text;
  return html("td.result", value, html("p.hint", remark));
}

/** Its link and its box are made once, so that they keep the focus while the figures change. */
class Row {
  #box;
  #link;
  #crown = html("span");
  #state = html("div.standing");
  #drawnCells = null;

  constructor(job, onToggle) {
    this.#box = html("input", { type: "checkbox", onchange: () => onToggle(job, this.#box.checked) });
    this.#link = html("a", { href: `#/jobs/${job.id}` });
    const about = html("div", this.#link, " ", this.#crown, this.#state);
    this.heading = html("th", { scope: "row" }, html("div.job", this.#box, about));
    this.element = html("tr", this.heading);
  }

  update(job, { title, style, isBest }, settings, results) {
    this.#box.checked = Boolean(style);
    this.#box.disabled = job.config.task !== "train";
    this.#box.className = style ?? "";
    this.#box.ariaLabel = `Draw ${title}`;
    refill(this.#link, title, (text) => text);
    refill(this.#crown, isBest, () => isBest && html("span.badge.good", "Best"));
    refill(this.#state, job, state);
    const drawn = JSON.stringify([settings, results]);
    if (drawn === this.#drawnCells) return;
    this.#drawnCells = drawn;
    while (this.heading.nextSibling) this.heading.nextSibling.remove();
    this.element.append(...settings.map((text) => html("td.setting", text ?? MISSING)), ...results.map(resultCell));
  }
}

function headings({ settings, results }) {
  const group = (title, columns, kind) =>
    columns.length > 0 && html(`th.${kind}`, { scope: "colgroup", colspan: columns.length }, title);
  const heading = (kind) => (title) => html(`th.${kind}`, { scope: "col" }, title);
  return [
    html(
      "tr.groups",
      html("th.corner", { scope: "col", rowspan: 2 }, "Job"),
      group("Settings that differ", settings, "setting"),
      group("Results", results, "result"),
    ),
    html("tr", settings.map(heading("setting")), results.map(heading("result"))),
  ];
}

export class JobTable {
  #head = html("thead");
  #body = html("tbody");
  #rows = new Map();
  #onToggle;
  element = scroller("Settings and results of each job", html("table.compared", this.#head, this.#body));

  constructor(onToggle) {
    this.#onToggle = onToggle;
  }

  /** `lookOf` gives a job's `title`, the `style` of its curve if it is drawn, and whether it `isBest`. */
  show(jobs, settings, allows, lookOf) {
    const results = resultColumns(jobs, allows);
    const titles = (columns) => columns.map(({ title }) => title);
    refill(this.#head, { settings: titles(settings), results: titles(results) }, headings);
    this.#rows = new Map(jobs.map((job) => [job.id, this.#rows.get(job.id) ?? new Row(job, this.#onToggle)]));
    for (const [index, job] of jobs.entries()) {
      const cells = (columns) => columns.map((column) => column.cells[index]);
      this.#rows.get(job.id).update(job, lookOf(job), cells(settings), cells(results));
    }
    refill(this.#body, [...this.#rows.keys()], () => [...this.#rows.values()].map((row) => row.element));
  }
}

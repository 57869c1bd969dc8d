// A row for each job, with the settings that differ beside its results.

import { html, refill } from "../dom.js";
import { count, MISSING } from "../format.js";
import { formatOf, mostTellingFirst } from "../metrics.js";
import { standing } from "../outcome.js";
import { badge, hasOlderResult, timeTaken } from "../status.js";
import { folded, scroller } from "../widgets.js";
import { figureOf, isOnTrainingRows } from "./fairness.js";

const MAIN_RESULTS = 2;
const LONGEST_OPEN_SETTING = 80;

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

/** The main results come first, so that no number of settings pushes them out of sight. */
function columnGroups(jobs, settings, allows) {
  const metrics = metricsOf(jobs).filter(({ name }) => jobs.some((job) => figureOf(job, name) !== undefined));
  const results = metrics.map((metric) => resultColumn(jobs, metric, allows(metric.name)));
  const times = jobs.map((job) => ({ text: (job.finished_at && timeTaken(job)) ?? MISSING }));
  const groups = [
    { title: "Results", kind: "result", columns: results.slice(0, MAIN_RESULTS) },
    { title: "Settings that differ", kind: "setting", columns: settings },
    { title: "More", kind: "result", columns: [...results.slice(MAIN_RESULTS), { title: "Took", cells: times }] },
  ];
  return groups.filter(({ columns }) => columns.length > 0);
}

/** A model may be from long before the end of its job. */
function modelOrigin(job) {
  if (!job.result || job.config.task !== "train") return null;
  if (!isFinal(job)) return `Its model is still that of epoch ${count(job.result.epoch)}`;
  const epoch = `Results of epoch ${count(job.result.epoch)}`;
  if (hasOlderResult(job)) return `${epoch}, from an earlier run`;
  return job.result.epoch < job.config.epochs && epoch;
}

function state(job) {
  const hasWarning = isFinal(job) && job.warnings.some(({ about }) => about === "result");
  return [
    job.status !== "succeeded" && [badge(job.status), standing(job)],
    modelOrigin(job) && html("p.hint", modelOrigin(job)),
    hasWarning && html("p.hint.caution", "Has a warning about its result"),
  ];
}

function settingCell(text) {
  const isLong = text?.length > LONGEST_OPEN_SETTING;
  return html("td.setting", isLong ? folded("Show", text) : (text ?? MISSING));
}

function resultCell({ text, isBest, remark }) {
  const value = isBest ? html("strong.better", text, html("span.unseen", " (best)")) : text;
  return html("td.result", value, html("p.hint", remark));
}

const CELLS = { setting: settingCell, result: resultCell };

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

  update(job, { title, style, isBest }, cells) {
    this.#box.checked = Boolean(style);
    this.#box.disabled = job.config.task !== "train";
    this.#box.className = style ?? "";
    this.#box.ariaLabel = `Draw ${title}`;
    refill(this.#link, title, (text) => text);
    refill(this.#crown, isBest, () => isBest && html("span.badge.good", "Best"));
    refill(this.#state, job, state);
    const drawn = JSON.stringify(cells);
    if (drawn === this.#drawnCells) return;
    this.#drawnCells = drawn;
    while (this.heading.nextSibling) this.heading.nextSibling.remove();
    this.element.append(...cells.map(({ kind, content }) => CELLS[kind](content)));
  }
}

function headings(groups) {
  const ofGroup = ({ title, kind, titles }) => html(`th.${kind}`, { scope: "colgroup", colspan: titles.length }, title);
  const ofColumns = ({ kind, titles }) => titles.map((title) => html(`th.${kind}`, { scope: "col" }, title));
  return [
    html("tr.groups", html("th.corner", { scope: "col", rowspan: 2 }, "Job"), groups.map(ofGroup)),
    html("tr", groups.map(ofColumns)),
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
    const groups = columnGroups(jobs, settings, allows);
    const titled = groups.map(({ columns, ...group }) => ({ ...group, titles: columns.map(({ title }) => title) }));
    refill(this.#head, titled, headings);
    this.#rows = new Map(jobs.map((job) => [job.id, this.#rows.get(job.id) ?? new Row(job, this.#onToggle)]));
    for (const [index, job] of jobs.entries()) {
      const cellsOf = ({ kind, columns }) => columns.map(({ cells }) => ({ kind, content: cells[index] }));
      this.#rows.get(job.id).update(job, lookOf(job), groups.flatMap(cellsOf));
    }
    refill(this.#body, [...this.#rows.keys()], () => [...this.#rows.values()].map((row) => row.element));
  }
}

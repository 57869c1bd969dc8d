// Every metric before and after, and the figures of each class.

import { html } from "../dom.js";
import { capitalised, count } from "../format.js";
import { change, formatOf, measured } from "../metrics.js";
import { card, scroller, table } from "../widgets.js";
import { METRIC_TILES } from "./summary.js";

const ABOUT_A_CLASS = ["index", "name", "support"];
const MOST_CLASSES = 1000;
const HEADINGS = { iou: "IoU", map50: "AP50", map50_95: "AP50-95" };

export const countsPixels = (figures) => figures.support_unit === "pixels";

function supportHint(figures) {
  if (countsPixels(figures)) return "Support is the number of pixels whose true class it is.";
  if (figures.support_unit === "boxes") return "Support is the number of true boxes.";
  return "Support is how often the class is the true one.";
}

/** It is left out where the tiles show everything. */
export function metricsCard(job, report) {
  const { isValidated, metrics } = measured(job, report);
  if (metrics.length <= METRIC_TILES || metrics.every(({ before }) => before == null)) return null;
  const row = (metric) => {
    const format = formatOf(metric);
    return [metric.label, format(metric.before), format(metric.after), change(metric)];
  };
  const headings = ["Metric", "Before", report ? "After" : "Latest", "Change"];
  const hint = `On the ${isValidated ? "validation" : "training"} rows.`;
  return card("All metrics", hint, scroller("All metrics", table(headings, metrics.map(row), "figures")));
}

export function classCards(job, report) {
  const outputs = Object.entries(report.metrics.after?.outputs ?? {}).filter(([, figures]) => figures.classes?.length);
  // A class's figure is written like its mean over the classes, whose name may start with `mean_`.
  const meanOf = (key) => job.metric_definitions.find(({ name }) => name === key || name === `mean_${key}`);
  const format = (key) => formatOf(meanOf(key));
  return outputs.map(([output, figures]) => {
    const { classes } = figures;
    const keys = Object.keys(classes[0]).filter((key) => !ABOUT_A_CLASS.includes(key));
    // A definition's label is that of the mean over the classes, so a column goes by the metric's name.
    const headings = ["Class", ...keys.map((key) => HEADINGS[key] ?? capitalised(key.replaceAll("_", " "))), "Support"];
    const row = (entry) => [entry.name, ...keys.map((key) => format(key)(entry[key])), count(entry.support)];
    const title = outputs.length > 1 ? `By class of ${output}` : "By class";
    return card(
      title,
      supportHint(figures),
      scroller(title, table(headings, classes.slice(0, MOST_CLASSES).map(row), "figures")),
      classes.length > MOST_CLASSES && html("p.hint", `report.json has all ${count(classes.length)} classes.`),
    );
  });
}

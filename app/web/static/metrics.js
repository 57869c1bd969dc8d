// A job's metrics. Their names, labels, formats and directions all come from its `metric_definitions`.

import { html } from "./dom.js";
import { figure, percent } from "./format.js";
import { hasOlderResult } from "./status.js";

export const formatOf = (definition) => (definition?.format === "percent" ? percent : figure);

/** The label for the middle of a sentence. An abbreviation keeps its capitals. */
export const inSentence = ({ label }) => label.replace(/^[A-Z][a-z]+\b/, (word) => word.toLowerCase());

export const isLoss = ({ name }) => name === "loss";

/** A job that has ended goes by the figures of the model that it offers, if it has one. */
export const figuresOf = (job) => (hasOlderResult(job) ? job.result.metrics : job.metrics);

/**
 * The definitions that have a figure, each with its `before` and `after`.
 * Without validation data, only a training's report has figures that compare with those from before.
 */
export function measured(job, report) {
  const isValidated = "val_loss" in job.baseline;
  const prefix = isValidated ? "val_" : "";
  const latest = isValidated || job.config.task !== "train" ? figuresOf(job) : report?.metrics.after;
  const metrics = job.metric_definitions
    .map((metric) => ({ ...metric, before: job.baseline[prefix + metric.name], after: latest?.[prefix + metric.name] }))
    .filter(({ before, after }) => (before ?? after) != null);
  return { isValidated, metrics };
}

/** The first metric besides the loss tells most about a model, so the loss goes last. */
export const mostTellingFirst = (metrics) => metrics.toSorted((one, other) => isLoss(one) - isLoss(other));

/** "up" or "down", coloured by whether that is good. It is null where no change can be seen. */
export function change(metric) {
  const { before, after, better } = metric;
  const format = formatOf(metric);
  if (before == null || after == null || format(before) === format(after)) return null;
  const hasRisen = after > before;
  const isBetter = hasRisen === (better === "higher");
  return html(isBetter ? "span.better" : "span.worse", hasRisen ? "up" : "down");
}

/** The most telling of `metrics`, in words. */
export function headlineOf(definitions, metrics) {
  for (const definition of mostTellingFirst(definitions)) {
    const value = metrics[`val_${definition.name}`] ?? metrics[definition.name];
    if (value != null) return `${formatOf(definition)(value)} ${inSentence(definition)}`;
  }
  return null;
}

export const headlineMetric = (job) => headlineOf(job.metric_definitions, figuresOf(job));

// The loss and a validation metric over time.

import { Plot } from "../charts/plot.js";
import { needsSmoothing, smoothed } from "../charts/smoothing.js";
import { percentTick } from "../charts/ticks.js";
import { fill, html } from "../dom.js";
import { formatOf, inSentence, isLoss } from "../metrics.js";
import { isActive } from "../status.js";
import { card } from "../widgets.js";

/** The model to download, where the end of the curve is not that model. */
function resultMark(job, curve, name, axis) {
  const value = !isActive(job) && job.result?.metrics[`val_${name}`];
  if (typeof value !== "number") return [];
  const [lastPosition] = curve.at(-1);
  if (job.result[axis] === lastPosition && !job.result.recalibrated && job.status === "succeeded") return [];
  return [{ style: "returned", name: "Model to download", points: [[job.result[axis], value]] }];
}

function validationSeries(job, history, name, axis) {
  const points = history.validated(job, name, axis);
  return [{ style: "second", name: "Validation", marked: true, points }, ...resultMark(job, points, name, axis)];
}

/** One metric by epoch, with a choice of the others. */
class MetricCard {
  #holder = html("div");
  #plot;
  #metric;
  #seriesOf;
  element = card("", null, this.#holder);

  constructor(metrics) {
    const options = metrics.map(({ label }) => html("option", label));
    const onchange = ({ target }) => {
      this.#choose(metrics[target.selectedIndex]);
      this.show(this.#seriesOf);
    };
    const choice = html("select", { "aria-label": "Metric to draw", onchange }, options);
    if (metrics.length > 1) this.element.querySelector("header").append(choice);
    this.#choose(metrics[0]);
  }

  show(seriesOf) {
    this.#seriesOf = seriesOf;
    this.#plot.show(seriesOf(this.#metric.name));
  }

  #choose(metric) {
    const title = `Validation ${inSentence(metric)}`;
    const tick = metric.format === "percent" ? percentTick : undefined;
    this.#metric = metric;
    this.#plot = new Plot({ label: `${title} by epoch`, unit: "epoch", format: formatOf(metric), tick });
    this.element.querySelector("h2").textContent = title;
    fill(this.#holder, this.#plot.element);
  }
}

export class Curves {
  #loss = new Plot({ label: "Training and validation loss by step", unit: "step", includeZero: true });
  #logScale = html("input", { type: "checkbox", onchange: () => this.#drawLoss() });
  #lossSeries = [];
  #metricCard = null;

  constructor() {
    const lossCard = card("Loss", null, this.#loss.element);
    lossCard.querySelector("header").append(html("label.toggle", this.#logScale, "Log scale"));
    this.element = html("div.columns", { hidden: true }, lossCard);
  }

  show(job, history) {
    const { steps } = history;
    this.element.hidden = steps.length === 0;
    const losses = steps.map((point) => [point.step, point.loss]);
    this.#lossSeries = [
      { style: "faint", points: losses },
      { style: "first", name: needsSmoothing(losses) ? "Training, smoothed" : "Training", points: smoothed(losses) },
      ...validationSeries(job, history, "loss", "step"),
    ];
    this.#drawLoss();
    const metrics = job.metric_definitions.filter((metric) => !isLoss(metric) && `val_${metric.name}` in job.baseline);
    if (!metrics.length) return;
    if (!this.#metricCard) {
      this.#metricCard = new MetricCard(metrics);
      this.element.append(this.#metricCard.element);
    }
    this.#metricCard.show((name) => validationSeries(job, history, name, "epoch"));
  }

  #drawLoss() {
    this.#loss.show(this.#lossSeries, { log: this.#logScale.checked });
  }
}

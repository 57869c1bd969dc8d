// The loss and a validation metric over time.

import { Plot } from "../charts/plot.js";
import { fill, html } from "../dom.js";
import { formatOf, inSentence, isLoss } from "../metrics.js";
import { card } from "../widgets.js";

/** A centred average, which narrows towards the start so that the first fall keeps its shape. */
function smoothed(points) {
  const reach = Math.floor(points.length / 50);
  return points.map(([step], index) => {
    const window = points.slice(index - Math.min(reach, index), index + Math.min(reach, index) + 1);
    return [step, window.reduce((total, [, loss]) => total + loss, 0) / window.length];
  });
}

const percentTick = (share) => `${Number((100 * share).toPrecision(4))}%`;

/** The points of a validation figure, from its value before the job, over the axis `step` or `epoch`. */
function validated(job, validations, name, axis) {
  const key = `val_${name}`;
  return [[0, job.baseline[key]], ...validations.map((point) => [point[axis], point[key]])];
}

/** One metric by epoch, with a choice of the others. */
class MetricCard {
  #holder = html("div");
  #plot;
  #metric;
  #pointsOf;
  element = card("", null, this.#holder);

  constructor(metrics) {
    const options = metrics.map(({ label }) => html("option", label));
    const onchange = ({ target }) => {
      this.#choose(metrics[target.selectedIndex]);
      this.show(this.#pointsOf);
    };
    const choice = html("select", { "aria-label": "Metric to draw", onchange }, options);
    if (metrics.length > 1) this.element.querySelector("header").append(choice);
    this.#choose(metrics[0]);
  }

  show(pointsOf) {
    this.#pointsOf = pointsOf;
    this.#plot.show([{ style: "second", name: "Validation", marked: true, points: pointsOf(this.#metric.name) }]);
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

  show(job, { steps, validations }) {
    this.element.hidden = steps.length === 0;
    const losses = steps.map((point) => [point.step, point.loss]);
    this.#lossSeries = [
      { style: "faint", points: losses },
      { style: "first", name: "Training", points: smoothed(losses) },
      { style: "second", name: "Validation", marked: true, points: validated(job, validations, "loss", "step") },
    ];
    this.#drawLoss();
    const metrics = job.metric_definitions.filter((metric) => !isLoss(metric) && `val_${metric.name}` in job.baseline);
    if (!metrics.length) return;
    if (!this.#metricCard) {
      this.#metricCard = new MetricCard(metrics);
      this.element.append(this.#metricCard.element);
    }
    this.#metricCard.show((name) => validated(job, validations, name, "epoch"));
  }

  #drawLoss() {
    this.#loss.show(this.#lossSeries, { log: this.#logScale.checked });
  }
}

// The loss and the validation metric over time.

import { Plot } from "../charts/plot.js";
import { html } from "../dom.js";
import { METRICS } from "../status.js";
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

export class Curves {
  #loss = new Plot({ label: "Training and validation loss by step", unit: "step", includeZero: true });
  #logScale = html("input", { type: "checkbox", onchange: () => this.#drawLoss() });
  #lossSeries = [];
  #metricPlot = null;

  constructor() {
    const lossCard = card("Loss", null, this.#loss.element);
    lossCard.querySelector("header").append(html("label.toggle", this.#logScale, "Log scale"));
    this.element = html("div.columns", { hidden: true }, lossCard);
  }

  show(job, { steps, validations }) {
    this.element.hidden = steps.length === 0;
    const losses = steps.map((point) => [point.step, point.loss]);
    const validated = (key, x) => [[0, job.baseline[key]], ...validations.map((point) => [point[x], point[key]])];
    this.#lossSeries = [
      { style: "faint", points: losses },
      { style: "first", name: "Training", points: smoothed(losses) },
      { style: "second", name: "Validation", marked: true, points: validated("val_loss", "step") },
    ];
    this.#drawLoss();
    const metric = METRICS.find(({ key }) => key !== "loss" && job.baseline[`val_${key}`] != null);
    if (!metric) return;
    this.#metricPlot ??= this.#addPlot(metric);
    this.#metricPlot.show([
      { style: "second", name: "Validation", marked: true, points: validated(`val_${metric.key}`, "epoch") },
    ]);
  }

  #drawLoss() {
    this.#loss.show(this.#lossSeries, { log: this.#logScale.checked });
  }

  #addPlot({ label, format, isShare }) {
    const title = `Validation ${label}`;
    const plot = new Plot({
      label: `${title} by epoch`,
      unit: "epoch",
      format,
      tick: isShare ? percentTick : undefined,
    });
    this.element.append(card(title, null, plot.element));
    return plot;
  }
}

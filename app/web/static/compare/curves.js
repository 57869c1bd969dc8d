// One figure of several jobs in one chart.

import { Plot } from "../charts/plot.js";
import { smoothed } from "../charts/smoothing.js";
import { percentTick } from "../charts/ticks.js";
import { fill, html, refill } from "../dom.js";
import { formatOf, inSentence } from "../metrics.js";
import { card } from "../widgets.js";
import { metricsOf } from "./table.js";

const HEIGHT = 300;

const TRAINING_LOSS = {
  title: "Training loss, smoothed",
  unit: "step",
  pointsOf: (job, history) => smoothed(history.steps.map(({ step, loss }) => [step, loss])),
};

const validation = (metric) => ({
  title: `Validation ${inSentence(metric)}`,
  unit: "epoch",
  format: formatOf(metric),
  tick: metric.format === "percent" ? percentTick : undefined,
  pointsOf: (job, history) => history.validated(job, metric.name, "epoch"),
});

function figuresToDraw(jobs) {
  const metrics = metricsOf(jobs).filter(({ name }) => jobs.some((job) => `val_${name}` in job.baseline));
  return [...metrics.map(validation), TRAINING_LOSS];
}

export class JointCurves {
  #choice = html("select", { "aria-label": "Figure to draw", onchange: () => this.#choose() });
  #logScale = html("input", { type: "checkbox", onchange: () => this.#draw() });
  #holder = html("div");
  #figures = [];
  #chosenTitle = null;
  #plotted = null;
  #curves = [];
  element = card(
    "Curves",
    null,
    html("div.curve-controls", this.#choice, html("label.toggle", this.#logScale, "Log scale")),
    this.#holder,
  );

  /** Each of `curves` has a `job`, its `history`, a `name` and a `style`. */
  show(jobs, curves) {
    const trainings = jobs.filter((job) => job.config.task === "train");
    this.element.hidden = trainings.length === 0;
    this.#figures = figuresToDraw(trainings);
    this.#curves = curves;
    const titles = this.#figures.map(({ title }) => title);
    refill(this.#choice, titles, () => titles.map((title) => html("option", title)));
    this.#draw();
  }

  #choose() {
    this.#chosenTitle = this.#choice.value;
    this.#draw();
  }

  #draw() {
    const figure = this.#figures.find(({ title }) => title === this.#chosenTitle) ?? this.#figures[0];
    const { title, unit, format, tick, pointsOf } = figure;
    if (this.#plotted?.title !== title) {
      const plot = new Plot({ label: `${title} of each job by ${unit}`, unit, format, tick, height: HEIGHT });
      this.#plotted = { title, plot };
      fill(this.#holder, plot.element);
    }
    if (this.#choice.value !== title) this.#choice.value = title;
    const marked = unit === "epoch";
    const series = this.#curves.map(({ job, history, ...look }) => ({
      ...look,
      marked,
      points: pointsOf(job, history),
    }));
    this.#plotted.plot.show(series, { log: this.#logScale.checked, firstOnTop: true });
  }
}

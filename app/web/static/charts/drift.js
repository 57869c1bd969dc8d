// How far each BatchNorm layer's statistics moved, and the channels of the layer that is chosen.

import { html } from "../dom.js";
import { figure, MISSING } from "../format.js";
import { scroller } from "../widgets.js";
import { Plot } from "./plot.js";

const STATISTICS = {
  mean: { title: "Mean", unit: "in old deviations", describe: (layer) => figure(layer.drift.mean) },
  variance: { title: "Variance", unit: "against the old one", describe: varianceChange },
};
const NAMES = Object.keys(STATISTICS);
// The share of a layer's change that must go one way for the layer to have that direction.
const ONE_WAY = 0.9;
const ENDING = /(?<=.)(\/BatchNormalization|(\/conv)?(\/Conv)?\/restored)$/;

const sumOfSquares = (values) => values.reduce((total, value) => total + value ** 2, 0);

/** The drift is a root mean square of logarithms, so it has no sign. The channels give the direction. */
function varianceChange({ drift, before, after, epsilon }) {
  if (drift.variance == null) return MISSING;
  if (drift.variance === 0) return "unchanged";
  const floor = Math.max(epsilon, 1e-12);
  const changes = after.variance.map((value, index) => Math.log((value + floor) / (before.variance[index] + floor)));
  const rising = sumOfSquares(changes.filter((change) => change > 0)) / sumOfSquares(changes);
  const factor = `${figure(Math.exp(drift.variance))}×`;
  if (rising >= ONE_WAY) return `${factor} higher`;
  return rising <= 1 - ONE_WAY ? `${factor} lower` : `${factor} both ways`;
}

/** Exporters name a node by its path, whose last part says nothing. Names that would read the same stay whole. */
function shortNames(layers) {
  const names = layers.map(({ name }) => name.replace(ENDING, "").replace(/^\//, ""));
  const isUnique = (name) => names.indexOf(name) === names.lastIndexOf(name);
  return names.map((name, index) => (isUnique(name) ? name : layers[index].name));
}

function channelPlots() {
  const plots = NAMES.map(
    (name) => new Plot({ label: `Running ${name} of each channel`, unit: "channel", height: 130 }),
  );
  const titles = NAMES.map(() => html("h3"));
  function show(layer, layerName) {
    for (const [index, name] of NAMES.entries()) {
      const series = (when, label, style) => ({
        name: label,
        style,
        scattered: true,
        points: [...layer[when][name].entries()],
      });
      titles[index].textContent = `${STATISTICS[name].title} in ${layerName}`;
      plots[index].show([series("before", "Before", "before"), series("after", "After", "first")]);
    }
  }
  return {
    element: html(
      "div.columns.channels",
      plots.map((plot, index) => html("div", titles[index], plot.element)),
    ),
    show,
  };
}

export function driftChart(layers) {
  const largest = Object.fromEntries(
    NAMES.map((name) => [name, Math.max(...layers.map((layer) => layer.drift[name]))]),
  );
  const channels = channelPlots();
  const names = shortNames(layers);

  function bar(layer, name) {
    const share = largest[name] ? layer.drift[name] / largest[name] : 0;
    return html("td", html("div.bar", { "--share": share }, STATISTICS[name].describe(layer)));
  }

  function choose(layer) {
    for (const [index, chooser] of choosers.entries()) chooser.ariaPressed = String(layers[index] === layer);
    channels.show(layer, names[layers.indexOf(layer)]);
  }

  const choosers = layers.map((layer, index) =>
    html("button", { type: "button", title: layer.name, onclick: () => choose(layer) }, html("bdi", names[index])),
  );
  const rows = layers.map((layer, index) => {
    const bars =
      layer.mode === "frozen" ? html("td.hint", { colspan: 2 }, "Frozen") : NAMES.map((name) => bar(layer, name));
    return html("tr", html("th", { scope: "row" }, choosers[index]), bars);
  });
  const titles = Object.values(STATISTICS).map(({ title, unit }) =>
    html("th", { scope: "col" }, title, html("span.hint", unit)),
  );
  const head = html("tr", html("th", { scope: "col" }, "Layer"), titles);
  choose(layers.find((layer) => layer.drift.mean === largest.mean) ?? layers[0]);
  return [
    scroller("Drift of each layer", html("table.drift", html("thead", head), html("tbody", rows))),
    channels.element,
  ];
}

// How far each BatchNorm layer's statistics moved, and the channels of the layer that is chosen.

import { html } from "../dom.js";
import { figure } from "../format.js";
import { scroller } from "../widgets.js";
import { Plot } from "./plot.js";

const STATISTICS = {
  mean: { title: "Mean", unit: "in old deviations" },
  variance: { title: "Variance", unit: "ln(new ÷ old)" },
};
const NAMES = Object.keys(STATISTICS);

const ENDING = /(?<=.)(\/BatchNormalization|(\/conv)?(\/Conv)?\/restored)$/;
/** Exporters name a node by its path. The last part says nothing, and the one before it most. */
const shortName = ({ name }) => name.replace(ENDING, "").replace(/^\//, "");

function channelPlots() {
  const plots = NAMES.map(
    (name) => new Plot({ label: `Running ${name} of each channel`, unit: "channel", height: 130 }),
  );
  const titles = NAMES.map(() => html("h3"));
  function show(layer) {
    for (const [index, name] of NAMES.entries()) {
      const series = (when, label, style) => ({
        name: label,
        style,
        scattered: true,
        points: [...layer[when][name].entries()],
      });
      titles[index].textContent = `${STATISTICS[name].title} in ${shortName(layer)}`;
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

  function bar(layer, name) {
    const share = largest[name] ? layer.drift[name] / largest[name] : 0;
    return html("td", html("div.bar", { "--share": share }, html("i"), figure(layer.drift[name])));
  }

  function choose(layer) {
    for (const [index, chooser] of choosers.entries()) chooser.ariaPressed = String(layers[index] === layer);
    channels.show(layer);
  }

  const choosers = layers.map((layer) =>
    html("button", { type: "button", title: layer.name, onclick: () => choose(layer) }, html("bdi", shortName(layer))),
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

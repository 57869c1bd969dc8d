// The cards of a job that has ended. Most need its report.json.

import { confusionMatrix, largestMistakes, MOST_CLASSES } from "../charts/confusion.js";
import { driftChart } from "../charts/drift.js";
import { html } from "../dom.js";
import { plural } from "../format.js";
import { card, folded, prose, scroller } from "../widgets.js";
import { measuredRows } from "./summary.js";
import { classCards, countsPixels, metricsCard } from "./tables.js";

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** With several labels, the matrix counts each yes and each no, and the classes count only each yes. */
const countsLabels = ({ confusion_matrix: matrix, classes = [] }) =>
  matrix.length === 2 && sum(classes.map(({ support }) => support)) < sum(matrix.flat());

function confusionCards({ metrics, data }) {
  const outputs = Object.entries(metrics.after?.outputs ?? {}).filter(([, figures]) => figures.confusion_matrix);
  return outputs.map(([output, figures]) => {
    const matrix = figures.confusion_matrix;
    const isNamed = data.class_names?.length === matrix.length;
    const names = matrix.map((_, index) => String(isNamed ? data.class_names[index] : index));
    const suffix = outputs.length > 1 ? ` of ${output}` : "";
    const rows = (countsPixels(figures) ? "the pixels of " : "") + measuredRows({ metrics });
    if (countsLabels(figures))
      return card(
        `Confusion matrix${suffix}`,
        `All labels together: the truth down, predictions across, on ${rows}.`,
        confusionMatrix(matrix, ["No", "Yes"]),
      );
    const counted = countsPixels(figures) ? "Pixels" : "Times";
    if (matrix.length > MOST_CLASSES)
      return card(`Most common mistakes${suffix}`, `On ${rows}.`, largestMistakes(matrix, names, counted));
    return card(
      `Confusion matrix${suffix}`,
      `True classes down, predictions across, on ${rows}.`,
      confusionMatrix(matrix, names),
    );
  });
}

function batchNormCard({ batchnorm, repairs }) {
  const layers = batchnorm.filter((layer) => layer.drift);
  if (!layers.length && !repairs.length) return null;
  const restored = layers.filter((layer) => layer.restored).length;
  const repair = ({ node, detail }) => html("li", html("code", node), " ", prose(detail));
  return card(
    "BatchNorm statistics",
    "How far each layer’s running statistics moved, as a root mean square over its channels.",
    layers.length > 0 && driftChart(layers),
    restored > 0 &&
      html(
        "p.hint",
        `${plural(restored, "layer")} that the exporter had folded away trained too. The model has them folded again.`,
      ),
    repairs.length > 0 &&
      folded(plural(repairs.length, "repair"), scroller("Repairs", html("ul.nodes", repairs.map(repair)))),
  );
}

export function results(job, report) {
  if (!report) return metricsCard(job, null);
  return html(
    "div.columns.results",
    batchNormCard(report),
    confusionCards(report),
    metricsCard(job, report),
    classCards(job, report),
  );
}

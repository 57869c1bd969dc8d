// A job's files, each with a line on how to use it.

import { jobPath } from "../api.js";
import { html } from "../dom.js";
import { bytes, count } from "../format.js";
import { headlineOf } from "../metrics.js";
import { hasOlderResult } from "../status.js";
import { card, prose } from "../widgets.js";

const USES = {
  "model.onnx": 'The job’s model. Use it in place of the one you uploaded: `InferenceSession("model.onnx")`.',
  "model.onnx.data": "The model’s weights. Keep this file beside `model.onnx`, under exactly this name.",
  "adapter.safetensors": "Only the tensors that LoRA trained, named as in PEFT. `model.onnx` has them already.",
  "predictions.csv": "A line for each example, in the dataset’s order. It opens in a spreadsheet.",
  "predictions.npz": 'The outputs that are no table, with their rows first: `numpy.load("predictions.npz")`.',
  "predictions.json": "The outputs whose shape varies, with an entry for each example.",
  checkpoint: 'Weights, statistics and optimizer state. Open it with `CheckpointState.load_checkpoint("checkpoint")`.',
  "checkpoint.npz": 'The trained tensors and the optimizer’s state: `numpy.load("checkpoint.npz")`.',
  "report.json": "Every figure on this page and more, to read from a script.",
  "gallery.png": "The gallery as one picture.",
  "gallery.json": "Its names, captions and boxes, as text.",
  "batch.png": "What the model sees, as one picture.",
  "batch.json": "Its names, captions and boxes, as text.",
  "ondevice.zip":
    "Graphs and checkpoint to go on training with ONNX Runtime’s on-device API. Start at its `manifest.json`.",
};

// Such a file has no weights, so a figure beside it would only repeat the model's.
const DESCRIPTION = /\.(json|png)$/;

export const artifactPath = (job, name) => `${jobPath(job.id)}/artifacts/${encodeURIComponent(name)}`;

/** Which step a file is from, with that file's own figure. */
function origin(job, { name, step, metrics }) {
  const isOlder = name === "model.onnx" && hasOlderResult(job);
  const hasSteps = job.config.task === "train" && step != null;
  const isValidated = Object.keys(metrics).some((key) => key.startsWith("val_"));
  const rows = isValidated ? "validation" : "training";
  const headline = !DESCRIPTION.test(name) && headlineOf(job.metric_definitions, metrics);
  const parts = [
    isOlder && "From the earlier run",
    hasSteps && `Step ${count(step)}`,
    headline && (job.config.task === "train" ? `${headline} on the ${rows} rows` : headline),
  ];
  return parts.filter(Boolean).join(" · ");
}

export function downloads(job, artifacts) {
  const place = ({ name }) => Object.keys(USES).indexOf(name) >>> 0; // unknown names go last
  const row = (artifact) => {
    const { name, size, sha256 } = artifact;
    const link = html("a", { href: artifactPath(job, name), download: name }, name);
    const use = html("p.hint", prose(USES[name] ?? ""));
    const text = html("div", html("strong", link), html("p.origin", origin(job, artifact)), use);
    return html("li", text, html("span.hint", { title: `SHA-256 ${sha256}` }, bytes(size)));
  };
  const sorted = artifacts.toSorted((one, other) => place(one) - place(other));
  return artifacts.length > 0 && card("Downloads", null, html("ul.rows", sorted.map(row)));
}

// A job's files, each with a line on how to use it.

import { jobPath } from "../api.js";
import { html } from "../dom.js";
import { bytes } from "../format.js";
import { card, prose } from "../widgets.js";

const USES = {
  "model.onnx": 'The trained model. Use it in place of the one you uploaded: `InferenceSession("model.onnx")`.',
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

export const artifactPath = (job, name) => `${jobPath(job.id)}/artifacts/${encodeURIComponent(name)}`;

export function downloads(job, artifacts) {
  const place = ({ name }) => Object.keys(USES).indexOf(name) >>> 0; // unknown names go last
  const row = ({ name, size, sha256 }) => {
    const link = html("a", { href: artifactPath(job, name), download: name }, name);
    const text = html("div", html("strong", link), html("p.hint", prose(USES[name] ?? "")));
    return html("li", text, html("span.hint", { title: `SHA-256 ${sha256}` }, bytes(size)));
  };
  const sorted = artifacts.toSorted((one, other) => place(one) - place(other));
  return artifacts.length > 0 && card("Downloads", null, html("ul.rows", sorted.map(row)));
}

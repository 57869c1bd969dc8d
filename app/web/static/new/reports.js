// What the service found in a model or a dataset, in plain words.

import { html } from "../dom.js";
import { count, figure, listing, plural } from "../format.js";
import { facts, folded, notice, prose, scroller, table } from "../widgets.js";

const MOST_PORTS = 6;

function tensors(list) {
  const shapeOf = ({ shape }) => (shape ? shape.map((size) => size ?? "any").join(" × ") || "one value" : "any shape");
  const lines = list.slice(0, MOST_PORTS).map((tensor) => html("div", html("code", tensor.name), " ", shapeOf(tensor)));
  return [lines, list.length > MOST_PORTS && `and ${count(list.length - MOST_PORTS)} more`];
}

function batchNormSummary(layers) {
  if (!layers.length) return "No layers in the file";
  const stateless = layers.filter((layer) => layer.role === "stateless").length;
  const rest = stateless ? `, ${count(stateless)} of them without running statistics` : " with running statistics";
  return plural(layers.length, "layer") + rest;
}

function tokenizerSummary({ max_length: limit, has_chat_template: hasTemplate }) {
  const takes = hasTemplate ? "Takes plain text and chats" : "Takes plain text";
  return limit ? `${takes} of up to ${plural(limit, "token")}` : takes;
}

function detectorSummary({ head, classes }) {
  return classes ? `Finds boxes, with ${head}` : `Has ${head}, which cannot learn from boxes here`;
}

const classList = (classes) => [
  classes && plural(classes.length, "class", "classes"),
  classes?.length > 0 && listing(classes, 12),
];

function layerTable(layers) {
  const row = ({ name, channels, momentum, role }) => [
    name,
    channels ?? "any",
    role === "running" ? figure(momentum) : "stateless",
  ];
  return scroller("BatchNorm layers", table(["Layer", "Channels", "Momentum"], layers.map(row)));
}

const nodeList = (label, rows) =>
  scroller(
    label,
    html(
      "ul.nodes",
      rows.map(([name, text]) => html("li", html("code", name), " ", prose(text))),
    ),
  );

function verdict({ trainable, unsupported, detector }) {
  if (trainable && detector?.trainable === false) return notice("warning", "It can be trained only on arrays.");
  if (trainable) return notice("good", "It can be trained.");
  if (!unsupported.length) return null; // a warning says why
  return [
    notice("warning", `No gradient passes ${plural(unsupported.length, "node")}.`), // a warning says what helps
    nodeList(
      "Nodes that block training",
      unsupported.map(({ name, op, reason }) => [name, `${op}: ${reason}`]),
    ),
  ];
}

export function describeModel(report) {
  const repairs = report.batchnorm.flatMap((layer) => layer.repairs.map((text) => [layer.name, text]));
  const repaired = html("a", { href: `v1/models/${report.id}/repaired`, download: "" }, "Download the repaired model");
  return [
    facts([
      ["Takes", tensors(report.inputs)],
      ["Gives", tensors(report.outputs)],
      [
        "Weights",
        `${count(report.parameter_count)} in ${plural(report.parameters.length, "tensor")}, opset ${report.opset}`,
      ],
      ["Detector", report.detector && detectorSummary(report.detector)],
      classList(report.detector?.classes),
      ["Tokenizer", report.tokenizer && tokenizerSummary(report.tokenizer)],
      ["BatchNorm", (report.batchnorm.length > 0 || !report.tokenizer) && batchNormSummary(report.batchnorm)],
    ]),
    verdict(report),
    report.warnings.map((warning) => notice("warning", warning.detail)),
    repairs.length > 0 &&
      folded(`${plural(repairs.length, "repair")} will be made`, nodeList("Repairs", repairs), html("p", repaired)),
    report.batchnorm.length > 0 && folded("BatchNorm layers", layerTable(report.batchnorm)),
  ];
}

const FORMATS = {
  images: "Images",
  csv: "A text table",
  parquet: "A Parquet table",
  jsonl: "JSON records",
  text: "Plain text",
};

const BOX_LAYOUTS = { yolo: "YOLO’s layout", coco: "COCO’s JSON", voc: "Pascal VOC’s XML" };

export function describeDataset({ format, rows, validation_rows: heldOut, arrays, columns, classes, masks, boxes }) {
  const flawed = columns?.filter((column) => column.first_bad_row != null) ?? [];
  const flaws = listing(
    flawed.map((column) => `${column.name} (row ${count(column.first_bad_row)})`),
    3,
  );
  return [
    facts([
      ["Holds", (FORMATS[format] ?? "Arrays") + (masks ? " with masks" : "") + (boxes ? " with boxes" : "")],
      ["Rows", count(rows) + (heldOut ? `, and ${count(heldOut)} for validation` : "")],
      ["Boxes", boxes?.count != null && `${count(boxes.count)}, in ${BOX_LAYOUTS[boxes.layout]}`],
      ["Arrays", arrays?.length > 0 && tensors(arrays)],
      [
        columns && plural(columns.length, "column"),
        columns &&
          listing(
            columns.map((column) => column.name),
            12,
          ),
      ],
      classList(classes),
    ]),
    boxes?.problem && notice("warning", `The boxes cannot be read, which stops a detector’s job. ${boxes.problem}`),
    flaws && notice("warning", `A cell holds no number in ${flaws}. That stops a job that uses the column.`),
  ];
}

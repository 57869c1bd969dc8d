// Where each setting stands on the form, and what it is called. All else about it comes from the schema.

import { capitalised } from "../format.js";

/**
 * `tasks` are those that have the field, and `when(dataset)` hides it for other data. `empty` says what no value
 * means, `words` names choices, and `more` adds some. `help` replaces the schema's where that is about the JSON.
 */
const field = (path, label, ...options) => Object.assign({ path, label }, ...options);
const training = { tasks: ["train"] };
const changing = { tasks: ["train", "recalibrate"] };
const labelled = { tasks: ["train", "recalibrate", "evaluate"] };
const half = { width: "half" };
const automatic = { empty: "Automatic" };

export const sourcesIn = (dataset) => (dataset?.columns ?? dataset?.arrays ?? []).map(({ name }) => name);

export const MAIN_FIELDS = [
  field("task", "Task", { words: { recalibrate: "Only recalibrate BatchNorm" }, help: null }),
  field("epochs", "Epochs", training),
  field("batch_size", "Batch size"),
  field("optimizer.lr", "Learning rate", training, { empty: "Automatic", help: null }),
  field("replace_head", "Replace the head", training, { isCheckbox: true, width: "wide" }),
];

export const TARGET_FIELDS = [
  field("data.target", "Target", labelled, half, {
    offersSources: true,
    when: (data) => sourcesIn(data).length > 0,
    help: "What the model should give for a row.",
  }),
  field("data.classes", "Classes", half, automatic, { when: Boolean }),
];

const LOSS_WORDS = {
  cross_entropy: "Cross-entropy",
  binary_cross_entropy: "Binary cross-entropy",
  mse: "Mean squared error",
  output: "The model’s output",
};
const SUMMED_LOSSES = [
  ["cross_entropy", "dice"],
  ["binary_cross_entropy", "dice"],
];

export const FIELD_GROUPS = {
  Validation: [
    field("validation_split", "Share held out", training),
    field("early_stopping.patience", "Stop early after", training, { empty: "Never" }),
    field("seed", "Seed", changing),
  ],
  Optimization: [
    field("loss", "Loss", { words: LOSS_WORDS, more: SUMMED_LOSSES, help: null }),
    field("optimizer.name", "Optimizer", training, { words: { adamw: "AdamW", sgd: "SGD" } }),
    field("optimizer.head_lr", "The head’s rate", training, { empty: "Chosen with the rate" }),
    field("optimizer.weight_decay", "Weight decay", training, automatic),
    field("optimizer.momentum", "SGD momentum", training, automatic),
    field("schedule.name", "Schedule", training),
    field("schedule.warmup_steps", "Warm-up steps", training),
    field("clip_grad_norm", "Clip gradients at", training, { empty: "No limit" }),
    field("dropout", "Dropout", training, { words: { true: "On", false: "Off" }, help: null }),
  ],
  "What is trained": [
    field("freeze", "Freeze", training, half, { empty: "Nothing" }),
    field("train_only", "Train only", training, half, { empty: "Everything" }),
  ],
  LoRA: [
    field("lora.rank", "Rank", training, { empty: "No LoRA" }),
    field("lora.alpha", "Alpha", training),
    field("lora.targets", "Layers", training, half, { empty: "All but the head" }),
  ],
  BatchNorm: [
    field("batchnorm.mode", "Statistics", changing, { words: { train: "Update", frozen: "Keep" } }),
    field("batchnorm.momentum", "Momentum", training, { empty: "The model’s" }),
    field("batchnorm.restore_folded", "Restore folded layers", training, {
      words: { true: "Everywhere", false: "Nowhere" },
    }),
    field("batchnorm.recalibrate_after", "Recalibrate at the end", training),
  ],
  "Images and arrays": [
    field("data.size", "Image size", { empty: "The model’s" }),
    field("data.divide_by", "Divide by", automatic),
    field("data.mean", "Mean", { empty: "The model’s, or none" }),
    field("data.std", "Standard deviation", { empty: "The model’s, or none" }),
    field("data.layout", "Channels", { words: { channels_first: "First", channels_last: "Last" } }),
    field("data.augment.flip", "Flip at random", training),
    field("data.augment.crop", "Shift at random", training),
    field("data.augment.scale", "Zoom at random", training),
    field("data.augment.colour", "Change colours", training),
    field("data.augment.mosaic", "Mosaics of four", training),
  ],
  Detectors: [
    field("nms.min_score", "Lowest score"),
    field("nms.iou", "Most overlap"),
    field("nms.max_boxes", "Most boxes"),
  ],
  Text: [
    field("data.text", "Text columns", automatic),
    field("data.max_length", "Most tokens", { empty: "The model’s limit" }),
    field("max_new_tokens", "New tokens", { tasks: ["predict"] }),
  ],
  Tables: [
    // A table inside an archive is not in the dataset's report, so its columns cannot be offered.
    field("data.target", "Target column", labelled, automatic, { when: (data) => sourcesIn(data).length === 0 }),
    field("data.features", "Feature columns", automatic),
    field("data.decimal", "Decimal mark", { words: { ".": "Point", ",": "Comma" } }),
    field("data.header", "First row", { words: { true: "Names the columns", false: "Is data" } }),
  ],
  "Where it runs": [
    field("device", "Device", { words: { cpu: "CPU", cuda: "CUDA" } }),
    field("engine", "Engine", changing, { words: { ondevice: "On-device" } }),
    field("micro_batch_size", "Micro-batch size", changing, { empty: "The whole batch" }),
  ],
};

const PLACED = [MAIN_FIELDS, TARGET_FIELDS, ...Object.values(FIELD_GROUPS)].flat();

/** Every other setting that a field can hold, under its key. A new one appears here. */
export function otherFields(schema) {
  const isPlaced = ({ path }) => PLACED.some((placed) => placed.path === path);
  const others = [...schema.settings.values()].filter((setting) => setting.kind !== "object" && !isPlaced(setting));
  return others.map(({ path }) => field(path, path, automatic, path.startsWith("optimizer.") && training));
}

const USUAL_WORDS = { auto: "Automatic", true: "Yes", false: "No", rgb: "RGB", bgr: "BGR" };

export function wordFor(field, choice) {
  if (Array.isArray(choice)) return choice.map((part) => wordFor(field, part)).join(" + ");
  return field.words?.[choice] ?? USUAL_WORDS[choice] ?? capitalised(String(choice).replaceAll("_", " "));
}

export const choicesOf = (field) => [...field.choices, ...(field.more ?? [])];

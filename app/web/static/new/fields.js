// The settings that have a field of their own. Any other can be given as JSON.

const TEXT = { parse: (text) => text, format: String };
// What is not a number is sent as it was typed, and the service says what is wrong with it.
const numeric = (text) => (Number.isFinite(Number(text)) ? Number(text) : text);
const NUMBER = { parse: numeric, format: String, inputmode: "decimal" };
const items = (text, separator) =>
  text
    .split(separator)
    .map((item) => item.trim())
    .filter(Boolean);
const joined = (value) => [value].flat().join(", ");
const NAMES = { parse: (text) => items(text, ","), format: joined };
const oneOrMany = (values) => (values.length === 1 ? values[0] : values);
const NUMBERS = { parse: (text) => oneOrMany(items(text, /[\s,x×]+/).map(numeric)), format: joined };

const text = (path, label, kind, options) => ({ type: "text", path, label, ...kind, ...options });
const check = (path, label, options) => ({ type: "check", path, label, ...options });
/** The first of the `[value, label]` choices is the default. */
const choice = (path, label, choices, options) => ({ type: "choice", path, label, choices, ...options });

const AUTO = ["auto", "Automatic"];
const DETECTED = [null, "Automatic"];
// A field with `tasks` is shown, and sent, only for those.
const training = { tasks: ["train"] };
const changing = { tasks: ["train", "recalibrate"] };
const augmentation = (name, label, options) =>
  choice(
    `data.augment.${name}`,
    label,
    [
      [false, "No"],
      [true, "Yes"],
    ],
    { ...training, ...options },
  );

export const MAIN_FIELDS = [
  choice("task", "Task", [
    ["train", "Train"],
    ["recalibrate", "Only recalibrate BatchNorm"],
    ["evaluate", "Evaluate"],
    ["predict", "Predict"],
  ]),
  text("epochs", "Epochs", NUMBER, training),
  text("batch_size", "Batch size", NUMBER),
  text("optimizer.lr", "Learning rate", NUMBER, { ...training, empty: "Chosen for the model" }),
  check("replace_head", "Replace the head", {
    ...training,
    hint: "Start a new last layer, sized to the dataset’s classes.",
    wide: true,
  }),
];

export const FIELD_GROUPS = {
  Validation: [
    text("validation_split", "Share held out", NUMBER, { ...training, hint: "Unless there is validation data." }),
    text("early_stopping.patience", "Stop early after", NUMBER, {
      ...training,
      empty: "Never",
      hint: "Epochs without progress.",
    }),
    text("seed", "Seed", NUMBER, changing),
  ],
  Optimization: [
    choice("loss", "Loss", [
      AUTO,
      ["cross_entropy", "Cross-entropy"],
      ["binary_cross_entropy", "Binary cross-entropy"],
      ["focal", "Focal"],
      ["dice", "Dice"],
      [["cross_entropy", "dice"], "Cross-entropy + Dice"],
      [["binary_cross_entropy", "dice"], "Binary cross-entropy + Dice"],
      ["mse", "Mean squared error"],
      ["l1", "L1"],
      ["huber", "Huber"],
      ["detection", "Detection"],
      ["next_token", "Next token"],
      ["contrastive", "Contrastive"],
      ["cosine_similarity", "Cosine similarity"],
      ["output", "The model’s output"],
    ]),
    choice(
      "optimizer.name",
      "Optimizer",
      [
        ["adamw", "AdamW"],
        ["sgd", "SGD"],
      ],
      training,
    ),
    text("optimizer.head_lr", "The head’s rate", NUMBER, {
      ...training,
      empty: "Chosen with the rate",
      hint: "If you set only the learning rate, the head has that too.",
    }),
    text("optimizer.weight_decay", "Weight decay", NUMBER, { ...training, empty: "0.01; 0 for SGD" }),
    text("optimizer.momentum", "SGD momentum", NUMBER, { ...training, empty: "0" }),
    choice(
      "schedule.name",
      "Schedule",
      [
        ["cosine", "Cosine"],
        ["linear", "Linear"],
        ["constant", "Constant"],
      ],
      training,
    ),
    text("schedule.warmup_steps", "Warm-up steps", NUMBER, training),
    text("clip_grad_norm", "Clip gradients at", NUMBER, { ...training, empty: "No limit" }),
    choice(
      "dropout",
      "Dropout",
      [
        [true, "On"],
        [false, "Off"],
      ],
      training,
    ),
  ],
  "What is trained": [
    text("freeze", "Freeze", NAMES, {
      ...training,
      empty: "Nothing",
      hint: "Names or globs, as in conv1, layer1.*",
      half: true,
    }),
    text("train_only", "Train only", NAMES, { ...training, empty: "Everything", half: true }),
  ],
  LoRA: [
    text("lora.rank", "Rank", NUMBER, { ...training, empty: "No LoRA", hint: "8 is usual. The weights stay frozen." }),
    text("lora.alpha", "Alpha", NUMBER, { ...training, empty: "16", hint: "Updates are scaled by alpha ÷ rank." }),
    text("lora.targets", "Layers", NAMES, {
      ...training,
      empty: "All but the head",
      hint: "Names or globs, as in *query*, *value*",
      half: true,
    }),
  ],
  BatchNorm: [
    choice("batchnorm.mode", "Statistics", [AUTO, ["train", "Update"], ["frozen", "Keep"]], changing),
    text("batchnorm.momentum", "Momentum", NUMBER, {
      ...training,
      empty: "The model’s",
      hint: "The share that is kept.",
    }),
    choice(
      "batchnorm.restore_folded",
      "Restore folded layers",
      [AUTO, [true, "Everywhere"], [false, "Nowhere"]],
      training,
    ),
    choice(
      "batchnorm.recalibrate_after",
      "Recalibrate at the end",
      [
        [false, "No"],
        [true, "Yes"],
      ],
      training,
    ),
  ],
  "Images and arrays": [
    text("data.size", "Image size", NUMBERS, { empty: "The model’s", hint: "Height, width." }),
    text("data.divide_by", "Divide by", NUMBER, { empty: "Automatic" }),
    text("data.mean", "Mean", NUMBERS, { empty: "The model’s, or none", hint: "One, or one for each channel." }),
    text("data.std", "Standard deviation", NUMBERS, { empty: "The model’s, or none" }),
    choice("data.layout", "Channels", [DETECTED, ["channels_first", "First"], ["channels_last", "Last"]]),
    augmentation("flip", "Flip at random"),
    augmentation("crop", "Shift at random"),
    augmentation("scale", "Zoom at random"),
    augmentation("colour", "Change colours"),
    augmentation("mosaic", "Mosaics of four", { hint: "For detectors." }),
  ],
  Detectors: [
    text("nms.min_score", "Lowest score", NUMBER, { hint: "mAP needs the unlikely boxes too. To show boxes, try 0.25." }),
    text("nms.iou", "Most overlap", NUMBER, { hint: "The IoU with a better box of the same class." }),
    text("nms.max_boxes", "Most boxes", NUMBER, { hint: "In one image." }),
  ],
  Text: [
    text("data.text", "Text columns", NAMES, { empty: "Automatic", hint: "One, or several for pairs." }),
    text("data.max_length", "Most tokens", NUMBER, { empty: "The model’s limit", hint: "Longer texts are cut." }),
    text("max_new_tokens", "New tokens", NUMBER, { tasks: ["predict"], hint: "The most that a language model adds." }),
  ],
  Tables: [
    text("data.target", "Target", TEXT, { empty: "Automatic", hint: "A column or an array." }),
    choice("data.decimal", "Decimal mark", [DETECTED, [".", "Point"], [",", "Comma"]]),
    choice("data.header", "First row", [DETECTED, [true, "Names the columns"], [false, "Is data"]]),
  ],
  "Where it runs": [
    choice("device", "Device", [AUTO, ["cpu", "CPU"], ["cuda", "CUDA"]]),
    choice("engine", "Engine", [AUTO, ["ondevice", "On-device"], ["portable", "Portable"]], changing),
    text("micro_batch_size", "Micro-batch size", NUMBER, {
      ...changing,
      empty: "The whole batch",
      hint: "Rows in one pass, to save memory.",
    }),
  ],
};

// What a job was made from, and with which settings.

import { html } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { card, facts, folded, scroller } from "../widgets.js";

const OPTIMIZERS = { adamw: "AdamW", sgd: "SGD" };

const json = (label, value) => folded(label, scroller(label, html("pre", JSON.stringify(value, null, 2))));

function lossNames(loss) {
  const terms = typeof (loss.name ?? loss) === "string" ? [loss] : Object.values(loss);
  return [...new Set(terms.map((term) => term.name ?? term))].join(", ");
}

export function details({ id, config, data, created_at: createdAt }) {
  const { task, epochs, batch_size: batchSize, optimizer, schedule, loss } = config;
  const trains = task === "train";
  const heldOut = data.validation_rows ? `, and ${count(data.validation_rows)} for validation` : "";
  return card(
    "Settings",
    null,
    facts([
      ["Task", `${trains ? plural(epochs, "epoch") : "Recalibration"} in batches of ${count(batchSize)}`],
      ["Optimizer", trains && `${OPTIMIZERS[optimizer.name]} at ${optimizer.lr}, ${schedule.name} schedule`],
      ["Loss", trains && lossNames(loss)],
      ["Rows", count(data.training_rows) + heldOut],
      ["Created", moment(createdAt)],
      ["Job", html("code", id)],
    ]),
    json("The whole config", config),
    json("How the data is read", data),
  );
}

// What a job was made from, and with which settings.

import { html } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { allRows } from "../status.js";
import { taskOf } from "../tasks.js";
import { card, facts, folded, scroller } from "../widgets.js";

const OPTIMIZERS = { adamw: "AdamW", sgd: "SGD" };

const json = (label, value) => folded(label, scroller(label, html("pre", JSON.stringify(value, null, 2))));

/** A loss is a name, a term with a name, a list that is summed, or one of those for each output. */
function lossNames(loss) {
  if (Array.isArray(loss)) return loss.map(lossNames).join(" + ");
  if (typeof (loss.name ?? loss) === "string") return loss.name ?? loss;
  return [...new Set(Object.values(loss).map(lossNames))].join(", ");
}

const rates = ({ lr, head_lr: headLr }) => ((headLr ?? lr) === lr ? lr : `${lr} and the head at ${headLr}`);

function rows(job) {
  const { training_rows: training, validation_rows: heldOut } = job.data;
  if (!heldOut || job.config.task === "predict") return count(allRows(job));
  return `${count(training)}, and ${count(heldOut)} for validation`;
}

export function details(job) {
  const { id, config, data, created_at: createdAt } = job;
  const { task, epochs, batch_size: batchSize, micro_batch_size: passSize, optimizer, schedule, loss } = config;
  const trains = task === "train";
  const passes = passSize ? `, ${count(passSize)} at a time` : "";
  return card(
    "Settings",
    null,
    facts([
      ["Task", `${trains ? plural(epochs, "epoch") : taskOf(job).noun} in batches of ${count(batchSize)}${passes}`],
      ["Optimizer", trains && `${OPTIMIZERS[optimizer.name]} at ${rates(optimizer)}, ${schedule.name} schedule`],
      ["LoRA", config.lora && `Rank ${config.lora.rank}, alpha ${config.lora.alpha}`],
      ["Why this rate", data.rate_chosen],
      ["Loss", (trains || task === "evaluate") && lossNames(loss)],
      ["Rows", rows(job)],
      ["Created", moment(createdAt)],
      ["Job", html("code", id)],
    ]),
    json("The whole config", config),
    json("How the data is read", data),
  );
}

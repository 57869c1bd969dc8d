// Going on from a job: with more epochs, or with its result as the model of a new job.

import { jobPath, post } from "../api.js";
import { ask } from "../dialog.js";
import { html } from "../dom.js";
import { count, plural } from "../format.js";
import { labelled } from "../new/controls.js";
import { resultPlace } from "./provenance.js";

const MOST_EPOCHS = 1_000_000;
const NEXT_TASKS = { train: "Train it further", evaluate: "Evaluate it", predict: "Predict with it" };

function whatHappens({ result, progress, config }) {
  const replaced = "Its downloads are replaced once it succeeds.";
  if (progress.epoch >= config.epochs) {
    return `The job had ${plural(config.epochs, "epoch")}. It goes on from the last. ${replaced}`;
  }
  return (
    `The job stopped early, after ${count(progress.epoch)} of its ${count(config.epochs)} epochs. ` +
    `It goes on from epoch ${count(progress.epoch)}, and stops again after ` +
    `${plural(config.early_stopping.patience, "epoch")} without a new lowest validation loss. ` +
    `The model stays that from ${resultPlace(result)} unless a later epoch is better.`
  );
}

export function askForEpochs(job, onChange) {
  const { epochs } = job.config;
  const limits = { min: epochs + 1, max: MOST_EPOCHS, value: Math.min(2 * epochs, MOST_EPOCHS) };
  const input = html("input", { type: "number", required: true, ...limits });
  ask({
    title: "Train longer",
    text: whatHappens(job),
    content: labelled(input, "Epochs in all", `More than the ${count(epochs)} that were planned.`),
    verb: "Continue",
    act: () => post(`${jobPath(job.id)}/resume`, { epochs: input.valueAsNumber }).then(onChange),
  });
}

/** An evaluation is not offered the training rows, on which the model would look better than it is. */
function datasetsFor(task, { id: after, dataset_id: dataset, validation_dataset_id: validation }) {
  if (task === "train") return validation ? { after, dataset, validation } : { after, dataset };
  return task === "evaluate" && validation ? { after, dataset: validation } : {};
}

export function askToUseModel(job) {
  const options = Object.entries(NEXT_TASKS).map(([value, label]) => html("option", { value }, label));
  const choice = html("select", options);
  const origin = job.config.task === "train" ? ` from ${resultPlace(job.result)}` : "";
  async function act() {
    const task = choice.value;
    const model = await post(`${jobPath(job.id)}/model`);
    location.hash = `#/?${new URLSearchParams({ model: model.id, task, ...datasetsFor(task, job) })}`;
  }
  ask({
    title: "Use this model",
    text: `The model${origin} joins your uploads, and stays there if this job is deleted. Nothing is downloaded.`,
    content: labelled(choice, "What next"),
    verb: "Set up the job",
    act,
  });
}

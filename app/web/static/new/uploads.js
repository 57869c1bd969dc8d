// The three slots of a job's files.

import { Problem } from "../problem.js";
import { describeDataset, describeModel } from "./reports.js";
import { Slot } from "./slot.js";
import { sorted } from "./sorting.js";

const DATASET = { path: "v1/datasets", describe: describeDataset };
const KINDS = {
  model: {
    noun: "model",
    path: "v1/models",
    describe: describeModel,
    hint: "An .onnx file with any .data file or tokenizer.json, or a zip of its folder",
  },
  dataset: {
    ...DATASET,
    noun: "dataset",
    hint: "CSV, Parquet, JSON Lines, plain text, an .npz, or a zip of image folders",
  },
  validation: { ...DATASET, noun: "validation dataset", hint: "Optional: other data to measure on", isOptional: true },
};

export class Uploads {
  slots = {};
  #sorting = Promise.resolve();

  constructor(onChange) {
    for (const [place, kind] of Object.entries(KINDS)) {
      this.slots[place] = new Slot(kind, { onChange, onFiles: (files) => this.take(files, place) });
    }
  }

  /** A prediction has no validation data, so that slot is then hidden. */
  get #shown() {
    return Object.values(this.slots).filter((slot) => !slot.element.hidden);
  }

  /** The uploads by their field in a request, or null while one is missing. */
  get ids() {
    const { model, dataset, validation } = this.slots;
    if (!model.report || !dataset.report) return null;
    const validationId = validation.element.hidden ? undefined : validation.report?.id;
    return { model_id: model.report.id, dataset_id: dataset.report.id, validation_dataset_id: validationId };
  }

  get state() {
    return Object.fromEntries(Object.entries(this.slots).map(([place, slot]) => [place, slot.state]));
  }

  restore(state = {}) {
    for (const [place, slot] of Object.entries(this.slots)) slot.restore(state[place]);
  }

  offerEarlier() {
    return Promise.all(Object.values(this.slots).map((slot) => slot.offerEarlier()));
  }

  /** `files` may be a promise. `place` names the slot that was given them, or is null. */
  take(files, place) {
    const send = async () => {
      const places = await sorted(await files, place, this.slots.model.wantsWeights);
      for (const [name, { form, complaint }] of Object.entries(places)) {
        if (form) this.slots[name].send(form);
        else this.slots[name].turnAway(complaint);
      }
      if (places.validation?.form && this.slots.validation.element.hidden) {
        this.slots.dataset.complain(
          `A prediction takes one dataset, so it leaves out ${places.validation.form.file.name}.`,
        );
      }
    };
    const unreadable = (error) => {
      const text = error instanceof Problem ? error.message : "A file cannot be read. Choose it again.";
      this.slots[place ?? "dataset"].turnAway(text);
    };
    this.#sorting = this.#sorting.then(send).catch(unreadable);
  }

  /** Handles a drop anywhere on the form. */
  drop({ target, dataTransfer: { items, files } }) {
    const place = Object.keys(this.slots).find((name) => this.slots[name].element.contains(target)) ?? null;
    const isFolder = [...items].some((item) => item.webkitGetAsEntry()?.isDirectory);
    if (isFolder) this.slots[place ?? "dataset"].turnAway("That is a folder. Make a zip of it, and drop that.");
    else if (files.length) this.take([...files], place);
  }

  withdrawComplaints() {
    for (const slot of Object.values(this.slots)) slot.withdrawComplaint();
  }

  /** Waits for the transfers. Resolves to `ids`, or to null once each slot that is at fault says why. */
  async whenReady() {
    await this.#sorting;
    await Promise.all(this.#shown.map((slot) => slot.settled()));
    const { model, dataset } = this.slots;
    if (!dataset.report && !dataset.isRefused) dataset.complain("Choose a dataset.");
    if (!model.report && !model.isRefused) model.complain("Choose a model.");
    const refused = this.#shown.find((slot) => slot.isRefused);
    refused?.show();
    return refused ? null : this.ids;
  }
}

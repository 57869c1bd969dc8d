// Several jobs side by side: what a comparison and a sweep both show.

import { html, refill } from "../dom.js";
import { History } from "../job/history.js";
import { titleOf } from "../status.js";
import { card, notice, prose } from "../widgets.js";
import { JointCurves } from "./curves.js";
import { Drawn, MOST_CURVES } from "./drawn.js";
import { fairness } from "./fairness.js";
import { differingSettings } from "./settings.js";
import { JobTable } from "./table.js";
import { unlessDeleted, Uploads } from "./uploads.js";

export const MOST_COMPARED = 64;
const ID_LENGTH = 6;

/** Jobs of one name get the end of their id. */
function distinctTitles(jobs, nameOf) {
  const names = jobs.map(nameOf);
  const isUnique = (name) => names.indexOf(name) === names.lastIndexOf(name);
  const title = ({ id }, name) => (isUnique(name) ? name : `${name} (${id.slice(-ID_LENGTH)})`);
  return new Map(jobs.map((job, index) => [job.id, title(job, names[index])]));
}

export class Comparison {
  #uploads = new Uploads();
  #drawn = new Drawn();
  #histories = new Map();
  #curves = new JointCurves();
  #notes = html("div.stack");
  #hint = html("p.hint");
  #table;
  #shown;

  /** `wake` asks for another `show`, which fetches the curves that are new. */
  constructor(wake) {
    this.#table = new JobTable((job, isDrawn) => {
      this.#drawn.set(job, isDrawn);
      this.#draw();
      wake();
    });
    this.element = html(
      "div.part",
      this.#notes,
      card("Jobs", null, this.#table.element, this.#hint),
      this.#curves.element,
    );
  }

  /** `judge` says what can be compared, as `fairness` does. */
  async show(jobs, { bestId = null, nameOf = titleOf, judge = fairness } = {}) {
    await this.#uploads.load(jobs);
    this.#drawn.follow(jobs);
    const drawn = jobs.filter((job) => this.#drawn.styleOf(job));
    await Promise.all(drawn.map((job) => unlessDeleted(this.#historyOf(job).follow(job))));
    this.#shown = { jobs, bestId, judge, titles: distinctTitles(jobs, nameOf) };
    this.#draw();
  }

  #historyOf({ id }) {
    if (!this.#histories.has(id)) this.#histories.set(id, new History());
    return this.#histories.get(id);
  }

  #draw() {
    const { jobs, bestId, judge, titles } = this.#shown;
    const { notes, allows } = judge(jobs, this.#uploads);
    const settings = differingSettings(jobs, this.#uploads);
    const lookOf = (job) => ({ title: titles.get(job.id), style: this.#drawn.styleOf(job), isBest: job.id === bestId });
    refill(this.#notes, notes, (shown) => shown.map((note) => notice("warning", note)));
    this.#table.show(jobs, settings, allows, lookOf);
    const hints = [
      jobs.length > 1 && !settings.length && "These jobs have the same files and settings.",
      jobs.some((job) => job.config.task === "train" && job.result?.recalibrated) &&
        "With `batchnorm.recalibrate_after`, results are measured after the end of the curve.",
      jobs.length > MOST_CURVES && `The boxes choose up to ${MOST_CURVES} jobs to draw.`,
    ];
    refill(this.#hint, hints, () => prose(hints.filter(Boolean).join(" ")));
    const curves = jobs
      .filter((job) => this.#drawn.styleOf(job))
      .map((job) => ({
        job,
        history: this.#historyOf(job),
        name: titles.get(job.id),
        style: this.#drawn.styleOf(job),
      }));
    this.#curves.show(jobs, curves);
  }
}

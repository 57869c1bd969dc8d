// Which jobs have a curve in the chart, and in which colour. A job keeps its colour for as long as it is drawn.

export const MOST_CURVES = 8;
const STYLES = Array.from({ length: MOST_CURVES }, (_, index) => `curve-${index}`);

export class Drawn {
  #styles = new Map();
  #isChosenByHand = false;

  styleOf({ id }) {
    return this.#styles.get(id);
  }

  /** The first trainings are drawn, until someone ticks a box. */
  follow(jobs) {
    const trainings = jobs.filter((job) => job.config.task === "train").map(({ id }) => id);
    const wanted = this.#isChosenByHand ? trainings.filter((id) => this.#styles.has(id)) : trainings;
    const kept = wanted.slice(0, MOST_CURVES);
    this.#styles = new Map([...this.#styles].filter(([id]) => kept.includes(id)));
    for (const id of kept) this.#add(id);
  }

  /** In a full chart, the curve that has been there longest makes room. */
  set({ id }, isDrawn) {
    this.#isChosenByHand = true;
    if (!isDrawn) return this.#styles.delete(id);
    if (this.#styles.size === MOST_CURVES) this.#styles.delete(this.#styles.keys().next().value);
    this.#add(id);
  }

  #add(id) {
    if (this.#styles.has(id)) return;
    const taken = [...this.#styles.values()];
    const free = STYLES.find((style) => !taken.includes(style));
    this.#styles.set(id, free);
  }
}

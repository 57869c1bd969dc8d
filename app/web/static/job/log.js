// The end of a job's log.

import { get, jobPath } from "../api.js";
import { html } from "../dom.js";
import { clock } from "../format.js";
import { card, prose, scroller } from "../widgets.js";

const MOST_LINES = 500;

export class Log {
  #lines = html("ol.log");
  #cut = html("p.hint", { hidden: true }, `These are the last ${MOST_LINES} lines.`);
  #lastId = 0;
  element = card("Log", null, scroller("Log lines", this.#lines), this.#cut);

  /** Fetches what is new. Returns whether the service has more. */
  async follow(job) {
    const query = { after: this.#lastId, last: MOST_LINES };
    const { data, has_more: hasMore } = await get(`${jobPath(job.id)}/events`, query);
    const line = ({ at, level, message }) => html(`li.${level}`, html("time", clock(at)), html("span", prose(message)));
    this.#lines.append(...data.map(line));
    while (this.#lines.childElementCount > MOST_LINES) this.#lines.firstChild.remove();
    this.#cut.hidden = this.#lines.childElementCount < MOST_LINES;
    this.#lastId = data.at(-1)?.id ?? this.#lastId;
    this.element.hidden = !this.#lines.hasChildNodes();
    return Boolean(hasMore);
  }
}

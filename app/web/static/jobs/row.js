// One job in the list.

import { html, refill } from "../dom.js";
import { ago, moment } from "../format.js";
import { outcome } from "../outcome.js";
import { badge, filesOf, titleOf } from "../status.js";

/** The link and the box are made once, so that they keep the focus while the rest of the row changes. */
export function jobRow(job, selection) {
  const onchange = () => selection.set([job], box.checked);
  const box = html("input", { type: "checkbox", "aria-label": `Choose ${titleOf(job)}`, onchange });
  const link = html("a.whole", { href: `#/jobs/${job.id}` }, titleOf(job));
  const sweep = job.sweep_id && html("a", { href: `#/sweeps/${job.sweep_id}` }, "Its sweep");
  const about = html("p.hint", job.name && filesOf(job), job.name && sweep && " · ", sweep);
  const state = html("div.state");
  const result = html("div.result");
  const age = html("time.hint", { title: moment(job.created_at) });
  const element = html("li", html("label.choice", box), html("div.name", link, about), state, result, age);
  function update(latest) {
    box.checked = selection.has(job);
    refill(state, latest.status, badge);
    refill(result, latest, outcome);
    refill(age, ago(latest.created_at), (text) => text);
  }
  return { element, update };
}

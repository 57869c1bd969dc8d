// Shows the view that the address names. The address is in the fragment, so every view survives a reload.

import { compareView } from "./compare/view.js";
import { fill } from "./dom.js";
import { jobView } from "./job/view.js";
import { jobsView } from "./jobs/view.js";
import { newJobView } from "./new/view.js";
import { listAddress } from "./place.js";
import { sweepsView } from "./sweeps/list.js";
import { sweepView } from "./sweeps/view.js";

const main = document.querySelector("main");
const jobsLink = document.querySelector("[data-section=jobs]");
let leaving = new AbortController();

function viewOf(first, id) {
  if (first === "jobs") return id ? jobView : jobsView;
  if (first === "sweeps") return id ? sweepView : sweepsView;
  return first === "compare" ? compareView : newJobView;
}

function show() {
  leaving.abort();
  leaving = new AbortController();
  const [path, ...search] = location.hash.slice(1).split("?");
  const [, first, id] = path.split("/");
  const view = viewOf(first, id);
  fill(main, view({ id, query: new URLSearchParams(search.join("?")), signal: leaving.signal }));
  // From elsewhere the link leads back to the list as it was left. On the list, it clears the filters.
  jobsLink.href = view === jobsView ? "#/jobs" : listAddress();
  const section = view === newJobView ? "new" : "jobs";
  for (const link of document.querySelectorAll("[data-section]")) {
    link.ariaCurrent = link.dataset.section === section ? "page" : null;
  }
}

addEventListener("hashchange", () => {
  show();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
// A file that misses its drop zone must not replace the page.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
show();

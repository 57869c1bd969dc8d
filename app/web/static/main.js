// Shows the view that the address names. The address is in the fragment, so every view survives a reload.

import { fill } from "./dom.js";
import { jobView } from "./job/view.js";
import { jobsView } from "./jobs/view.js";
import { newJobView } from "./new/view.js";

const main = document.querySelector("main");
let leaving = new AbortController();

function show() {
  leaving.abort();
  leaving = new AbortController();
  const [path, search] = location.hash.slice(1).split("?");
  const [, first, id] = path.split("/");
  const section = first === "jobs" ? "jobs" : "new";
  const view = section === "new" ? newJobView : id ? jobView : jobsView;
  fill(main, view({ id, query: new URLSearchParams(search), signal: leaving.signal }));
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

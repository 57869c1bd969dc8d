// The buttons of a job.

import { jobPath, post, remove } from "../api.js";
import { ask } from "../dialog.js";
import { html } from "../dom.js";
import { Selection } from "../jobs/selection.js";
import { listAddress } from "../place.js";
import { isActive } from "../status.js";
import { taskOf } from "../tasks.js";
import { button, requestButton } from "../widgets.js";
import { artifactPath } from "./downloads.js";
import { askForEpochs, askToUseModel } from "./go_on.js";

function askToDelete(job) {
  ask({
    title: "Delete this job?",
    text: "Its downloads and its log are deleted with it. The files that you uploaded stay.",
    verb: "Delete the job",
    kind: "danger",
    async act() {
      await remove(jobPath(job.id));
      new Selection().forget([job.id]);
      location.replace(listAddress());
    },
  });
}

function mainDownload(job, artifacts) {
  const { label, names } = taskOf(job).download;
  const has = (wanted) => artifacts.some((artifact) => artifact.name === wanted);
  if (has("model.onnx.data")) {
    // A browser renames a file whose name is taken. The model would then read the older weights beside it.
    return html("a.button.primary", { href: `${jobPath(job.id)}/model.zip`, download: "model.zip" }, label);
  }
  const name = names.find(has);
  return name && html("a.button.primary", { href: artifactPath(job, name), download: name }, label);
}

export function actions(job, artifacts, { onChange, onProblem }) {
  const sending = (label, busyLabel, route, kind) =>
    requestButton({
      label,
      busyLabel,
      kind,
      onProblem,
      send: () => post(`${jobPath(job.id)}/${route}`).then(onChange),
    });
  // With the same settings, a job that diverged would do so again.
  const diverged = job.error?.code === "diverged";
  const again = html(diverged ? "a.button.primary" : "a.button.plain", { href: `#/?from=${job.id}` }, "Run again");
  if (isActive(job)) return [again, sending("Cancel", "Cancelling…", "cancel")];
  const deletion = button("Delete", () => askToDelete(job));
  const resume = sending("Resume", "Resuming…", "resume", diverged ? "plain" : "primary");
  const use = job.result && button("Use this model", () => askToUseModel(job));
  if (job.status !== "succeeded") return diverged ? [deletion, use, resume, again] : [deletion, again, use, resume];
  return [
    deletion,
    again,
    job.config.task === "train" && button("Train longer", () => askForEpochs(job, onChange)),
    use,
    mainDownload(job, artifacts),
  ];
}

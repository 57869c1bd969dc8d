// Cancel, resume, train longer, run again and delete.

import { jobPath, post, remove } from "../api.js";
import { fill, html } from "../dom.js";
import { plural } from "../format.js";
import { labelled } from "../new/controls.js";
import { isActive } from "../status.js";
import { taskOf } from "../tasks.js";
import { button, notice } from "../widgets.js";
import { artifactPath } from "./downloads.js";

/** A dialog that stays open, with the reason, if `act` fails. */
function ask({ title, text, field, verb, kind = "primary", act }) {
  const error = html("div");
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await act();
      dialog.close();
    } catch (problem) {
      fill(error, notice("error", problem.message));
    }
  }
  const buttons = html(
    "div.buttons",
    button("Back", () => dialog.close()),
    html(`button.${kind}`, verb),
  );
  const form = html("form.stack", { onsubmit }, html("h2", title), html("p.hint", text), field, error, buttons);
  const dialog = html("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.querySelector("main").append(dialog);
  dialog.showModal();
}

function askForEpochs(job, onChange) {
  const { epochs } = job.config;
  const input = html("input", { type: "number", required: true, min: epochs + 1, value: 2 * epochs });
  ask({
    title: "Train longer",
    text: `The job had ${plural(epochs, "epoch")}. It goes on from its checkpoint, and its downloads are replaced.`,
    field: labelled(input, "Epochs in all"),
    verb: "Continue",
    act: () => post(`${jobPath(job.id)}/resume`, { epochs: input.valueAsNumber }).then(onChange),
  });
}

function askToDelete(job) {
  ask({
    title: "Delete this job?",
    text: "Its downloads and its log are deleted with it. The files that you uploaded stay.",
    verb: "Delete the job",
    kind: "danger",
    act: () => remove(jobPath(job.id)).then(() => location.replace("#/jobs")),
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
  const sending = (label, busyLabel, route, kind) => {
    async function onclick() {
      if (element.ariaDisabled) return;
      element.ariaDisabled = "true";
      element.textContent = busyLabel;
      try {
        onChange(await post(`${jobPath(job.id)}/${route}`));
      } catch (problem) {
        element.ariaDisabled = null;
        element.textContent = label;
        onProblem(problem);
      }
    }
    const element = button(label, onclick, kind);
    return element;
  };
  // With the same settings, a job that diverged would do so again.
  const diverged = job.error?.code === "diverged";
  const again = html(diverged ? "a.button.primary" : "a.button.plain", { href: `#/?from=${job.id}` }, "Run again");
  if (isActive(job)) return [again, sending("Cancel", "Cancelling…", "cancel")];
  const deletion = button("Delete", () => askToDelete(job));
  const resume = sending("Resume", "Resuming…", "resume", diverged ? "plain" : "primary");
  if (job.status !== "succeeded") return diverged ? [deletion, resume, again] : [deletion, again, resume];
  return [
    deletion,
    again,
    job.config.task === "train" && button("Train longer", () => askForEpochs(job, onChange)),
    mainDownload(job, artifacts),
  ];
}

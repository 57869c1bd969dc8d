// Where a problem belongs on the form.

import { flattened } from "../config.js";

/** Gives an `input`, or the slot of a `file`; with neither, the problem is about the job as a whole. */
export function placeOf({ code, remedies, setting, upload }, settings, sweep) {
  // The same settings serve the training data, so only the slot tells which file is meant.
  if (upload === "validation") return { file: upload };
  const remedied = remedies.flatMap((remedy) => [...flattened(remedy.config).keys()]);
  const inputs = [setting, ...remedied].map((path) => sweep.inputFor(path) ?? settings.inputFor(path));
  const input = inputs.find(Boolean);
  if (input) return { input };
  if (upload) return { file: upload };
  return setting || code === "invalid_config" ? { input: settings.json } : {};
}

// Where a problem belongs on the form.

import { flattened } from "../config.js";
import { AS_JSON } from "./settings.js";

/** `path` names a field and `file` an upload; with neither, the problem is about the job as a whole. */
export function placeOf({ code, remedies, setting, upload }, settings) {
  const remedied = remedies.flatMap((remedy) => [...flattened(remedy.config).keys()]);
  const path = [setting, ...remedied].find(settings.has);
  // The same settings serve the training data, so only the slot tells which file is meant.
  if (upload === "validation") return { file: upload };
  if (path) return { path };
  if (upload) return { file: upload };
  if (setting || code === "invalid_json" || code === "invalid_config") return { path: AS_JSON };
  return {};
}

// Where a refusal belongs on the form, and the settings that would get past it.

import { AS_JSON } from "./settings.js";

const offer = (label, path, value) => ({ label, path, value });

function targetOffers(detail, { dataset }) {
  const names = (dataset.columns ?? []).map((column) => column.name);
  const rivals = names.filter((name) => detail.includes(`'${name}'`));
  return rivals.length > 1 ? rivals.map((name) => offer(`Predict ${name}`, "data.target", name)) : [];
}

function freezeOffers(detail, { settings }) {
  const listed = detail.match(/add (\[.*\]) to `freeze`/)?.[1];
  if (!listed) return detail.includes("recalibrate") ? [offer("Only recalibrate", "task", "recalibrate")] : [];
  try {
    return [offer("Freeze these", "freeze", [...(settings.get("freeze") ?? []), ...JSON.parse(listed)])];
  } catch {
    return []; // the list was cut short
  }
}

const OFFERS = {
  ambiguous_size: () => [offer("Resize to 224 × 224", "data.size", 224)],
  ambiguous_number: () => [
    offer("1.5 is one and a half", "data.decimal", "."),
    offer("1,5 is one and a half", "data.decimal", ","),
  ],
  ambiguous_header: () => [
    offer("It names the columns", "data.header", true),
    offer("It is data", "data.header", false),
  ],
  ambiguous_scaling: () => [
    offer("They are pixels", "data.divide_by", 255),
    offer("Leave them as they are", "data.divide_by", 1),
  ],
  ambiguous_layout: () => [
    offer("Channels come first", "data.layout", "channels_first"),
    offer("Channels come last", "data.layout", "channels_last"),
  ],
  ambiguous_target: targetOffers,
  no_gradient: freezeOffers,
};

const DATASET_CODES = /dataset|image|column|target|^missing_input|^invalid_value|^row_mismatch|^shape_mismatch/;
const MODEL_CODES = /model|^unsupported|batchnorm|^no_running_statistics|^probe_mismatch/;

function offersFor({ code, message }, form) {
  const needsHead = ["label_out_of_range", "invalid_loss"].includes(code) && message.includes("`replace_head`");
  if (needsHead && !form.settings.get("replace_head")) return [offer("Replace the head", "replace_head", true)];
  return OFFERS[code]?.(message, form) ?? [];
}

/** `path` names a field and `file` an upload; with neither, the refusal is about the job as a whole. */
export function diagnose(problem, form) {
  const { code, message } = problem;
  const offers = offersFor(problem, form);
  if (offers.length) return { path: offers[0].path, offers };
  if (code === "invalid_json") return { path: AS_JSON, offers };
  const invalid = message.match(/^In config\.?([\w.]*?)(?:\.\d+)?:/)?.[1];
  if (invalid !== undefined) return { path: form.settings.has(invalid) ? invalid : AS_JSON, offers };
  if (message.startsWith("In the validation data")) return { file: "validation", offers };
  const path = [...message.matchAll(/`([\w.]+)`/g)].map((match) => match[1]).find(form.settings.has);
  const file = DATASET_CODES.test(code) ? "dataset" : MODEL_CODES.test(code) ? "model" : undefined;
  return path ? { path, offers } : { file, offers };
}

// Between a setting's value and the text in its field.

import { same } from "../config.js";

export const isNumeric = ({ item }) => item?.type === "number" || item?.type === "integer";

export const parts = (text, separator) =>
  text
    .split(separator)
    .map((part) => part.trim())
    .filter(Boolean);

/** What is not a number stays text, so that it is neither lost nor sent as something else. */
const numberOrText = (text) => (Number.isFinite(Number(text)) ? Number(text) : text);

/** JSON says what commas cannot, such as a name with a comma in it. */
function asJson(text) {
  try {
    return /^(["[{]|null$)/.test(text) ? JSON.parse(text) : undefined;
  } catch {
    return undefined;
  }
}

export function parsed(setting, typed) {
  const text = typed.trim();
  if (!text) return undefined;
  if (asJson(text) !== undefined) return asJson(text);
  if (setting.kind !== "list") return isNumeric(setting) ? numberOrText(text) : text;
  if (!isNumeric(setting)) return parts(text, ",");
  const numbers = parts(text, /[\s,x×]+/).map(numberOrText);
  return numbers.length === 1 ? numbers[0] : numbers;
}

export function formatted(setting, value) {
  if (value == null) return "";
  const plain = [value].flat().join(", ");
  return same([parsed(setting, plain)].flat(), [value].flat()) ? plain : JSON.stringify(value);
}

function fits(value, { type, minimum, maximum, exclusiveMinimum, exclusiveMaximum }) {
  if (typeof value !== "number" || (type === "integer" && !Number.isSafeInteger(value))) return false;
  return !(value < minimum || value > maximum || value <= exclusiveMinimum || value >= exclusiveMaximum);
}

function limit(value) {
  const size = Math.abs(value);
  return size > 1e9 || (size > 0 && size < 1e-3) ? value.toExponential().replace("+", "") : value.toLocaleString("en");
}

function range({ type, minimum, maximum, exclusiveMinimum, exclusiveMaximum }) {
  if (minimum != null && maximum != null) return `from ${limit(minimum)} to ${limit(maximum)}`;
  const isPastJavaScript = type === "integer" && exclusiveMaximum > Number.MAX_SAFE_INTEGER;
  const bounds = [
    minimum != null && `of at least ${limit(minimum)}`,
    exclusiveMinimum != null && `above ${limit(exclusiveMinimum)}`,
    maximum != null && `up to ${limit(maximum)}`,
    exclusiveMaximum != null && `below ${limit(isPastJavaScript ? 9e15 : exclusiveMaximum)}`,
  ];
  return bounds.filter(Boolean).join(" and ");
}

/** What to enter in place of a value that is outside the setting's limits, or null. The service checks the rest. */
export function mistakeIn(setting, value) {
  if (value == null || setting.kind === "object") return null;
  const items = setting.kind === "list" ? [value].flat() : [value];
  if (items.length > setting.most) return `Enter at most ${setting.most} values.`;
  if (!isNumeric(setting) || items.every((item) => fits(item, setting.item))) return null;
  const noun = setting.item.type === "integer" ? "whole number" : "number";
  const wanted = setting.kind === "list" ? `${noun}s` : `a ${noun}`;
  const hasDecimalComma = setting.item.type === "number" && /^\d*,\d+$/.test(items[0]);
  return `Enter ${wanted} ${range(setting.item)}${hasDecimalComma ? ", with a decimal point" : ""}.`;
}

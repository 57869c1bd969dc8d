// A job's config as a flat map from dotted paths to values, which is how the form and the manual name its keys.

import { get } from "./api.js";

// Their keys are a user's names, which may hold dots.
const KEPT_WHOLE = ["loss", "batchnorm.layers", "data.batch_axes", "data.colours", "data.constants"];

export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);
export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export function flattened(config, prefix = "") {
  const entries = Object.entries(config).flatMap(([key, value]) => {
    const path = prefix + key;
    const isGroup = isObject(value) && Object.keys(value).length > 0 && !KEPT_WHOLE.includes(path);
    return isGroup ? [...flattened(value, `${path}.`)] : [[path, value]];
  });
  return new Map(entries);
}

export function nested(settings) {
  const config = Object.create(null);
  for (const [path, value] of settings) {
    const keys = path.split(".");
    let group = config;
    for (const key of keys.slice(0, -1)) group = group[key] = isObject(group[key]) ? group[key] : Object.create(null);
    group[keys.at(-1)] = value;
  }
  return config;
}

export const valueAt = (config, path) =>
  path.split(".").reduce((group, key) => (isObject(group) ? group[key] : undefined), config);

/** A copy with one value changed. Undefined removes the key, and every group that this leaves empty. */
export function withValue(config, path, value) {
  const [key, ...rest] = path.split(".");
  const changed = { ...config, [key]: value };
  if (rest.length) {
    if (value === undefined && valueAt(config, path) === undefined) return config;
    const group = withValue(isObject(config[key]) ? config[key] : {}, rest.join("."), value);
    changed[key] = Object.keys(group).length ? group : undefined;
  }
  if (changed[key] === undefined) delete changed[key];
  return changed;
}

/** Objects are merged key by key, while any other value replaces the old one. */
export function merged(config, change) {
  if (!isObject(config) || !isObject(change)) return change;
  const changed = Object.entries(change).map(([key, value]) => [key, merged(config[key], value)]);
  return { ...config, ...Object.fromEntries(changed) };
}

let defaults = null;

export async function defaultSettings() {
  defaults ??= flattened(await get("static/defaults.json"));
  return defaults;
}

/** The settings of `config` that must be given to get it again. */
export function changedSettings(config, defaults) {
  // Each optimizer has defaults of its own.
  const otherOptimizer = config.optimizer.name !== defaults.get("optimizer.name");
  const isChanged = ([path, value]) =>
    value !== null && (!same(value, defaults.get(path)) || (otherOptimizer && path.startsWith("optimizer.")));
  return new Map([...flattened(config)].filter(isChanged));
}

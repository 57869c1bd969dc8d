// What the service's own description says of each setting: its kind, choices, limits, default and help.

import { get } from "../api.js";
import { isObject, valueAt, withValue } from "../config.js";

/** The ways of writing a group that the schema does not show. */
const SHORT_FORMS = {
  lora: (given) => (typeof given === "boolean" ? (given ? {} : null) : given),
  "data.augment": (given) => {
    if (typeof given === "boolean") return { flip: given, crop: given };
    const areNames = typeof given === "string" || Array.isArray(given);
    return areNames ? Object.fromEntries([given].flat().map((name) => [name, true])) : given;
  },
};

class Schema {
  #definitions;
  /** By dotted path. Groups such as `optimizer` are left out. */
  settings = new Map();
  #groups = new Map();

  constructor(definitions) {
    this.#definitions = definitions;
    this.maxJobs = definitions.NewSweep?.properties.grid["x-max-jobs"];
    this.#add(definitions.Config, "");
  }

  /** The schemas that a value may fit, without references and unions. */
  #forms(node) {
    if (node.$ref) return this.#forms(this.#definitions[node.$ref.split("/").at(-1)]);
    return (node.anyOf ?? node.oneOf)?.flatMap((form) => this.#forms(form)) ?? [node];
  }

  #add(group, prefix) {
    for (const [key, node] of Object.entries(group.properties)) {
      const path = prefix + key;
      const forms = this.#forms(node).filter(({ type }) => type !== "null");
      const inner = forms.find((form) => form.properties);
      if (inner && forms.length === 1) {
        this.#groups.set(path, { hasName: "name" in inner.properties, isOptional: node.default == null });
        this.#add(inner, `${path}.`);
      } else {
        const help = node.description;
        this.settings.set(path, { path, help, default: node.default, keys: inner?.properties, ...this.#kind(forms) });
      }
    }
  }

  #kind(forms) {
    const [first] = forms;
    if (first.enum) return { kind: "choice", choices: first.enum };
    if (first.type === "boolean") return { kind: "choice", choices: [true, false] };
    if (first.type === "object") return { kind: "object" };
    if (first.type !== "array") return { kind: "one", item: first };
    const [item] = this.#forms(first.items ?? first.prefixItems[0]);
    return { kind: "list", item, most: first.maxItems, isTuple: Boolean(first.prefixItems) };
  }

  /** The group, such as `lora`, that is off until one of its keys is set. */
  optionalGroupOf(path) {
    const group = path.split(".").slice(0, -1).join(".");
    return this.#groups.get(group)?.isOptional ? group : null;
  }

  /** The same config with each group as an object, so that `{"optimizer": "sgd"}` can take a rate. */
  expanded(config) {
    for (const [path, { hasName }] of this.#groups) {
      const given = valueAt(config, path);
      if (given === undefined || isObject(given)) continue;
      if (hasName && typeof given === "string") config = withValue(config, path, { name: given });
      else if (SHORT_FORMS[path]) config = withValue(config, path, SHORT_FORMS[path](given));
    }
    return config;
  }
}

let schema = null;

export async function configSchema() {
  schema ??= new Schema((await get("openapi.json")).components.schemas);
  return schema;
}

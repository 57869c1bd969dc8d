// The files that belong to a model.

const isTokenizer = ({ name }) => /tokenizer.*\.json$/i.test(name) && !/config/i.test(name);
const isSettings = ({ name }) => /\.(json|jinja)$/i.test(name);

/** Gives files that were dropped together their form fields, or null if only a zip can hold them. */
export function modelForm(files) {
  const tokenizer = files.find(isTokenizer);
  const rest = files.filter((file) => file !== tokenizer);
  const file = rest.find(({ name }) => /\.(onnx|zip)$/i.test(name)) ?? rest[0];
  const others = rest.filter((other) => other !== file);
  if (others.length > 1 || others.some(isSettings)) return null;
  return { file, model_data: others[0], tokenizer };
}

export const lacksTokenizer = ({ tokenizer, inputs }) => !tokenizer && inputs.some(({ name }) => name === "input_ids");

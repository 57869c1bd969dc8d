// Sends each of the files that were dropped together to its place.

const SNIFFED_BYTES = 1 << 20;
const BY_NAME = [
  ["model", /\.(onnx|ort)$/i],
  ["model_data", /\.onnx[._]data(_\d+)?$/i],
  ["folder_file", /(^|_)(config|special_tokens_map|added_tokens|vocab)\.json$|^(vocab|merges)\.txt$|\.jinja$/i],
  ["tokenizer", /tokenizer.*\.json$/i],
  ["dataset", /\.(csv|tsv|txt|parquet|jsonl|ndjson|json|npz|npy|tar|tgz|gz|bz2|xz)$/i],
];
const MAYBE_WEIGHTS = /\.(data|bin|weights?)$|^[^.]*$/i;
const VALIDATION = /(^|[^a-z])(val|valid|validation|dev|test)([^a-z]|$)/i;

/** A zip lists its members at its end. */
const holdsModel = async (zip) => (await zip.slice(-SNIFFED_BYTES).text()).includes(".onnx");

/** Tables such as `iris.data` have the ending of weights. */
async function isText(file) {
  const start = new Uint8Array(await file.slice(0, 1024).arrayBuffer());
  return start.every((byte) => byte >= 32 || [9, 10, 13].includes(byte));
}

/** `place` is the slot that they were dropped on, or null. It decides what a file's name leaves open. */
async function roleOf(file, { place, isAlone, wantsWeights }) {
  const named = BY_NAME.find(([, pattern]) => pattern.test(file.name))?.[0];
  const isMeantAsData = isAlone && (place === "dataset" || place === "validation");
  if (isMeantAsData) return named === "folder_file" ? "dataset" : (named ?? "dataset");
  if (named) return named;
  if (/\.zip$/i.test(file.name)) return (isAlone && place) || (await holdsModel(file)) ? "model" : "dataset";
  if (MAYBE_WEIGHTS.test(file.name)) return (await isText(file)) ? "dataset" : "model_data";
  if (isAlone && wantsWeights) return "model_data";
  // The service says what is wrong with a file of another kind.
  return isAlone && place ? "model" : "dataset";
}

function datasetPlaces(datasets, place) {
  if (datasets.length < 2) return { [place === "validation" ? place : "dataset"]: datasets[0] };
  const validation = datasets.filter(({ name }) => VALIDATION.test(name));
  if (datasets.length > 2 || validation.length !== 1) return null;
  return { dataset: datasets.find((file) => file !== validation[0]), validation: validation[0] };
}

/** Gives each slot its files by their form fields, or else the `complaint` of one. */
export async function sorted(files, place, wantsWeights) {
  const roles = await Promise.all(
    files.map((file) => roleOf(file, { place, wantsWeights, isAlone: files.length === 1 })),
  );
  const having = (role) => files.filter((file, index) => roles[index] === role);
  const names = (some) => some.map(({ name }) => name).join(", ");
  const places = {};

  const parts = { file: having("model"), model_data: having("model_data"), tokenizer: having("tokenizer") };
  const given = Object.entries(parts).filter(([, some]) => some.length > 0);
  if (parts.file.length > 1) {
    places.model = { complaint: `These are several models: ${names(parts.file)}. Drop one of them.` };
  } else if (having("folder_file").length > 0 || given.some(([, some]) => some.length > 1)) {
    const all = files.filter((file, index) => roles[index] !== "dataset");
    places.model = { complaint: `Put these files into one zip with the model, and drop that: ${names(all)}.` };
  } else if (given.length > 0) {
    places.model = { form: Object.fromEntries(given.map(([field, [file]]) => [field, file])) };
  }

  const datasets = datasetPlaces(having("dataset"), place);
  if (!datasets) {
    const complaint = `These are several datasets: ${names(having("dataset"))}. Drop each at its place, or one zip.`;
    places[place === "validation" ? place : "dataset"] = { complaint };
  }
  for (const [slot, file] of Object.entries(datasets ?? {})) if (file) places[slot] = { form: { file } };
  return places;
}

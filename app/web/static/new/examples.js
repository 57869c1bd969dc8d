// The jobs that the form can be filled with. The service makes their files.

export const EXAMPLES = [
  {
    label: "Try an example",
    name: "Telling shapes apart",
    model: ["cnn.onnx"],
    dataset: "shapes.npz",
    config: { epochs: 8, optimizer: { lr: 0.003 } },
  },
  {
    label: "Try a text example",
    name: "Sorting customers’ messages",
    model: ["classifier.onnx", "tokenizer.json"],
    dataset: "messages.csv",
    config: { epochs: 6, optimizer: { lr: 0.003 } },
  },
];

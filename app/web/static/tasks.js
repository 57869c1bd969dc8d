// What the page says of each kind of job. `download` names the files that its main button may offer, best first.

const MODEL = { label: "Download the model", names: ["model.onnx"] };

const TASKS = {
  train: { noun: "Training", doing: "Getting ready", changesModel: true, download: MODEL },
  recalibrate: { noun: "Recalibration", doing: "Measuring the statistics", changesModel: true, download: MODEL },
  evaluate: {
    noun: "Evaluation",
    doing: "Evaluating",
    download: { label: "Download the report", names: ["report.json"] },
  },
  predict: {
    noun: "Prediction",
    doing: "Predicting",
    download: { label: "Download the predictions", names: ["predictions.csv", "predictions.npz", "predictions.json"] },
  },
};

export const taskOf = (job) => TASKS[job.config.task];

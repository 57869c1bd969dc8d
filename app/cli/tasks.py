"""What the command line says and expects of each kind of job."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnxfit.core.sheets import SHEET_FILES


@dataclass(frozen=True)
class Task:
    doing: str
    product: str
    """What `jobs download` gets."""
    artifacts: tuple[str, ...]
    """Every file that it may save."""
    folder_suffix: str | None
    """Without `--output`, the results go to MODEL-SUFFIX. With None they are only printed."""
    changes_model: bool


_MODEL_FILES = (
    "model.onnx",
    "model.onnx.data",
    "checkpoint",
    "checkpoint.npz",
    "report.json",
    "ondevice.zip",
    "adapter.safetensors",
    *SHEET_FILES,
)
_PREDICTION_FILES = ("predictions.csv", "predictions.npz", "predictions.json", "report.json", *SHEET_FILES)

TRAIN = Task("Training", "the model", _MODEL_FILES, "trained", changes_model=True)
RECALIBRATE = Task("Recalibrating", "the model", _MODEL_FILES, "recalibrated", changes_model=True)
EVALUATE = Task("Evaluating", "the report", ("report.json", *SHEET_FILES), None, changes_model=False)
PREDICT = Task("Predicting", "the predictions", _PREDICTION_FILES, "predictions", changes_model=False)
_BY_NAME = {"recalibrate": RECALIBRATE, "evaluate": EVALUATE, "predict": PREDICT}


def task_of(config: Mapping[str, Any]) -> Task:
    """A name that is no task counts as training here. The service is the one to refuse it."""
    return _BY_NAME.get(str(config.get("task")), TRAIN)

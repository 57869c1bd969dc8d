"""Which step a job's files are from, and their figures. A job may go on long after it has made a model."""

import json
import logging
from dataclasses import dataclass, field

from sqlalchemy import select, update

from onnxfit.core.sheets import GALLERY_FILES
from onnxfit.store.records import Artifact, Job, Json
from onnxfit.store.store import Store

MODEL = "model.onnx"
SIDECAR = "model.onnx.data"
REPORT = "report.json"
_MADE_WITH_MODEL = (MODEL, SIDECAR, REPORT, "ondevice.zip", "adapter.safetensors", *GALLERY_FILES)


@dataclass(frozen=True)
class Origin:
    """Of files that are saved together."""

    step: int | None = None
    metrics: Json = field(default_factory=dict)
    result: Json | None = None
    """The job's `result`, if its model is among them."""

    @classmethod
    def of_model(cls, report: Json) -> "Origin":
        """Read it from the model's report.json, so that the two cannot disagree."""
        config = report["config"]
        is_trained = config["task"] == "train"
        epochs_run = len(report["epochs"])
        result = {
            "step": report["steps"],
            "epoch": _returned_epoch(report),
            "metrics": _figures(report),
            "stopped_early": is_trained and epochs_run < config["epochs"],
            "recalibrated": not is_trained or config["batchnorm"]["recalibrate_after"],
        }
        return cls(result["step"], result["metrics"], result)


def _returned_epoch(report: Json) -> int:
    """Return 0 for the starting weights."""
    best: int | None = report["best_epoch"]
    return len(report["epochs"]) if best is None else best


def _figures(report: Json) -> Json:
    """Return the model's figures, under the keys that the job's `metrics` has."""
    after = report["metrics"]["after"] or {}
    measured = {name: value for name, value in after.items() if name not in ("rows", "outputs")}
    figures = {}
    if epoch := _returned_epoch(report):
        figures["loss"] = report["epochs"][epoch - 1]["loss"]
    if report["metrics"]["data"] == "validation":
        return figures | {f"val_{name}": value for name, value in measured.items()}
    return figures if report["config"]["task"] == "train" else measured


def describe_earlier_results(store: Store) -> None:
    """Give the models from before migration 0005 their origins, the newest first."""
    undescribed = select(Job.id).join(Artifact).where(Job.result.is_(None), Artifact.name == MODEL)
    with store.database.read() as session:
        job_ids = session.scalars(undescribed.order_by(Job.position.desc())).all()
    for job_id in job_ids:
        try:
            _describe(store, job_id)
        except (FileNotFoundError, ValueError, LookupError, TypeError) as error:
            logging.getLogger(__name__).warning("The report of job %s cannot be read: %r", job_id, error)


def _describe(store: Store, job_id: str) -> None:
    report_hash = select(Artifact.sha256).where(Artifact.job_id == job_id, Artifact.name == REPORT)
    with store.database.read() as session:
        sha256 = session.scalar(report_hash)
    if sha256 is None:
        return
    origin = Origin.of_model(json.loads(store.files.local(sha256).read_bytes()))
    with store.database.write() as session:
        if session.scalar(report_hash) != sha256:  # the job has been deleted, or has a newer model
            return
        session.execute(update(Job).where(Job.id == job_id).values(result=origin.result))
        files = update(Artifact).where(Artifact.job_id == job_id, Artifact.name.in_(_MADE_WITH_MODEL))
        session.execute(files.values(step=origin.step, metrics=origin.metrics))

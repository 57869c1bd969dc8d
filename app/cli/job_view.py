"""Jobs and their results, for people."""

import json
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from rich.filesize import decimal
from rich.text import Text

from app.cli.remedies import show_remedies
from app.cli.terminal import count, duration, out, plain, print_table, say, warn
from onnxfit.client import Artifact, Job
from onnxfit.core.errors import listing

_COLOURS = {"succeeded": "green", "failed": "red", "cancelled": "yellow", "running": "cyan"}
_HIGHER_IS_BETTER = ("accuracy", "mean_iou")
_USES = {
    "model.onnx": "use it in place of your model",
    "report.json": "metrics, and each layer's statistics",
    "checkpoint": "for ONNX Runtime's CheckpointState",
    "ondevice.zip": "to train on with ONNX Runtime",
}


def label(key: str) -> str:
    return key.replace("val_", "validation ").replace("_", " ").replace("iou", "IoU")


def figure(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1%}" if key.endswith(_HIGHER_IS_BETTER) else f"{value:.4g}"


def show_outcome(job: Job, files: Mapping[str, Path]) -> None:
    report = json.loads(files["report.json"].read_bytes()) if "report.json" in files else {}
    say(_status(job, job.status.capitalize()) + plain(f"{_summary(job)}."))
    if job.error:
        say(job.error.detail)
        show_remedies(job.error, to=out)
    if report:
        _show_report(report)
    else:
        _show_metrics(job)
    if files:
        say()
        show_files(files)


def show_files(files: Mapping[str, Path]) -> None:
    say(plain("Saved", "bold"))
    names = [*(name for name in _USES if name in files), *(name for name in files if name not in _USES)]
    rows = ([files[n], decimal(files[n].stat().st_size), plain(_USES.get(n, ""), "dim")] for n in names)
    print_table(rows, right=[1])


def show_job(job: Job, artifacts: Sequence[Artifact]) -> None:
    say(plain(job.id, "bold"), _status(job, job.status) + plain(_summary(job)))
    facts = {
        "Name": job.name,
        "Model": job.model_filename,
        "Dataset": job.dataset_filename,
        "Created": _local(job.created_at),
        "Settings": _settings(job.config),
        "Time left": duration(job.progress.eta_seconds) if job.progress.eta_seconds else None,
        "Artifacts": ", ".join(f"{artifact.name} ({decimal(artifact.size)})" for artifact in artifacts),
    }
    print_table([plain(name, "dim"), value] for name, value in facts.items() if value)
    _show_metrics(job)
    if job.warnings or job.error:
        say()
    for warning in job.warnings:
        warn(warning.detail, to=out)
    if job.error:
        say(plain("Error:", "bold red"), job.error.detail)
        show_remedies(job.error, to=out)


def show_jobs(jobs: Sequence[Job]) -> None:
    def row(job: Job) -> list[object]:
        steps = job.progress.steps
        key = next((key for key in ("val_accuracy", "val_mean_iou", "val_loss", "loss") if key in job.metrics), None)
        result = f"{label(key).removeprefix('validation ')} {figure(key, job.metrics[key])}" if key else ""
        done = f" {job.progress.step * 100 // steps}%" if steps and job.status == "running" else ""
        name = job.name or job.model_filename or ""
        return [job.id, _status(job, job.status + done), result, _local(job.created_at), name]

    print_table(map(row, jobs), "Job", "Status", "Result", "Created", "Name", indent=0)


def _status(job: Job, text: str) -> Text:
    return Text.assemble(plain(text, f"bold {_COLOURS.get(job.status, '')}"))


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%b %d %H:%M}"


def _summary(job: Job) -> str:
    progress = job.progress
    pieces = []
    if progress.step:
        whole = progress.step == progress.steps
        steps = count(progress.steps, "step") if whole else f"step {progress.step:,} of {progress.steps:,}"
        pieces.append(f"after {count(progress.epochs, 'epoch')} ({steps})" if whole else f"at {steps}")
    if job.started_at and job.finished_at:
        pieces.append(f"in {duration((job.finished_at - job.started_at).total_seconds())}")
    if job.engine:
        pieces.append(f"on {job.device} ({job.engine} engine)")
    return "".join(f" {piece}" for piece in pieces)


def _settings(config: Mapping[str, Any]) -> str:
    if config["task"] != "train":
        return str(config["task"])
    optimizer = "{name} at {lr:g}".format_map(config["optimizer"])
    return f"{count(config['epochs'], 'epoch')}, batches of {config['batch_size']}, {optimizer}"


def _show_metrics(job: Job) -> None:
    if job.metrics:
        _show_comparison("", job.baseline, job.metrics, "After" if job.status == "succeeded" else "Latest")


def _show_report(report: Mapping[str, Any]) -> None:
    metrics = report["metrics"]
    if metrics["after"]:
        before, after = (
            {key: value for key, value in metrics[when].items() if key not in ("rows", "outputs")}
            for when in ("before", "after")
        )
        _show_comparison(f"On {count(metrics['after']['rows'], metrics['data'] + ' row')}", before, after, "After")
    say()
    if report["best_epoch"]:
        say(f"The model is that of epoch {report['best_epoch']}, which had the lowest validation loss.")
    if updated := [layer for layer in report["batchnorm"] if layer["mode"] == "train"]:
        most = max(updated, key=lambda layer: layer["drift"]["mean"] or 0)
        moved = f"The mean of {most['name']!r} moved most, by {most['drift']['mean'] or 0:.2f} standard deviations."
        say(f"Updated the statistics of {count(len(updated), 'BatchNormalization layer')}. {moved}")
    else:
        say("No BatchNormalization statistics were updated.")
    if classes := report["data"].get("class_names"):
        say(f"The classes, in the order of the outputs: {listing(classes, 10)}.")


def _show_comparison(
    title: str, before: Mapping[str, float | None], after: Mapping[str, float | None], heading: str
) -> None:
    def row(key: str) -> list[object]:
        old = before.get(key)
        new = after[key]
        style = "bold"
        if old is not None and new is not None and not math.isclose(old, new):
            style += " green" if (new > old) == key.endswith(_HIGHER_IS_BETTER) else " red"
        return [label(key), figure(key, old), plain(figure(key, new), style)]

    say()
    print_table(map(row, after), title, "Before", heading, right=[1, 2])

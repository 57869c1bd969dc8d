"""Jobs and their results, for people."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from app.cli.metric_view import Figures, Metrics
from app.cli.remedies import show_remedies, show_warning
from app.cli.tasks import EVALUATE, PREDICT, TRAIN, task_of
from app.cli.terminal import count, duration, out, plain, print_table, say
from onnxfit.client import Artifact, Job, JobResult
from onnxfit.core.errors import listing

Report = Mapping[str, Any]

_COLOURS = {"succeeded": "green", "failed": "red", "cancelled": "yellow", "running": "cyan"}
_USES = {
    "model.onnx": "use it in place of your model",
    "model.onnx.data": "its weights; keep it beside the model, under this name",
    "adapter.safetensors": "only the tensors that LoRA trained",
    "predictions.csv": "a line for each example",
    "predictions.npz": "the outputs that are no table, for numpy.load",
    "predictions.json": "boxes, or the outputs whose shape varies",
    "report.json": "the job's settings and findings, for scripts",
    "gallery.png": "predictions to look at",
    "gallery.json": "its captions and boxes",
    "batch.png": "the first batch, as the model gets it",
    "batch.json": "its captions and boxes",
    "checkpoint": "for ONNX Runtime's CheckpointState",
    "checkpoint.npz": "the trained tensors and the optimizer's state, for numpy.load",
    "ondevice.zip": "to train on with ONNX Runtime",
}


def show_outcome(job: Job, report: Report | None, files: Mapping[str, Path]) -> None:
    say(status_text(job.status, job.status.capitalize()) + plain(f"{_summary(job)}."))
    if job.error:
        say(job.error.detail)
        show_remedies(job.error, to=out)
    _show_results(job, report)
    if files:
        say()
        show_files(files)


def show_verdicts(job: Job, to: Console) -> None:
    """These come last, where they are not missed."""
    for warning in job.warnings:
        if warning.about == "result":
            say(to=to)
            show_warning(warning, to)


def show_files(files: Mapping[str, Path]) -> None:
    say(plain("Saved", "bold"))
    names = [*(name for name in _USES if name in files), *(name for name in files if name not in _USES)]
    rows = ([files[n], decimal(files[n].stat().st_size), plain(_USES.get(n, ""), "dim")] for n in names)
    print_table(rows, right=[1])


def show_job(job: Job, artifacts: Sequence[Artifact], report: Report | None) -> None:
    say(plain(job.id, "bold"), status_text(job.status) + plain(_summary(job)))
    facts = {
        "Name": job.name,
        "Sweep": job.sweep_id,
        "Model": _upload(job.model_filename, job.model_id),
        "Dataset": _upload(job.dataset_filename, job.dataset_id),
        "Validation": job.validation_dataset_id,
        "Created": local_time(job.created_at),
        "Place in line": f"{job.queue_position:,}" if job.queue_position else None,
        "Settings": _settings(job.config),
        "Rate": job.data.get("rate_chosen"),
        "Time left": duration(job.progress.eta_seconds) if job.progress.eta_seconds else None,
        "Artifacts": _artifacts(artifacts),
    }
    print_table([plain(name, "dim"), value] for name, value in facts.items() if value)
    _show_results(job, report)
    if job.warnings or job.error:
        say()
    for warning in job.warnings:
        show_warning(warning, to=out)
    if job.error:
        say(plain("Error:", "bold red"), job.error.detail)
        show_remedies(job.error, to=out)


def show_jobs(jobs: Sequence[Job]) -> None:
    def row(job: Job) -> list[object]:
        steps = job.progress.steps
        done = f" {job.progress.step * 100 // steps}%" if steps and job.status == "running" else ""
        place = f" #{job.queue_position}" if job.queue_position else ""
        name = job.name or job.model_filename or ""
        return [
            job.id,
            status_text(job.status, job.status + done + place),
            _result(job),
            local_time(job.created_at),
            name,
        ]

    print_table(map(row, jobs), "Job", "Status", "Result", "Created", "Name", indent=0, ids=0)


def status_text(status: str, text: str | None = None) -> Text:
    return Text.assemble(plain(text or status, f"bold {_COLOURS.get(status, '')}"))


def figures_of(job: Job) -> Figures:
    """Return those of the model that can be downloaded, or those of a finished evaluation."""
    if job.result:
        return job.result.metrics
    return job.metrics if job.status == "succeeded" else {}


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%b %d %H:%M}"


def _upload(filename: str | None, upload_id: str) -> str:
    return f"{filename} ({upload_id})" if filename else upload_id


def _artifacts(artifacts: Sequence[Artifact]) -> str:
    """Name the steps only where they differ."""
    steps = {artifact.step for artifact in artifacts} - {None}

    def described(artifact: Artifact) -> str:
        step = f", step {artifact.step:,}" if len(steps) > 1 and artifact.step is not None else ""
        return f"{artifact.name} ({decimal(artifact.size)}{step})"

    return ", ".join(map(described, artifacts))


def _result(job: Job) -> str:
    if task_of(job.config) is PREDICT and job.status == "succeeded":
        return count(_rows(job), "prediction")
    metrics = Metrics(job)
    figures = figures_of(job) or job.metrics
    key = metrics.headline(figures)
    if key is None:
        return ""
    origin = f" at step {job.result.step:,}" if job.result and job.status != "succeeded" else ""
    return f"{metrics.label(key, validation_prefix='')} {metrics.format(key, figures[key])}{origin}"


def _rows(job: Job) -> int:
    return int(job.data["training_rows"] + job.data["validation_rows"])


def _summary(job: Job) -> str:
    pieces = []
    if job.progress.step:
        pieces.append(_how_far(job))
    if seconds := _run_seconds(job):
        pieces.append(f"{'in' if job.status == 'succeeded' else 'after'} {duration(seconds)}")
    if job.device:
        pieces.append(f"on {job.device}")
    if job.engine and task_of(job.config).changes_model:
        pieces.append(f"({job.engine} engine)")
    return "".join(f" {piece}" for piece in pieces)


def _run_seconds(job: Job) -> float | None:
    """An older service does not count them. Its clock times tell them only for a single attempt."""
    if job.run_seconds is None and job.attempt == 1 and job.started_at and job.finished_at:
        return (job.finished_at - job.started_at).total_seconds()
    return job.run_seconds


def _how_far(job: Job) -> str:
    progress = job.progress
    if job.status == "succeeded" and job.result and job.result.stopped_early:
        return f"with an early stop after {progress.epoch:,} of {count(job.config['epochs'], 'epoch')}"
    if progress.step < progress.steps:
        unit = "step" if progress.epochs else "batch"
        return f"at {unit} {progress.step:,} of {progress.steps:,}"
    if progress.epochs:
        return f"after {count(progress.epochs, 'epoch')} ({count(progress.steps, 'step')})"
    return f"after {count(progress.steps, 'batch', 'batches')}"


def _settings(config: Mapping[str, Any]) -> str:
    batches = f"batches of {config['batch_size']}"
    if config.get("micro_batch_size"):
        batches += f" in passes of {config['micro_batch_size']}"
    if task_of(config) is not TRAIN:
        return f"{config['task']}, {batches}"
    optimizer = "{name} at {lr:g}".format_map(config["optimizer"])
    if config["optimizer"].get("head_lr") not in (None, config["optimizer"]["lr"]):
        optimizer += " and the head at {head_lr:g}".format_map(config["optimizer"])
    return f"{count(config['epochs'], 'epoch')}, {batches}, {optimizer}"


def _show_results(job: Job, report: Report | None) -> None:
    task = task_of(job.config)
    if job.result and report is None:
        _show_model(job, job.result)
    elif report is None:
        if job.metrics:
            heading = "After" if job.status == "succeeded" else "Latest"
            Metrics(job).show_comparison("", job.baseline, job.metrics, heading)
    elif task is EVALUATE:
        _show_evaluation(Metrics(job), report["metrics"])
    elif task is PREDICT:
        say(f"Predicted {count(_rows(job), 'row')}.")
    else:
        _show_changes(Metrics(job), report)


def _show_model(job: Job, result: JobResult) -> None:
    """The figures are those of model.onnx. A job that has gone on since has others."""
    metrics = Metrics(job)
    if result.metrics:
        metrics.show_comparison(
            "", job.baseline, result.metrics, "After" if job.status == "succeeded" else "model.onnx"
        )
    if job.status != "succeeded":
        say()
        say(f"model.onnx is from an earlier run, at step {result.step:,}. It stays until the job succeeds again.")
        key = metrics.headline(job.metrics)
        if key and job.progress.step != result.step:
            say(f"The job's latest {metrics.label(key)} is {metrics.format(key, job.metrics[key])}.")
    elif result.epoch != job.progress.epoch:
        say()
        _say_best_epoch(result.epoch)


def _say_best_epoch(epoch: int) -> None:
    if epoch:
        say(f"The model is that of epoch {epoch:,}, which had the lowest validation loss.")
    else:
        say("The model has the starting weights, since no epoch had a lower validation loss.")


def _show_evaluation(metrics: Metrics, measured: Report) -> None:
    metrics.show_figures(_measured_rows(measured), _figures(measured["after"]))
    metrics.show_classes(measured["after"]["outputs"])


def _show_changes(metrics: Metrics, report: Report) -> None:
    measured = report["metrics"]
    if measured["after"]:
        before = _figures(measured["before"])
        after = _figures(measured["after"])
        metrics.show_comparison(_measured_rows(measured), before, after, "After")
    say()
    if report["best_epoch"] is not None:
        _say_best_epoch(report["best_epoch"])
    if updated := [layer for layer in report["batchnorm"] if layer["mode"] == "train"]:
        most = max(updated, key=lambda layer: layer["drift"]["mean"] or 0)
        moved = f"The mean of {most['name']!r} moved most, by {most['drift']['mean'] or 0:.2f} standard deviations."
        say(f"Updated the statistics of {count(len(updated), 'BatchNormalization layer')}. {moved}")
    else:
        say("No BatchNormalization statistics were updated.")
    if classes := report["data"].get("class_names"):
        say(f"The classes, in the order of the outputs: {listing(classes, 10)}.")


def _measured_rows(measured: Report) -> str:
    noun = "row" if measured["data"] == "dataset" else f"{measured['data']} row"
    return f"On {count(measured['after']['rows'], noun)}"


def _figures(evaluation: Report) -> Figures:
    return {key: value for key, value in evaluation.items() if key not in ("rows", "outputs")}

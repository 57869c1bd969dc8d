"""One attempt at a job, inside its child process."""

import time
from dataclasses import asdict
from pathlib import Path

from onnxfit.engines.runtime import Device
from onnxfit.json_safe import json_safe
from onnxfit.spec import Limits
from onnxfit.store.attempts import Attempt, AttemptWriter, Superseded
from onnxfit.store.files import Staged
from onnxfit.store.store import Store
from onnxfit.store.tables import Job, Json
from onnxfit.store.uploads import job_spec
from onnxfit.training.config import parse_config
from onnxfit.training.progress import Cancelled, Progress
from onnxfit.training.run import run_job

_FLUSH_SECONDS = 0.25


def run_attempt(data_dir: Path, attempt: Attempt, threads: int, scratch: Path) -> str | None:
    """Returns the job's final status, or None if it is no longer this attempt's."""
    store = Store(data_dir)
    job = store.get(Job, attempt.job_id)
    config = parse_config(job.requested_config)
    spec = job_spec(store, job.model_id, job.dataset_id, job.validation_dataset_id, config, scratch, Limits())
    recorder = Recorder(AttemptWriter(store, attempt))
    try:
        try:
            run_job(spec, job.engine or "", Device.parse(job.device or "", config.tf32, threads), recorder, scratch)
        finally:
            recorder.flush()
    except Cancelled:
        return "cancelled"
    except Superseded:
        return None
    return "succeeded"


class Recorder:
    """Collects a job's news and writes them a few times a second, so that a fast step never waits for the database."""

    def __init__(self, writer: AttemptWriter) -> None:
        self._writer = writer
        self._points: list[Json] = []
        self._messages: list[str] = []
        self._fields: Json = {}
        self._progress: Progress | None = None
        self._flushed_at = 0.0
        self._cancelled = False

    def log(self, message: str) -> None:
        self._messages.append(message)

    def warn(self, code: str, detail: str) -> None:
        self.flush()
        self._writer.warn(code, detail)

    def stepped(self, point: dict[str, float], progress: Progress, metrics: dict[str, float]) -> None:
        self._points.append(point)
        self._progress, self._fields["metrics"] = progress, metrics

    def measured(self, baseline: dict[str, float], metrics: dict[str, float]) -> None:
        self._fields |= {"baseline": baseline, "metrics": metrics}

    def save(self, name: str, path: Path) -> None:
        self.flush()
        self._writer.save_artifact(name, Staged.of(path))

    def check_cancelled(self) -> None:
        if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            self.flush()
        if self._cancelled:
            raise Cancelled

    def flush(self) -> None:
        fields = self._fields | ({"progress": asdict(self._progress)} if self._progress else {})
        self._cancelled = self._writer.update(json_safe(self._points), self._messages, json_safe(fields))
        self._points, self._messages, self._fields, self._flushed_at = [], [], {}, time.monotonic()

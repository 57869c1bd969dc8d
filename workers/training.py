"""One attempt at a job, inside its child process."""

import json
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from onnxfit.config.job import parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Notice, Problem
from onnxfit.core.json_safe import json_safe
from onnxfit.core.progress import Cancelled, Progress
from onnxfit.core.uploads import Limits
from onnxfit.jobs.kinds import plan_job, run_job
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.run import Run
from onnxfit.runtime.sessions import Device
from onnxfit.store.attempts import Attempt, AttemptWriter, Superseded
from onnxfit.store.integrity import verify_job_files
from onnxfit.store.jobs import stored_plan
from onnxfit.store.origins import MODEL, REPORT, Origin
from onnxfit.store.records import Job, Json
from onnxfit.store.results import artifacts
from onnxfit.store.staging import Staged
from onnxfit.store.store import Store, StoreSettings
from onnxfit.store.uploads import job_spec
from onnxfit.training.resume import HISTORY, History, trained_in
from workers.isolation import Interrupted

_FLUSH_SECONDS = 1


def run_attempt(settings: StoreSettings, attempt: Attempt, threads: int, scratch: Path) -> str:
    """Return the job's final status. SIGTERM saves a checkpoint, and raises `Interrupted`."""
    store = Store(settings, keep_trying=lambda: True)
    writer = AttemptWriter(store, attempt)
    store.on_outage = partial(_explain_wait, writer)
    job = store.patiently(lambda: store.get(Job, attempt.job_id))
    config = parse_config(job.requested_config)
    ids = (job.model_id, job.dataset_id, job.validation_dataset_id)
    store.patiently(lambda: verify_job_files(store, job))
    spec = store.patiently(lambda: job_spec(store, ids, config, scratch, Limits()))
    saved = store.patiently(
        lambda: {item.name: store.files.local(item.sha256) for item in artifacts(store, job.id, for_resuming=True)}
    )
    has_model = any(item.name == MODEL for item in store.patiently(lambda: artifacts(store, job.id)))
    recorder = Recorder(writer, has_model)
    signal.signal(signal.SIGTERM, lambda *_: setattr(recorder, "interrupted", True))
    try:
        try:
            device = Device.parse(job.device or "", config.tf32, threads)
            plan = _plan(store, writer, job, spec, saved)
            run_job(Run(plan, spec, job.engine or "", device, recorder, scratch, saved))
        finally:
            recorder.flush()
    except (Cancelled, Superseded):
        if not recorder.cancelled:
            raise Interrupted from None
        return "cancelled"
    return "succeeded"


def _plan(store: Store, writer: AttemptWriter, job: Job, spec: JobSpec, saved: Mapping[str, Path]) -> Plan:
    """A job from a release that stored no plans is planned now, once."""
    stored = store.patiently(lambda: stored_plan(store, job.id))
    if stored is None:
        record = plan_job(replace(spec, trained_before=trained_in(saved))).record()
        writer.update([], [], {key: record[key] for key in ("plan", "metric_definitions")})
        stored = record["plan"]
    return Plan.read(stored).resumed(spec.config)


def _explain_wait(writer: AttemptWriter, outage: Problem) -> None:
    if outage.code != "database_unavailable":
        writer.update([], [f"Waiting. {outage.detail}"], {})


def _origin(files: Mapping[str, Path], step: int) -> Origin:
    if MODEL in files:
        return Origin.of_model(json.loads(files[REPORT].read_bytes()))
    if REPORT in files:  # of a job that only runs its model
        return Origin()
    figures = History.read(files[HISTORY]).figures_of_last_step if HISTORY in files else {}
    return Origin(step, json_safe(figures))


class Recorder:
    """Collects a job's news and writes them once a second, so that a fast step never waits for the database."""

    def __init__(self, writer: AttemptWriter, has_model: bool = False) -> None:
        self._writer = writer
        self._has_model = has_model
        self._verdicts: list[Json] = []
        self._points: list[Json] = []
        self._messages: list[str] = []
        self._fields: Json = {}
        self._progress: Progress | None = None
        self._flushed_at = 0.0
        self.cancelled = False
        self.interrupted = False

    def log(self, message: str) -> None:
        self._messages.append(message)

    def warn(self, code: str, detail: str) -> None:
        self.flush()
        self._writer.warn(code, detail)

    def judged(self, notices: Sequence[Notice]) -> None:
        self.flush()
        self._verdicts = [asdict(notice) for notice in notices]
        if not self._has_model:  # an earlier model keeps its own, until it has been replaced
            self._writer.judge(self._verdicts)

    def stepped(self, point: dict[str, float], progress: Progress, metrics: dict[str, float]) -> None:
        self._points.append(point)
        self._progress = progress
        self._fields["metrics"] = metrics

    def advanced(self, progress: Progress) -> None:
        self._progress = progress

    def measured(self, baseline: dict[str, float], metrics: dict[str, float] | None) -> None:
        self._fields["baseline"] = baseline
        if metrics:
            self._fields["metrics"] = metrics

    def save(self, files: Mapping[str, Path], step: int) -> None:
        self.flush()
        staged = {path: Staged.of(path) for path in set(files.values())}
        self._writer.save({name: staged[path] for name, path in files.items()}, step, _origin(files, step))
        if self._has_model and MODEL in files:
            self._writer.judge(self._verdicts)

    def check_cancelled(self) -> None:
        if time.monotonic() - self._flushed_at > _FLUSH_SECONDS:
            self.flush()
        if self.cancelled or self.interrupted:
            raise Cancelled

    def flush(self) -> None:
        if self._progress:
            self._fields["progress"] = asdict(self._progress)
        self.cancelled = self._writer.update(json_safe(self._points), self._messages, json_safe(self._fields))
        self._points = []
        self._messages = []
        self._fields = {}
        self._flushed_at = time.monotonic()

"""Bars on a terminal, and a line now and then in a log. Both go to standard error."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.filesize import decimal
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskProgressColumn, TextColumn
from rich.table import Column

from app.cli.metric_view import Metrics
from app.cli.remedies import show_warning
from app.cli.tasks import TRAIN, task_of
from app.cli.terminal import duration, err, note
from onnxfit.client import Client, Job, Notice, Sweep

_LOG_SECONDS = 10
_SHORT_WAIT_SECONDS = 3
_WAITS = ("no_worker", "disk_full")


def _bar() -> Progress:
    return Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=16),
        TaskProgressColumn(),
        TextColumn("{task.fields[detail]}", "dim", markup=False, table_column=Column(no_wrap=True)),
        console=err,
        transient=True,
        redirect_stdout=False,
        disable=not err.is_interactive,
    )


@contextmanager
def transfer(doing: str, afterwards: str, first: str | None = None) -> Iterator[Callable[[int, int], None]]:
    with _bar() as bar:
        task = bar.add_task(first or doing, total=None, detail="")

        def update(done: int, total: int) -> None:
            nonlocal task
            if done == total:
                bar.remove_task(task)  # only a new task can go back to having no total
                task = bar.add_task(afterwards, total=None, detail="")
            else:
                detail = f"{decimal(done)} of {decimal(total)}"
                bar.update(task, description=doing, completed=done, total=total, detail=detail)

        yield update


class JobProgress:
    """Shows each warning once, however often the job is watched."""

    def __init__(self) -> None:
        self._warned: set[str] = set()
        self._logged_at = -float(_LOG_SECONDS)
        self._queued_since = math.inf
        self._logged_position: int | None = None

    def show_warnings(self, job: Job) -> None:
        for warning in job.warnings:
            is_left_for_the_end = warning.about == "result" and job.finished
            if not is_left_for_the_end:
                self._show_once(warning)

    def show_shared_warnings(self, jobs: Sequence[Job]) -> None:
        """Show those that all these jobs have, and leave their results for the end."""
        if not jobs:
            return
        for warning in jobs[0].warnings:
            if warning.about == "job" and all(warning in job.warnings for job in jobs):
                self._show_once(warning)

    def show_waits(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            for warning in job.warnings:
                if warning.code in _WAITS:
                    self._show_once(warning)

    def _show_once(self, warning: Notice) -> None:
        if warning.detail not in self._warned:
            self._warned.add(warning.detail)
            show_warning(warning, to=err)

    @contextmanager
    def shown(self) -> Iterator[Callable[[Job], None]]:
        with _bar() as bar:
            task = bar.add_task("Waiting", total=None, detail="")

            def update(job: Job) -> None:
                self.show_warnings(job)
                progress = job.progress
                total = progress.steps if progress.step else None
                bar.update(task, description=_stage(job), completed=progress.step, total=total, detail=_figures(job))
                if bar.disable and job.status == "queued":
                    self._log_place(job)
                elif bar.disable and progress.step and not job.finished:
                    self._log(job)

            yield update

    def _log_place(self, job: Job) -> None:
        """Every job is queued for a moment, which is not worth a line."""
        self._queued_since = min(self._queued_since, time.monotonic())
        is_waiting = time.monotonic() - self._queued_since >= _SHORT_WAIT_SECONDS
        if is_waiting and job.queue_position != self._logged_position:
            self._logged_position = job.queue_position
            note(_stage(job))

    def _log(self, job: Job) -> None:
        if time.monotonic() - self._logged_at >= _LOG_SECONDS:
            self._logged_at = time.monotonic()
            unit = "step" if job.progress.epochs else "batch"
            place = f"{_stage(job)}, {unit} {job.progress.step:,} of {job.progress.steps:,}"
            figures = _figures(job)
            note(f"{place}: {figures}" if figures else place)


@contextmanager
def sweep_progress(client: Client, jobs: JobProgress) -> Iterator[Callable[[Sweep], None]]:
    """Show how many jobs have ended, and how far one of the running ones is. `jobs` says what they wait for."""
    logged_at = -math.inf
    with _bar() as bar:
        task = bar.add_task("Waiting", total=None, detail="")

        def update(sweep: Sweep) -> None:
            nonlocal logged_at
            if sweep.finished:
                return
            total = len(sweep.job_ids)
            ended = total - sweep.counts["queued"] - sweep.counts["running"]
            active = list(client.jobs(sweep=sweep, status="running" if sweep.counts["running"] else "queued"))
            jobs.show_waits(active)
            shares = [job.progress.step / (job.progress.steps or 1) for job in active]
            stage = f"{ended} of {total} jobs done"
            detail = ""
            if active:
                oldest = active[-1]
                detail = ", ".join(filter(None, [_stage(oldest), _figures(oldest, with_time=False)]))
            bar.update(task, description=stage, completed=ended + sum(shares), total=total, detail=detail)
            if bar.disable and time.monotonic() - logged_at >= _LOG_SECONDS:
                logged_at = time.monotonic()
                note(f"{stage}. {detail}".strip())

        yield update


def place_in_line(job: Job) -> str:
    return "next in line" if job.queue_position == 1 else f"number {job.queue_position:,} in line"


def _stage(job: Job) -> str:
    if job.status == "queued":
        return f"Queued, {place_in_line(job)}" if job.queue_position else "Queued"
    task = task_of(job.config)
    if task is not TRAIN:
        return task.doing
    return f"Epoch {job.progress.epoch:,}/{job.progress.epochs:,}" if job.progress.step else "Preparing"


def _figures(job: Job, with_time: bool = True) -> str:
    metrics = Metrics(job)
    shown = ("loss", metrics.headline(job.metrics))
    pieces = [
        f"{metrics.label(key, validation_prefix='val ')} {metrics.format(key, job.metrics[key])}"
        for key in dict.fromkeys(shown)
        if key in job.metrics
    ]
    if with_time and job.progress.eta_seconds:
        pieces.append(f"{duration(job.progress.eta_seconds)} left")
    return ", ".join(pieces)

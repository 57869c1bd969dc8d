"""Sweeps and their ranked jobs, for people."""

import json
import re
from collections.abc import Sequence
from itertools import product

from app.cli.job_view import figures_of, local_time, status_text
from app.cli.metric_view import Metrics
from app.cli.terminal import count, duration, plain, print_table, say
from onnxfit.client import Job, Sweep


def in_rank_order(sweep: Sweep, jobs: Sequence[Job]) -> list[Job]:
    """Those without a rank come last, in the grid's order."""
    by_id = {job.id: job for job in jobs}
    order = dict.fromkeys([*sweep.ranked_job_ids, *sweep.job_ids])
    return [by_id[job_id] for job_id in order if job_id in by_id]


def tally(sweep: Sweep) -> str:
    return ", ".join(f"{number} {status}" for status, number in sweep.counts.items() if number)


def show_sweep(sweep: Sweep, jobs: Sequence[Job]) -> None:
    """`jobs` are in rank order."""
    say(plain(sweep.id, "bold"), status_text(sweep.status), f"({tally(sweep)})")
    say()
    _show_table(sweep, jobs)
    if sweep.unranked_reason:
        say()
        say(f"No job is named the best. {sweep.unranked_reason}")
    _show_longer_trainings(jobs)
    _show_errors(jobs)


def show_sweeps(sweeps: Sequence[Sweep]) -> None:
    def row(sweep: Sweep) -> list[object]:
        name = sweep.name or ", ".join(sweep.grid)
        return [sweep.id, status_text(sweep.status), tally(sweep), local_time(sweep.created_at), name]

    print_table(map(row, sweeps), "Sweep", "Status", "Jobs", "Created", "Name", indent=0, ids=0)


def _show_table(sweep: Sweep, jobs: Sequence[Job]) -> None:
    if not jobs:
        return
    ranks = {job_id: rank for rank, job_id in enumerate(sweep.ranked_job_ids, 1)}
    setting_names, settings = _settings(sweep, jobs)
    labels = _figure_labels(sweep, jobs)

    def row(job: Job) -> list[object]:
        figures = [Metrics(job).format(key, figures_of(job).get(key)) for key in labels]
        time = duration(job.run_seconds) if job.run_seconds else "-"
        cells = [ranks.get(job.id, ""), *settings[job.id], *figures, time, job.id]
        style = "bold" if job.id == sweep.best_job_id else ""
        remark = status_text(job.status) if job.status != "succeeded" else ""
        return [*(plain(cell, style) for cell in cells), remark]

    headings = ["#", *setting_names, *labels.values(), "Time", "Job", ""]
    id_column = len(headings) - 2
    print_table(map(row, jobs), *headings, right=[0, *range(1 + len(setting_names), id_column)], ids=id_column)


def _settings(sweep: Sweep, jobs: Sequence[Job]) -> tuple[list[str], dict[str, list[str]]]:
    """Return the headings, and each job's cells. Once a job is deleted, only their names tell the others' values."""
    points = list(product(*sweep.grid.values()))
    if len(points) != len(sweep.job_ids):
        return ["Name"], {job.id: [job.name or ""] for job in jobs}
    cells = [[_as_typed(value) for value in point] for point in points]
    return list(sweep.grid), dict(zip(sweep.job_ids, cells, strict=True))


def _as_typed(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.8g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _figure_labels(sweep: Sweep, jobs: Sequence[Job]) -> dict[str, str]:
    """Return the figure that ranks the jobs, or else each one's leading figure, and then the loss beside it."""
    labels = {}
    for job in jobs:
        metrics = Metrics(job)
        figures = figures_of(job)
        leading = sweep.ranked_by.name if sweep.ranked_by else metrics.headline(figures)
        loss = "val_loss" if "val_loss" in figures else "loss"
        for key in (leading, loss):
            if key and key in figures:
                labels[key] = metrics.label(key, validation_prefix="val ")
    if "val_loss" in labels:
        labels.pop("loss", None)
    return labels


def _show_longer_trainings(jobs: Sequence[Job]) -> None:
    """More epochs change a job's config, but not its name or the other jobs."""
    for job in jobs:
        swept = re.search(r"(?:^|[,:] )epochs=(\d+)(?!.*: )", job.name or "")
        planned = int(swept[1]) if swept else min(other.config["epochs"] for other in jobs)
        if job.result and job.result.epoch > planned:
            say()
            say(f"{job.id} was trained longer: its model is from epoch {job.result.epoch:,}, not {planned:,}.")


def _show_errors(jobs: Sequence[Job]) -> None:
    """Jobs that failed in the same words share one message."""
    failed: dict[str, list[Job]] = {}
    for job in jobs:
        if job.error:
            failed.setdefault(job.error.detail, []).append(job)
    for detail, (first, *others) in failed.items():
        who = f"{first.id} and {count(len(others), 'other')}" if others else first.id
        say()
        say(plain(f"{who} failed:", "bold red"), detail)

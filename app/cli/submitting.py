"""What the commands that start a job or a sweep do."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from app.cli.client_options import JobFlags
from app.cli.connecting import any_client
from app.cli.destinations import check_destinations, unused_name
from app.cli.failures import UsageError
from app.cli.following import Follower
from app.cli.grid import build_grid
from app.cli.job_config import Config, build_config
from app.cli.model_source import found_model, local_files, name_of, service_for
from app.cli.progress import transfer
from app.cli.sweep_following import SweepFollower
from app.cli.tasks import task_of
from app.cli.terminal import command, count, note, plain, warn
from onnxfit.client import Client, ClientError, Job
from onnxfit.client.client import SubmitOptions
from onnxfit.client.ids import id_in, is_job_id
from onnxfit.client.models import FoundModel


@dataclass(frozen=True)
class _Request:
    """A command's arguments, once all is checked that needs no service."""

    flags: JobFlags
    config: Config
    model: FoundModel | str
    url: str | None
    output: Path | None

    @contextmanager
    def follower(self) -> Iterator[Follower]:
        flags = self.flags
        with any_client(self.url, flags.api_key, self.config.get("device")) as client:
            _mention_an_earlier_result(client, self.model)
            yield Follower(client, flags.as_json, self.output, flags.force, temporary=not self.url)

    @contextmanager
    def sending(self, client: Client, noun: str) -> Iterator[SubmitOptions]:
        flags = self.flags
        try:
            with transfer("Uploading", "Checking the model and the data", first="Reading the files") as update:
                yield {"config": self.config, "validation": flags.validation, "name": flags.name, "on_upload": update}
        except KeyboardInterrupt:
            if self.url:
                listing = command(f"{noun}s", "list", "--url", client.url)
                note(f"If the upload was complete, there may be a {noun}:", listing)
            raise


def run_job(flags: JobFlags, settings: Mapping[str, object]) -> None:
    request = _checked(flags, settings)
    with request.follower() as follower:
        with request.sending(follower.client, "job") as options:
            job = follower.client.submit(request.model, flags.data, **options)
        if flags.detach:
            follower.leave(job)
            return
        if request.url:
            note(plain(f"Submitted {job.id}.", "dim"))
        else:
            _require_a_worker(job)
        follower.follow(job)


def run_sweep(flags: JobFlags, settings: Mapping[str, object], axes: Sequence[str]) -> None:
    grid = build_grid(axes)
    request = _checked(flags, settings)
    with request.follower() as follower:
        client = follower.client
        with request.sending(client, "sweep") as options:
            sweep = client.submit_sweep(request.model, flags.data, grid, **options)
        if sweep.unranked_reason:
            warn(f"No job will be named the best. {sweep.unranked_reason}")
        if flags.detach:
            SweepFollower(follower).leave(sweep)
            return
        if request.url:
            note(plain(f"Submitted {sweep.id}, with {count(len(sweep.job_ids), 'job')}.", "dim"))
        else:
            for job in client.jobs(sweep=sweep):
                _require_a_worker(job)
        SweepFollower(follower).follow(sweep)


def _checked(flags: JobFlags, settings: Mapping[str, object]) -> _Request:
    config = build_config(flags.config, flags.assignments or [], {**settings, **_common_settings(flags)})
    url = service_for(flags.url, flags.model, flags.data, flags.validation)
    if flags.detach and not url:
        raise UsageError("invalid_usage", "--detach needs --url: a temporary service ends with this command.")
    datasets = _local_datasets(flags)
    model = found_model(flags.model, flags.model_data, flags.tokenizer)
    output = flags.output
    task = task_of(config)
    if not flags.detach:
        if output is None and task.folder_suffix:
            output = unused_name(f"{name_of(model)}-{task.folder_suffix}")
        if output:
            inputs = [*local_files(model), *datasets]
            check_destinations((output / name for name in task.artifacts), inputs, flags.force)
    return _Request(flags, config, model, url, output)


def _common_settings(flags: JobFlags) -> dict[str, object]:
    return {
        "batch_size": flags.batch_size,
        "data.target": _one_or_many(flags.target),
        "data.text": _one_or_many(flags.text),
        "data.max_length": flags.max_length,
        "device": flags.device,
    }


def _one_or_many(names: list[str] | None) -> str | list[str] | None:
    return names[0] if names and len(names) == 1 else names or None


def _local_datasets(flags: JobFlags) -> list[Path]:
    """Return those that are no ids, or raise `OSError` for one that is not there."""
    given = [flags.data, flags.validation] if flags.validation else [flags.data]
    datasets = [Path(dataset) for dataset in given if not id_in(dataset)]
    for path in datasets:
        path.stat()
    return datasets


def _mention_an_earlier_result(client: Client, model: FoundModel | str) -> None:
    """A job that was trained on, and has not succeeded again, still has its old model."""
    if isinstance(model, str) and is_job_id(model):
        job = client.job(model)
        if job.result and job.status != "succeeded":
            note(f"The job is {job.status}. Taking the model that it made earlier, at step {job.result.step:,}.")


def _require_a_worker(job: Job) -> None:
    """A temporary service will never get another worker, so the job would wait for ever."""
    for warning in job.warnings:
        if warning.code == "no_worker":
            raise ClientError(warning.code, warning.detail)

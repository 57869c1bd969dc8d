"""What the commands that start a job do."""

from collections.abc import Mapping
from pathlib import Path

from app.cli.client_options import JobFlags
from app.cli.connecting import any_client
from app.cli.destinations import check_destinations, unused_name
from app.cli.failures import UsageError
from app.cli.following import Follower
from app.cli.job_config import Config, build_config
from app.cli.model_source import found_model
from app.cli.progress import transfer
from app.cli.tasks import task_of
from app.cli.terminal import command, note, plain
from onnxfit.client import Client, ClientError, Job
from onnxfit.client.models import FoundModel


def run_job(flags: JobFlags, settings: Mapping[str, object]) -> None:
    config = build_config(flags.config, flags.assignments or [], {**settings, **_common_settings(flags)})
    if flags.detach and not flags.url:
        raise UsageError("invalid_usage", "--detach needs --url: a temporary service ends with this command.")
    datasets = _datasets(flags)
    model = found_model(flags.model, flags.model_data, flags.tokenizer)
    output = flags.output
    task = task_of(config)
    if not flags.detach:
        if output is None and task.folder_suffix:
            output = unused_name(f"{model.name}-{task.folder_suffix}")
        if output:
            check_destinations((output / name for name in task.artifacts), [*model.files, *datasets], flags.force)
    with any_client(flags.url, flags.api_key, config.get("device")) as client:
        job = _submit(client, model, flags, config)
        follower = Follower(client, flags.as_json, output, flags.force, temporary=not flags.url)
        if flags.detach:
            follower.leave(job)
            return
        if flags.url:
            note(plain(f"Submitted {job.id}.", "dim"))
        else:
            _require_a_worker(job)
        follower.follow(job)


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


def _datasets(flags: JobFlags) -> list[Path]:
    """Return the job's datasets, or raise `OSError` for one that is not there."""
    datasets = [flags.data, flags.validation] if flags.validation else [flags.data]
    for path in datasets:
        path.stat()
    return datasets


def _submit(client: Client, model: FoundModel, flags: JobFlags, config: Config) -> Job:
    try:
        with transfer("Uploading", "Checking the model and the data") as update:
            return client.submit(
                model,
                flags.data,
                config=config,
                validation=flags.validation,
                name=flags.name,
                on_upload=update,
            )
    except KeyboardInterrupt:
        if flags.url:
            note("If the upload was complete, there may be a job:", command("jobs", "list", "--url", client.url))
        raise


def _require_a_worker(job: Job) -> None:
    """A temporary service will never get another worker, so the job would wait for ever."""
    for warning in job.warnings:
        if warning.code == "no_worker":
            raise ClientError(warning.code, warning.detail)

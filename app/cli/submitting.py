"""What the commands that start a job do."""

from collections.abc import Mapping
from pathlib import Path

from app.cli.client_options import JobFlags
from app.cli.connecting import any_client
from app.cli.destinations import check_destinations, model_files, unused_name
from app.cli.failures import UsageError
from app.cli.following import Follower
from app.cli.job_config import Config, build_config
from app.cli.progress import transfer
from app.cli.tasks import task_of
from app.cli.terminal import command, note, plain
from onnxfit.client import Client, ClientError, Job


def run_job(flags: JobFlags, settings: Mapping[str, object]) -> None:
    config = build_config(flags.config, flags.assignments or [], {**settings, **_common_settings(flags)})
    if flags.detach and not flags.url:
        raise UsageError("invalid_usage", "--detach needs --url: a temporary service ends with this command.")
    inputs = _inputs(flags)
    output = flags.output
    task = task_of(config)
    if not flags.detach:
        if output is None and task.folder_suffix:
            output = unused_name(f"{flags.model.stem}-{task.folder_suffix}")
        if output:
            check_destinations((output / name for name in task.artifacts), inputs, flags.force)
    with any_client(flags.url, flags.api_key, config.get("device")) as client:
        job = _submit(client, flags, config)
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
    targets = flags.target or []
    target = targets[0] if len(targets) == 1 else targets
    return {"batch_size": flags.batch_size, "data.target": target if targets else None, "device": flags.device}


def _inputs(flags: JobFlags) -> list[Path]:
    """Return the files that the job reads, or raise `OSError` for one that is not there."""
    inputs = [*model_files(flags.model, flags.model_data), flags.data]
    if flags.validation:
        inputs.append(flags.validation)
    for path in inputs:
        path.stat()
    return inputs


def _submit(client: Client, flags: JobFlags, config: Config) -> Job:
    try:
        with transfer("Uploading", "Checking the model and the data") as update:
            return client.submit(
                flags.model,
                flags.data,
                config=config,
                validation=flags.validation,
                model_data=flags.model_data,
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

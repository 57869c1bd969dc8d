"""`onnxfit jobs`. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from app.cli import client_options as options
from app.cli.client_options import setting, switch

if TYPE_CHECKING:
    from onnxfit.client import Client

cli = typer.Typer(name="jobs", help="Find, watch, cancel, resume and download a service's jobs.", no_args_is_help=True)
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


@contextmanager
def service_client(
    url: str | None, api_key: str | None, as_json: bool, output: Path | None = None
) -> Iterator["Client"]:
    from app.cli.connecting import remote_client
    from app.cli.destinations import check_folder
    from app.cli.failures import reported

    with reported(as_json), remote_client(url, api_key) as client:
        if output:
            check_folder(output)
        yield client


@cli.command("list")
def list_jobs(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[WORD]...", help="Each must be in the name, the id or a file's name.")
    ] = None,
    status: Annotated[Status | None, typer.Option(metavar="STATUS", help="Such as running or failed.")] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most jobs to list.")] = 20,
    as_json: options.AsJson = False,
    url: options.Url = None,
    api_key: options.ApiKey = None,
) -> None:
    """List jobs, newest first: all, or those that have some words."""
    from app.cli.job_view import show_jobs
    from app.cli.terminal import note, print_json

    with service_client(url, api_key, as_json) as client:
        search = " ".join(words) if words else None
        jobs = list(islice(client.jobs(status=status, search=search), min(limit, sys.maxsize - 1) + 1))
        if as_json:
            print_json([job.model_dump(mode="json") for job in jobs[:limit]])
        else:
            show_jobs(jobs[:limit])
        if len(jobs) > limit:
            note("There are more; raise --limit to see them.")
        elif not jobs:
            wanted = f"{status} jobs" if status else "jobs"
            note(f"{client.url} has no {wanted} with {search!r}." if search else f"{client.url} has no {wanted}.")


@cli.command()
def show(
    job_id: options.JobId, as_json: options.AsJson = False, url: options.Url = None, api_key: options.ApiKey = None
) -> None:
    """Show a job's state, metrics, warnings and artifacts."""
    from app.cli.job_view import show_job
    from app.cli.tasks import EVALUATE, task_of
    from app.cli.terminal import print_json

    with service_client(url, api_key, as_json) as client:
        job = client.job(job_id)
        if as_json:
            print_json(job.model_dump(mode="json"))
        else:
            is_evaluated = job.status == "succeeded" and task_of(job.config) is EVALUATE
            show_job(job, client.artifacts(job), client.report(job) if is_evaluated else None)


@cli.command()
def watch(
    job_id: options.JobId,
    output: options.SaveTo = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    url: options.Url = None,
    api_key: options.ApiKey = None,
) -> None:
    """Follow a job until it ends. Ctrl-C leaves it running."""
    from app.cli.following import Follower

    with service_client(url, api_key, as_json, output) as client:
        Follower(client, as_json, output, force).follow(client.job(job_id))


@cli.command()
def cancel(
    job_id: options.JobId, as_json: options.AsJson = False, url: options.Url = None, api_key: options.ApiKey = None
) -> None:
    """Stop a job, and wait until it has saved its checkpoint."""
    from app.cli.following import Follower

    with service_client(url, api_key, as_json) as client:
        follower = Follower(client, as_json)
        follower.show(follower.wait(client.cancel(job_id)), {})


@cli.command()
def resume(
    job_id: options.JobId,
    output: options.SaveTo = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    epochs: Annotated[int | None, setting("--epochs", "The new total. A succeeded job needs it.", "N")] = None,
    engine: Annotated[str | None, setting("--engine", "ondevice or portable.", "NAME")] = None,
    device: options.Device = None,
    url: options.Url = None,
    api_key: options.ApiKey = None,
    detach: options.Detach = False,
) -> None:
    """Continue a job from its checkpoint, and follow it."""
    from app.cli.destinations import check_destinations
    from app.cli.following import Follower
    from app.cli.tasks import task_of

    with service_client(url, api_key, as_json) as client:
        if output and not detach:
            task = task_of(client.job(job_id).config)
            check_destinations((output / name for name in task.artifacts), [], force)
        job = client.resume(job_id, epochs=epochs, engine=engine, device=device)
        follower = Follower(client, as_json, output, force)
        if detach:
            follower.leave(job)
        else:
            follower.follow(job)


@cli.command()
def download(
    job_id: options.JobId,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help="Such as model.onnx; or all.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="By default a folder named after the job.")
    ] = None,
    force: Annotated[bool, switch("--force", "Replace files that differ.")] = False,
    as_json: options.AsJson = False,
    url: options.Url = None,
    api_key: options.ApiKey = None,
) -> None:
    """Save a job's artifacts, and verify their checksums."""
    from app.cli.following import job_json
    from app.cli.job_view import show_files
    from app.cli.progress import transfer
    from app.cli.terminal import print_json
    from onnxfit.client import ClientError

    with service_client(url, api_key, as_json, output) as client:
        job = client.job(job_id)
        with transfer("Downloading", "Saving") as update:
            files = client.download(job, output or job_id, names=names or None, overwrite=force, on_download=update)
        if not files:
            raise ClientError("artifact_not_found", f"The job is {job.status}, and has no artifacts.", 404)
        if as_json:
            print_json(job_json(job, files))
        else:
            show_files(files)


@cli.command()
def keep_model(
    job_id: options.JobId, as_json: options.AsJson = False, url: options.Url = None, api_key: options.ApiKey = None
) -> None:
    """Make a job's result a model on the service, which outlives the job, and print its id."""
    from app.cli.terminal import print_json, say

    with service_client(url, api_key, as_json) as client:
        model = client.keep_model(job_id)
        if as_json:
            print_json(model.model_dump(mode="json"))
        else:
            say(model.id)


@cli.command()
def delete(
    job_ids: Annotated[list[str], typer.Argument(metavar="JOB...", help="Their ids.")],
    url: options.Url = None,
    api_key: options.ApiKey = None,
) -> None:
    """Remove finished jobs with their files."""
    from app.cli.terminal import note

    with service_client(url, api_key, as_json=False) as client:
        for job_id in dict.fromkeys(job_ids):
            client.delete(job_id)
            note(f"Deleted {job_id}.")

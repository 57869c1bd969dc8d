"""`onnxfit sweeps`. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from itertools import islice
from typing import Annotated

import typer

from app.cli import client_options as options
from app.cli.job_commands import service_client

cli = typer.Typer(name="sweeps", help="List, watch, cancel and delete a service's sweeps.", no_args_is_help=True)
SweepId = Annotated[str, typer.Argument(metavar="SWEEP", help="The sweep's id.")]


@cli.command("list")
def list_sweeps(
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most sweeps to list.")] = 20,
    as_json: options.AsJson = False,
    url: options.Url = None,
    api_key: options.ApiKey = None,
) -> None:
    """List sweeps, newest first."""
    from app.cli.sweep_view import show_sweeps
    from app.cli.terminal import note, print_json

    with service_client(url, api_key, as_json) as client:
        sweeps = list(islice(client.sweeps(), min(limit, sys.maxsize - 1) + 1))
        if as_json:
            print_json([sweep.model_dump(mode="json") for sweep in sweeps[:limit]])
        else:
            show_sweeps(sweeps[:limit])
        if len(sweeps) > limit:
            note("There are more; raise --limit to see them.")
        elif not sweeps:
            note(f"{client.url} has no sweeps.")


@cli.command()
def show(
    sweep_id: SweepId, as_json: options.AsJson = False, url: options.Url = None, api_key: options.ApiKey = None
) -> None:
    """Show a sweep's jobs, the best so far first."""
    from app.cli.sweep_following import ranked_jobs, sweep_json
    from app.cli.sweep_view import show_sweep
    from app.cli.terminal import print_json

    with service_client(url, api_key, as_json) as client:
        sweep = client.sweep(sweep_id)
        jobs = ranked_jobs(client, sweep)
        if as_json:
            print_json(sweep_json(sweep, jobs, {}))
        else:
            show_sweep(sweep, jobs)


@cli.command()
def watch(
    sweep_id: SweepId,
    output: options.SaveTo = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    url: options.Url = None,
    api_key: options.ApiKey = None,
) -> None:
    """Follow a sweep until it ends, and with -o save its best job's files. Ctrl-C leaves it running."""
    from app.cli.following import Follower
    from app.cli.sweep_following import SweepFollower

    with service_client(url, api_key, as_json, output) as client:
        SweepFollower(Follower(client, as_json, output, force)).follow(client.sweep(sweep_id))


@cli.command()
def cancel(
    sweep_id: SweepId, as_json: options.AsJson = False, url: options.Url = None, api_key: options.ApiKey = None
) -> None:
    """Stop a sweep's unfinished jobs. The others keep their results."""
    from app.cli.following import Follower
    from app.cli.sweep_following import SweepFollower

    with service_client(url, api_key, as_json) as client:
        follower = SweepFollower(Follower(client, as_json))
        follower.show(follower.wait(client.cancel_sweep(sweep_id)), {})


@cli.command()
def delete(sweep_id: SweepId, url: options.Url = None, api_key: options.ApiKey = None) -> None:
    """Remove a finished sweep with all of its jobs and their files."""
    from app.cli.terminal import note

    with service_client(url, api_key, as_json=False) as client:
        client.delete_sweep(sweep_id)
        note(f"Deleted {sweep_id} with its jobs.")

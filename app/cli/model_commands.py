"""The commands that take a model. Each imports what it needs when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from app.cli import client_options as options
from app.cli.client_options import EvaluateFlags, JobFlags, PredictFlags, TrainingFlags, setting, switch
from app.cli.flags import with_groups

cli = typer.Typer()


def _run_job(job: JobFlags, settings: dict[str, object]) -> None:
    """`settings` are those of the command's own flags, by their dotted keys. None leaves one as it is."""
    from app.cli.failures import reported
    from app.cli.submitting import run_job

    with reported(job.as_json):
        run_job(job, settings)


@cli.command()
@with_groups
def train(training: TrainingFlags, job: JobFlags) -> None:
    """Train a model on a dataset, and save the result."""
    _run_job(job, training.settings)


@cli.command()
@with_groups
def sweep(
    *,
    grid: Annotated[
        list[str] | None, setting("--grid", "Values to try, as lr=0.01,0.001. Repeatable.", "KEY=A,B")
    ] = None,
    training: TrainingFlags,
    job: JobFlags,
) -> None:
    """Train with every combination of some settings, rank the results, and save the best."""
    from app.cli.failures import reported
    from app.cli.submitting import run_sweep

    with reported(job.as_json):
        run_sweep(job, training.settings, grid or [])


@cli.command()
@with_groups
def recalibrate(job: JobFlags, micro_batch_size: options.MicroBatchSize = None) -> None:
    """Measure the BatchNormalization statistics anew. Needs no labels."""
    _run_job(job, {"task": "recalibrate", "micro_batch_size": micro_batch_size})


@cli.command()
@with_groups
def evaluate(job: EvaluateFlags, loss: options.Loss = None) -> None:
    """Measure a model on labelled data, in all and by class."""
    _run_job(job, {"task": "evaluate", "loss": loss})


@cli.command()
@with_groups
def predict(
    job: PredictFlags,
    max_new_tokens: Annotated[int | None, setting("--max-new-tokens", "What a language model may add.", "N")] = None,
) -> None:
    """Save a model's outputs for every row. Needs no labels."""
    _run_job(job, {"task": "predict", "max_new_tokens": max_new_tokens})


@cli.command()
def inspect(
    model: options.Model,
    model_data: options.ModelData = None,
    tokenizer: options.Tokenizer = None,
    everything: Annotated[bool, switch("--all", "Do not shorten long lists.")] = False,
    as_json: options.AsJson = False,
    url: options.UrlOrTemporary = None,
    api_key: options.ApiKey = None,
) -> None:
    """Show what a model holds, and whether it can be trained."""
    from app.cli.connecting import any_client
    from app.cli.failures import reported
    from app.cli.model_source import found_model, service_for
    from app.cli.model_view import show_model
    from app.cli.terminal import err, print_json

    with reported(as_json):
        found = found_model(model, model_data, tokenizer)
        with any_client(service_for(url, model), api_key) as client:
            with err.status("Reading the model"):
                report = client.inspect(found)
            if as_json:
                print_json(report.model_dump(mode="json"))
            else:
                show_model(report, everything)


@cli.command()
def repair(
    model: options.Model,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default MODEL-repaired.onnx.")
    ] = None,
    model_data: options.ModelData = None,
    tokenizer: options.Tokenizer = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
    url: options.UrlOrTemporary = None,
    api_key: options.ApiKey = None,
) -> None:
    """Repair a model's BatchNormalization layers. Needs no data."""
    from app.cli.connecting import any_client
    from app.cli.destinations import check_destinations, repaired_files, unused_name
    from app.cli.failures import reported
    from app.cli.model_source import found_model, local_files, name_of, service_for
    from app.cli.model_view import show_repaired
    from app.cli.terminal import err, print_json
    from onnxfit.client.sidecars import find_sidecars

    with reported(as_json):
        found = found_model(model, model_data, tokenizer)
        if output is None or output.is_dir():
            output = unused_name(str((output or Path()) / f"{name_of(found)}-repaired"), ".onnx")
        check_destinations(repaired_files(output, local_files(found)), local_files(found), force)
        with any_client(service_for(url, model), api_key) as client:
            with err.status("Repairing the model"):
                report = client.repair(found, output, overwrite=force)
            sidecar = next(iter(find_sidecars(output).values()), None)
            if as_json:
                files = {"model.onnx": str(output)} | ({"model.onnx.data": str(sidecar)} if sidecar else {})
                print_json(report.model_dump(mode="json") | {"files": files})
            else:
                show_repaired(report, output, sidecar)

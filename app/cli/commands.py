import sys
from typing import Annotated

import typer

from app.cli import doctor, job_commands, model_commands, services, sweep_commands
from onnxfit import __version__
from onnxfit.core.errors import Problem
from workers.logs import configure_logging

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
cli.add_typer(model_commands.cli)
cli.add_typer(job_commands.cli)
cli.add_typer(sweep_commands.cli)
cli.add_typer(services.cli)
cli.add_typer(doctor.cli)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"onnxfit {__version__}")
        raise typer.Exit


@cli.callback()
def onnxfit(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.", metavar="")
    ] = False,
) -> None:
    """Train an ONNX model as it was exported."""


def main() -> None:
    configure_logging()
    try:
        cli(prog_name="onnxfit")
    except (Problem, PermissionError, NotADirectoryError) as problem:
        sys.exit(f"onnxfit: {problem}")

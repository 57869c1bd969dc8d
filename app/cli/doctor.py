"""The command that checks an installation."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from app.cli.client_options import AsJson

if TYPE_CHECKING:
    from workers.doctor import Diagnosis, Trial

cli = typer.Typer()


@cli.command()
def doctor(as_json: AsJson = False) -> None:
    """Train a few steps with each engine on each device, and compare with the CPU."""
    from app.cli.failures import ExitCode, reported
    from app.cli.terminal import print_json
    from workers.doctor import diagnose

    with reported(as_json):
        diagnosis = diagnose()
        if as_json:
            print_json(asdict(diagnosis))
        else:
            _show(diagnosis)
    if diagnosis.faults:
        raise typer.Exit(ExitCode.OTHER)


def _show(diagnosis: "Diagnosis") -> None:
    from app.cli.terminal import plain, print_table, say

    devices = (name if name == "cpu" else f"{name} ({model})" for name, model in diagnosis.devices.items())
    say("Runtime:", diagnosis.runtime, diagnosis.version)
    say("Engines:", ", ".join(diagnosis.engines))
    say("Devices:", ", ".join(devices))
    say("Compiled loops:", f"no, as {diagnosis.without_loops}" if diagnosis.without_loops else "yes")
    say()
    print_table(map(_row, diagnosis.trials), "Device", "Engine", "Loss", "Difference")
    say()
    for fault in diagnosis.faults:
        say(plain("Fault:", "bold red"), fault)
    if not diagnosis.faults:
        say(plain("No faults.", "green"))


def _row(trial: "Trial") -> list[str]:
    loss = f"{trial.losses[0]:.4f} -> {trial.losses[-1]:.4f}" if trial.losses else "failed"
    return [trial.device, trial.engine, loss, "" if trial.difference is None else f"{trial.difference:.1e}"]

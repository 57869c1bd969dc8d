"""Tries every engine on every device, each in a child process as a job would be, and compares with the CPU."""

from dataclasses import dataclass, field

import numpy as np

from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Problem, listing
from onnxfit.runtime.installed import installed_runtime
from workers.in_child import checks
from workers.isolation import Bounds, run_isolated

TOLERANCE = 1e-3
_BOUNDS = Bounds(seconds=900, time_flag="onnxfit doctor")  # the driver may first compile kernels for a newer GPU


@dataclass
class Trial:
    engine: str
    device: str
    losses: list[float] = field(default_factory=list)
    difference: float | None = None
    """The largest difference from the first trial on the CPU, in the losses, the outputs and the trained state."""
    on_cpu: list[str] = field(default_factory=list)
    """The nodes that a GPU left to the CPU."""


@dataclass
class Diagnosis:
    runtime: str
    version: str
    engines: list[str]
    devices: dict[str, str]
    """Each device's product name, by its name here."""
    without_loops: str | None = None
    """Why the CPU cannot have its compiled loops. Jobs are then slower, which is no fault."""
    trials: list[Trial] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def diagnose() -> Diagnosis:
    runtime = installed_runtime()
    diagnosis = Diagnosis(runtime.package, runtime.version, runtime.engines, {"cpu": "CPU"})
    try:
        diagnosis.without_loops = run_isolated(checks.try_loops, bounds=_BOUNDS)
    except Problem as problem:
        diagnosis.faults.append(f"compiled loops: {problem.detail}")
    if runtime.has_cuda:
        try:
            diagnosis.devices |= run_isolated(checks.list_gpus, bounds=_BOUNDS)
        except Problem as problem:
            diagnosis.faults.append(problem.detail)
    reference: Arrays = {}
    for device in diagnosis.devices:
        for engine in reversed(runtime.engines):  # `portable` is the plainer, so it is the reference
            trial = Trial(engine, device)
            diagnosis.trials.append(trial)
            try:
                result = run_isolated(checks.run_trial, engine, device, bounds=_BOUNDS)
            except Problem as problem:
                faults = [problem.detail]
            else:
                if device == "cpu" and not reference:
                    reference = result["numbers"]
                trial.on_cpu = result["on_cpu"]
                faults = judge(trial, result["numbers"], reference)
            diagnosis.faults += [f"{engine} on {device}: {fault}" for fault in faults]
    return diagnosis


def judge(trial: Trial, numbers: Arrays, reference: Arrays) -> list[str]:
    """Fill in the trial's figures, and return its faults."""
    faults = [f"These nodes ran on the CPU: {', '.join(trial.on_cpu)}."] if trial.on_cpu else []
    if broken := [name for name, array in numbers.items() if not np.isfinite(array).all()]:
        return [*faults, f"The values of {listing(broken)} are not finite."]
    trial.losses = numbers["losses"].tolist()
    if trial.losses[-1] >= trial.losses[0]:
        faults.append("The loss did not fall.")
    differences = {name: float(abs(numbers[name] - array).max()) for name, array in reference.items()}
    trial.difference = max(differences.values(), default=None)
    if wrong := [name for name, difference in differences.items() if not difference <= TOLERANCE]:
        faults.append(f"The values of {listing(wrong)} differ from the CPU's, by up to {trial.difference:.2g}.")
    return faults

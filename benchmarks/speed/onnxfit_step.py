"""Our engines, driven as a job drives them."""

from pathlib import Path
from typing import Any

from benchmarks.opened import compiled, opened
from benchmarks.speed.cases import LEARNING_RATE, WEIGHT_DECAY, Batch, Case, write_dataset
from benchmarks.speed.trial import TrainStep, Trial
from onnxfit.config.job import parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.core.uploads import DatasetFile, ModelFiles
from onnxfit.runtime.sessions import Device


def job_config(case: Case) -> dict[str, Any]:
    optimizer = {"name": "adamw", "lr": LEARNING_RATE, "weight_decay": WEIGHT_DECAY}
    return {"batch_size": case.batch_size, "validation_split": 0, "loss": "cross_entropy", "optimizer": optimizer}


def make_step(trial: Trial, folder: Path) -> TrainStep:
    write_dataset(path := folder / "data.npz", trial.case.batches())
    dataset = DatasetFile(path, path.name, folder / "cache", folder)
    spec = JobSpec(ModelFiles(trial.case.path), dataset, None, parse_config(job_config(trial.case)))
    return _open(spec, trial.contender, Device.parse(trial.device, threads=trial.threads), folder)


def _open(spec: JobSpec, name: str, device: Device, folder: Path) -> TrainStep:
    setup, program = compiled(spec, name, device)
    engine = opened(setup, program, name, device, folder)
    inputs = [tensor.name for tensor in program.batch]

    def step(batch: Batch) -> float:
        engine.backward(dict(zip(inputs, batch, strict=True)))
        return engine.step(LEARNING_RATE)

    return step

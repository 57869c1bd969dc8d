"""Fits a job to the 2 GiB of ONNX Runtime's checkpoint format: what its checkpoint holds, and which engine it needs."""

import math
from collections.abc import Iterable

from onnxfit.config.job import Config
from onnxfit.core.arrays import Shape
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.engines import checkpoint
from onnxfit.engines.program import Program
from onnxfit.training.resume import CheckpointKind
from onnxfit.training.setup import Setup


def checkpoint_kind(setup: Setup, state_shapes: dict[str, Shape]) -> CheckpointKind:
    if not _fits(state_shapes.values()):
        return "archive"
    shapes = {name: array.shape for name, array in setup.tensors.items()} | state_shapes
    return "whole" if setup.config.lora is None and _fits(shapes.values()) else "state"


def with_fitting_engine(config: Config, program: Program) -> Config:
    if config.engine == "auto" and not _fits_on_device(program):
        return config.model_copy(update={"engine": "portable"})
    check_engine(config.engine, program)
    return config


def check_engine(engine: str, program: Program) -> None:
    if engine == "ondevice" and not _fits_on_device(program):
        detail = "The trained tensors take over 2 GiB, which the on-device API cannot load. Set `engine` to `portable`."
        remedies = [Remedy.setting("Use the portable engine", "engine", "portable")]
        raise Refusal("model_too_large", detail, remedies=remedies, setting="engine")


def _fits_on_device(program: Program) -> bool:
    """That engine loads its parameters from a checkpoint. The optimizer's slots are not among them."""
    return _fits(x.shape for x in (*program.gradients, *program.updates))


def _fits(shapes: Iterable[Shape]) -> bool:
    return 4 * sum(map(math.prod, shapes)) <= checkpoint.MAX_BYTES

"""A job's engine, opened as a worker opens it."""

from pathlib import Path

from onnxfit.config.spec import JobSpec
from onnxfit.engines.engine import Engine
from onnxfit.engines.factory import ENGINES, backend_of
from onnxfit.engines.program import Program
from onnxfit.jobs.kinds import plan_job
from onnxfit.model.weights import release_pages
from onnxfit.runtime.sessions import Device
from onnxfit.training.compiling import compile_program
from onnxfit.training.setup import Setup


def compiled(spec: JobSpec, engine: str, device: Device) -> tuple[Setup, Program]:
    setup = plan_job(spec).open(spec)
    return setup, compile_program(setup, backend_of(engine, device))


def opened(setup: Setup, program: Program, engine: str, device: Device, folder: Path) -> Engine:
    running = ENGINES[engine](program, program.initial_state(setup.tensors, 0), setup.tensors, device, folder)
    release_pages(setup.network.model)
    return running

from pathlib import Path

from onnxfit.engines.ondevice import OnDeviceEngine
from onnxfit.engines.portable import PortableEngine
from onnxfit.engines.protocol import Engine
from onnxfit.engines.runtime import Device
from onnxfit.trace.target import Target
from onnxfit.training.program import Program
from onnxfit.training.state import State


def open_engine(name: str, program: Program, state: State, device: Device, folder: Path) -> Engine:
    engine: Engine = OnDeviceEngine(program, device, folder) if name == "ondevice" else PortableEngine(program, device)
    engine.load_state(state)
    return engine


def target_of(engine: str, device: Device) -> Target:
    return Target(cuda=device.kind == "cuda", training_ops=engine == "ondevice")

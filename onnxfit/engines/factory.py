from pathlib import Path

from onnxfit.compiler.backend import Backend
from onnxfit.engines.ondevice import OnDeviceEngine
from onnxfit.engines.portable import PortableEngine
from onnxfit.engines.program import Program
from onnxfit.engines.protocol import Engine
from onnxfit.engines.state import State
from onnxfit.kernels.registry import backend_for
from onnxfit.runtime.sessions import Device


def open_engine(name: str, program: Program, state: State, device: Device, folder: Path) -> Engine:
    engine: Engine = OnDeviceEngine(program, device, folder) if name == "ondevice" else PortableEngine(program, device)
    engine.load_state(state)
    return engine


def backend_of(engine: str, device: Device) -> Backend:
    return backend_for(device, training_ops=engine == "ondevice")

import platform
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from onnxfit.compiler.backend import Backend
from onnxfit.engines.ondevice import OnDeviceEngine
from onnxfit.engines.portable import PortableEngine
from onnxfit.engines.program import Program
from onnxfit.engines.protocol import Engine
from onnxfit.engines.state import State
from onnxfit.runtime.sessions import Device, run_once


def open_engine(name: str, program: Program, state: State, device: Device, folder: Path) -> Engine:
    engine: Engine = OnDeviceEngine(program, device, folder) if name == "ondevice" else PortableEngine(program, device)
    engine.load_state(state)
    return engine


def backend_of(engine: str, device: Device) -> Backend:
    cuda = device.kind == "cuda"
    return Backend(cuda, training_ops=engine == "ondevice", block=0 if cuda else channel_block())


@cache
def channel_block() -> int:
    """8 with AVX2 and 16 with AVX-512. The runtime rounds channels up to it, and says it in no other way."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return 0
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18, "com.microsoft.nchwc": 1]> '
        "probe (float[1, 4, 1, 1] x) => (float[1, ?, 1, 1] y) { y = com.microsoft.nchwc.ReorderInput(x) }"
    )
    try:
        return int(run_once(model, {"x": np.zeros((1, 4, 1, 1), np.float32)})["y"].shape[1])
    except Exception:  # a build without these kernels; the runtime's errors share no base class
        return 0

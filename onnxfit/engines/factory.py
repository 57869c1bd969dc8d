"""The engines, by the names that a config uses."""

from onnxfit.compiler.backend import Backend
from onnxfit.engines.engine import Engine
from onnxfit.engines.ondevice import OnDeviceEngine
from onnxfit.engines.portable import PortableEngine
from onnxfit.kernels.registry import backend_for
from onnxfit.runtime.sessions import Device

ENGINES: dict[str, type[Engine]] = {"ondevice": OnDeviceEngine, "portable": PortableEngine}


def backend_of(engine: str, device: Device) -> Backend:
    return backend_for(device, ENGINES[engine].has_training_ops)

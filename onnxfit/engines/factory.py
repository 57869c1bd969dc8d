"""The engines, by the names that a config uses."""

from dataclasses import replace

from onnxfit.compiler.backend import Backend
from onnxfit.engines.engine import Engine
from onnxfit.engines.ondevice import OnDeviceEngine
from onnxfit.engines.portable import PortableEngine
from onnxfit.engines.stopwatch import Stopwatch
from onnxfit.kernels.registry import backend_for
from onnxfit.runtime.installed import installed_runtime
from onnxfit.runtime.sessions import Device

ENGINES: dict[str, type[Engine]] = {"ondevice": OnDeviceEngine, "portable": PortableEngine}


def backend_of(engine: str, device: Device) -> Backend:
    """On the CPU, the training package's only kernel is AdamW's update, which any of its sessions can run."""
    has_cpu_kernels = device.kind == "cpu" and "ondevice" in installed_runtime().engines
    backend = backend_for(device, ENGINES[engine].has_training_ops or has_cpu_kernels)
    return replace(backend, stopwatch=Stopwatch(device))

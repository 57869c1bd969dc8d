"""For `onnxfit doctor`: holds what this machine's C compiler makes of our loops to the runtime's own kernels."""

import numpy as np

from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.gradients.walk import gradients
from onnxfit.compiler.tensor import FLOAT
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Problem, listing
from onnxfit.kernels.fused.fusion import fuse
from onnxfit.kernels.registry import backend_for
from onnxfit.model.reference import relative_error
from onnxfit.runtime.native import compiler_fault
from onnxfit.runtime.sessions import CPU, run_once

# Large enough for Winograd's form, the grouped one and fusion.
_SHAPES = {"image": (16, 128, 24, 24), "dense": (128, 128, 3, 3), "grouped": (128, 16, 3, 3)}
_WINDOW = {"kernel_shape": [3, 3], "strides": [1, 1], "dilations": [1, 1], "pads": [1, 1, 1, 1]}
_TOLERANCE = 1e-3


def try_loops() -> str | None:
    """Return why there are none, or None. Loops that give wrong numbers are a `Problem`."""
    if fault := compiler_fault():
        return fault
    expected, found = _gradients(PLAIN), _gradients(backend_for(CPU, training_ops=False))
    if wrong := [name for name in expected if not relative_error(found[name], expected[name]) < _TOLERANCE]:
        detail = f"The gradients of {listing(wrong)} are wrong. Set CC to another compiler, or to `false` for none."
        raise Problem("internal_error", detail)
    return None


def _gradients(backend: Backend) -> Arrays:
    g = Builder(backend)
    inputs = image, dense, grouped = [g.input(name, FLOAT, shape) for name, shape in _SHAPES.items()]
    x = g.op("Conv", image, dense, group=1, **_WINDOW)
    y = g.op("Conv", x * x.apply("Sigmoid"), grouped, group=8, **_WINDOW).apply("Tanh")
    found = gradients((y * y).sum().reshape([]), inputs)
    model = g.model(inputs, {f"d_{x.name}": dx for x, dx in found.items()}, shapes=True)
    if backend.native:
        fuse(model, CPU)
    rng = np.random.default_rng(0)
    return run_once(model, {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in _SHAPES.items()})

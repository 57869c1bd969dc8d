"""Gather with a check of its ids. CUDA's gives zeros for an id outside the table, where the CPU's fails.

A Reshape reads its shape on the host, and fails if that is wrong. So an id outside the table is made to change a shape.
"""

import numpy as np
from onnx import helper

from onnxfit.compiler.backend import AnyKernel, ForwardKernel
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import INT64, Tensor
from onnxfit.runtime.sessions import ID_CHECK


def _needs_check(s: TapeEntry) -> bool:
    """Our own Gathers need none. Nor do a dataset's ids into a stored table, which were checked at submit."""
    table, ids = s.given
    if s.origin.op != "Gather" or ids.value is not None:
        return False
    if table.static_shape is None or ids.static_shape is None or not ids.size:
        return False
    return not (s.g.is_input(ids) and table.name in s.g.recipes.weights)


def _checked_gather(s: TapeEntry) -> Tensor:
    g = s.g
    table, ids = s.given
    axis = table.axis(s.attrs.get("axis", 0))
    flat = ids.reshape([ids.size])
    is_outside = g.op("Or", flat < -table.shape[axis], flat > table.shape[axis] - 1)
    length = g.op("ReduceMax", is_outside.cast(), [0]).cast(INT64) + np.array([ids.size])
    check = helper.make_node("Reshape", [], [])
    (checked,) = g.append(check, [flat, length], [flat.type])
    check.name = f"{g.origin.name}/{ID_CHECK}{checked.name}"
    return table.take(checked.reshape(ids.shape), axis)


KERNELS: list[AnyKernel] = [
    ForwardKernel(ops=["Gather"], runs_on=lambda backend: backend.cuda, matches=_needs_check, build=_checked_gather)
]

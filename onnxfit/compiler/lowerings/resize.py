"""Resize as one linear map for each axis.

Each map is read from the runtime's response to impulses, so every mode rounds exactly as it will when the model is
deployed.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.lowerings.axis_map import map_axis
from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.tensor import FLOAT, Mismatch, Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.core.arrays import Array
from onnxfit.core.errors import one_line
from onnxfit.runtime.sessions import IR_VERSION, Device, open_session

_ROI, _SCALES, _SIZES = 1, 2, 3
_WHOLE_AXIS = [0.0, 1.0]
_IMPULSES_AT_ONCE = 256
_NOT_FOR_ONE_AXIS = ("axes", "keep_aspect_ratio_policy", "extrapolation_value")


@lowers("Resize")
def resize(n: ModelNode) -> Tensor:
    x = n.x
    axes = [x.axis(axis) for axis in n.attrs.get("axes") or range(x.rank)]
    attrs = {name: value for name, value in n.attrs.items() if name not in _NOT_FOR_ONE_AXIS}
    y = x
    inside = np.ones([1] * x.rank, bool)
    for axis, target, region in zip(axes, _targets(n, axes), _regions(n, axes), strict=True):
        unchanged = 1.0 if isinstance(target, float) else x.shape[axis]
        if target == unchanged and region == _WHOLE_AXIS:
            continue
        x.require_elements([axis])
        positions, weights = _measure_taps(x.shape[axis], target, region, attrs)
        y = map_axis(y, axis, positions, weights)
        inside = inside & weights.any(axis=1).reshape([-1 if i == axis else 1 for i in range(x.rank)])
    if inside.all():
        return y
    return n.g.constant(inside).where(y, n.attrs["extrapolation_value"])


def _regions(n: ModelNode, axes: list[int]) -> list[list[float]]:
    """Return the start and the end of what is read of each axis, as fractions."""
    if n.attrs["coordinate_transformation_mode"] != "tf_crop_and_resize":
        return [_WHOLE_AXIS] * len(axes)
    bounds = _floats(n[_ROI], 2 * len(axes))
    return [[bounds[i], bounds[i + len(axes)]] for i in range(len(axes))]


def _floats(vector: Tensor, count: int) -> list[float]:
    if vector.known.shape != (count,):
        raise Mismatch(f"it needs {count} numbers where it gets a tensor of shape {list(vector.shape)}")
    return [float(number) for number in vector.known]


def _targets(n: ModelNode, axes: list[int]) -> list[int] | list[float]:
    """Return for each axis its new size, as an int, or its scale, as a float."""
    if not (n.optional(_SIZES) and n[_SIZES].size):
        return _floats(n[_SCALES], len(axes))
    sizes = n[_SIZES].ints()
    policy = n.attrs.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return sizes
    n.x.require_elements(axes)
    lengths = [n.x.shape[axis] for axis in axes]
    ratios = [size / length for size, length in zip(sizes, lengths, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    if any(math.floor(scale * length + 0.5) > scale * length + 1e-6 for length in lengths):
        raise Unsupported(f"keep_aspect_ratio_policy={policy} rounds a size up")
    return [scale * (1 + 1e-7)] * len(axes)


def _measure_taps(length: int, target: float, region: list[float], attrs: dict[str, Any]) -> tuple[Array, Array]:
    """Return the positions and the weights of a resize along one axis, as `map_axis` takes them."""
    rows = min(length, _IMPULSES_AT_ONCE)
    model = _resize_model(rows, length, target, region, attrs)
    taps: dict[int, list[tuple[int, float]]] = {}
    starts = range(0, length, rows)
    impulses = (np.eye(rows, length, start, np.float32).reshape(1, rows, 1, length) for start in starts)
    for start, output in zip(starts, _run(model, impulses), strict=True):
        response = output.reshape(rows, -1)
        for row, column in zip(*np.nonzero(response), strict=True):
            taps.setdefault(column, []).append((start + row, response[row, column]))
    most = max(map(len, taps.values()), default=1)
    table = np.zeros((response.shape[1], most, 2))
    for column, found in taps.items():
        table[column, : len(found)] = found
    return table[..., 0].astype(np.int64), table[..., 1]


def _run(model: onnx.ModelProto, batches: Iterator[Array]) -> Iterator[Array]:
    """Run the model on each batch. The runtime is the judge of the node's scales, sizes and modes."""
    try:
        session = open_session(model, Device(threads=1))
        for batch in batches:
            yield session.run(None, {"x": batch})[0]
    except Exception as error:  # the runtime's errors share no base class
        raise Mismatch(one_line(error)) from error


def _resize_model(rows: int, length: int, target: float, region: list[float], attrs: dict[str, Any]) -> onnx.ModelProto:
    """Return a model that resizes the last axis of [1, rows, 1, length]."""
    constants = {"roi": np.array([0, 0, 0, region[0], 1, 1, 1, region[1]], np.float32)}
    if isinstance(target, float):
        constants["scales"] = np.array([1, 1, 1, target], np.float32)
        inputs = ["x", "roi", "scales"]
    else:
        constants["sizes"] = np.array([1, rows, 1, target], np.int64)
        inputs = ["x", "roi", "", "sizes"]
    graph = helper.make_graph(
        [helper.make_node("Resize", inputs, ["y"], **attrs)],
        "resize",
        [helper.make_tensor_value_info("x", FLOAT, [1, rows, 1, length])],
        [helper.make_tensor_value_info("y", FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opset = 11 if attrs["coordinate_transformation_mode"] == "tf_half_pixel_for_nn" else 19
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=IR_VERSION)

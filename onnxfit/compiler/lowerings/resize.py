"""Resize as one linear map for each axis."""

import math
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.lowerings.axis_map import map_axis
from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.tensor import FLOAT, Tensor
from onnxfit.compiler.versions import ModelNode
from onnxfit.core.arrays import Array
from onnxfit.runtime.sessions import IR_VERSION, Device, open_session

_IMPULSES_AT_ONCE = 256
_SHAPING = ("axes", "keep_aspect_ratio_policy", "extrapolation_value")


@lowers("Resize")
def resize(n: ModelNode) -> Tensor:
    x = y = n.x
    axes = [axis % x.rank for axis in n.attrs.get("axes") or range(x.rank)]
    crops = n.attrs["coordinate_transformation_mode"] == "tf_crop_and_resize"
    roi = n[1].known.reshape(2, -1).T.tolist() if crops else [[0.0, 1.0]] * len(axes)
    attrs = {name: value for name, value in n.attrs.items() if name not in _SHAPING}
    inside = np.ones([1] * x.rank, bool)
    for axis, target, region in zip(axes, _targets(n, axes), roi, strict=True):
        if target == (1.0 if isinstance(target, float) else x.shape[axis]) and region == [0, 1]:
            continue
        positions, weights = _measure_resize(x.shape[axis], target, region, attrs)
        y = map_axis(y, axis, positions, weights)
        inside = inside & weights.any(axis=1).reshape([-1 if i == axis else 1 for i in range(x.rank)])
    return y if inside.all() else n.g.constant(inside).where(y, n.attrs["extrapolation_value"])


def _targets(n: ModelNode, axes: list[int]) -> list[int] | list[float]:
    """For each axis its new size, as an int, or its scale, as a float."""
    if not (n.optional(3) and n[3].size):
        return [float(scale) for scale in n[2].known]
    policy = n.attrs.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return n[3].ints()
    ratios = [size / n.x.shape[axis] for size, axis in zip(n[3].ints(), axes, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    if any(math.floor(scale * n.x.shape[axis] + 0.5) > scale * n.x.shape[axis] + 1e-6 for axis in axes):
        raise Unsupported(f"keep_aspect_ratio_policy={policy} rounds a size up")
    return [scale * (1 + 1e-7)] * len(axes)


def _measure_resize(length: int, target: float, region: list[float], attrs: dict[str, Any]) -> tuple[Array, Array]:
    """The taps of a resize along one axis, read from the runtime's response to impulses.

    So every mode rounds exactly as it will when the model is deployed.
    """
    by_scale = isinstance(target, float)
    rows = min(length, _IMPULSES_AT_ONCE)
    constants = {
        "roi": np.array([0, 0, 0, region[0], 1, 1, 1, region[1]], np.float32),
        "target": np.array([1, 1, 1, target], np.float32) if by_scale else np.array([1, rows, 1, target], np.int64),
    }
    node = helper.make_node(
        "Resize", ["x", "roi", "target"] if by_scale else ["x", "roi", "", "target"], ["y"], **attrs
    )
    graph = helper.make_graph(
        [node],
        "resize",
        [helper.make_tensor_value_info("x", FLOAT, [1, rows, 1, length])],
        [helper.make_tensor_value_info("y", FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opset = 11 if attrs["coordinate_transformation_mode"] == "tf_half_pixel_for_nn" else 19
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=IR_VERSION)
    session = open_session(model, Device(threads=1))

    taps: dict[int, list[tuple[int, float]]] = {}
    for start in range(0, length, rows):
        impulses = np.eye(rows, length, start, np.float32).reshape(1, rows, 1, length)
        response = session.run(None, {"x": impulses})[0].reshape(rows, -1)
        for row, column in zip(*np.nonzero(response), strict=True):
            taps.setdefault(column, []).append((start + row, response[row, column]))
    table = np.zeros((response.shape[1], max(map(len, taps.values()), default=1), 2))
    for column, found in taps.items():
        table[column, : len(found)] = found
    return table[..., 0].astype(np.int64), table[..., 1]

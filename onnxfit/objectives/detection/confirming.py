"""Checks on real images that a head is what its structure suggests, and that new classes get through its decoding."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.tensor import FLOAT
from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Refusal
from onnxfit.model.detector.head import SIDES, DetectionHead
from onnxfit.model.edit import Editor, name_of, replace_stored, stored_input, values_by_name
from onnxfit.model.flow import downstream
from onnxfit.model.inference import open_model
from onnxfit.model.reference import TOLERANCE, relative_error
from onnxfit.objectives.detection.anchors import Level, Predictions
from onnxfit.runtime.sessions import CPU, run_once

_CHOOSING = ("ArgMax", "NonMaxSuppression", "NonZero", "TopK")
_CERTAIN_LOGIT = 12


def unsupported(head: str) -> Refusal:
    detail = (
        f"The model has {head}. onnxfit has the loss of heads of the YOLOv8 kind only, such as those of YOLOv5u, "
        "YOLOv8, YOLOv9 and YOLO11. The task `predict` runs any model."
    )
    return Refusal("unsupported_head", detail, upload="model")


def find_levels(head: DetectionHead, shapes: dict[str, Shape], size: tuple[int, int]) -> list[Level]:
    """Pair the layers by the size of their grids. `shapes` are those of their outputs."""
    by_grid = {shapes[name][2:]: name for name in (name_of(layer.outputs[0]) for layer in head.class_layers)}
    levels = []
    for name in (name_of(layer.outputs[0]) for layer in head.box_layers):
        grid = shapes[name][2:]
        if len(grid) != 2 or grid not in by_grid:
            raise unsupported("a head whose boxes and classes lie on different grids")
        stride = 2 ** round(np.log2(size[0] / grid[0]))  # the grid is rounded up where the size is no multiple
        levels.append(Level(bins=name, classes=by_grid.pop(grid), grid=(grid[0], grid[1]), stride=stride))
    return levels


def confirm_decoding(model: ir.Model, head: DetectionHead, levels: list[Level], feeds: Arrays, size: Shape) -> None:
    """Refuse a model that does not compute the very boxes that the loss reads out of its head."""
    results = open_model(model, [*head.outputs, *_decoded_values(model, head)], CPU)(feeds)
    g = Builder()
    raw = {name: np.asarray(results[name], np.float32) for name in head.outputs}
    inputs = {name: g.input(name, FLOAT, array.shape) for name, array in raw.items()}
    graph = g.model(list(inputs.values()), {"corners": Predictions.of(inputs, levels).corners})
    corners = run_once(graph, raw)["corners"][0]

    own = [boxes for result in results.values() for boxes in _as_boxes(np.asarray(result), corners.shape[1])]
    if not any(_are_alike(boxes, form) for form in _forms(corners, levels, size) for boxes in own):
        raise unsupported("a head whose boxes are not the distances from the centres of its cells")


def confirm_new_classes(model: ir.Model, levels: list[Level], feeds: Arrays) -> None:
    """The nodes behind a head may spell the old number of classes out in a way that was not found."""
    outputs = [name_of(value) for value in model.graph.outputs]
    try:
        usual = open_model(model, outputs, CPU)(feeds)
        excited = open_model(_with_last_class_certain(model, levels), outputs, CPU)(feeds)
    except Refusal as failure:
        raise _fixed_classes(failure.detail) from failure
    if all(np.array_equal(usual[name], excited[name]) for name in outputs):
        raise _fixed_classes("Its last class would never reach an output.")


def _decoded_values(model: ir.Model, head: DetectionHead) -> list[str]:
    """Return the values between the bins and any choice among the anchors."""
    graph = model.graph
    behind = downstream(graph, [node.outputs[0] for node in head.softmaxes])
    chosen = downstream(graph, [value for node in graph if node.op_type in _CHOOSING for value in node.outputs])
    return [name_of(value) for node in graph for value in node.outputs if value in behind and value not in chosen]


def _as_boxes(result: Array, anchors: int) -> Iterator[Array]:
    """Yield the first image's part as [4, anchors], if it can be read so."""
    if result.dtype.kind == "f" and result.ndim == 3:
        yield from (x[:SIDES] for x in (result[0], result[0].T) if len(x) >= SIDES and x.shape[1] == anchors)


def _forms(corners: Array, levels: list[Level], size: Shape) -> Iterator[Array]:
    """Yield the boxes as corners and as centres with sides, in pixels, in shares of the image and in strides."""
    centred = np.concatenate([(corners[:2] + corners[2:]) / 2, corners[2:] - corners[:2]])
    strides = np.concatenate([np.full(np.prod(level.grid), level.stride) for level in levels])
    for unit in (1, np.tile(size[::-1], 2)[:, None], strides):
        yield from (corners / unit, centred / unit)


def _are_alike(own: Array, expected: Array) -> bool:
    """Each anchor is judged by its own cell, as half a cell is little beside the whole image."""
    errors = np.abs(own - expected).max(axis=0)
    cell = np.abs(np.diff(expected[:2].sum(axis=0))).clip(min=1e-9)
    return relative_error(own, expected) <= TOLERANCE and bool(np.median(errors) <= 0.1 * np.median(cell))


def _with_last_class_certain(model: ir.Model, levels: list[Level]) -> ir.Model:
    model = model.clone()
    editor = Editor(model)
    values = values_by_name(model)
    for layer in filter(None, (values[level.classes].producer() for level in levels)):
        bias = np.array(stored_input(layer, 2))
        bias[-1] = _CERTAIN_LOGIT
        replace_stored(editor, layer, 2, bias)
    return model


def _fixed_classes(cause: str) -> Refusal:
    detail = f"The nodes behind the model's head cannot be brought to another number of classes. {cause}"
    return Refusal("no_head", f"{detail} Export it without them, or without NMS.", upload="model")

"""Names the detectors whose loss is not that of the YOLOv8 kind."""

import onnx_ir as ir

from onnxfit.core.ports import Port
from onnxfit.model.detector.head import DetectionHead, is_layer
from onnxfit.model.edit import name_of, nodes_of, stored_input
from onnxfit.model.flow import nodes_needed_for

_BY_TASK = {
    "segment": "a head for instance masks, as YOLOv8-seg has",
    "pose": "a head for keypoints, as YOLOv8-pose has",
    "obb": "a head for rotated boxes, as YOLOv8-obb has",
}
_WITHOUT_NMS = "an NMS-free head, as YOLOv10 and YOLO26 have"
_WITH_TEXTS = "a head that scores its classes against texts, as YOLO-World has"
_GRID_RANK = 5
"""A head with anchor boxes reshapes each level to [N, anchor boxes, values, height, width]."""


def other_kind(model: ir.Model, head: DetectionHead | None) -> str | None:
    """Describe the model's head. Return None for one of the YOLOv8 kind, and for a model that is no detector."""
    return _beside_bins(model, head) if head else _without_bins(model)


def _beside_bins(model: ir.Model, head: DetectionHead) -> str | None:
    if not head.class_layers:
        return _WITH_TEXTS
    if not head.is_whole or _has_other_layers(model, head):
        task = model.metadata_props.get("task", "")
        return _BY_TASK.get(task, "a head with further branches, as for masks, keypoints or angles")
    ranks = any(node.op_type == "TopK" for node in head.decoding(model.graph))
    if _says_end_to_end(model) or (ranks and not nodes_of(model, "NonMaxSuppression")):
        return _WITHOUT_NMS
    return None


def _has_other_layers(model: ir.Model, head: DetectionHead) -> bool:
    outputs = [layer.outputs[0] for layer in (*head.box_layers, *head.class_layers)]
    own = set(nodes_needed_for(model.graph, outputs))
    return any(is_layer(node) and node not in own for node in nodes_needed_for(model.graph, model.graph.outputs))


def _says_end_to_end(model: ir.Model) -> bool:
    """Without its last nodes, such a head looks like any other. But it must learn one box for each object."""
    is_named = any("one2one" in name for name in model.graph.initializers)
    return is_named or model.metadata_props.get("end2end") == "True"


def _without_bins(model: ir.Model) -> str | None:
    task = model.metadata_props.get("task", "")
    outputs = {name_of(value): Port.of(value).shape or () for value in model.graph.outputs}
    if task in _BY_TASK:
        return _BY_TASK[task]
    if _says_end_to_end(model):
        return _WITHOUT_NMS
    if "pred_boxes" in outputs or (task == "detect" and nodes_of(model, "GridSample")):
        return "a head with object queries, as DETR and RT-DETR have"
    if task == "detect" and nodes_of(model, "Einsum"):
        return _WITH_TEXTS
    if _has_grids_of_anchor_boxes(model):
        return "a head with anchor boxes, as YOLOv3 to YOLOv7 have"
    if nodes_of(model, "RoiAlign"):
        return "a head with two stages, as Faster R-CNN has"
    if task == "detect" or nodes_of(model, "NonMaxSuppression") or any("boxes" in name for name in outputs):
        return "a head without bins for the boxes' sides, as YOLO26, YOLOX, SSD and RetinaNet have"
    return None


def _has_grids_of_anchor_boxes(model: ir.Model) -> bool:
    transposes = [node for node in nodes_of(model, "Transpose") if _reads_a_grid(node)]
    return len(transposes) > 1


def _reads_a_grid(transpose: ir.Node) -> bool:
    reshape = transpose.inputs[0].producer() if transpose.inputs[0] else None
    if reshape is None or reshape.op_type != "Reshape" or reshape.inputs[0] is None:
        return False
    layer = reshape.inputs[0].producer()
    order = transpose.attributes.get_ints("perm") or ()
    has_bias = layer is not None and is_layer(layer) and stored_input(layer, 2) is not None
    return has_bias and len(order) == _GRID_RANK and order[-1] == 2

"""The shapes that ONNX can infer for a model's values."""

import onnx
import onnx_ir as ir

from onnxfit.model.outline import bodies_of, to_outline

Shapes = dict[str, list[int | None]]


def inferred_shapes(model: ir.Model) -> Shapes:
    """Return the shape of each value whose rank is known, by name. A free axis is None."""
    shapes: Shapes = {}
    for body in bodies_of(onnx.shape_inference.infer_shapes(to_outline(model).proto)):
        if not isinstance(body, onnx.GraphProto):
            continue
        for value in (*body.input, *body.value_info, *body.output):
            if value.type.tensor_type.HasField("shape"):
                dims = value.type.tensor_type.shape.dim
                shapes[value.name] = [dim.dim_value if dim.dim_value > 0 else None for dim in dims]
        shapes |= {tensor.name: list(tensor.dims) for tensor in body.initializer}
    return shapes

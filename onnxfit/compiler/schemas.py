"""What ONNX itself knows of a node: its schema, the types of its outputs, and their values if its inputs are known."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxfit.compiler.tensor import Mismatch, Tensor
from onnxfit.core.arrays import Array
from onnxfit.core.errors import one_line
from onnxfit.runtime.sessions import IR_VERSION

# All four runtime packages load this opset, and the training wheel loses CUDA kernels from opset 19 on.
OPSET = 18


@cache
def schema_of(op: str, opset: int = OPSET) -> onnx.defs.OpSchema:
    """The runtime's optimiser writes some operators into opsets that lack them. Those get their first schema."""
    versions = range(opset, onnx.defs.onnx_opset_version() + 1)
    first = next((version for version in versions if onnx.defs.has(op, version)), opset)
    return onnx.defs.get_schema(op, first)


@cache
def default_attributes(op: str, opset: int = OPSET) -> Mapping[str, Any]:
    defaults = {name: attribute.default_value for name, attribute in schema_of(op, opset).attributes.items()}
    values = {name: helper.get_attribute_value(proto) for name, proto in defaults.items() if proto.name}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


def infer_types(node: onnx.NodeProto, inputs: Sequence[Tensor], opset: int = OPSET) -> list[onnx.TypeProto]:
    """Return the type of each output. Raise `Mismatch` if ONNX finds the node invalid for these inputs."""
    schema = schema_of(node.op_type, opset)
    types = {x.name: x.type for x in inputs}
    vectors = {x.name: numpy_helper.from_array(x.value) for x in inputs if x.value is not None and x.value.ndim <= 1}
    opsets = [helper.make_opsetid("", opset)]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, types, vectors, opset_imports=opsets, ir_version=IR_VERSION
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError) as error:
        raise Mismatch(one_line(error)) from error
    return [inferred.get(name, onnx.TypeProto()) for name in node.output]


def evaluate(node: onnx.NodeProto, inputs: Sequence[Tensor]) -> list[Array] | None:
    """Return the outputs of a node whose inputs are constants, or None to leave them to the runtime."""
    feeds = {x.name: x.value for x in inputs}
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(node, opsets={"": OPSET}).run(None, feeds)
    except Exception:  # the evaluator has gaps; a node that is truly wrong fails shape inference next
        return None
    dtypes = [helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type) for kind in infer_types(node, inputs)]
    return [np.asarray(result, dtype) for result, dtype in zip(results, dtypes, strict=False)]

"""Inconsistent models: each is an operator case with one thing changed."""

from dataclasses import replace

import numpy as np

from onnxfit.compiler.schemas import schema_of
from tests.compiler.gradients.finite_differences import Variable


def damaged(case):
    """Yield a description of each change, and the case with it."""
    for position, item in enumerate(case.inputs):
        for change, other in other_inputs(item):
            inputs = [*case.inputs[:position], other, *case.inputs[position + 1 :]]
            yield f"input {position} {change}", replace(case, inputs=inputs)
    if case.body:
        return
    yield "one input less", replace(case, inputs=case.inputs[:-1])
    yield "one input more", replace(case, inputs=[*case.inputs, Variable(np.ones(2))])
    yield "one output more", replace(case, outputs=case.outputs + 1)
    for name in case.attrs:
        yield f"no {name}", replace(case, attrs={key: value for key, value in case.attrs.items() if key != name})
    for name, attribute in schema_of(case.op, case.opset).attributes.items():
        for value in _other_attributes(attribute.type.name, case.attrs.get(name)):
            yield f"{name}={value}", replace(case, attrs=case.attrs | {name: value})


def other_inputs(item):
    if item is None:
        return
    is_variable = isinstance(item, Variable)
    value = np.asarray(item.value if is_variable else item)
    yield "left out", None
    for shape in _other_shapes(value.shape):
        resized = np.resize(value, shape)
        yield f"of shape {shape}", Variable(resized) if is_variable else resized
    if is_variable:
        yield "of integers", value.astype(np.int64)
    else:
        yield "from the data", Variable(value.astype(float))
    if not is_variable and value.dtype != bool:
        for fill in (-9, -1, 0, 9):
            yield f"full of {fill}", np.full_like(value, fill)


def _other_shapes(shape):
    shapes = [(), shape[1:], shape[:-1], (2, *shape), (*shape, 2)]
    for axis, size in enumerate(shape):
        shapes += [(*shape[:axis], other, *shape[axis + 1 :]) for other in (0, 1, size + 1)]
    return [other for other in dict.fromkeys(shapes) if other != shape]


def _other_attributes(kind, value):
    match kind:
        case "INT":
            return [-9, 0, 9, "text"]
        case "INTS":
            length = len(value or [1, 1])
            return [[1] * (length + 1), [1], [-9] * length, [0] * length, [9] * length, 1]
        case "FLOAT":
            return [-1.0, 0.0, "text"]
        case "STRING":
            return ["text", "i,j->k", 1]
        case "STRINGS":
            return [["text"] * len(value or [1]), ["Tanh"]]
    return []

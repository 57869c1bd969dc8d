"""Small models of ai.onnx.ml operators."""

import numpy as np
import onnx

from onnxfit.runtime.sessions import run_once
from tests.support import make_model


def ml_model(text, tensors=None):
    """`ml.` in the text stands for the domain."""
    return make_model(text.replace("ml.", "ai.onnx.ml."), tensors, imports=', "ai.onnx.ml": 2')


def floats(array):
    return "[" + ", ".join(f"{value:.9e}" for value in np.ravel(array)) + "]"


def weights_of(model):
    """Return the coefficients, with a row for each intercept, and the intercepts of the last linear node."""
    node = [node for node in model.graph.node if node.op_type.startswith("Linear")][-1]
    attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    intercepts = np.array(attributes["intercepts"])
    return np.reshape(attributes["coefficients"], (len(intercepts), -1)), intercepts


def form_of(model):
    """Return all of a model but its weights."""
    nodes = [
        (node.op_type, node.input, node.output, {a.name: a for a in node.attribute if a.type != a.FLOATS})
        for node in model.graph.node
    ]
    return nodes, model.graph.input, model.graph.output, sorted(tensor.name for tensor in model.graph.initializer)


def inner_value(model, name, feeds):
    """Return what ONNX Runtime computes for a value inside the model."""
    opened = onnx.ModelProto.FromString(model.SerializeToString())
    opened.graph.output.append(onnx.ValueInfoProto(name=name))
    return run_once(opened, feeds)[name]

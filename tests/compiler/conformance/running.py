"""Runs one of ONNX's node tests through the repairs and the compiler, as a job would an upload."""

import re
from functools import cache

import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.gradients.walk import gradients
from onnxfit.compiler.schemas import OPSET
from onnxfit.compiler.tensor import FLOAT, add_all
from onnxfit.compiler.tracer import Tracer
from onnxfit.core.arrays import as_training_array
from onnxfit.model.flow import data_inputs
from onnxfit.model.network import Network
from onnxfit.runtime.sessions import open_session, run_session
from tests.support import ONE_THREAD

_SETTING = onnx.defs.OpSchema.DifferentiationCategory.NonDifferentiable
_UNMARKED_SETTINGS = {"Range": 0, "Upsample": 1}  # the first of such inputs


@cache
def node_tests():
    """Return the tests by name. Most have a twin, `NAME_expanded`, that holds the operator's function body."""
    with np.errstate(all="ignore"):
        return {case.name: case for case in collect_testcases(None)}


def plain_form(case):
    return node_tests()[re.sub("_expanded.*", "", case.name)]


def as_arrays(value):
    """A sequence is a list, and an optional value that is absent is None."""
    if isinstance(value, list):
        return [as_arrays(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def _settings(case):
    """Return the inputs that ONNX calls non-differentiable, such as Resize's scales. Exporters store those."""
    model = plain_form(case).model
    opsets = {item.domain: item.version for item in model.opset_import}
    names = set()
    for node in model.graph.node:
        formals = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain).inputs
        names |= {name for name, x in zip(node.input, formals, strict=False) if x.differentiation_category == _SETTING}
        names.update(node.input[_UNMARKED_SETTINGS.get(node.op_type, len(node.input)) :])
    return names


def _repaired(original, arrays):
    """Return the model for inference. An upload has a standard opset, and stores its running statistics."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    if all(item.domain for item in model.opset_import):
        model.opset_import.add(domain="", version=OPSET)
    for node in model.graph.node:
        if node.op_type == "BatchNormalization":
            model.graph.initializer.extend(onnx.numpy_helper.from_array(arrays[name], name) for name in node.input[3:])
    return Network.from_proto(model).inference_model


class Compiled:
    """Float inputs are variables. Settings and the other inputs are constants."""

    def __init__(self, case):
        self.g = Builder()
        self._feeds = {}
        inputs, expected = case.data_sets[0]
        self._case = case
        self._expected = as_arrays(list(expected))
        arrays = dict(zip((port.name for port in case.model.graph.input), as_arrays(list(inputs)), strict=True))
        model = _repaired(case.model, arrays)
        tracer = Tracer(self.g, model.opset_imports)
        settings = _settings(case)
        for value in data_inputs(model.graph):
            tracer.values[value] = self._bind(arrays[value.name], value.name in settings)
        self.outputs = list(_flat(tracer.trace(model.graph, list(model.graph.outputs))))

    def _bind(self, array, is_setting):
        if isinstance(array, list):
            return [self._bind(item, is_setting) for item in array]
        if array is None:
            return None
        array = as_training_array(array)
        if is_setting or array.dtype != np.float32:
            return self.g.constant(array)
        tensor = self.g.input(self.g.fresh_name(), onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        self._feeds[tensor] = array
        return tensor

    def _run(self, tensors):
        if not tensors:
            return []
        model = self.g.model(list(self._feeds), {f"y{i}": y for i, y in enumerate(tensors)})
        return list(run_session(open_session(model, ONE_THREAD), {x.name: a for x, a in self._feeds.items()}).values())

    def gives_its_outputs(self):
        pairs = zip(_flat(self._run(self.outputs)), _flat(self._expected), strict=True)
        return all(self._matches(actual, expected) for actual, expected in pairs)

    def _matches(self, actual, expected):
        wanted = as_training_array(expected)
        if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
            return False
        if wanted.dtype != np.float32:
            return np.array_equal(actual, wanted)
        # The expected values were rounded to their own type at each step, which in half precision exceeds `rtol`.
        rounding = 4 * float(ml_dtypes.finfo(expected.dtype).eps) * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        return np.allclose(actual, wanted, self._case.rtol, self._case.atol + rounding, equal_nan=True)

    def has_finite_gradients(self):
        """The loss is a random mix of all float outputs."""
        rng = np.random.default_rng(0)
        variables = [x for x in self._feeds if x.dtype == FLOAT]
        floats = [y for y in self.outputs if y.dtype == FLOAT and y.value is None]
        if not variables or not floats:
            return True
        found = gradients(add_all([(y * rng.normal(size=y.shape)).sum().reshape([]) for y in floats]), variables)
        pairs = zip(found, self._run(list(found.values())), strict=True)
        return all(gradient.shape == x.shape and np.isfinite(gradient).all() for x, gradient in pairs)


def _flat(values):
    for value in values:
        yield from _flat(value) if isinstance(value, list) else [value]

"""The one check that every gradient rule and every lowering goes through.

The oracle runs the node as it was given, in its own opset, so it shares nothing with the lowerings. It is ONNX's
reference evaluator in float64, or ONNX Runtime in float32 where that evaluator lacks an attribute. A few operators
that only the evaluator has compute in float32 inside it, and take the coarse step too.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.gradients.walk import gradients
from onnxfit.compiler.tensor import FLOAT, add_all
from onnxfit.compiler.tracer import Tracer
from onnxfit.runtime.sessions import open_session, run_once

DIRECTIONS = 3
STEP = {"reference": 1e-6, "reference32": 1e-2, "runtime": 1e-2}
TOLERANCE = {"reference": 2e-4, "reference32": 3e-3, "runtime": 3e-3}


@dataclass
class Variable:
    """A float input that is differentiated. Plain arrays are constants."""

    value: np.ndarray


@dataclass
class Case:
    op: str
    inputs: list
    attrs: dict = field(default_factory=dict)
    opset: int = 18
    outputs: int = 1
    oracle: str = "reference"
    body: str | None = None
    """Nodes in ONNX text, from x0, x1, … to y0, y1, …, in place of a single node."""

    def __str__(self):
        settings = ",".join(f"{key}={value}" for key, value in self.attrs.items())
        return f"{self.op}{self.opset}({settings})".replace(" ", "")

    @property
    def variables(self):
        return {f"x{i}": item.value for i, item in enumerate(self.inputs) if isinstance(item, Variable)}

    def model(self, dtype):
        names = [f"x{i}" if item is not None else "" for i, item in enumerate(self.inputs)]
        outputs = [f"y{i}" for i in range(self.outputs)]
        if self.body:
            nodes = onnx.parser.parse_graph(f"g () => () {{ {self.body} }}").node
        else:
            nodes = [helper.make_node(self.op, names, outputs, **self.attrs)]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        constants = {
            name: np.asarray(item)
            for name, item in zip(names, self.inputs, strict=True)
            if name and name not in self.variables
        }
        graph = helper.make_graph(
            nodes,
            "case",
            [helper.make_tensor_value_info(name, kind, value.shape) for name, value in self.variables.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(a.astype(dtype) if a.dtype == float else a, k) for k, a in constants.items()],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10)


def trace(case):
    model = ir.from_proto(case.model(np.float32))
    g = Builder()
    inputs = {name: g.input(name, FLOAT, value.shape) for name, value in case.variables.items()}
    return g, inputs, Tracer(g, model.opset_imports, inputs).trace(model.graph, list(model.graph.outputs))


def check_gradient(case):
    rng = np.random.default_rng(0)
    g, inputs, outputs = trace(case)
    weights = {i: rng.normal(size=y.shape) for i, y in enumerate(outputs) if y.dtype == FLOAT}
    loss = add_all([(outputs[i] * weight).sum().reshape([]) for i, weight in weights.items()])
    found = gradients(loss, list(inputs.values()))
    wanted = {f"y{i}": y for i, y in enumerate(outputs)} | {f"d{x.name}": dx for x, dx in found.items()}
    graph = g.model(list(inputs.values()), wanted)
    onnx.checker.check_model(graph, full_check=True)
    point = {name: value.astype(np.float32) for name, value in case.variables.items()}
    results = run_once(graph, point)

    dtype = np.float64 if case.oracle == "reference" else np.float32
    oracle = (open_session if case.oracle == "runtime" else ReferenceEvaluator)(case.model(dtype))

    def run(feeds):
        return oracle.run(None, {name: np.asarray(value, dtype) for name, value in feeds.items()})

    for i, expected in enumerate(run(point)):
        np.testing.assert_allclose(results[f"y{i}"], expected, rtol=1e-4, atol=2e-5, strict=False)
        assert results[f"y{i}"].shape == np.shape(expected) == outputs[i].shape

    for name, value in point.items():
        gradient = results[f"d{name}"]
        assert gradient.shape == value.shape
        for _ in range(DIRECTIONS):
            direction = rng.uniform(-1, 1, value.shape)
            step = STEP[case.oracle]
            ahead, behind = (run(point | {name: value + sign * step * direction}) for sign in (1, -1))
            slope = sum(((ahead[i] - behind[i]) * weight).sum() for i, weight in weights.items()) / (2 * step)
            scale = np.linalg.norm(gradient * direction) + 1e-2
            assert abs((gradient * direction).sum() - slope) <= TOLERANCE[case.oracle] * scale, name

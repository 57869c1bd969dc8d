"""The graphs that CUDA would be given."""

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.gradients.walk import gradients
from onnxfit.compiler.tensor import FLOAT, add_all
from onnxfit.compiler.tracer import Tracer
from onnxfit.kernels.registry import backend_for
from onnxfit.runtime.sessions import CPU, Device, open_session, run_once, run_session

STANDARD = backend_for(Device("cuda"), training_ops=False)
CUDNN = backend_for(Device("cuda"), training_ops=True)


def case_graph(case, backend):
    """Gives the case's outputs, and the gradients of a weighted sum of them."""
    g = Builder(backend)
    return g.model(*traced(g, case))


def traced(g, case, prefix=""):
    model = ir.from_proto(case.model(np.float32))
    rng = np.random.default_rng(0)
    inputs = {name: g.input(prefix + name, FLOAT, value.shape) for name, value in case.variables.items()}
    outputs = Tracer(g, model.opset_imports, inputs).trace(model.graph, list(model.graph.outputs))
    loss = add_all([(y * rng.normal(size=y.shape)).sum().reshape([]) for y in outputs if y.dtype == FLOAT])
    found = gradients(loss, list(inputs.values()))
    wanted = {f"{prefix}y{i}": y for i, y in enumerate(outputs)} | {f"d{x.name}": dx for x, dx in found.items()}
    return list(inputs.values()), wanted


def case_feeds(case):
    return {name: value.astype(np.float32) for name, value in case.variables.items()}


def operators(graph):
    return [node.op_type for node in graph.graph.node]


def assert_same(graph, plain, feeds, device=CPU, atol=2e-5):
    found = run_session(open_session(graph, device), feeds)
    for name, expected in run_once(plain, feeds).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-4, atol=atol, err_msg=name, strict=True)

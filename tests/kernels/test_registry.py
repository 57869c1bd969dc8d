"""A kernel of each kind gets into a graph through the backend alone."""

from dataclasses import replace

import numpy as np
import pytest

from onnxfit.compiler.backend import PLAIN, Backend, ForwardKernel, GradientKernel, Rewrite
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.tensor import FLOAT
from onnxfit.kernels.registry import backend_for
from onnxfit.runtime.sessions import Device
from tests.compiler.gradients.cases import case, x
from tests.kernels.cuda_graphs import assert_same, case_feeds, case_graph, operators

SINE = case("Sin", x(2, 3))
FOR_SINE = {"ops": ["Sin"], "runs_on": lambda backend: True, "matches": lambda call: True}
AS_COSINE = FOR_SINE | {"build": lambda call: (call.x - np.pi / 2).apply("Cos")}
SLOPE_AS_SINE = FOR_SINE | {"build": lambda s, dy: dy * (s.x + np.pi / 2).apply("Sin")}


@pytest.mark.parametrize(
    ("kernels", "expected"),
    [
        ([], ["Sin", "Cos"]),
        ([Rewrite(**AS_COSINE)], ["Cos", "Cos"]),  # the cosine's gradient has a sine, which is rewritten too
        ([ForwardKernel(**AS_COSINE)], ["Cos", "Cos"]),
        ([GradientKernel(**SLOPE_AS_SINE)], ["Sin", "Sin"]),
        ([Rewrite(**AS_COSINE | {"matches": lambda call: call.x.rank > 2})], ["Sin", "Cos"]),
    ],
    ids=["none", "rewrite", "forward", "gradient", "no match"],
)
def test_a_kernel_changes_the_nodes_and_not_the_values(kernels, expected):
    graph = case_graph(SINE, Backend(kernels=tuple(kernels)))
    assert [op for op in operators(graph) if op in ("Sin", "Cos")] == expected
    assert_same(graph, case_graph(SINE, PLAIN), case_feeds(SINE))


@pytest.mark.parametrize(("kind", "taped"), [(Rewrite, ["Sub", "Cos"]), (ForwardKernel, ["Sin"])])
def test_only_a_rewrite_shows_on_the_tape(kind, taped):
    g = Builder(Backend(kernels=(kind(**AS_COSINE),)))
    g.input("x", FLOAT, [2]).apply("Sin")
    assert [entry.op for entry in g.tape] == taped


def test_the_first_kernel_that_matches_is_taken():
    first = Rewrite(**AS_COSINE)
    g = Builder(Backend(kernels=(first, replace(first, build=lambda call: call.x.apply("Tan")))))
    g.input("x", FLOAT, [2]).apply("Sin")
    assert g.tape[-1].op == "Cos"


def test_without_kernels_builds_the_plain_form():
    g = Builder(backend_for(Device("cuda"), training_ops=False))
    data = g.input("x", FLOAT, [2])
    with g.without_kernels():
        plain = data.apply("Cosh")
    assert operators(g.model([data], {"y": plain})) == ["Cosh"]
    assert "Cosh" not in operators(g.model([data], {"y": data.apply("Cosh")}))

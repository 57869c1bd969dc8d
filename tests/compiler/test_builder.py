import numpy as np
import pytest

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.tensor import FLOAT
from onnxfit.runtime.sessions import open_session, run_session
from tests.support import ONE_THREAD


@pytest.mark.parametrize("op", ["MatMul", "Gemm"])
def test_a_product_over_an_empty_axis_is_zero_whatever_its_memory_held(op):
    g = Builder()
    x, a, b = g.input("x", FLOAT, [8, 8]), g.input("a", FLOAT, [8, 0]), g.input("b", FLOAT, [0, 8])
    session = open_session(g.model([x, a, b], {"y": (x * x).sum() * g.op(op, a, b)}), ONE_THREAD)
    feeds = {"x": np.ones((8, 8), "f"), "a": np.ones((8, 0), "f"), "b": np.ones((0, 8), "f")}
    for _ in range(3):
        np.testing.assert_array_equal(run_session(session, feeds)["y"], np.zeros((8, 8)))

"""A node that does not fit is the upload's problem, and a mistake in the compiler is ours."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx import numpy_helper

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.lowerings import LOWERINGS
from onnxfit.compiler.noise import Noise
from onnxfit.compiler.tensor import FLOAT
from onnxfit.compiler.tracer import Tracer
from onnxfit.core.errors import Refusal
from tests.compiler.damage import damaged
from tests.compiler.gradients.cases import CASES, case, ints, x

WITHOUT_GRADIENT_CASES = [
    case("Dropout", x(2, 3), np.array(0.5), outputs=2),
    case("Bernoulli", x(2, 3)),
    case("RandomNormal", shape=[2, 3]),
    case("RandomUniformLike", x(2, 3)),
    case("Constant", value=numpy_helper.from_array(ints(1, 2))),
    case("ConstantOfShape", ints(2, 3)),
    case("Range", ints(0), ints(4), ints(1)),
    case("Shape", x(2, 3), start=1),
    case("ArgMax", x(2, 3), axis=1),
    case("Hardmax", x(2, 3)),
    case("OneHot", ints(0, 1), np.array(3), np.array([0.0, 1.0])),
    case("NonZero", x(2, 3)),
]
ONE_OF_EACH = {(item.op, item.body): item for item in CASES + WITHOUT_GRADIENT_CASES}.values()


def trace(item):
    model = ir.from_proto(item.model(np.float32))
    for node in model.graph.all_nodes():
        node.name = "suspect"
    g = Builder()
    inputs = {name: g.input(name, FLOAT, value.shape) for name, value in item.variables.items()}
    noise = Noise(g.input("noise", FLOAT, [2]))
    return Tracer(g, model.opset_imports, inputs, noise=noise).trace(model.graph, list(model.graph.outputs))


@pytest.mark.parametrize("item", ONE_OF_EACH, ids=lambda item: item.op)
def test_a_damaged_node_is_traced_or_refused_by_name(item):
    """Some changes leave a valid node, and some are left for the runtime to find."""
    refusals = {}
    for change, other in damaged(item):
        try:
            trace(other)
        except Refusal as refusal:
            refusals[change] = refusal
        except Exception as fault:
            fault.add_note(f"with {change}")
            raise
    assert refusals
    for change, refusal in refusals.items():
        assert refusal.code in ("shape_mismatch", "unsupported_operator"), change
        assert refusal.detail.startswith(("Node 'suspect' (", "No node computes '")), change


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (case("Gemm", x(2, 3), x(4, 5)), "Gemm"),  # found by shape inference, while building
        (case("Reshape", x(2, 3), ints(1, 7)), "cannot be reshaped to [1, 7]"),  # by a check of ours
        (case("DepthToSpace", x(4, 2, 2), blocksize=2), "4-dimensional"),  # by ONNX, once the lowering has failed
        (case("Resize", x(1, 1, 2, 2), None, np.array([1.0, 1, 2, 2]), mode="round"), "round"),  # by the runtime
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_a_refusal_says_what_does_not_fit(item, words):
    with pytest.raises(Refusal) as caught:
        trace(item)
    assert caught.value.code == "shape_mismatch"
    assert words in caught.value.detail


@pytest.mark.parametrize("kind", [AttributeError, IndexError, KeyError, ValueError, ZeroDivisionError])
def test_a_mistake_in_a_lowering_is_not_a_refusal(kind, monkeypatch):
    def mistaken(n):
        raise kind("a mistake of ours")

    monkeypatch.setitem(LOWERINGS, "Flatten", mistaken)
    with pytest.raises(kind, match="a mistake of ours"):
        trace(case("Flatten", x(2, 3, 4)))


def test_no_valid_node_is_blamed_for_a_mistake_of_ours(monkeypatch):
    """Each case fails at its first operator, then at its second, and so on, also in subgraphs and function bodies."""
    trace_operator = Tracer._trace_operator
    countdown = 0

    def mistaken(tracer, *arguments):
        nonlocal countdown
        countdown -= 1
        if countdown == 0:
            raise AttributeError("a mistake of ours")
        return trace_operator(tracer, *arguments)

    monkeypatch.setattr(Tracer, "_trace_operator", mistaken)
    for item in CASES:
        countdown = 0
        trace(item)
        operators = -countdown
        for position in range(1, min(operators, 20) + 1):
            countdown = position
            with pytest.raises(AttributeError, match="a mistake of ours"):
                trace(item)

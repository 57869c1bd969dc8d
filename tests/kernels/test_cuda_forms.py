"""What is restated for CUDA computes the same. It is in standard operators, so the CPU can tell."""

import numpy as np
import pytest

from onnxfit.compiler.backend import PLAIN
from tests.compiler.gradients.cases import CASES, case, x
from tests.kernels.cuda_graphs import STANDARD, assert_same, case_feeds, case_graph

FAMILIES = ("Conv", "ConvTranspose", "Col2Im", "Sinh", "Cosh", "GatherND", "ScatterND", "Gather", "MaxPool")
UNEVEN = [
    case("Conv", x(2, 2, 6, 6), x(3, 2, 3, 3), x(3), auto_pad="SAME_UPPER", strides=[2, 2]),
    case("Conv", x(2, 2, 7), x(4, 1, 3), pads=[3, 1], dilations=[2], group=2),
    case("ConvTranspose", x(2, 2, 3, 3), x(2, 3, 3, 3), x(3), pads=[0, 2, 1, 1], strides=[2, 2], output_padding=[1, 0]),
]


@pytest.mark.parametrize("case", [item for item in CASES if item.op in FAMILIES] + UNEVEN, ids=str)
def test_outputs_and_gradients_equal_the_plain_forms(case):
    assert_same(case_graph(case, STANDARD), case_graph(case, PLAIN), case_feeds(case))


def test_sinh_keeps_its_precision_near_zero():
    sinh = case("Sinh", x(4))
    feeds = {"x0": np.array([1e-8, -1e-5, 1e-3, 20], np.float32)}
    assert_same(case_graph(sinh, STANDARD), case_graph(sinh, PLAIN), feeds, atol=0)

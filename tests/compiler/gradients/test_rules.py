import numpy as np
import pytest

from onnxfit.compiler.gradients import RULES
from onnxfit.compiler.support import TRAINABLE
from tests.compiler.gradients.cases import CASES
from tests.compiler.gradients.finite_differences import check_gradient, trace


@pytest.mark.parametrize("case", CASES, ids=str)
def test_gradient_matches_finite_differences(case):
    check_gradient(case)


def test_every_operator_that_trains_has_a_case():
    covered = {node.op_type for case in CASES for node in case.model(np.float32).graph.node}
    # Finite differences fit neither; see tests/compiler/test_noise.py and tests/jobs/test_quantised.py.
    assert TRAINABLE - covered == {"Dropout", "QuantizeLinear", "DequantizeLinear"}


def test_every_rule_is_reached_by_a_case():
    reached = {step.op for case in CASES for step in trace(case)[0].tape}
    assert set(RULES) - reached == set()

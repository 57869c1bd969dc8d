"""ONNX's own node tests: each gives its outputs when compiled, and finite gradients."""

import pytest

from onnxfit.compiler.gradients.walk import Blocked
from onnxfit.core.errors import Refusal
from tests.compiler.conformance.exceptions import BLOCKED, EXCEPTIONS, NOT_FINITE, OTHER_OUTPUTS, REFUSED
from tests.compiler.conformance.running import Compiled, node_tests

pytestmark = pytest.mark.slow
PASSED = "passed"


def outcome_of(case):
    try:
        compiled = Compiled(case)
        if not compiled.gives_its_outputs():
            return OTHER_OUTPUTS
        return PASSED if compiled.has_finite_gradients() else NOT_FINITE
    except Refusal as refusal:
        return REFUSED if refusal.code == "unsupported_operator" else refusal.detail
    except Blocked:
        return BLOCKED
    except Exception as fault:  # reported with the test's name, beside the others
        return repr(fault)


@pytest.fixture(scope="module")
def outcomes():
    """Making the tests takes seconds, so they are no parameters, which every run would collect."""
    return {name: outcome_of(case) for name, case in node_tests().items()}


def test_every_other_node_test_passes(outcomes):
    others = {name: outcome for name, outcome in outcomes.items() if not any(kind.covers(name) for kind in EXCEPTIONS)}
    assert {name: outcome for name, outcome in others.items() if outcome != PASSED} == {}
    assert len(others) > 0.8 * len(outcomes)


@pytest.mark.parametrize("kind", EXCEPTIONS, ids=lambda kind: kind.reason)
def test_an_exception_still_fails_in_its_way(kind, outcomes):
    covered = {name: outcome for name, outcome in outcomes.items() if kind.covers(name)}
    assert covered
    assert {name: outcome for name, outcome in covered.items() if outcome not in kind.outcomes} == {}

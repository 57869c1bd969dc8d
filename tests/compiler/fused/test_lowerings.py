import onnxruntime
import pytest

from onnxfit.compiler.lowerings import CUSTOM_LOWERINGS
from tests.compiler.fused.cases import CASES
from tests.compiler.gradients import finite_differences
from tests.compiler.gradients.finite_differences import Case, check_gradient, trace

# The old runtime is no oracle for some forms. `make test-portable` runs those.
IS_CURRENT = not onnxruntime.__version__.startswith("1.19.")
WITH_AN_ORACLE = [case for case in CASES if IS_CURRENT or not case.needs_current_runtime]


@pytest.mark.parametrize("case", WITH_AN_ORACLE, ids=str)
def test_outputs_match_the_runtime_and_gradients_match_finite_differences(case, monkeypatch):
    if case.same_as:
        traced = trace(case)
        monkeypatch.setattr(finite_differences, "trace", lambda _: traced)
        case = Case(case.op, case.inputs, {}, case.opset, case.outputs, case.oracle, case.same_as)
    check_gradient(case)


def test_every_fused_operator_has_a_case():
    fused = {key for key, custom in CUSTOM_LOWERINGS.items() if ".fused." in custom.lowering.__module__}
    assert fused == {(case.domain, case.op) for case in CASES}

"""A new head for rows that have any number of labels, on a model that chose one class."""

import numpy as np
import pytest

from tests.support import fit, labels, linear, make_model, normal, predict, refused

X = normal(40, 4) + np.sign(normal(40, 4))  # no row lies near a boundary
DATA = {"x": X, "y": (X > 0).astype(np.uint8)}
LEARNING = {"replace_head": True, "epochs": 60, "optimizer": {"lr": 0.3}}


def ending_in(nodes, outputs="float[n, 3] y"):
    return make_model(f"m (float[n, 4] x) => ({outputs}) {{ z = Gemm(x, w) {nodes} }}", {"w": (4, 3)})


@pytest.mark.parametrize(("ending", "threshold"), [("Identity", 0), ("Softmax", 0.5), ("LogSoftmax", 0)])
@pytest.mark.parametrize("loss", ["auto", pytest.param("focal", marks=pytest.mark.slow)])
def test_the_result_answers_each_label_by_itself(ending, threshold, loss):
    model = fit(linear(then=ending), DATA, loss=loss, **LEARNING).model
    np.testing.assert_array_equal(predict(model, x=X) > threshold, DATA["y"])
    lines = fit(model, DATA, task="predict").files["predictions.csv"].decode().split()[1:]
    assert [line.split(",")[1] for line in lines] == [";".join(map(str, np.flatnonzero(row))) for row in DATA["y"]]


def test_a_softmax_that_stays_is_named():
    outcome = fit(linear(4, 4, "Softmax"), DATA, loss="binary_cross_entropy")
    assert "only one" in outcome.warnings["softmax_kept"]


def test_one_hot_rows_keep_the_softmax():
    model = fit(linear(then="Softmax"), {"x": X, "y": np.eye(4)[labels(40, 4)]}, replace_head=True).model
    np.testing.assert_allclose(predict(model, x=X).sum(axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ending_in("one = Constant<value_ints = [1]>() e = Exp(z) s = ReduceSum(e, one) y = Div(e, s)"), "normalised"),
        (ending_in("y = ArgMax<axis = 1, keepdims = 0>(z)", "int64[n] y"), "its scores as an output"),
    ],
)
def test_a_model_that_can_give_only_one_is_refused(model, words):
    with refused("no_head", words):
        fit(model, DATA, replace_head=True)

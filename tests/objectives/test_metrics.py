"""The oracle is scikit-learn, on the model's own outputs."""

import numpy as np
import pytest
from sklearn import metrics

from tests.support import fit, labels, linear, normal, predict

X = normal(101, 4)


def measured(model, y, task, **config):
    """The report's figures for the model as it was uploaded."""
    outcome = fit(model, {"x": X, "y": y}, task=task, batch_size=16, **config)
    figures = outcome.report["metrics"]["before" if task == "train" else "after"]
    described = {item["name"] for item in outcome.report["metric_definitions"]}
    assert described == figures.keys() - {"rows", "outputs"}
    return figures


@pytest.fixture(params=["train", "evaluate"])
def task(request):
    return request.param


@pytest.mark.parametrize("ending", ["Identity", "Softmax", "LogSoftmax"])
def test_many_classes(ending, task):
    y = labels(101, 7)  # the eighth class is never true
    chances = predict(linear(4, 8, "Softmax"), x=X)
    found = measured(linear(4, 8, ending), y, task)

    by_class = metrics.precision_recall_fscore_support(y, chances.argmax(axis=1), zero_division=0)
    for name, expected in zip(("precision", "recall", "f1", "support"), by_class, strict=True):
        assert [item[name] for item in found["outputs"]["y"]["classes"]] == pytest.approx(expected)
        assert name == "support" or found[name] == pytest.approx(expected.mean())
    assert found["top5_accuracy"] == metrics.top_k_accuracy_score(y, chances, k=5, labels=range(8))
    assert found["loss"] == pytest.approx(metrics.log_loss(y, chances, labels=range(8)), rel=1e-5)


@pytest.mark.parametrize(("units", "ending"), [(1, "Identity"), (1, "Sigmoid"), (2, "Identity"), (2, "Softmax")])
def test_two_classes(units, ending, task):
    y = (X[:, 0] + normal(101) > 0).astype(int)
    chances = predict(linear(4, units, "Sigmoid" if units == 1 else "Softmax"), x=X)[:, -1]
    found = measured(linear(4, units, ending), y, task)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, chances))
    assert found["f1"] == pytest.approx(metrics.f1_score(y, chances > 0.5, average="macro"))
    assert found["loss"] == pytest.approx(metrics.log_loss(y, chances), rel=1e-5)


def test_tied_scores_count_half():
    y = labels(101, 2)
    found = measured(linear(4, 2, "Round"), y, "evaluate")
    scores = predict(linear(4, 2, "Round"), x=X)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(y, scores[:, 1] - scores[:, 0]))


def test_one_class_has_no_auc():
    outcome = fit(linear(4, 2), {"x": X, "y": np.ones(101, int)}, task="evaluate")
    assert "auc" not in outcome.metrics


def test_several_labels_a_row_are_counted_by_label(task):
    y = (X[:, 1:] > 0.3).astype(int)
    found = measured(linear(4, 3, "Sigmoid"), y, task)
    expected = metrics.f1_score(y, predict(linear(), x=X) > 0, average=None)
    assert [item["f1"] for item in found["outputs"]["y"]["classes"]] == pytest.approx(expected)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_amounts(offset, task):
    y = normal(101, 3, seed=4) + np.float32(offset)
    predicted = predict(linear(), x=X).astype(float)
    found = measured(linear(), y, task, optimizer={"lr": 0})
    assert found["rmse"] == pytest.approx(np.sqrt(metrics.mean_squared_error(y, predicted)))
    assert found["r2"] == pytest.approx(metrics.r2_score(y.astype(float), predicted))

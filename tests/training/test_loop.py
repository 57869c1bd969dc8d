import numpy as np
import pytest

from onnxfit.core.errors import Problem
from onnxfit.core.progress import Cancelled
from tests.support import Outcome, fit, labels, linear, make_model, mlp, mlp_data, normal, predict, refused

STILL = {"optimizer": {"name": "sgd", "lr": 0}}


def rows_seen(**config):
    """With one row a step, the loss tells which row it was."""
    model = make_model("m (float[n, 1] x) => (float[n, 1] y) { y = MatMul(x, w) }", {"w": np.float32([[1]])})
    outcome = fit(
        model, {"x": np.arange(10.0)[:, None]}, loss="output", **STILL | {"batch_size": 1, "epochs": 2} | config
    )
    return [point["loss"] for point in outcome.points]


def test_shuffling_is_seeded_and_new_in_every_epoch():
    seen = rows_seen(shuffle=True)
    assert sorted(seen[:10]) == sorted(seen[10:]) == list(range(10))
    assert seen[:10] != seen[10:]
    assert seen == rows_seen(shuffle=True) != rows_seen(shuffle=True, seed=1)


def test_the_last_partial_batch_is_dropped():
    assert rows_seen(batch_size=4) == [1.5, 5.5, 1.5, 5.5]


def test_validation_rows_are_never_trained_on():
    assert len(set(rows_seen(validation_split=0.3, shuffle=True))) == 7


def test_the_jobs_loss_is_the_mean_of_the_last_epoch():
    outcome = fit(mlp(), mlp_data(), epochs=2, batch_size=6, validation_split=0.25)
    assert outcome.metrics["loss"] == pytest.approx(np.mean([point["loss"] for point in outcome.points[3:]]))
    assert [point["step"] for point in outcome.points if "val_accuracy" in point] == [3, 6]


def test_early_stopping_returns_the_best_epoch(engine):
    x = normal(8, 4)
    data, halfway = {"x": x, "y": np.full((8, 3), 10.0)}, {"x": x, "y": np.full((8, 3), 3.0)}
    outcome = fit(linear(), data, engine, validation=halfway, epochs=50, early_stopping={"patience": 2})
    losses = [point["val_loss"] for point in outcome.points]
    best = int(np.argmin(losses)) + 1
    assert 1 < best == outcome.report["best_epoch"] == outcome.state.step == len(losses) - 2
    assert outcome.metrics["val_loss"] == min(losses)
    assert ((predict(outcome.model, x=x) - 3) ** 2).mean() == pytest.approx(min(losses), rel=1e-5)


def test_early_stopping_needs_validation_rows():
    with refused("invalid_config", "validation"):
        fit(mlp(), mlp_data(), early_stopping={"patience": 1})


@pytest.mark.parametrize("seconds", [0, 60])
def test_divergence_fails_the_job_and_leaves_a_finite_checkpoint(seconds, engine):
    outcome, data = Outcome(), {"x": normal(8, 4), "y": normal(8, 3)}
    with pytest.raises(Problem, match=r"optimizer\.lr") as caught:
        fit(
            linear(),
            data,
            engine,
            outcome=outcome,
            epochs=99,
            optimizer={"name": "sgd", "lr": 1e4},
            checkpoint_seconds=seconds,
        )
    assert caught.value.code == "diverged"
    assert list(outcome.files) == ["checkpoint"]
    assert outcome.state.is_finite()
    assert outcome.state.step == (0 if seconds else len(outcome.points))


@pytest.mark.parametrize(("batches", "step"), [(0, 0), (2, 1), (4, 3)])
def test_a_cancel_before_during_or_after_the_loop_keeps_a_checkpoint(batches, step, engine):
    outcome, allowed = Outcome(), [None] * batches

    def check_cancelled():
        if not allowed:
            raise Cancelled
        allowed.pop()

    outcome.check_cancelled = check_cancelled
    with pytest.raises(Cancelled):
        fit(mlp(), mlp_data(), engine, outcome=outcome, epochs=3)
    assert outcome.state.step == step


def test_classification_metrics_before_and_after():
    model, data = mlp(), mlp_data(50)
    outcome = fit(model, data, validation=data, epochs=20, batch_size=16)
    for when, candidate in (("before", model), ("after", outcome.model)):
        predicted, metrics = predict(candidate, x=data["x"]).argmax(axis=1), outcome.report["metrics"][when]
        confusion = [[int(((data["y"] == i) & (predicted == j)).sum()) for j in range(3)] for i in range(3)]
        assert metrics["outputs"]["y"]["confusion_matrix"] == confusion
        assert metrics["accuracy"] == (predicted == data["y"]).mean()
    assert outcome.baseline["val_accuracy"] < outcome.metrics["val_accuracy"]


def test_mean_iou_leaves_out_ignored_pixels_and_absent_classes():
    identity = np.eye(3, dtype=np.float32)[..., None, None]
    model = make_model("m (float[n, 3, 2, 3] x) => (float[n, 3, 2, 3] y) { y = Conv(x, w) }", {"w": identity})
    predicted, true = np.array([[[0, 0, 0], [1, 1, 2]]]), np.array([[[0, 0, 1], [1, 1, 255]]])
    data = {"x": np.eye(3)[predicted].transpose(0, 3, 1, 2), "y": true}
    baseline = fit(model, data, loss={"ignore_index": 255}).baseline
    assert (baseline["mean_iou"], baseline["accuracy"]) == pytest.approx((2 / 3, 4 / 5))


def test_regression_and_binary_metrics():
    x, y = normal(9, 4), normal(9, 3)
    error = abs(predict(linear(), x=x) - y).mean()
    assert fit(linear(), {"x": x, "y": y}, batch_size=4).baseline["mean_absolute_error"] == pytest.approx(error)
    for ending in ("Identity", "Sigmoid"):
        right = ((predict(linear(4, 1), x=x)[:, 0] > 0) == labels(9, 2)).mean()
        assert fit(linear(4, 1, ending), {"x": x, "y": labels(9, 2)}).baseline["accuracy"] == right

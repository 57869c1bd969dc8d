"""A model that gives one loss for its whole batch is never measured on padding."""

import numpy as np
import pytest

from tests.support import fit, make_model, normal, refused, tensors_of

DATA = {"x": normal(10, 4)}


def with_loss(rows="n", first="z = MatMul(x, w)"):
    text = f"m (float[{rows}, 4] x) => (float loss) {{ {first} s = Mul(z, z) loss = ReduceMean<keepdims = 0>(s) }}"
    return make_model(text, {"w": (4, 3)})


def mean_loss(rows):
    return ((DATA["x"][:rows] @ tensors_of(with_loss())["w"]) ** 2).mean()


@pytest.mark.parametrize("size", [3, 4, 16])
def test_every_validation_row_counts_once(size):
    outcome = fit(with_loss(), {"x": normal(16, 4)}, validation=DATA, loss="output", batch_size=size)
    assert outcome.baseline["val_loss"] == pytest.approx(mean_loss(10), rel=1e-5)


def test_evaluation_counts_every_row_once():
    outcome = fit(with_loss(), DATA, task="evaluate", loss="output", batch_size=4)
    assert outcome.metrics["loss"] == pytest.approx(mean_loss(10), rel=1e-5)


@pytest.mark.parametrize("task", ["train", "evaluate"])
def test_a_fixed_batch_leaves_the_last_rows_out_and_says_so(task):
    outcome = fit(with_loss(4), DATA, validation=DATA, loss="output", task=task)
    loss = outcome.baseline["val_loss"] if task == "train" else outcome.metrics["loss"]
    assert loss == pytest.approx(mean_loss(8), rel=1e-5)
    assert "last 2 of 10" in outcome.warnings["rows_left_out"]


def test_less_than_a_fixed_batch_cannot_be_measured():
    config = {"loss": "output", "validation_split": 0.2}
    with refused("too_few_rows", "exactly 4") as caught:
        fit(with_loss(4), DATA, **config)
    assert np.isfinite(fit(with_loss(4), DATA, **config | caught.value.remedies[0].config).metrics["loss"])

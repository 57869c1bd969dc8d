"""The oracle is the same job with its front's output as the dataset."""

import numpy as np
import pytest

from tests.support import fit, labels, make_model, norm_tensors, normal, predict

TENSORS = {"w": normal(16, 8, 3, 3, scale=0.2), "head": (16, 3), "shape": [-1, 16]} | norm_tensors("bn", 16)
FRONT = """c = Conv<pads = [1, 1, 1, 1]>(x, w) n = BatchNormalization(c, bn_scale, bn_bias, bn_mean, bn_var)
    r = Relu(n) p = GlobalAveragePool(r) f = Reshape(p, shape)"""
CONFIG = {"epochs": 3, "batch_size": 4, "shuffle": True, "validation_split": 0.3, "train_only": ["head"]}
X, Y = normal(21, 8, 6, 6), labels(21, 3)


def network(front=FRONT, rows="n", **tensors):
    text = f"m (float[{rows}, 8, 6, 6] x) => (float[{rows}, 3] y) {{ {front} d = Dropout(f) y = Gemm(d, head) }}"
    return make_model(text, TENSORS | tensors)


def is_cached(outcome):
    return any("'f' once" in message for message in outcome.messages)


@pytest.mark.parametrize("model", [network(), network(rows=1, shape=[1, 16])], ids=["free batch", "fixed batch"])
def test_the_head_trains_as_on_the_features_themselves(model, engine):
    features = predict(make_model(f"m (float[n, 8, 6, 6] x) => (float[n, 16] f) {{ {FRONT} }}", TENSORS), x=X)
    head = make_model("m (float[n, 16] f) => (float[n, 3] y) { d = Dropout(f) y = Gemm(d, head) }", TENSORS)
    outcome, expected = fit(model, {"x": X, "y": Y}, engine, **CONFIG), fit(head, {"f": features, "y": Y}, **CONFIG)
    assert is_cached(outcome)
    assert outcome.metrics == pytest.approx(expected.metrics, rel=1e-5)
    np.testing.assert_allclose(outcome.tensors["head"], expected.tensors["head"], atol=1e-6)
    np.testing.assert_array_equal(outcome.state.untrained["w"], TENSORS["w"])


@pytest.mark.parametrize(
    ("model", "config"),
    [
        (network(), {"data": {"augment": True}}),
        (network(), {"batchnorm": {"mode": "train"}}),
        (network(), {"batchnorm": {"layers": {"bn_mean": "stateless"}}}),
        (network(FRONT.replace("Relu", "Dropout")), {}),
    ],
    ids=["augmentation", "moving statistics", "batch statistics", "dropout"],
)
def test_what_changes_from_epoch_to_epoch_is_not_cached(model, config):
    assert not is_cached(fit(model, {"x": X, "y": Y}, **CONFIG | config))

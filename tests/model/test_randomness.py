import numpy as np
import pytest

from tests.support import fit, make_model, normal, predict

KEEP = {"keep": np.float32(0.75), "ratio": np.float32(0.25), "zero": np.float32(0), "on": np.array(True)}
FORMS = {
    "ratio attribute": (7, "y = Dropout<ratio = 0.25>(h)"),
    "opset 6": (6, "y = Dropout<ratio = 0.25, is_test = 0>(h)"),
    "inference mode": (13, "y = Dropout(h, ratio)"),
    "training mode": (13, "d, unused = Dropout(h, ratio, on) y = Identity(d)"),
    "mask in use": (13, "d, m = Dropout(h, ratio, on) f = Cast<to = 1>(m) y = Mul(d, f)"),
    "drop path": (13, "u = RandomUniformLike(h) m = Less(u, keep) f = Cast<to=1>(m) s = Div(f, keep) y = Mul(h, s)"),
    "floor": (13, "u = RandomUniformLike(h) a = Add(keep, u) f = Floor(a) s = Div(h, keep) y = Mul(s, f)"),
    "where": (16, "u = RandomUniformLike(h) m = GreaterOrEqual(u, ratio) s = Div(h, keep) y = Where(m, s, zero)"),
    "bernoulli": (15, "n = Shape(h) p = Expand(keep, n) f = Bernoulli(p) s = Div(f, keep) y = Mul(h, s)"),
}  # fmt: skip
STILL = {"optimizer": {"name": "sgd", "lr": 0}, "loss": "mse"}
X = np.sign(normal(2000, 4))


def network(opset, nodes, inputs=""):
    text = f"m (float[n, 4] x{inputs}) => (float[n, 4] y) {{ h = MatMul(x, w) {nodes} }}"
    return make_model(text, {"w": np.eye(4, dtype=np.float32)} | KEEP, opset)


@pytest.mark.parametrize(("opset", "nodes"), FORMS.values(), ids=FORMS)
def test_active_in_training_and_gone_from_the_result(opset, nodes):
    model, data = network(opset, nodes), {"x": X, "y": X}
    outcome = fit(model, data, batch_size=2000, **STILL)
    assert outcome.metrics["loss"] == pytest.approx(0.25 / 0.75, rel=0.05)  # the variance that dropping adds
    assert fit(model, data, dropout=False, **STILL).metrics["loss"] < 1e-10
    assert not [node for node in outcome.model.graph.node if node.op_type.startswith(("Dropout", "Random", "Bern"))]
    np.testing.assert_allclose(predict(outcome.model, x=X), X, rtol=1e-6)


def test_a_training_mode_input_is_not_asked_of_the_dataset(engine):
    model = network(13, "y = Dropout(h, ratio, training)", ", bool training")
    outcome = fit(model, {"x": X, "y": X}, engine, **STILL)
    assert outcome.metrics["loss"] > 0.3
    np.testing.assert_array_equal(predict(outcome.model, x=X, training=np.array(True)), X)


def test_noise_between_layers_is_replaced_by_its_mean():
    model = network(13, "e = RandomNormalLike<scale = 2.0>(h) s = Add(h, e) y = MatMul(s, w)")
    outcome = fit(model, {"x": X, "y": X}, **STILL)
    assert outcome.metrics["loss"] == pytest.approx(4, rel=0.05)
    assert "random_nodes" in outcome.warnings
    np.testing.assert_array_equal(predict(outcome.model, x=X), X)


def test_each_step_and_each_seed_draws_anew_and_a_rerun_does_not():
    def losses(seed):
        outcome = fit(network(*FORMS["inference mode"]), {"x": X[:50], "y": X[:50]}, epochs=4, seed=seed, **STILL)
        return [point["loss"] for point in outcome.points]

    assert losses(0) == losses(0) != losses(1)
    assert len(set(losses(0))) > 1

import numpy as np
import onnx_ir as ir
import pytest

from onnxfit.model.network import Network
from onnxfit.model.sampling import random_outputs
from onnxfit.runtime.sessions import open_session
from tests.support import fit, labels, make_model, normal

X = normal(500, 4)
TENSORS = {"w": (4, 4), "out": (4, 4), "log_std": (4,), "half": np.float32(0.5), "one": np.float32(1)}
SAMPLING = {
    "a learned spread": "e = RandomNormalLike(h) s = Exp(log_std) d = Mul(e, s) y = Add(h, d)",
    "a fixed spread": "e = RandomNormalLike<scale = 0.1>(h) a = Add(h, e) y = Tanh(a)",
    "a latent code": "e = RandomNormalLike(h) s = Exp(h) d = Mul(e, s) z = Add(h, d) y = MatMul(z, out)",
    "a generator": "z = RandomNormalLike(h) c = Concat<axis = 0>(h, z) y = MatMul(c, out)",
    "binary actions": "p = Sigmoid(h) y = Bernoulli(p)",
    "binary actions, spelled out": "p = Sigmoid(h) u = RandomUniformLike(p) m = Less(u, p) y = Cast<to = 1>(m)",
    "gumbel": "u = RandomUniformLike(h) l = Log(u) n = Neg(l) g = Log(n) z = Sub(h, g) y = MatMul(z, out)",
    "a class": "c = Multinomial(h) y = Cast<to = 1>(c)",
    "exploration": "u = RandomUniformLike(h) m = Less(u, half) r = RandomNormalLike(h) y = Where(m, r, h)",
}
REGULARISERS = {
    "stochastic depth": "u = RandomUniformLike(h) m = Less(u, half) f = Cast<to = 1>(m) d = Mul(h, f) y = Add(x, d)",
    "a skipped layer": "u = RandomUniformLike(h) m = Less(u, half) z = Where(m, x, h) y = MatMul(z, out)",
    "dropped weights": "u = RandomUniformLike(out) a = Add(half, u) f = Floor(a) v = Mul(out, f) y = MatMul(h, v)",
    "a random slope": "e = RandomUniformLike<low = 0.1, high = 0.3>(h) z = PRelu(h, e) y = MatMul(z, out)",
    "gaussian noise": "e = RandomNormalLike(h) d = Mul(e, half) z = Add(h, d) y = MatMul(z, out)",
    "gaussian dropout": "e = RandomNormalLike(h) f = Add(e, one) z = Mul(h, f) y = MatMul(z, out)",
}


def network(nodes, outputs="float[a, b] y"):
    return make_model(f"m (float[n, 4] x) => ({outputs}) {{ h = MatMul(x, w) {nodes} }}", TENSORS)


def ops_of(model):
    return [node.op_type for node in model.graph]


@pytest.mark.parametrize("nodes", SAMPLING.values(), ids=SAMPLING)
def test_sampling_is_returned_as_it_came_and_measured_without(nodes):
    loaded = Network.from_proto(network(nodes))
    assert ops_of(loaded.returned_model) == ops_of(loaded.upload)
    assert random_outputs(loaded.returned_model) == ["y"]
    assert random_outputs(loaded.inference_model) == []
    assert [notice.code for notice in loaded.notices] == ["sampling_kept"]


@pytest.mark.parametrize("nodes", REGULARISERS.values(), ids=REGULARISERS)
def test_a_regulariser_is_not_returned(nodes):
    loaded = Network.from_proto(network(nodes))
    assert random_outputs(loaded.returned_model) == []
    assert [notice.code for notice in loaded.notices] == ["random_nodes"]


def test_a_trained_policy_samples_around_its_mean_and_has_lost_its_dropout():
    nodes = """u = RandomUniformLike(h) m = Less(u, half) f = Cast<to = 1>(m) kept = Mul(h, f) mean = MatMul(kept, out)
        e = RandomNormalLike(mean) s = Exp(log_std) d = Mul(e, s) action = Add(mean, d)"""
    outcome = fit(network(nodes, "float[n, 4] action, float[n, 4] mean"), {"x": X, "action": X}, loss="mse")
    assert random_outputs(ir.from_proto(outcome.model)) == ["action"]
    action, mean = open_session(outcome.model).run(None, {"x": X})
    tensors = outcome.tensors
    np.testing.assert_allclose(mean, X @ tensors["w"] / 2 @ tensors["out"], atol=1e-5)
    np.testing.assert_allclose((action - mean).std(axis=0), np.exp(tensors["log_std"]), rtol=0.2)
    assert outcome.warnings.keys() >= {"random_nodes", "sampling_kept"}


def test_a_discrete_policy_still_draws_its_action():
    model = network("scores = MatMul(h, out) action = Multinomial(scores)", "float[n, 4] scores, int32[n, 1] action")
    outcome = fit(model, {"x": X, "scores": labels(500, 4)})
    scores, action = open_session(outcome.model).run(None, {"x": X})
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    assert np.mean(action[:, 0] == scores.argmax(axis=1)) == pytest.approx(chances.max(axis=1).mean(), abs=0.12)

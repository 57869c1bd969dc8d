"""A weight that was written twice, once transposed, trains as one."""

import numpy as np
import pytest

from onnxfit.adapters.tied_weights import transposed_copies
from onnxfit.model.network import Network
from tests.support import changed, fit, labels, make_model, normal

TABLE = normal(5, 3)
DATA = {"ids": np.array([0, 4, 2, 2, 1, 3]), "y": labels(6, 5)}
LAYERS = "e = Gather(table, ids) m = MatMul(e, body) h = Tanh(m) y = MatMul(h, val_9)"
ADAMW = {"epochs": 3, "optimizer": {"name": "adamw", "lr": 0.1}}


def language_model(table=TABLE, copy=None):
    tensors = {"table": table, "body": (table.shape[1],) * 2, "val_9": table.T.copy() if copy is None else copy}
    return make_model(f"m (int64[n] ids) => (float[n, {len(table)}] y) {{ {LAYERS} }}", tensors)


def test_both_copies_take_the_steps_of_one_weight(engine):
    text = f"m (int64[n] ids) => (float[n, 5] y) {{ val_9 = Transpose(table) {LAYERS} }}"
    expected = fit(make_model(text, {"table": TABLE, "body": (3, 3)}), DATA, engine, **ADAMW).tensors["table"]
    model = language_model()
    outcome = fit(model, DATA, engine, **ADAMW)
    np.testing.assert_allclose(outcome.tensors["table"], expected, atol=1e-6)
    np.testing.assert_array_equal(outcome.tensors["val_9"], outcome.tensors["table"].T)
    assert [node.op_type for node in outcome.model.graph.node] == [node.op_type for node in model.graph.node]
    assert list(outcome.warnings) == ["weights_tied"]
    assert "'val_9' is the transpose of 'table'" in outcome.warnings["weights_tied"]


@pytest.mark.slow
def test_a_tied_autoencoder_in_16_bits():
    text = """m (float16[n, 5] x) => (float16[n, 5] y) {
        z = Gemm<transB = 1>(x, encoder) h = Tanh(z) y = Gemm<transB = 1>(h, decoder) }"""
    model = make_model(text, {"encoder": np.float16(TABLE.T), "decoder": np.float16(TABLE)})
    outcome = fit(model, {"x": normal(6, 5), "y": normal(6, 5)}, loss="mse")
    assert changed(model, outcome) == {"encoder", "decoder"}
    np.testing.assert_array_equal(outcome.tensors["decoder"], outcome.tensors["encoder"].T)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "moved", "notices"),
    [
        ({"freeze": ["table"]}, {"body", "val_9"}, {"weights_untied"}),
        ({"train_only": ["table"]}, {"table"}, {"weights_untied"}),
        ({"freeze": ["table", "val_9"]}, {"body"}, set()),
        ({"replace_head": True}, {"table", "body", "val_9"}, set()),
    ],
)
def test_the_users_choice_outranks_the_tie(config, moved, notices):
    model = language_model()
    outcome = fit(model, DATA, **config)
    assert changed(model, outcome) == moved
    assert outcome.warnings.keys() & {"weights_tied", "weights_untied"} == notices


SQUARE = normal(5, 5)
ALL_BUT_ONE = normal(6, 5).T.copy()
ALL_BUT_ONE[-1, -1] += 1e-3


@pytest.mark.parametrize(
    ("table", "copy"),
    [
        (np.zeros((5, 3)), None),
        (np.eye(5, 3), None),
        (np.tri(5), None),
        (SQUARE + SQUARE.T, None),
        (SQUARE, SQUARE),
        (normal(6, 5), ALL_BUT_ONE),
    ],
    ids=["zeros", "identity", "triangle", "symmetric", "a clone", "nearly equal"],
)
def test_tensors_that_are_alike_by_chance_are_not_tied(table, copy):
    assert transposed_copies(Network.from_proto(language_model(np.float32(table), copy))) == {}

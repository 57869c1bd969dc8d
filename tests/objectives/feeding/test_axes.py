"""Wherever a model has its rows, it must train and measure like its twin that has them first."""

import io
from functools import cache

import numpy as np
import pytest

from onnxfit.core.rows import Place
from onnxfit.jobs.deployed import open_rows_first
from onnxfit.jobs.plan import Plan
from onnxfit.runtime.sessions import CPU
from tests.objectives.feeding.models import (
    DATA,
    SWAP,
    X,
    Y,
    assert_same_weights,
    attention,
    cross_entropy,
    gru,
    gru_twin,
    logits_of,
    ports_of,
)
from tests.support import (
    LR,
    ONE_STEP,
    fit,
    make_model,
    mlp,
    mlp_data,
    norm_tensors,
    normal,
    numeric_gradient,
    predict,
    refused,
    spec_of,
    stored_plan,
    tensors_of,
)

FLAT = {"flat": [-1, 4]}
GRUS = {
    "time first": (gru("float[s0, s1, 3] x", "float[s0, s1, 4] y"), 1, 1),
    "one row": (gru("float[4, 1, 3] x", "float[4, 1, 4] y"), 1, 1),
    "as many rows as steps": (gru("float[4, 4, 3] x", "float[4, 4, 4] y"), 1, 1),
    "only the input": (gru("float[s0, s1, 3] x", "float[s1, s0, 4] y", after=f"y = {SWAP}(z)"), 1, 0),
    "no batch axis": (
        gru("float[T, 3] x", "float[T, 4] y", "t = Unsqueeze(x, one)", "y = Squeeze(z, one)"),
        None,
        None,
    ),
    "[T*N, V]": (gru("float[s0, s1, 3] x", "float[s2, 4] y", after="y = Reshape(z, flat)", **FLAT), 1, 0),
    "[N*T, V]": (
        gru("float[s0, s1, 3] x", "float[s2, 4] y", after=f"s = {SWAP}(z) y = Reshape(s, flat)", **FLAT),
        1,
        0,
    ),
}


@cache
def trained_twin():
    return fit(gru_twin(), DATA, loss={"name": "cross_entropy", "class_axis": 2})


@pytest.mark.parametrize("form", GRUS)
def test_a_recurrent_model_trains_like_its_twin(form):
    model, x_axis, y_axis = GRUS[form]
    outcome = fit(model, DATA)
    assert outcome.report["data"]["batch_axes"] == {"x": x_axis, "y": y_axis}
    assert outcome.metrics["loss"] == pytest.approx(cross_entropy(logits_of(gru_twin())), rel=1e-5)
    assert_same_weights(outcome, trained_twin())
    assert ports_of(outcome.model) == ports_of(model)


@pytest.mark.parametrize("form", ["time first", "no batch axis"])
@pytest.mark.slow
def test_micro_batches_give_the_same_step(form, engine):
    assert_same_weights(fit(GRUS[form][0], DATA, engine, micro_batch_size=3), trained_twin())


@pytest.mark.parametrize("form", GRUS)
def test_it_is_evaluated_and_predicted_with_its_rows_first(form):
    model = GRUS[form][0]
    expected = logits_of(gru_twin())
    evaluated = fit(model, DATA, task="evaluate", batch_size=3)
    assert evaluated.metrics["loss"] == pytest.approx(cross_entropy(expected), rel=1e-5)
    predicted = fit(model, {"x": X}, task="predict", batch_size=3)
    np.testing.assert_allclose(np.load(io.BytesIO(predicted.files["predictions.npz"]))["y"], expected, atol=1e-6)


@pytest.mark.parametrize("dims", [pytest.param("s0, s1", marks=pytest.mark.slow), "4, 4"])
def test_a_probe_finds_the_axis_where_the_graph_is_silent(dims):
    outcome = fit(attention(dims), DATA)
    twin = fit(attention(dims, "Identity"), DATA, loss={"name": "cross_entropy", "class_axis": 2})
    assert outcome.report["data"]["batch_axes"] == {"x": 1, "y": 1}
    assert twin.report["data"]["batch_axes"] == {"x": 0, "y": 0}
    assert_same_weights(outcome, twin)


def test_a_table_feeds_a_model_without_a_batch_axis():
    model = make_model("m (float[3] x) => (float[2] y) { y = MatMul(x, w) }", {"w": (3, 2)})
    x, y = X[:, 0], np.array([0, 1, 1, 0])
    lines = ["a,b,c,label", *(",".join(map(str, [*row, label])) for row, label in zip(x, y, strict=True))]
    w = tensors_of(model)["w"]
    expected = w - LR * numeric_gradient(lambda w: cross_entropy(x @ w, y), w)
    np.testing.assert_allclose(fit(model, "\n".join(lines).encode()).tensors["w"], expected, atol=1e-6)


@pytest.mark.parametrize("form", ["time first", "no batch axis", "[T*N, V]"])
@pytest.mark.slow
def test_it_gets_a_new_head(form):
    outcome = fit(GRUS[form][0], {"x": X, "y": Y % 3}, replace_head=True)
    x = X[0] if form == "no batch axis" else X.swapaxes(0, 1)
    assert predict(outcome.model, x=x).shape[-1] == 3


@pytest.mark.slow
def test_a_name_that_contradicts_the_graph_is_left_to_the_user():
    model = gru("float[batch, T, 3] x", "float[batch, T, 4] y")
    with refused("ambiguous_batch_axis", "batch_first") as caught:
        fit(model, DATA)
    by_graph, by_name = (fit(model, DATA, **remedy.config) for remedy in caught.value.remedies)
    assert_same_weights(by_graph, trained_twin())
    assert "rows_mixed" in by_name.warnings


@pytest.mark.slow
def test_a_wrong_axis_for_an_output_is_refused_with_the_right_one():
    model = GRUS["time first"][0]
    with refused("invalid_config", "axis 1") as caught:
        fit(model, DATA, data={"batch_axes": {"y": 0}})
    assert_same_weights(fit(model, DATA, **caught.value.remedies[0].config), trained_twin())


@pytest.mark.parametrize("batch_axes", [{"z": 0}, {"x": 3}])
def test_an_axis_that_the_model_lacks_is_refused(batch_axes):
    with refused("invalid_config", "data.batch_axes"):
        fit(gru_twin(), DATA, data={"batch_axes": batch_axes})


def mixing(rows, w=(3, 4)):
    text = f"""m (float[{rows}, 3] x) => (float[{rows}, 4] y) {{
        mean = ReduceMean<axes = [0]>(x) both = Add(x, mean) y = MatMul(both, w)
    }}"""
    return make_model(text, {"w": w})


@pytest.mark.parametrize("w", [(3, 4), np.zeros((3, 4), np.float32)], ids=["random", "zero"])
def test_a_model_that_mixes_rows_trains_on_each_alone(w):
    model = mixing("batch", w)
    x, y = X[:, 0], Y[:, 0]
    outcome = fit(model, {"x": x, "y": y})
    w = tensors_of(model)["w"]
    expected = w - LR * numeric_gradient(lambda w: cross_entropy(2 * x @ w, y), w)
    np.testing.assert_allclose(outcome.tensors["w"], expected, atol=1e-6)
    assert "one row at a time" in outcome.warnings["rows_mixed"]


def test_a_fixed_batch_that_mixes_rows_is_refused():
    data = {"x": X[:, 0], "y": Y[:, 0]}
    with refused("rows_mixed", "2 rows at a time", "'y'"):
        fit(mixing(2), data)
    assert "rows_mixed" in fit(mixing(2), data, task="evaluate").warnings


def test_a_loss_in_the_graph_may_mix_rows():
    text = "m (float[n, 3] x) => (float loss) { z = MatMul(x, w) loss = ReduceMax<keepdims = 0>(z) }"
    model = make_model(text, {"w": (3, 4)})
    outcome = fit(model, {"x": X[:, 0]}, loss="output")
    assert outcome.metrics["loss"] == pytest.approx(predict(model, x=X[:, 0]))
    assert "rows_mixed" not in outcome.warnings


@pytest.mark.slow
def test_an_axis_that_only_a_loss_follows_is_called_a_guess():
    text = "m (float[s0, s1, 3] x) => (float loss) { z = MatMul(x, w) loss = ReduceMax<keepdims = 0>(z) }"
    model = make_model(text, {"w": (3, 4)})
    assert '{"x": 0}' in fit(model, {"x": X}, loss="output").warnings["batch_axis_guessed"]
    assert "batch_axis_guessed" not in fit(model, {"x": X}, loss="output", data={"batch_axes": {"x": 1}}).warnings


def test_a_weight_that_is_repeated_for_each_row_stays_so(engine):
    def model(rows, token):
        text = f"m (float[{rows}, 3] x) => (float[{rows}, 4] y) {{ h = Add(x, token) y = MatMul(h, w) }}"
        return make_model(text, {"w": (3, 4), "token": token})

    data = {"x": X[:, 0], "y": Y[:, 0]}
    twin = fit(model("n", normal(1, 3)), data)
    outcome = fit(model(2, normal(1, 3).repeat(2, 0)), data, engine)
    np.testing.assert_allclose(outcome.tensors["token"], twin.tensors["token"].repeat(2, 0), atol=1e-6)


def convolutional(dims, order, norm="n = Identity(c)"):
    text = f"""m (float[{dims}, 3] x) => (float[rows, 4] y) {{
        t = Transpose<perm = {order}>(x) c = Conv(t, w, w_bias) {norm} r = Relu(n)
        pooled = ReduceMean<axes = [2], keepdims = 0>(r) y = Gemm(pooled, head)
    }}"""
    tensors = {"w": (5, 3, 1), "w_bias": (5,), "head": (5, 4)}
    return make_model(text, tensors | (norm_tensors("bn", 5) if "bn" in norm else {}))


@pytest.mark.slow
def test_batchnorm_is_restored_and_recalibrated_along_the_rows():
    data = {"x": X, "y": Y[:, 0]}
    outcome, twin = fit(convolutional("T, rows", [1, 2, 0]), data), fit(convolutional("rows, T", [0, 2, 1]), data)
    assert "batchnorm_restored" in outcome.warnings
    assert_same_weights(outcome, twin)

    model = convolutional("T, rows", [1, 2, 0], "n = BatchNormalization(c, bn_scale, bn_bias, bn_mean, bn_var)")
    weights = tensors_of(model)
    activations = X @ weights["w"][..., 0].T + weights["w_bias"]
    recalibrated = fit(model, {"x": X}, task="recalibrate", batch_size=3).tensors
    np.testing.assert_allclose(recalibrated["bn_var"], activations.var((0, 1)), rtol=1e-5)


@pytest.mark.parametrize("form", ["time first", "one row", "no batch axis"])
@pytest.mark.slow
def test_frozen_features_are_cached_by_row(form, monkeypatch):
    monkeypatch.setattr("onnxfit.training.feature_cache._LEAST_WORK_A_BYTE", 0)
    outcome = fit(GRUS[form][0], DATA, train_only=["head"])
    assert any("once, as all before it is frozen" in message for message in outcome.messages)
    np.testing.assert_allclose(outcome.tensors["head"], trained_twin().tensors["head"], atol=1e-6)


def test_a_plan_without_a_layout_has_its_rows_first(tmp_path):
    spec = spec_of(tmp_path, mlp(), mlp_data(), ONE_STEP)
    stored = stored_plan(spec).model_dump(mode="json") | {"batching": {"baked_rows": None, "only_rows": None}}
    setup = Plan.read(stored).open(spec)
    batch = setup.training.first(2, ["x"])
    run = open_rows_first(setup.network.inference_model, ["y"], setup.batching, CPU)
    np.testing.assert_allclose(run(batch)["y"], predict(mlp(), **batch), atol=1e-6)


@pytest.mark.parametrize(("place", "subscripts"), [(Place(1, 1), "nab->anb"), (Place(1, 5), "nab->abn")])
def test_a_merged_axis_is_unfolded_and_folded_again(place, subscripts):
    rows_first = normal(3, 2, 5)
    in_model = np.einsum(subscripts, rows_first).reshape(2, 15)
    np.testing.assert_array_equal(place.rows_first(in_model, 3), rows_first)
    np.testing.assert_array_equal(place.as_in_model(rows_first), in_model)

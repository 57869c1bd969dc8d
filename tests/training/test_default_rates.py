"""The rates of a job that names none."""

import math

import numpy as np
import pytest

from onnxfit.config.job import parse_config
from onnxfit.jobs.plan import Plan
from onnxfit.objectives.objective import Objective
from onnxfit.training.rates import choice
from onnxfit.training.rates.evidence import has_alike_rows, is_untrained_layer
from onnxfit.training.rates.search import best_factor
from tests.support import (
    fit,
    labels,
    linear,
    make_model,
    mlp,
    mlp_data,
    norm_tensors,
    normal,
    spec_of,
    stored_plan,
    tensors_of,
)

USUAL = {"batch_size": 32, "shuffle": True, "schedule": "cosine", "validation_split": 0.25}


def drawn(rows, columns, seed=0):
    """As PyTorch starts a layer."""
    return (np.random.default_rng(seed).uniform(-1, 1, (rows, columns)) / math.sqrt(columns)).astype(np.float32)


def learned(rows, columns, seed=0):
    """Training adds a few directions that many rows share."""
    shared = normal(rows, 4, seed=seed) @ normal(4, columns, seed=seed) / math.sqrt(columns) / 4
    return drawn(rows, columns, seed) + shared.astype(np.float32)


def dense(weights, head=learned, width=128, depth=2):
    nodes = [f"z{i} = Gemm<transB = 1>(h{i}, w{i}) h{i + 1} = Relu(z{i})" for i in range(depth)]
    text = f"""m (float[batch, {width}] h0) => (float[batch, 8] y) {{
        {" ".join(nodes)} y = Gemm<transB = 1>(h{depth}, head_w, head_b)
    }}"""
    tensors = {f"w{i}": weights(width, width, i) for i in range(depth)}
    return make_model(text, tensors | {"head_w": head(8, width), "head_b": normal(8, scale=0.01)})


def convolutional(scale=1.0):
    text = """m (float[batch, 32, 16, 16] x) => (float[batch, 8] y) {
        c = Conv(x, w)
        n = BatchNormalization(c, bn_scale, bn_bias, bn_mean, bn_var)
        r = Relu(n)
        p = ReduceMean<axes = [2, 3], keepdims = 0>(r)
        y = Gemm<transB = 1>(p, head_w)
    }"""
    tensors = {"w": learned(64, 288).reshape(64, 32, 3, 3) * np.float32(scale), "head_w": learned(8, 64)}
    return make_model(text, tensors | norm_tensors("bn", 64))


@pytest.fixture
def planned(tmp_path, monkeypatch):
    """Plans by the rule alone, as for a large model."""
    monkeypatch.setattr(choice, "affordable_steps", lambda setup, program: 0)

    def plan(model, feature_scale=1.0, **config):
        shape = [dim.dim_value for dim in model.graph.input[0].type.tensor_type.shape.dim[1:]]
        data = {"x": normal(40, *shape, scale=feature_scale), "y": labels(40, 8)}
        return stored_plan(spec_of(tmp_path, model, data, config))

    return plan


@pytest.mark.parametrize(
    "matrix",
    [
        drawn(300, 700),
        normal(64, 3, 3, 3),
        normal(256, 256) * np.exp(normal(256, 1)),  # with a BatchNormalization folded in
        np.linalg.qr(normal(128, 128))[0],
        np.zeros((16, 16)),
        normal(1, 50),
    ],
)
def test_drawn_rows_are_not_alike(matrix):
    assert not has_alike_rows(matrix)


def test_training_makes_rows_alike():
    text = """m (float[batch, 64] x) => (float[batch, 3] y) {
        h = Gemm<transB = 1>(x, w) r = Relu(h) y = Gemm<transB = 1>(r, v)
    }"""
    model, x = make_model(text, {"w": drawn(64, 64), "v": drawn(3, 64)}), normal(256, 64)
    after = fit(model, {"x": x, "y": x[:, :3].argmax(1)}, epochs=30, optimizer={"lr": 0.01}).tensors
    assert not has_alike_rows(tensors_of(model)["w"])
    assert is_untrained_layer([tensors_of(model)["v"]], [])
    assert has_alike_rows(after["w"])
    assert not is_untrained_layer([after["v"]], [])


def test_a_last_layer_whose_bias_is_still_zero_is_untrained():
    assert is_untrained_layer([normal(2, 768, scale=0.02)], [np.zeros(2)])
    assert not is_untrained_layer([normal(2, 768, scale=0.02)], [normal(2, scale=1e-3)])


def test_pretrained_layers_get_a_lower_rate_and_keep_their_head_at_it(planned):
    pretrained, untrained = planned(dense(learned)), planned(dense(drawn, head=drawn))
    assert pretrained.config.optimizer.lr < untrained.config.optimizer.lr / 2
    assert "look pretrained" in pretrained.data["rate_chosen"]
    assert "look untrained" in untrained.data["rate_chosen"]
    assert pretrained.head == untrained.head == []


@pytest.mark.parametrize(("head", "replace_head"), [(learned, True), (drawn, False)])
def test_an_untrained_head_on_a_pretrained_body_gets_a_higher_rate(head, replace_head, planned):
    plan = planned(dense(learned, head), replace_head=replace_head)
    assert plan.config.optimizer.head_lr > 5 * plan.config.optimizer.lr
    assert plan.head == ["head_w", "head_b"]
    assert f"{plan.config.optimizer.head_lr:g} for the head" in plan.data["rate_chosen"]


@pytest.mark.parametrize(("optimizer", "power"), [("adamw", 1), ("sgd", 2)])
def test_a_heads_rate_makes_up_for_the_scale_of_its_features(optimizer, power, planned):
    config = {"replace_head": True, "freeze": ["*"], "optimizer": optimizer}
    small, large = (planned(dense(learned), scale, **config).config.optimizer.lr for scale in (100, 1000))
    assert small / large == pytest.approx(10**power)


@pytest.mark.parametrize(("replace_head", "ratio"), [(True, 10), (False, 1)])
def test_an_objective_may_change_the_rate(replace_head, ratio, planned, monkeypatch):
    usual = planned(convolutional(0.5), replace_head=replace_head).config.optimizer.lr
    monkeypatch.setattr(Objective, "rate_factor", lambda self, has_new_head: 10 if has_new_head else 1)
    assert planned(convolutional(0.5), replace_head=replace_head).config.optimizer.lr == pytest.approx(ratio * usual)


@pytest.mark.parametrize(
    ("config", "first"),
    [
        ({}, 0.5),
        ({"epochs": 100}, 0.75),
        ({"epochs": 1000}, 0.9),
        ({"replace_head": False}, 0.9),
        ({"optimizer": {"lr": 1e-4}}, 0.9),
        ({"optimizer": {"betas": [0.9, 0.999]}}, 0.9),
    ],
)
def test_a_short_job_with_a_new_head_gets_less_momentum_unless_it_is_told(config, first, planned):
    plan = planned(dense(learned), **{"replace_head": True} | config)
    assert plan.config.optimizer.betas == (first, 0.999)
    assert ("first beta" in plan.data.get("rate_chosen", "")) == (first != 0.9)


def test_a_convolutions_rate_follows_its_weights_and_its_normalisation(planned):
    rate = planned(convolutional()).config.optimizer.lr
    assert planned(convolutional(scale=0.1)).config.optimizer.lr == pytest.approx(rate / 10)
    assert planned(convolutional(), batchnorm={"mode": "frozen"}).config.optimizer.lr < rate / 3


def test_a_given_rate_of_the_head_stays(planned):
    plan = planned(dense(learned), replace_head=True, optimizer={"head_lr": 0.123})
    assert plan.config.optimizer.head_lr == 0.123
    assert plan.config.optimizer.lr == planned(dense(learned)).config.optimizer.lr


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1, 1), (1e4, 1e4), (1, 1e3)])
def test_a_small_model_fits_whatever_the_scale_of_its_data(optimizer, x_scale, y_scale):
    x = normal(400, 4)
    data = {"x": x * x_scale, "y": x @ normal(4, 3, seed=9) * y_scale}
    outcome = fit(linear(), data, optimizer={"name": optimizer, "weight_decay": 0}, epochs=10, **USUAL)
    assert outcome.metrics["val_loss"] < 0.01 * data["y"].var()


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_fitted_model_on_unscaled_features_is_not_wrecked(optimizer):
    scales = np.array([1, 1e2, 1e4, 1e5], np.float32)
    x, w = normal(400, 4) * scales, normal(4, 3) / scales[:, None]
    model = make_model("m (float[batch, 4] x) => (float[batch, 3] y) { y = MatMul(x, w) }", {"w": w})
    outcome = fit(model, {"x": x, "y": x @ w + normal(400, 3, scale=0.1)}, optimizer=optimizer, epochs=3, **USUAL)
    assert outcome.metrics["val_loss"] < 1.1 * outcome.baseline["val_loss"]


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_a_model_that_is_right_already_gets_no_higher_rate(optimizer, tmp_path, monkeypatch):
    """Its loss would fall with any rate that makes its weights grow."""
    y = labels(200, 3)
    data = {"x": np.eye(4, dtype=np.float32)[y] + normal(200, 4, scale=0.05), "y": y}
    model = make_model("m (float[n, 4] x) => (float[n, 3] y) { y = MatMul(x, w) }", {"w": 5 * np.eye(4, 3, dtype="f4")})
    spec = spec_of(tmp_path, model, data, {"optimizer": optimizer})
    tried = stored_plan(spec)
    monkeypatch.setattr(choice, "affordable_steps", lambda setup, program: 0)
    assert "trial" in tried.data["rate_chosen"]
    assert tried.config.optimizer.lr == stored_plan(spec).config.optimizer.lr


def test_the_job_runs_at_the_rate_that_it_shows_and_logs_why():
    chosen = fit(mlp(), mlp_data(80), optimizer="adamw", epochs=3)
    rate = chosen.report["config"]["optimizer"]["lr"]
    assert any(message.startswith(f"Chose a learning rate of {rate:g}. It comes from") for message in chosen.messages)
    assert chosen.files["model.onnx"] == fit(mlp(), mlp_data(80), optimizer={"lr": rate}, epochs=3).files["model.onnx"]


def test_a_large_job_gets_no_trial(tmp_path):
    data = {"x": normal(256, 512), "y": labels(256, 8)}
    plan = stored_plan(spec_of(tmp_path, dense(drawn, drawn, width=512), data, {"batch_size": 200}))
    assert "trial" not in plan.data["rate_chosen"]


def test_a_few_rows_cannot_raise_the_rate(tmp_path, monkeypatch):
    spec = spec_of(tmp_path, dense(learned, width=64), {"x": normal(24, 64), "y": labels(24, 8)}, {})
    tried = stored_plan(spec)
    monkeypatch.setattr(choice, "affordable_steps", lambda setup, program: 0)
    assert "trial" in tried.data["rate_chosen"]
    assert tried.config.optimizer.lr == stored_plan(spec).config.optimizer.lr


def test_validation_rows_have_no_say(tmp_path):
    data = mlp_data(200)
    plans = [stored_plan(spec_of(tmp_path, mlp(), data, {}, data | {"y": y})) for y in (data["y"], labels(200, 3))]
    assert plans[0].data["rate_chosen"] == plans[1].data["rate_chosen"]


def test_resuming_changes_no_rate(planned):
    plan = planned(dense(learned), replace_head=True)
    assert plan.resumed(parse_config({"epochs": 1000})).config.optimizer == plan.config.optimizer


def test_a_plan_from_before_the_heads_rate_has_one_rate(planned):
    stored = planned(dense(learned), replace_head=True, optimizer={"lr": 0.001}).record()["plan"]
    del stored["head"], stored["config"]["optimizer"]["head_lr"]
    assert Plan.read(stored).config.optimizer.rates == (0.001, 0.001)


@pytest.mark.parametrize("best", [1e-9, 0.01, 1, 10**2.5])
def test_the_search_finds_the_best_rung(best):
    found = best_factor(lambda factor: math.inf if factor > 20 * best else 1 + math.log10(factor / best) ** 2)
    assert found == pytest.approx(best)


def test_the_search_keeps_the_guess_where_losses_tie_and_gives_up_where_they_have_no_floor():
    assert best_factor(lambda factor: 1 + 1e-3 / (1 + factor)) == 1
    assert best_factor(lambda factor: -factor) is None
    assert best_factor(lambda factor: math.inf) is None

"""`optimizer.head_lr` against PyTorch's parameter groups, stated in NumPy."""

import io
import json
import zipfile

import numpy as np
import pytest

from onnxfit.core.progress import Cancelled
from onnxfit.training.loop import Diverged
from tests.support import Outcome, changed, fit, labels, make_model, normal, spec_of, stored_plan, tensors_of

X, Y = normal(8, 4), normal(8, 3)
DATA = {"x": X, "y": Y}
HEAD = {"head_w", "head_b"}
SGD = {"name": "sgd", "weight_decay": 0.1, "momentum": 0.9}
ADAMW = {"name": "adamw", "weight_decay": 0.5, "betas": [0.5, 0.8], "eps": 0.1}
RATES = {"lr": 0.01, "head_lr": 0.1}
SCHEDULE = {"epochs": 6, "schedule": {"name": "linear", "warmup_steps": 2}}
SHARES = [0.5, 1, 1, 0.75, 0.5, 0.25]


def two_layers():
    text = """m (float[batch, 4] x) => (float[batch, 3] y) {
        h = MatMul(x, body_w)
        a = Tanh(h)
        z = MatMul(a, head_w)
        y = Add(z, head_b)
    }"""
    return make_model(text, {"body_w": (4, 5), "head_w": (5, 3), "head_b": (3,)})


def reference(name, weight_decay, momentum=0.0, betas=None, eps=None):
    p = {key: value.astype(float) for key, value in tensors_of(two_layers()).items()}
    m, v = dict.fromkeys(p, 0), dict.fromkeys(p, 0)
    for t, share in enumerate(SHARES, start=1):
        a = np.tanh(X @ p["body_w"])
        dy = 2 * (a @ p["head_w"] + p["head_b"] - Y) / Y.size
        gradients = {"body_w": X.T @ (dy @ p["head_w"].T * (1 - a * a)), "head_w": a.T @ dy, "head_b": dy.sum(0)}
        for key, g in gradients.items():
            lr = share * RATES["head_lr" if key in HEAD else "lr"]
            if name == "sgd":
                m[key] = momentum * m[key] + g + weight_decay * p[key]
                p[key] = p[key] - lr * m[key]
            else:
                m[key] = betas[0] * m[key] + (1 - betas[0]) * g
                v[key] = betas[1] * v[key] + (1 - betas[1]) * g * g
                step = m[key] / (1 - betas[0] ** t) / (np.sqrt(v[key] / (1 - betas[1] ** t)) + eps)
                p[key] = p[key] * (1 - lr * weight_decay) - lr * step
    return p


def assert_follows(outcome, optimizer):
    for name, expected in reference(**optimizer).items():
        np.testing.assert_allclose(outcome.tensors[name], expected, atol=5e-6, err_msg=name)


@pytest.mark.parametrize("micro_batch_size", [None, 3])
@pytest.mark.parametrize("optimizer", [SGD, ADAMW])
def test_the_head_is_a_parameter_group_of_its_own(optimizer, micro_batch_size, engine):
    outcome = fit(
        two_layers(), DATA, engine, optimizer=optimizer | RATES, micro_batch_size=micro_batch_size, **SCHEDULE
    )
    assert_follows(outcome, optimizer)
    assert [point["lr"] for point in outcome.points] == pytest.approx([share * RATES["lr"] for share in SHARES])


def test_a_resumed_job_keeps_both_rates(engine):
    class Stopping(Outcome):
        def check_cancelled(self):
            if len(self.points) == 3:
                raise Cancelled

    config = {"optimizer": ADAMW | RATES} | SCHEDULE
    with pytest.raises(Cancelled):
        fit(two_layers(), DATA, engine, outcome=(stopped := Stopping()), **config)
    resumed = fit(two_layers(), DATA, engine, resume=stopped, **config)
    assert len(resumed.points) == 3
    assert_follows(resumed, ADAMW)


def test_only_a_new_head_moves_if_the_rest_has_a_rate_of_zero():
    data = {"x": X, "y": labels(8, 2)}
    started = fit(two_layers(), data, replace_head=True, optimizer={"lr": 0})
    outcome = fit(two_layers(), data, replace_head=True, optimizer={"lr": 0, "head_lr": 0.1})
    assert changed(started.model, outcome) == HEAD


def test_a_head_without_a_rate_of_its_own_follows_the_given_one(tmp_path):
    config = {"replace_head": True, "optimizer": {"lr": 0.02}}
    plan = stored_plan(spec_of(tmp_path, two_layers(), {"x": X, "y": labels(8, 2)}, config))
    assert (plan.config.optimizer.lr, plan.config.optimizer.head_lr, plan.head) == (0.02, 0.02, [])
    assert "rate_chosen" not in plan.data


def test_a_rate_for_a_frozen_head_is_called_unused():
    assert "head_lr_unused" in fit(two_layers(), DATA, freeze=["head_*"], optimizer=RATES).warnings


def test_the_bundle_says_that_it_has_one_rate():
    bundle = zipfile.ZipFile(io.BytesIO(fit(two_layers(), DATA, optimizer=RATES).files["ondevice.zip"]))
    manifest = json.loads(bundle.read("manifest.json"))
    assert manifest["learning_rate"] == 0.01
    assert manifest["head"] == {"parameters": ["head_w", "head_b"], "trained_at": 0.1, "rate_applied": False}


def test_the_remedy_cures_a_head_that_diverged():
    optimizer = {"name": "sgd", "lr": 0.01, "head_lr": 4}
    with pytest.raises(Diverged) as caught:
        fit(two_layers(), DATA, optimizer=optimizer, epochs=100)
    cured = fit(two_layers(), DATA, optimizer=optimizer | caught.value.remedies[0].config["optimizer"], epochs=100)
    assert cured.points[-1]["loss"] < cured.points[0]["loss"]

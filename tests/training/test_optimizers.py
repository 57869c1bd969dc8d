"""Several steps against PyTorch's documented algorithms, stated in NumPy."""

import numpy as np
import pytest

from tests.support import fit, linear, normal, tensors_of

X, Y = normal(8, 4), normal(8, 3, scale=3)


def reference(rates, name, weight_decay, momentum=0.0, betas=None, eps=None, clip=None):
    p = np.vstack(list(tensors_of(linear()).values())).astype(float)
    x, m, v = np.hstack([X, np.ones((8, 1))]), 0, 0
    for t, lr in enumerate(rates, start=1):
        g = 2 * x.T @ (x @ p - Y) / Y.size
        if clip:
            g *= min(1, clip / (np.linalg.norm(g) + 1e-6))
        if name == "sgd":
            m = momentum * m + g + weight_decay * p
            p = p - lr * m
        else:
            m, v = betas[0] * m + (1 - betas[0]) * g, betas[1] * v + (1 - betas[1]) * g * g
            p = p * (1 - lr * weight_decay) - lr * m / (1 - betas[0] ** t) / (np.sqrt(v / (1 - betas[1] ** t)) + eps)
    return p


@pytest.mark.parametrize("clip", [None, 1.5])
@pytest.mark.parametrize(
    "optimizer",
    [
        {"name": "sgd", "weight_decay": 0},
        {"name": "sgd", "weight_decay": 0.1, "momentum": 0.9},
        {"name": "adamw", "weight_decay": 0.01, "betas": [0.9, 0.999], "eps": 1e-8},
        {"name": "adamw", "weight_decay": 0.5, "betas": [0.5, 0.8], "eps": 0.1},
    ],
)
def test_steps_follow_pytorchs_formulas(optimizer, clip, engine):
    config = {"optimizer": optimizer | {"lr": 0.1}, "clip_grad_norm": clip, "schedule": "linear", "epochs": 10}
    after = fit(linear(), {"x": X, "y": Y}, engine, **config).tensors
    expected = reference(np.linspace(0.1, 0.01, 10), clip=clip, **optimizer)
    np.testing.assert_allclose(np.vstack(list(after.values())), expected, atol=5e-6)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"name": "constant"}, [1, 1, 1, 1]),
        ({"name": "cosine"}, [1, 0.853553, 0.5, 0.146447]),
        ({"name": "linear", "warmup_steps": 2}, [0.5, 1, 1, 0.5]),
        ({"name": "cosine", "warmup_steps": 8}, [0.125, 0.25, 0.375, 0.5]),
    ],
)
def test_schedules(schedule, expected):
    points = fit(linear(), {"x": X, "y": Y}, epochs=2, batch_size=4, schedule=schedule).points
    assert [point["lr"] / 0.1 for point in points] == pytest.approx(expected, rel=1e-5)

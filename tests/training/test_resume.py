"""A job that is stopped at any point, and goes on from what it saved, ends as one that was never stopped."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest

from onnxfit.core.progress import Cancelled
from tests.conftest import ENGINES
from tests.data import test_images as images
from tests.support import Outcome, fit, make_model, mlp, mlp_data

COMMON = {"epochs": 4, "batch_size": 6, "shuffle": True, "validation_split": 0.25, "schedule": "cosine"}
FOLDED = "m (float[n, 3, 6, 8] x) => (float[n, 3] y) { c = Conv(x, w) r = Relu(c) f = Flatten(r) y = Gemm(f, v) }"
JOBS = {
    "AdamW and dropout": (mlp(), mlp_data(), {"optimizer": {"lr": 0.01}}),
    "momentum and early stopping": (
        mlp(),
        mlp_data(),
        {"optimizer": {"name": "sgd", "lr": 3, "momentum": 0.9}, "early_stopping": {"patience": 1}, "epochs": 9},
    ),
    "restored layers and augmentation": (
        make_model(FOLDED, {"w": (2, 3, 3, 3), "v": (48, 3)}),
        images.SAME["zip"],
        {"batchnorm": {"restore_folded": True, "recalibrate_after": True}, "data": {"augment": True}, "epochs": 2},
    ),
}


@dataclass
class Stopped(Outcome):
    chances: int = 0
    error: type = Cancelled

    def check_cancelled(self):
        self.chances -= 1
        if self.chances < 0:
            raise self.error


def stopped_after(chances, error, model, data, engine, config, plan=None):
    outcome = Stopped(plan=plan, chances=chances, error=error)
    with suppress(error):
        fit(model, data, engine, outcome=outcome, **config)
    return outcome


@pytest.mark.parametrize("error", [Cancelled, KeyboardInterrupt], ids=["cancelled", "crashed"])
@pytest.mark.parametrize(("model", "data", "config"), JOBS.values(), ids=JOBS)
def test_bit_for_bit_from_every_point(model, data, config, error):
    config = COMMON | config | {"checkpoint_seconds": 0}
    whole = stopped_after(1000, error, model, data, ENGINES[0], config)
    for chances in range(1000 - whole.chances):
        first = stopped_after(chances, error, model, data, ENGINES[0], config, whole.plan)
        second = fit(model, data, ENGINES[0], resume=first, outcome=Outcome(plan=whole.plan), **config)
        for name in ("model.onnx", "checkpoint", "report.json"):
            assert second.files[name] == whole.files[name], (chances, name)
        assert list({point["step"]: point for point in first.points + second.points}.values()) == whole.points
        assert len(first.points) + len(second.points) <= len(whole.points) + 1


@pytest.mark.ondevice
@pytest.mark.parametrize("engines", [("ondevice", "portable"), ("portable", "ondevice")])
@pytest.mark.parametrize("name", list(JOBS)[:2])
def test_on_the_other_engine(name, engines):
    model, data, config = JOBS[name]
    first = stopped_after(6, Cancelled, model, data, engines[0], COMMON | config)
    second, whole = fit(model, data, engines[1], resume=first, **COMMON | config), fit(model, data, **COMMON | config)
    assert second.points[0]["step"] == first.state.step + 1 > 1
    np.testing.assert_allclose(second.tensors["body_w"], whole.tensors["body_w"], atol=1e-4)


def test_more_epochs_renew_the_patience_and_the_schedule():
    model, data, config = JOBS["momentum and early stopping"]
    first = fit(model, data, **COMMON | config)
    assert len(first.report["epochs"]) < 9
    step = fit(model, data, resume=first, **COMMON | config | {"epochs": 20}).points[0]
    assert step["lr"] == pytest.approx(1.5 * (1 + np.cos(np.pi * len(first.points) / 60)))

"""A job is decided once. A later release that would guess otherwise runs it as it was planned."""

from dataclasses import replace

import numpy as np
import pytest

from onnxfit.core.errors import Fault, Problem
from onnxfit.engines.checkpoint import read_checkpoint
from onnxfit.jobs import train
from onnxfit.jobs.kinds import plan_job, run_job
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.run import Run
from onnxfit.training.resume import LAST
from tests.support import (
    ONE_STEP,
    ONE_THREAD,
    Outcome,
    fit,
    make_model,
    mlp,
    mlp_data,
    normal,
    spec_of,
    stored_plan,
    tensors_of,
)

TABLE = "\n".join(
    ["id;a;b;c;d;e;f;kind", *(f"{row};{';'.join(map(str, x))};{'xyz'[row % 3]}" for row, x in enumerate(normal(30, 6)))]
).encode()
CONFIG = {"epochs": 2, "batch_size": 8, "validation_split": 0.2, "replace_head": True, "freeze": ["body*"]}
GUESSES = [
    "onnxfit.data.formats.read_dataset",
    "onnxfit.data.preparation.choose_preparation",
    "onnxfit.objectives.supervised.objective.bind",
    "onnxfit.objectives.supervised.objective.plan_augmentation",
    "onnxfit.jobs.train_plan.select_trained",
    "onnxfit.jobs.train_plan.find_folded",
    "onnxfit.jobs.planning.updating_layers",
    "onnxfit.jobs.planning.choose_passes",
    "onnxfit.objectives.probing.fit_batch",
    "onnxfit.model.batchnorm.repair.role_of",
]


def run(plan, spec, folder):
    outcome = Outcome()
    run_job(Run(plan, spec, "portable", ONE_THREAD, outcome, folder))
    return outcome


def test_a_worker_guesses_nothing(tmp_path, monkeypatch):
    expected = fit(mlp(), TABLE, **CONFIG)
    spec = spec_of(tmp_path, mlp(), TABLE, ONE_STEP | CONFIG)
    plan = stored_plan(spec)
    for name in GUESSES:
        monkeypatch.setattr(name, None)
    assert run(plan, spec, tmp_path).files["model.onnx"] == expected.files["model.onnx"]


def test_the_plan_and_not_the_config_says_what_the_job_does(tmp_path):
    spec = spec_of(tmp_path, mlp(), TABLE, ONE_STEP | CONFIG)
    plan = stored_plan(spec)
    data = spec.config.data.model_copy(update={"divide_by": 9, "target": "a"})
    other = spec.config.model_copy(update={"data": data, "loss": "mse", "seed": 5, "epochs": 3})
    resumed = plan.resumed(other)
    assert resumed.config == plan.config.model_copy(update={"epochs": 3})
    outcome = run(resumed, replace(spec, config=other), tmp_path)
    assert outcome.files["model.onnx"] == fit(mlp(), TABLE, **CONFIG | {"epochs": 3}).files["model.onnx"]


def test_other_rows_than_were_planned_stop_the_job(tmp_path):
    plan = stored_plan(spec_of(tmp_path, mlp(), mlp_data(24), ONE_STEP))
    with pytest.raises(Fault, match="other rows"):
        run(plan, spec_of(tmp_path, mlp(), mlp_data(23), ONE_STEP), tmp_path)


def test_a_newer_plan_is_not_misread():
    with pytest.raises(Fault, match="newer onnxfit"):
        Plan.read({"format": 2, "anything": []})


def test_the_last_state_is_saved_before_the_artifacts_are_made(engine, monkeypatch):
    def run_out_of_memory(*arguments):
        raise MemoryError

    first = Outcome()
    with monkeypatch.context() as patch, pytest.raises(Problem, match="not enough memory"):  # noqa: PT012
        patch.setattr(train, "write_results", run_out_of_memory)
        fit(mlp(), mlp_data(), engine, outcome=first, epochs=3)
    second = fit(mlp(), mlp_data(), engine, resume=first, epochs=3)
    assert (first.state.step, second.points) == (3, [])
    assert second.files["model.onnx"] == fit(mlp(), mlp_data(), engine, epochs=3).files["model.onnx"]


def test_frozen_weights_are_in_the_users_checkpoint_but_not_in_the_state(engine, tmp_path):
    outcome = fit(mlp(), mlp_data(), engine, train_only=["head*"], dropout=False)
    (tmp_path / "last").write_bytes(outcome.for_resuming[LAST])
    assert read_checkpoint(tmp_path / "last").tensors.keys() == {"head_w", "head_b"}
    np.testing.assert_array_equal(outcome.state.untrained["body_w"], tensors_of(mlp())["body_w"])


def test_a_job_without_a_stored_plan_goes_on_with_what_its_checkpoint_trains(tmp_path):
    """A release without plans trained a weight and its transposed copy apart, and took `pe` for a constant."""
    text = "m (float[n, 4] x) => (float[n, 4] y) { h = MatMul(x, w) p = Add(h, pe) y = MatMul(p, copy) }"
    model = make_model(text, {"w": normal(4, 8), "copy": normal(4, 8).T.copy(), "pe": (8,)})
    spec = spec_of(tmp_path, model, {"x": normal(6, 4), "y": normal(6, 4)}, ONE_STEP)
    assert plan_job(spec).trained == ["w", "pe"]
    earlier = plan_job(replace(spec, trained_before=["w", "copy"]))
    assert (earlier.trained, earlier.adapters) == (["w", "copy"], [])

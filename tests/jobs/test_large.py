"""Models and states past 2 GiB, with both limits lowered to a few kilobytes."""

import io
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxfit.core.progress import Cancelled
from onnxfit.core.uploads import ModelFiles
from onnxfit.engines import checkpoint
from onnxfit.jobs.kinds import plan_job, run_job
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.run import Run
from onnxfit.model import sizes
from onnxfit.model.load import load
from tests.support import (
    ONE_STEP,
    ONE_THREAD,
    Outcome,
    changed,
    fit,
    labels,
    make_model,
    mlp,
    mlp_data,
    normal,
    predict,
    refused,
    spec_of,
    stored_plan,
)
from tests.training.test_resume import stopped_after

DATA = {"x": normal(12, 40), "y": labels(12, 3)}
ADAMW = {"optimizer": {"name": "adamw", "lr": 0.01}, "batch_size": 4, "epochs": 2}
WEIGHT_BYTES = 4 * (40 * 41 + 41 * 39 + 39 * 3)


def wide():
    """One large weight is an initializer and the other a Constant. Neither fills its alignment."""
    text = "m (float[n, 40] x) => (float[n, 3] y) { a = MatMul(x, u) b = Tanh(a) c = MatMul(b, v) y = MatMul(c, w) }"
    model = make_model(text, {"u": (40, 41), "w": (39, 3)})
    value = onnx.numpy_helper.from_array(normal(41, 39, scale=0.1), "v")
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["v"], value=value))
    return model


def run_with_sidecar(folder, upload=None, **config):
    """Return the job's outcome, and its model's files in `folder`."""
    for name in ("upload", "job"):
        (folder / name).mkdir(parents=True)
    spec = spec_of(folder / "upload", wide(), DATA, ONE_STEP | config)
    if upload is None:
        upload = ModelFiles(spec.model.model, folder / "upload/weights")
        onnx.save(wide(), upload.model, save_as_external_data=True, location="weights", convert_attribute=True)
    spec, outcome = replace(spec, model=upload), Outcome()
    run_job(Run(stored_plan(spec), spec, "portable", ONE_THREAD, outcome, folder / "job"))
    for name, content in outcome.files.items():
        (folder / name).write_bytes(content)
    return outcome, ModelFiles(folder / "model.onnx", folder / "model.onnx.data")


@pytest.fixture
def small_files(monkeypatch):
    return lambda: monkeypatch.setattr(sizes, "MAX_FILE_BYTES", 4000)


def test_a_result_has_a_sidecar_only_past_the_limit_and_runs_in_the_runtime(tmp_path, small_files):
    one_file, _ = run_with_sidecar(tmp_path / "small")
    assert "model.onnx.data" not in one_file.files
    small_files()
    outcome, result = run_with_sidecar(tmp_path / "large")
    assert outcome.warnings == one_file.warnings
    renamed = result.model.rename(result.model.with_name("mine.onnx"))
    onnx.checker.check_model(renamed, full_check=True)
    (y,) = onnxruntime.InferenceSession(renamed).run(None, {"x": DATA["x"]})
    np.testing.assert_allclose(y, predict(one_file.model, x=DATA["x"]), atol=1e-5)


def test_such_a_result_is_a_model_again_but_not_with_another_results_sidecar(tmp_path, small_files):
    small_files()
    first, result = run_with_sidecar(tmp_path / "first")
    second, other = run_with_sidecar(tmp_path / "second", result)
    assert second.baseline["loss"] == pytest.approx(first.report["metrics"]["after"]["loss"])
    evaluation, _ = run_with_sidecar(tmp_path / "evaluate", result, task="evaluate")
    assert evaluation.metrics["loss"] == pytest.approx(second.baseline["loss"], rel=1e-5)
    with refused("invalid_model_data", "checksum"):
        load(replace(result, sidecar=other.sidecar))


def test_one_file_past_the_limit_is_refused_with_the_way_to_split_it(small_files):
    small_files()
    with refused("model_too_large", "save_as_external_data"):
        fit(wide(), DATA)


def test_frozen_weights_leave_the_checkpoint_only_where_they_would_not_fit(engine, monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_BYTES", WEIGHT_BYTES)
    whole = fit(wide(), DATA, engine, train_only=["w"])
    assert set(whole.state.tensors) == {"u", "v", "w"}
    assert "ondevice.zip" in whole.files

    monkeypatch.setattr(checkpoint, "MAX_BYTES", WEIGHT_BYTES - 1)
    lean = fit(wide(), DATA, engine, train_only=["w"])
    assert set(lean.state.tensors) == {"w"}
    assert set(lean.files) == set(whole.files) - {"ondevice.zip"}
    assert lean.files["model.onnx"] == whole.files["model.onnx"]
    assert any("no ondevice.zip" in message for message in lean.messages)


def test_a_lora_job_keeps_only_what_it_trains_whatever_its_size():
    outcome = fit(wide(), DATA, lora={"rank": 2, "targets": ["u"]})
    assert {name: x.shape for name, x in outcome.state.tensors.items()} == {
        "u.lora_A.weight": (2, 40),
        "u.lora_B.weight": (41, 2),
    }
    assert "ondevice.zip" not in outcome.files
    assert any("no ondevice.zip" in message for message in outcome.messages)


def test_a_recalibration_keeps_only_its_statistics_then(monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_BYTES", 100)
    assert set(fit(mlp(), mlp_data(), task="recalibrate").state.tensors) == {"bn_mean", "bn_var"}


def test_a_state_past_the_limit_is_an_archive_that_resumes_bit_for_bit(engine, monkeypatch):
    config = ADAMW | {"validation_split": 0.25, "early_stopping": {"patience": 5}, "epochs": 3}
    usual = fit(wide(), DATA, engine, **config)
    monkeypatch.setattr(checkpoint, "MAX_BYTES", 2 * WEIGHT_BYTES)
    stopped = stopped_after(6, Cancelled, wide(), DATA, engine, config)
    assert set(stopped.files) == {"checkpoint.npz"}
    resumed = fit(wide(), DATA, engine, resume=stopped, **config)
    assert resumed.points[0]["step"] > 1
    assert resumed.files["model.onnx"] == usual.files["model.onnx"]

    archive, state = np.load(io.BytesIO(resumed.files["checkpoint.npz"])), usual.state
    assert archive["step"] == state.step
    np.testing.assert_array_equal(archive["trained/u"], state.trained["u"])
    np.testing.assert_array_equal(archive["untrained/onnxfit/momentum1/u"], state.untrained["onnxfit/momentum1/u"])


def test_trained_weights_past_the_limit_need_the_portable_engine(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_BYTES", WEIGHT_BYTES)
    assert plan_job(spec_of(tmp_path, wide(), DATA, ADAMW)).config.engine == "auto"
    monkeypatch.setattr(checkpoint, "MAX_BYTES", WEIGHT_BYTES - 1)
    assert plan_job(spec_of(tmp_path, wide(), DATA, ADAMW)).config.engine == "portable"
    with refused("model_too_large", "portable") as caught:
        plan_job(spec_of(tmp_path, wide(), DATA, ADAMW | {"engine": "ondevice"}))
    (remedy,) = caught.value.remedies
    spec = spec_of(tmp_path, wide(), DATA, ADAMW | {"engine": "ondevice"} | remedy.config)
    assert changed(wide(), fit(wide(), DATA, plan_job(spec).config.engine, **ADAMW)) == {"u", "v", "w"}
    with refused("model_too_large", "portable"):  # as when it is resumed there
        fit(wide(), DATA, "ondevice", **ADAMW)


def test_an_earlier_plan_keeps_its_whole_checkpoint(tmp_path):
    stored = plan_job(spec_of(tmp_path, wide(), DATA, ONE_STEP)).record()["plan"]
    del stored["checkpoint"]
    assert Plan.read(stored).checkpoint == "whole"

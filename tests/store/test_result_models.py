"""A job's model, with its sidecar and the verdicts on it, while the job goes on and after it is gone."""

import json

import onnx
import pytest

from onnxfit.core.errors import Conflict, Fault, Notice
from onnxfit.store import jobs, result_models, uploads
from onnxfit.store.attempts import AttemptWriter
from onnxfit.store.records import Job
from onnxfit.store.staging import Staged
from tests.store.conftest import start
from tests.support import fit, mlp, mlp_data
from workers.checks import inspect_model
from workers.training import Recorder


def test_a_kept_model_has_its_sidecar_after_the_job_is_deleted(store, add_job, tmp_path):
    job, writer = add_job(), AttemptWriter(store, start(store))
    onnx.save(mlp(), tmp_path / "model.onnx", save_as_external_data=True, location="model.onnx.data", size_threshold=0)
    writer.save({name: Staged.of(tmp_path / name) for name in ("model.onnx", "model.onnx.data")}, 4)
    writer.finish("succeeded")
    model = result_models.add_result_model(store, job.id, result_models.result_files(store, job.id), {})
    jobs.delete_job(store, job.id)
    assert [file["role"] for file in model.report["files"]] == ["model", "model_data"]
    assert inspect_model(uploads.model_files(store, model.id, tmp_path))["trainable"]


def test_a_result_that_is_replaced_or_damaged_is_not_kept(store, add_job, staged):
    job, writer = add_job(), AttemptWriter(store, start(store))
    writer.save({"model.onnx": staged(b"old")}, 2)
    files = result_models.result_files(store, job.id)
    writer.save({"model.onnx": (new := staged(b"new"))}, 4)
    with pytest.raises(Conflict, match="newer model"):
        result_models.add_result_model(store, job.id, files, {})
    store.files.local(new.sha256).write_bytes(b"now")
    with pytest.raises(Fault, match="checksum"):
        result_models.result_files(store, job.id)


def test_an_earlier_model_keeps_its_verdicts_until_it_is_replaced(store, add_job, tmp_path):
    job, writer = add_job(), AttemptWriter(store, start(store))
    writer.judge([{"code": "old", "detail": "About the old model.", "about": "result"}])
    recorder = Recorder(writer, has_model=True)
    recorder.judged([Notice("new", "About the new model.", about="result")])
    assert [warning["code"] for warning in store.get(Job, job.id).warnings] == ["old"]

    made = fit(mlp(), mlp_data()).files
    for name, content in made.items():
        (tmp_path / name).write_bytes(content)
    recorder.save({name: tmp_path / name for name in made}, 1)
    job = store.get(Job, job.id)
    assert [warning["code"] for warning in job.warnings] == ["new"]
    assert job.result["metrics"] == {"loss": json.loads(made["report.json"])["epochs"][0]["loss"]}

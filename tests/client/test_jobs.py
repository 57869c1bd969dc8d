import hashlib
import pickle

import httpx
import numpy as np
import onnx
import pytest

import onnxfit
from app import schemas
from onnxfit import Client, ClientError, JobError
from onnxfit.client import Job, results
from tests.processes import ENDLESS, until
from tests.shared_service import API_KEY
from tests.stored_metrics import AFTER, INVENTED, invent_metrics
from tests.support import mlp, mlp_data, predict


def test_a_job_has_metrics_events_and_verified_files(client, trained, tmp_path):
    assert [point.step for point in client.metrics(trained, after=1)] == [2, 3]
    assert client.events(trained.id)[-1].message == "Succeeded."
    assert trained.id in [job.id for job in client.jobs(status="succeeded")]
    told = []
    files = client.download(trained, tmp_path / "new/folder", on_download=lambda *sizes: told.append(sizes))
    artifacts = client.artifacts(trained)
    assert {n: hashlib.sha256(p.read_bytes()).hexdigest() for n, p in files.items()} == {
        artifact.name: artifact.sha256 for artifact in artifacts
    }
    assert told[-1] == (sum(artifact.size for artifact in artifacts),) * 2
    assert set((tmp_path / "new/folder").iterdir()) == set(files.values())


def test_a_download_replaces_nothing_unless_told_to(client, trained, tmp_path):
    (tmp_path / "report.json").write_text("mine")
    with pytest.raises(FileExistsError):
        client.download(trained, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.json", "mine")]
    assert client.download(trained, tmp_path, overwrite=True) == client.download(trained, tmp_path)
    with pytest.raises(ClientError, match=r"'model\.onnx'.*artifact_not_found"):
        client.download(trained, tmp_path, names=["model"])


def test_a_job_is_waited_for_cancelled_and_deleted(client, files):
    job = client.submit(**files, config=ENDLESS | {"optimizer": {"lr": np.float32(0.5)}}, name="é")
    assert (job.name, job.config["optimizer"]["lr"]) == ("é", 0.5)
    with pytest.raises(TimeoutError):
        client.wait(job, timeout=0.1)
    until(lambda: client.job(job).progress.step)
    client.cancel(job)
    with pytest.raises(JobError) as caught:
        client.wait(job)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.job.id, error.job.finished) == ("cancelled", job.id, True)
    client.delete(job)
    with pytest.raises(ClientError) as caught:
        client.job(job)
    assert caught.value.status == 404


def test_a_finished_job_resumes_only_with_more_epochs(client, files):
    job = client.wait(client.submit(**files, config={"epochs": 1}))
    with pytest.raises(ClientError) as caught:
        client.resume(job)
    assert caught.value.status == 409
    assert client.wait(client.resume(job, epochs=2)).progress.step == 2


def test_a_model_is_evaluated_and_its_predictions_are_downloaded(client, files, tmp_path):
    data = mlp_data(40)
    scores = predict(mlp(), x=data["x"])
    evaluation = client.wait(client.evaluate(**files, config={"batch_size": 7}))
    assert evaluation.metrics["accuracy"] == np.mean(scores.argmax(axis=1) == data["y"])
    assert evaluation.progress.steps == 6
    classes = client.report(evaluation)["metrics"]["after"]["outputs"]["y"]["classes"]
    assert [entry["support"] for entry in classes] == np.bincount(data["y"]).tolist()

    saved = client.download(client.wait(client.predict(**files)), tmp_path / "answers")
    table = np.loadtxt(saved["predictions.csv"], delimiter=",", skiprows=1)
    np.testing.assert_allclose(table[:, 2:], scores, atol=1e-6)


def test_jobs_and_points_keep_any_metric(client, data_dir, files):
    job = client.wait(client.submit(**files))
    invent_metrics(data_dir, job.id)
    assert [definition.model_dump() for definition in client.job(job).metric_definitions] == INVENTED
    last = client.metrics(job)[-1]
    assert last.val_wobble == AFTER["val_wobble"]
    assert last.metrics == {"loss": last.loss} | AFTER


def test_errors_carry_the_problem(client, url, files):
    with pytest.raises(ClientError) as caught:
        client.submit(**files, config={"epocs": 1})
    assert (caught.value.status, caught.value.code, "'epochs'" in caught.value.detail) == (422, "invalid_config", True)
    with Client(url, api_key="another-key-of-some-length") as stranger, pytest.raises(ClientError) as caught:
        stranger.submit(**files)
    assert (caught.value.status, caught.value.code) == (401, "unauthorized")


@pytest.mark.parametrize("job_id", ["", "..", "a/../../workers", "a?b#c"])
def test_an_id_never_becomes_another_route(client, job_id):
    with pytest.raises(ClientError) as caught:
        client.job(job_id)
    assert caught.value.status == 404


def test_inspect_and_repair_leave_no_upload(client, url, files, tmp_path):
    def uploads():
        headers = {"Authorization": f"Bearer {API_KEY}"}
        return httpx.get(f"{url}/v1/models", headers=headers, trust_env=False).json()["data"]

    before = uploads()
    assert [layer.name for layer in client.inspect(files["model"]).batchnorm] == ["bn"]
    client.repair(files["model"], tmp_path / "repaired.onnx")
    onnx.checker.check_model(tmp_path / "repaired.onnx")
    with pytest.raises(FileExistsError):
        client.repair(files["model"], files["model"])
    assert uploads() == before


def test_results_tolerate_a_newer_service(trained):
    newer = Job.model_validate(trained.model_dump() | {"status": "paused", "priority": 3})
    assert (newer.finished, newer.model_dump()["priority"]) == (False, 3)


@pytest.mark.parametrize(
    "name",
    ["Job", "MetricDefinition", "Progress", "Point", "Event", "Artifact", "ModelReport", "ModelFile", "BatchNormLayer"],
)
def test_every_field_of_a_result_is_one_of_the_apis(name):
    assert set(getattr(results, name).model_fields) <= set(getattr(schemas, name).model_fields)


def test_the_public_names_exist():
    assert all(getattr(module, name) for module in (onnxfit, onnxfit.client) for name in module.__all__)

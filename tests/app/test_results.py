"""What a job says about its files is true of those files, and a result is a model for further jobs."""

import hashlib
import time

import pytest

from scripts.local_service import artifact, submit, train, wait
from tests.app.conftest import problem
from tests.processes import ENDLESS, get_job, until
from tests.support import mlp, mlp_data, save

LEARNS = {"batch_size": 12, "schedule": "constant", "optimizer": {"lr": 0.05}}
STEPS_PER_EPOCH = 3


@pytest.fixture(scope="module")
def uploads(client, tmp_path_factory):
    files = save(tmp_path_factory.mktemp("results"), mlp(), mlp_data(40))
    model = client.post("/v1/models?filename=mlp.onnx", content=files["model"].read_bytes()).json()
    dataset = client.post("/v1/datasets", content=files["dataset"].read_bytes()).json()
    return {"model_id": model["id"], "dataset_id": dataset["id"], "validation_dataset_id": dataset["id"]}


def finished(client, uploads, config):
    return wait(client, client.post("/v1/jobs", json=uploads | {"config": config}).raise_for_status().json())


def origins(client, job):
    listed = client.get(f"/v1/jobs/{job['id']}/artifacts").json()["data"]
    return {entry["name"]: (entry["step"], entry["metrics"]) for entry in listed}


def keep_model(client, job):
    return client.post(f"/v1/jobs/{job['id']}/model")


def assert_figures_are_the_models(client, uploads, job):
    """Evaluate the file that can be downloaded, and compare."""
    evaluation = {"model_id": keep_model(client, job).json()["id"], "dataset_id": uploads["dataset_id"]}
    measured = finished(client, evaluation, {"task": "evaluate"})["metrics"]
    stated = {name: job["result"]["metrics"][f"val_{name}"] for name in measured}
    assert stated == pytest.approx(measured, rel=1e-4)


def test_a_cancelled_train_longer_keeps_the_old_models_figures_and_counts_no_wait(client, uploads):
    first = finished(client, uploads, LEARNS | {"epochs": 1})
    expected = {"step": 3, "epoch": 1, "metrics": first["metrics"], "stopped_early": False, "recalibrated": False}
    assert first["result"] == expected
    time.sleep(1)
    resumed_at = time.monotonic()
    client.post(f"/v1/jobs/{first['id']}/resume", json=ENDLESS)
    until(lambda: get_job(client, first)["progress"]["step"] > 100)
    assert get_job(client, first)["run_seconds"] > first["run_seconds"] > 0
    job = wait(client, client.post(f"/v1/jobs/{first['id']}/cancel").json())

    assert job["run_seconds"] < first["run_seconds"] + time.monotonic() - resumed_at
    assert job["result"] == expected
    assert job["metrics"]["val_loss"] < first["metrics"]["val_loss"]
    files = origins(client, job)
    assert files.pop("checkpoint")[0] == job["progress"]["step"]
    assert files == dict.fromkeys(["model.onnx", "ondevice.zip", "report.json"], (3, first["metrics"]))
    assert_figures_are_the_models(client, uploads, job)


def test_early_stopping_names_the_epoch_that_it_returns(client, uploads):
    config = LEARNS | {"epochs": 500, "early_stopping": {"patience": 2}, "optimizer": {"lr": 0.3}}
    job = finished(client, uploads, config)
    result = job["result"]
    assert result["stopped_early"] and result["epoch"] == job["progress"]["epoch"] - 2
    assert result["step"] == result["epoch"] * STEPS_PER_EPOCH
    assert origins(client, job)["checkpoint"] == (result["step"], result["metrics"])
    assert_figures_are_the_models(client, uploads, job)


def test_early_stopping_that_returns_the_starting_model_says_step_0(client, uploads):
    job = finished(client, uploads, LEARNS | {"epochs": 2, "early_stopping": {}, "optimizer": {"lr": 1000}})
    assert job["result"] | {"step": 0, "epoch": 0, "stopped_early": False} == job["result"]
    assert job["result"]["metrics"] == pytest.approx(job["baseline"])


@pytest.mark.parametrize("config", [{"batchnorm": {"recalibrate_after": True}}, {"task": "recalibrate"}])
def test_a_recalibrated_model_has_figures_of_its_own(client, uploads, config):
    job = finished(client, uploads, LEARNS | config)
    assert job["result"]["recalibrated"] and job["result"]["metrics"] == job["metrics"]
    curve = client.get(f"/v1/jobs/{job['id']}/metrics").json()["data"]
    assert job["metrics"]["val_loss"] not in [point.get("val_loss") for point in curve]
    assert_figures_are_the_models(client, uploads, job)


def test_a_result_is_a_model_that_outlives_its_job(client, uploads):
    job = finished(client, uploads, LEARNS)
    sha256 = hashlib.sha256(artifact(client, job, "model.onnx")).hexdigest()
    response = keep_model(client, job)
    model = response.json()
    assert (response.status_code, response.headers["location"]) == (201, f"/v1/models/{model['id']}")
    filename = f"mlp-{job['id'][:10]}.onnx"
    assert model["files"] == [{"role": "model", "filename": filename, "size": model["size"], "sha256": sha256}]
    assert model["job_id"] == job["id"]
    assert client.get("/v1/models", params={"sha256": sha256}).json()["data"][0] == model
    assert client.get("/v1/datasets", params={"sha256": sha256}).json()["data"] == []

    client.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    problem(keep_model(client, job), 404, "job_not_found")
    further = finished(client, uploads | {"model_id": model["id"]}, LEARNS)
    assert further["baseline"]["val_loss"] == pytest.approx(job["metrics"]["val_loss"], rel=1e-5)


def test_a_text_result_brings_its_tokenizer(client, tmp_path):
    files = {"model": "classifier.onnx", "tokenizer": "tokenizer.json", "dataset": "messages.csv"}
    for name in files.values():
        (tmp_path / name).write_bytes(client.get(f"/v1/example/{name}").content)
    job = train(client, {"epochs": 1, "optimizer": {"lr": 0.01}}, **{k: tmp_path / v for k, v in files.items()})
    uploaded = client.get(f"/v1/models/{job['model_id']}").json()["files"]
    assert [(file["role"], file["filename"]) for file in uploaded] == list(files.items())[:2]
    ids = {"model_id": keep_model(client, job).json()["id"], "dataset_id": job["dataset_id"]}
    assert finished(client, ids, {"task": "predict"})["status"] == "succeeded"


def test_a_job_without_a_model_says_why(client, uploads, files):
    evaluation = finished(client, uploads, {"task": "evaluate"})
    assert evaluation["result"] is None and origins(client, evaluation) == {"report.json": (None, {})}
    assert uploads["model_id"] in problem(keep_model(client, evaluation), 409, "no_result")
    waiting = submit(client, LEARNS | {"device": "cuda"}, **files).json()
    assert "queued" in problem(keep_model(client, waiting), 409, "no_result")
    assert client.post(f"/v1/jobs/{waiting['id']}/cancel").json()["run_seconds"] == 0
    assert "Resume" in problem(keep_model(client, waiting), 409, "no_result")


def test_the_list_is_searched_and_counted(client, uploads):
    job = client.post("/v1/jobs", json=uploads | {"name": "Größe 5%", "config": LEARNS}).json()
    wait(client, job)
    assert [found["id"] for found in client.get("/v1/jobs", params={"q": "MLP GRÖSSE"}).json()["data"]] == [job["id"]]
    counts = {"queued": 0, "running": 0, "succeeded": 1, "failed": 0, "cancelled": 0}
    assert client.get("/v1/jobs/counts", params={"q": "5%"}).json() == counts

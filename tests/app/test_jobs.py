import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from scripts.local_service import artifact, submit, train, wait
from tests.app.conftest import files_under, problem
from tests.conftest import ENGINES
from tests.processes import ENDLESS, get_job, until, until_stepping
from tests.support import fit, linear, mlp, mlp_data, normal, save, tensors_of


def test_upload_train_and_download(client, files, engine):
    response = submit(client, {"engine": engine, "batch_size": 12, "epochs": 2}, **files)
    assert response.status_code == 202
    assert response.headers["location"] == f"/v1/jobs/{response.json()['id']}"
    job = wait(client, response.json())

    assert (job["status"], job["engine"], job["device"], job["attempt"]) == ("succeeded", engine, "cpu", 1)
    assert (job["config"]["loss"], job["config"]["optimizer"]["betas"]) == ("cross_entropy", [0.9, 0.999])
    assert job["progress"] | {"epoch": 2, "epochs": 2, "step": 6, "steps": 6} == job["progress"]
    assert job["metrics"].keys() == {"loss", *(f"val_{item['name']}" for item in job["metric_definitions"])}
    assert {"val_loss", "val_accuracy", "val_f1"} <= job["metrics"].keys()
    assert job["baseline"].keys() == job["metrics"].keys() - {"loss"}
    assert job["created_at"] < job["started_at"] < job["finished_at"]

    listed = client.get(f"/v1/jobs/{job['id']}/artifacts").json()["data"]
    assert [entry["name"] for entry in listed] == ["checkpoint", "model.onnx", "ondevice.zip", "report.json"]
    for entry in listed:
        content = client.get(entry["url"]).content
        assert (len(content), hashlib.sha256(content).hexdigest()) == (entry["size"], entry["sha256"])
    assert client.head(listed[0]["url"]).headers["content-length"] == str(listed[0]["size"])
    problem(client.get(listed[0]["url"], headers={"Range": "bytes=x"}), 400, "invalid_range")
    beyond = client.get(listed[0]["url"], headers={"Range": "bytes=99999999-"})
    problem(beyond, 416, "range_not_satisfiable")
    assert beyond.headers["content-range"] == f"bytes */{listed[0]['size']}"
    part = client.get(listed[0]["url"], headers={"Range": "bytes=4-7"})
    assert (part.status_code, part.content) == (206, b"ODTC")

    expected = fit(mlp(), mlp_data(40), **job["config"]).tensors
    result = tensors_of(onnx.load_model_from_string(artifact(client, job, "model.onnx")))
    np.testing.assert_allclose(result["bn_var"], expected["bn_var"], rtol=1e-4)


def test_polling_fetches_only_what_is_new(client, files):
    url = f"/v1/jobs/{train(client, {'batch_size': 12}, **files)['id']}"
    points = client.get(f"{url}/metrics").json()["data"]
    assert [point["step"] for point in points] == list(range(1, 10))
    assert [point["epoch"] for point in points if "val_loss" in point] == [1, 2, 3]
    assert client.get(f"{url}/metrics?after=4&limit=2").json() == {"data": points[4:6], "has_more": True}
    events = client.get(f"{url}/events").json()["data"]
    assert (events[0]["message"], events[-1]["message"]) == ("Queued.", "Succeeded.")
    assert client.get(f"{url}/events?after={events[-3]['id']}").json()["data"] == events[-2:]
    assert client.get(f"{url}/events?last=3").json()["data"] == events[-3:]


def test_a_job_on_earlier_uploads(client, files):
    model = client.post("/v1/models", content=files["model"].read_bytes()).json()
    dataset = client.post("/v1/datasets", content=files["dataset"].read_bytes()).json()
    ids = {"model_id": model["id"], "dataset_id": dataset["id"], "validation_dataset_id": dataset["id"]}
    job = wait(client, client.post("/v1/jobs", json=ids | {"name": "<b>näme</b>'; --"}).json())
    assert (job["status"], job["name"]) == ("succeeded", "<b>näme</b>'; --")
    assert json.loads(artifact(client, job, "report.json"))["data"]["validation_rows"] == 40

    assert "'epochs'" in problem(client.post("/v1/jobs", json=ids | {"config": {"epocs": 1}}), 422, "invalid_config")
    problem(client.post("/v1/jobs", json=ids | {"config": {"freeze": ["nothing"]}}), 422, "unmatched_glob")
    problem(client.post("/v1/jobs", json=ids | {"model_id": "model_0"}), 404, "model_not_found")
    assert "dataset_id" in problem(client.post("/v1/jobs", json={"model_id": "x"}), 422, "invalid_request")


def test_cancel_keeps_a_checkpoint_and_delete_waits_for_it(client, files):
    first, second = (submit(client, ENDLESS, **files).json() for _ in range(2))
    until_stepping(client, first)
    assert [worker["job_id"] for worker in client.get("/v1/workers").json()["data"]] == [first["id"]]
    for url in (f"jobs/{first['id']}", f"models/{first['model_id']}", f"datasets/{second['dataset_id']}"):
        problem(client.delete(f"/v1/{url}"), 409, "in_use")

    assert client.post(f"/v1/jobs/{second['id']}/cancel").json()["status"] == "cancelled"
    client.post(f"/v1/jobs/{first['id']}/cancel")
    assert wait(client, first, 60)["status"] == "cancelled"
    assert artifact(client, first, "checkpoint")[4:8] == b"ODTC"
    assert "cancelled" in problem(client.get(f"/v1/jobs/{first['id']}/artifacts/model.onnx"), 404, "artifact_not_found")
    assert get_job(client, second)["started_at"] is None


def test_deleting_frees_a_file_once_nothing_names_it(client, data_dir, tmp_path):
    files, before = save(tmp_path, linear(7), {"x": normal(9, 7), "y": normal(9, 3)}), files_under(data_dir)
    jobs = [train(client, {}, **files) for _ in range(2)]
    for job in jobs:
        assert artifact(client, job, "model.onnx")
        assert client.get(f"/v1/models/{job['model_id']}/repaired").status_code == 200
        for url in (f"models/{job['model_id']}", f"datasets/{job['dataset_id']}", f"jobs/{job['id']}"):
            assert client.delete(f"/v1/{url}").status_code == 204
            assert client.get(f"/v1/{url}").status_code == 404
    assert files_under(data_dir) == before


def test_a_diverged_job_fails_with_its_cause(client, tmp_path):
    files = save(tmp_path, linear(), {"x": normal(9, 4), "y": normal(9, 3)})
    job = wait(client, submit(client, {"epochs": 99, "optimizer": {"name": "sgd", "lr": 1e5}}, **files).json())
    assert (job["status"], job["error"]["code"]) == ("failed", "diverged")
    assert client.get(f"/v1/jobs/{job['id']}/metrics").json()["data"]
    assert client.get(f"/v1/jobs/{job['id']}/events").json()["data"][-1]["level"] == "error"
    problem(client.post(f"/v1/jobs/{job['id']}/cancel"), 409, "job_finished")


def test_a_job_for_a_missing_device_waits_and_says_so(client, files):
    waiting = submit(client, {"device": "cuda"}, **files).json()
    assert train(client, {}, **files)["engine"] == ENGINES[0]
    job = get_job(client, waiting)
    assert (job["status"], job["warnings"][0]["code"]) == ("queued", "no_worker")
    assert "cuda" in job["warnings"][0]["detail"]
    assert [entry["id"] for entry in client.get("/v1/jobs?status=queued").json()["data"]] == [job["id"]]
    client.post(f"/v1/jobs/{job['id']}/cancel")


@pytest.mark.parametrize(("resource", "key"), [("jobs", "id"), ("models", "model_id"), ("datasets", "dataset_id")])
def test_lists_page_from_the_newest(client, files, resource, key):
    newest = [train(client, {"epochs": 1}, **files)[key] for _ in range(3)][::-1]
    first = client.get(f"/v1/{resource}?limit=2").json()
    rest = client.get(f"/v1/{resource}", params={"cursor": first["next_cursor"], "limit": 1000}).json()
    assert [entry["id"] for entry in first["data"] + rest["data"]][:3] == newest
    assert rest["next_cursor"] is None


def test_resume_after_cancel_and_with_more_epochs(client, files):
    config = {"epochs": 2, "batch_size": 12, "schedule": "constant"}
    job = train(client, config, **files)
    url = f"/v1/jobs/{job['id']}"
    assert "above 2" in problem(client.post(f"{url}/resume"), 409, "job_finished")
    longer = wait(client, client.post(f"{url}/resume", json={"epochs": 5}).json())
    assert (longer["status"], longer["attempt"], longer["progress"]["step"]) == ("succeeded", 2, 15)
    assert artifact(client, job, "model.onnx") == artifact(
        client, train(client, config | {"epochs": 5}, **files), "model.onnx"
    )

    finished = artifact(client, job, "model.onnx")
    client.post(f"{url}/resume", json=ENDLESS | {"engine": ENGINES[-1]})
    problem(client.post(f"{url}/resume"), 409, "job_unfinished")
    until(lambda: get_job(client, job)["progress"]["step"] > 100)
    client.post(f"{url}/cancel")
    reached = wait(client, job | {"status": "running"})["progress"]["epoch"]
    assert artifact(client, job, "model.onnx") == finished
    assert "at least" in problem(client.post(f"{url}/resume", json={"epochs": 9}), 422, "invalid_config")
    done = wait(client, client.post(f"{url}/resume", json={"epochs": reached + 1}).json())
    assert (done["status"], done["engine"]) == ("succeeded", ENGINES[-1])
    points = client.get(f"{url}/metrics").json()["data"]
    assert [point["step"] for point in points] == list(range(1, 3 * reached + 4))

    sample = client.get(f"{url}/metrics?points=10&after=4").json()["data"]
    assert 10 <= len(sample) <= 21 and sample[-1] == points[-1] and all(point in points[4:] for point in sample)
    assert sum("val_loss" in point for point in sample) >= 8
    client.delete(f"/v1/models/{job['model_id']}")
    problem(client.post(f"{url}/resume", json=ENDLESS), 409, "upload_deleted")


def test_an_idempotency_key_gives_one_job(client, files):
    def send(config):
        parts = {field: path.read_bytes() for field, path in files.items()}
        return client.post("/v1/train", files=parts | {"config": config}, headers={"Idempotency-Key": "one"})

    def count():
        return len(client.get("/v1/models?limit=1000").json()["data"])

    before = count()
    with ThreadPoolExecutor() as pool:
        (job_id,) = {response.json()["id"] for response in pool.map(send, [b"{}", b"{ }", b"{}"])}
    assert (send(b"{}").json()["id"], count()) == (job_id, before + 1)
    assert job_id in problem(send(b'{"epochs": 1}'), 422, "idempotency_key_reused")
    ids = {key: value for key, value in get_job(client, {"id": job_id}).items() if key in ("model_id", "dataset_id")}
    first, second = (client.post("/v1/jobs", json=ids, headers={"Idempotency-Key": "two"}).json() for _ in range(2))
    assert wait(client, first)["id"] == second["id"] != job_id

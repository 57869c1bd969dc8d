import pytest

from scripts.servers import until
from tests.app.conftest import files_under, problem
from tests.processes import ENDLESS, until_stepping
from tests.support import mlp, mlp_data, save

CONFIG = {"epochs": 2, "batch_size": 12, "optimizer": {"lr": 0.05}}


@pytest.fixture(scope="module")
def uploads(client, tmp_path_factory):
    files = save(tmp_path_factory.mktemp("sweeps"), mlp(), mlp_data(80))
    model = client.post("/v1/models", content=files["model"].read_bytes()).json()
    dataset = client.post("/v1/datasets", content=files["dataset"].read_bytes()).json()
    return {"model_id": model["id"], "dataset_id": dataset["id"]}


def start(client, uploads, grid, config=CONFIG, key="", **fields):
    body = uploads | {"config": config, "grid": grid} | fields
    return client.post("/v1/sweeps", json=body, headers={"Idempotency-Key": key})


def ended(client, sweep):
    url = f"/v1/sweeps/{sweep['id']}"
    until(lambda: client.get(url).json()["status"] not in ("queued", "running"), 120)
    return client.get(url).json()


def jobs_of(client, sweep):
    return client.get("/v1/jobs", params={"sweep_id": sweep["id"]}).json()["data"][::-1]


def test_a_sweep_runs_its_grid_and_names_the_best_model(client, uploads):
    grid = {"optimizer.lr": [1e-6, 0.1, 1e9]}
    config = CONFIG | {"epochs": 5, "optimizer": {"name": "sgd", "weight_decay": 0.01}, "validation_split": 0.4}
    response = start(client, uploads, grid, config, key="rates", name="Rates")
    assert (response.status_code, response.headers["location"]) == (202, f"/v1/sweeps/{response.json()['id']}")
    sweep = ended(client, response.json())
    slow, good, diverged = jobs = jobs_of(client, sweep)

    assert sweep["job_ids"] == [job["id"] for job in jobs]
    assert [job["config"]["optimizer"]["lr"] for job in jobs] == grid["optimizer.lr"]
    assert (good["name"], good["sweep_id"]) == ("Rates: optimizer.lr=0.1", sweep["id"])
    assert (sweep["status"], diverged["status"]) == ("succeeded", "failed")
    assert sweep["counts"] == {"queued": 0, "running": 0, "succeeded": 2, "failed": 1, "cancelled": 0}
    assert sweep["ranked_by"] == {"name": "val_accuracy", "label": "Accuracy", "better": "higher", "format": "percent"}
    assert good["result"]["metrics"]["val_accuracy"] > slow["result"]["metrics"]["val_accuracy"]
    assert (sweep["best_job_id"], sweep["unranked_reason"], sweep["tie_breaker"]) == (good["id"], None, "val_loss")
    assert client.get("/v1/sweeps?limit=1").json()["data"] == [sweep]

    assert start(client, uploads, grid, config, key="rates", name="Rates").json() == sweep
    problem(start(client, uploads, grid, key="rates"), 422, "idempotency_key_reused")
    url = f"/v1/sweeps/{sweep['id']}"
    problem(client.post(f"{url}/cancel"), 409, "sweep_finished")
    client.delete(f"/v1/jobs/{good['id']}")
    assert client.get(url).json()["best_job_id"] == slow["id"]
    assert client.delete(url).status_code == 204
    problem(client.get(url), 404, "sweep_not_found")
    assert jobs_of(client, sweep) == []


def test_a_sweep_is_cancelled_as_one(client, uploads):
    sweep = start(client, uploads, {"seed": [1, 2, 3]}, CONFIG | ENDLESS).json()
    url = f"/v1/sweeps/{sweep['id']}"
    until_stepping(client, {"id": sweep["job_ids"][0]})
    problem(client.delete(url), 409, "in_use")
    assert client.post(f"{url}/cancel").json()["counts"]["queued"] == 0
    sweep = ended(client, sweep)
    assert (sweep["status"], sweep["counts"]["cancelled"]) == ("cancelled", 3)
    assert [bool(job["started_at"]) for job in jobs_of(client, sweep)] == [True, False, False]
    assert (sweep["best_job_id"], sweep["ranked_by"]) == (None, None)
    assert "different rows" in sweep["unranked_reason"]


def test_a_refusal_names_its_point_and_leaves_nothing(client, uploads, data_dir):
    def stored():
        return client.get("/v1/jobs/counts").json(), client.get("/v1/sweeps").json(), files_under(data_dir)

    before = stored()
    late = start(client, uploads, {"freeze": [["body*"], ["nothing"]]})
    assert problem(late, 422, "unmatched_glob").startswith('With freeze=["nothing"]: ')
    early = start(client, uploads, {"optimizer.lr": [0.1, -1]})
    assert problem(early, 422, "invalid_config").startswith("With optimizer.lr=-1: ")
    assert early.json()["setting"] == "optimizer.lr"
    assert "65 jobs" in problem(start(client, uploads, {"seed": list(range(65))}), 422, "invalid_grid")
    problem(start(client, uploads | {"model_id": "model_0"}, {"seed": [1]}), 404, "model_not_found")
    counts, sweeps, files = stored()
    assert (counts, sweeps) == before[:2]
    assert {path for path in files - before[2] if "cache" not in path.parts} == set()


def test_the_limit_is_published(client):
    grid = client.get("/openapi.json").json()["components"]["schemas"]["NewSweep"]["properties"]["grid"]
    assert grid["x-max-jobs"] == 64

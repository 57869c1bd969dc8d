"""Records that are long, waiting, odd or damaged, and uploads that are deleted while they are in use."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import insert, text

from onnxfit.store import curves
from onnxfit.store.records import Event
from onnxfit.store.store import Store, StoreSettings
from scripts.local_service import submit
from scripts.servers import until

pytestmark = pytest.mark.slow


@pytest.fixture
def store(data_dir, client):
    return Store(StoreSettings(data_dir))


@pytest.fixture
def queue_job(client, files):
    """No worker has a GPU, so these jobs stay queued."""
    jobs = []

    def queue():
        jobs.append(submit(client, {"device": "cuda"}, **files).raise_for_status().json())
        return jobs[-1]

    yield queue
    for job in jobs:
        client.post(f"/v1/jobs/{job['id']}/cancel")
        for path in (f"jobs/{job['id']}", f"models/{job['model_id']}", f"datasets/{job['dataset_id']}"):
            client.delete(f"/v1/{path}").raise_for_status()


def listed(client, kind):
    return {entry["id"]: entry for entry in client.get(f"/v1/{kind}").raise_for_status().json()["data"]}


def test_a_queued_job_tells_its_place_in_line(client, queue_job):
    first, second = queue_job(), queue_job()
    place = first["queue_position"]
    assert second["queue_position"] == listed(client, "jobs")[second["id"]]["queue_position"] == place + 1
    assert client.post(f"/v1/jobs/{first['id']}/cancel").json()["queue_position"] is None
    assert client.get(f"/v1/jobs/{second['id']}").json()["queue_position"] == place


def test_a_long_curve_and_a_long_log_are_read_in_pieces_without_a_seam(client, store, queue_job):
    job_id = queue_job()["id"]
    points = [{"step": step, "epoch": 1, "loss": 1 / step, "lr": 0.5} for step in range(1, 6001)]
    with store.database.write() as session:
        curves.extend(session, job_id, points)
        session.execute(insert(Event), [{"job_id": job_id, "level": "info", "message": str(n)} for n in range(4500)])
    for after, limit in ((0, 100_000), (0, 6000), (0, 5999), (0, 4000), (7, 2001), (4000, 2000), (3999, 2000)):
        answer = client.get(f"/v1/jobs/{job_id}/metrics", params={"after": after, "limit": limit}).json()
        assert answer == {"data": points[after:][:limit], "has_more": after + limit < 6000}, (after, limit)
    log = client.get(f"/v1/jobs/{job_id}/events", params={"last": 4100}).json()
    assert ([line["message"] for line in log["data"]], log["has_more"]) == (list(map(str, range(400, 4500))), False)


def test_one_bad_record_breaks_no_list(client, store, queue_job):
    job = queue_job()

    def change(table, record_id, assignment):
        with store.database.write() as session:
            session.execute(text(f"UPDATE {table} SET {assignment} WHERE id = :id"), {"id": record_id})

    for table, record_id, column, key in (
        ("jobs", job["id"], "data", "classes"),
        ("datasets", job["dataset_id"], "report", "classes"),
    ):
        change(table, record_id, f"""{column} = json_set({column}, '$.{key}', json('["caf\\udce9"]'))""")
    assert listed(client, "jobs")[job["id"]]["data"]["classes"] == ["café"]
    assert listed(client, "datasets")[job["dataset_id"]]["classes"] == ["café"]

    change("jobs", job["id"], "config = '{}'")
    assert listed(client, "jobs")[job["id"]]["warnings"][-1]["code"] == "no_worker"

    for table, record_id, column in (
        ("jobs", job["id"], "progress"),
        ("datasets", job["dataset_id"], "report"),
        ("models", job["model_id"], "report"),
    ):
        before = listed(client, table)
        for damaged in ("{}", '{"cut sh'):
            change(table, record_id, f"{column} = '{damaged}'")
            assert listed(client, table).keys() == before.keys() - {record_id}


@pytest.mark.parametrize(("kind", "route"), [("model", "job"), ("dataset", "job"), ("model", "repaired")])
def test_an_upload_that_is_deleted_during_a_check_is_not_found(client, data_dir, files, kind, route):
    for _ in range(3):
        uploads = {name: client.post(f"/v1/{name}s", content=path.read_bytes()).json() for name, path in files.items()}
        ids = {f"{name}_id": upload["id"] for name, upload in uploads.items()}
        with ThreadPoolExecutor() as pool:
            if route == "job":
                checking = pool.submit(client.post, "/v1/jobs", json=ids | {"config": {"device": "cuda"}})
            else:
                checking = pool.submit(client.get, f"/v1/models/{ids['model_id']}/repaired")
            until(lambda checking=checking: checking.done() or any((data_dir / "scratch").iterdir()))
            deleted = client.delete(f"/v1/{kind}s/{uploads[kind]['id']}")
        checked = checking.result()
        assert (checked.status_code, deleted.status_code) in ((404, 204), (202, 409), (200, 204)), checked.text
        if checked.status_code == 202:
            client.post(f"/v1/jobs/{checked.json()['id']}/cancel")
        for name, upload in uploads.items():
            client.delete(f"/v1/{name}s/{upload['id']}")

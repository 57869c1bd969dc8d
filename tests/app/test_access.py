import socket

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scripts.local_service import artifact, train
from tests.app.conftest import problem
from tests.processes import client_of, running

KEYS = ["the-first-long-key", "the-second-long-key"]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    flags = {
        "port": 0,
        "data_dir": tmp_path_factory.mktemp("guarded"),
        "api_keys": ", ".join(KEYS),
        "max_upload_gib": 1e6,
    }
    with running("serve", **flags) as process, client_of(process) as client:
        yield client


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def test_only_the_keys_open_the_api(guarded):
    for headers in ({}, bearer(KEYS[0][:-1]), bearer(""), {"Authorization": f"Basic {KEYS[0]}"}):
        headers = {name: value.strip() for name, value in headers.items()}
        for path in ("/v1/jobs", "/v1/nothing", "/metrics"):
            problem(guarded.get(path, headers=headers), 401, "unauthorized")
    assert [guarded.get("/v1/jobs", headers=bearer(key)).status_code for key in KEYS] == [200, 200]
    assert [guarded.get(path).status_code for path in ("/healthz", "/readyz", "/openapi.json")] == [200] * 3


def answer_to_headers(client, *lines):
    with socket.create_connection((client.base_url.host, client.base_url.port), 30) as connection:
        connection.sendall("\r\n".join([*lines, "Host: localhost", "", ""]).encode())
        return int(connection.recv(100).split()[1])


def test_a_request_is_refused_before_its_body_is_sent(guarded):
    huge, key = f"Content-Length: {2**49}", f"Authorization: Bearer {KEYS[0]}"
    assert answer_to_headers(guarded, "POST /v1/datasets HTTP/1.1", huge) == 401
    assert answer_to_headers(guarded, "POST /v1/datasets HTTP/1.1", huge, key) == 507
    assert answer_to_headers(guarded, "POST /v1/jobs HTTP/1.1", huge, key) == 413


def test_the_cookie_downloads_and_does_nothing_else(guarded, files):
    guarded.headers = bearer(KEYS[1])
    job = train(guarded, {}, **files)
    assert KEYS[1] not in guarded.post("/v1/session").headers["set-cookie"]
    guarded.headers = {}
    assert artifact(guarded, job, "model.onnx")
    problem(guarded.delete(f"/v1/jobs/{job['id']}"), 401, "unauthorized")
    problem(guarded.get("/v1/jobs", headers={"Sec-Fetch-Site": "same-site"}), 403, "cross_site")
    guarded.delete("/v1/session")
    problem(guarded.get("/v1/jobs"), 401, "unauthorized")


def test_without_keys_other_sites_cannot_use_the_browser(client):
    own = str(client.base_url).rstrip("/")
    for headers in ({"Origin": "https://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "cross-site"}):
        problem(client.post("/v1/datasets", content=b"1,2\n3,4\n", headers=headers), 403, "cross_site")
    problem(client.get("/v1/jobs", headers={"Host": "rebound.example:8000"}), 403, "unknown_host")
    assert client.post("/v1/datasets", content=b"1,2\n3,4\n", headers={"Origin": own}).status_code == 201
    assert client.get("/v1/jobs", headers={"Host": "localhost:9"}).status_code == 200


def test_prometheus_counts_jobs_and_requests_by_route(client, files):
    train(client, {}, **files)
    samples = [
        sample for family in text_string_to_metric_families(client.get("/metrics").text) for sample in family.samples
    ]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["onnxfit_jobs", "succeeded"] == len(client.get("/v1/jobs?status=succeeded&limit=1000").json()["data"])
    assert values["onnxfit_workers", "cpu"] == 1
    assert values["onnxfit_requests_total", "GET", "/v1/jobs/{job_id}", "200"] > 0


def test_the_openapi_document_asks_for_the_key(guarded):
    document = guarded.get("/openapi.json").json()
    assert document["components"]["securitySchemes"] == {"key": {"type": "http", "scheme": "bearer"}}
    assert document["paths"]["/v1/jobs"]["get"]["security"] == [{"key": []}]
    assert document["paths"]["/healthz"]["get"]["security"] == []

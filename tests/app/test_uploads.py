import gzip
import hashlib
import json

import numpy as np
import onnx
import pytest

from onnxfit.jobs.text_example import word_tokenizer
from scripts.local_service import artifact, submit, wait
from tests.app.conftest import files_under, problem
from tests.data.files import png, zipped
from tests.model.batchnorm.test_forms import DATA, FORMS, assert_inference_form, plain
from tests.processes import until
from tests.support import mlp, predict


def test_a_models_report(client, tmp_path):
    onnx.save(mlp(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    parts = {"file": ("C:\\Users\\me\\模型.onnx", (tmp_path / "m.onnx").read_bytes())}
    assert "m.data" in problem(client.post("/v1/models", files=parts), 422, "missing_model_data")
    response = client.post("/v1/models", files=parts | {"model_data": (tmp_path / "m.data").read_bytes()})
    report = response.json()
    assert (response.status_code, report["filename"], report["trainable"]) == (201, "模型.onnx", True)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", 6]}]
    assert report["parameters"][0] == {"name": "body_w", "shape": [6, 5], "node": "body", "op": "Gemm"}
    assert report["batchnorm"] == [
        {"name": "bn", "role": "running", "channels": 5, "momentum": 0.9, "epsilon": 1e-5, "repairs": []}
    ]
    assert client.get(response.headers["location"]).json() == report


def test_a_tokenizer_stays_with_its_model_and_comes_back_in_the_result(client, data_dir, files):
    tokenizer = word_tokenizer().to_str()
    stored = hashlib.sha256(tokenizer.encode()).hexdigest()
    parts = {field: path.read_bytes() for field, path in files.items()} | {"tokenizer": tokenizer.encode()}
    job = wait(client, client.post("/v1/train", files=parts, data={"config": '{"epochs": 1}'}).json())
    result = artifact(client, job, "model.onnx")
    assert {entry.key: entry.value for entry in onnx.load_model_from_string(result).metadata_props}[
        "onnxfit.tokenizer"
    ] == tokenizer

    described = {"max_length": None, "has_chat_template": False}
    assert client.get(f"/v1/models/{job['model_id']}").json()["tokenizer"] == described
    assert any(stored in path.name for path in files_under(data_dir))
    client.delete(f"/v1/models/{job['model_id']}")
    assert not any(stored in path.name for path in files_under(data_dir))


def test_the_repaired_model_needs_no_dataset(client):
    report = client.post("/v1/models", content=FORMS["exposed outputs"]().SerializeToString()).json()
    repaired = onnx.load_model_from_string(client.get(f"/v1/models/{report['id']}/repaired").content)
    onnx.checker.check_model(repaired, full_check=True)
    assert_inference_form(repaired)
    np.testing.assert_array_equal(predict(repaired, x=DATA["x"]), predict(plain(), x=DATA["x"]))


def test_a_datasets_report(client, files):
    report = client.post("/v1/datasets?filename=train.npz", content=files["dataset"].read_bytes()).json()
    assert (report["filename"], report["rows"]) == ("train.npz", 40)
    assert report["arrays"][0] == {"name": "x", "dtype": "float32", "shape": [40, 6]}


def test_reports_of_a_table_and_of_images(client):
    table = client.post("/v1/datasets?filename=wrong.npz", content=b"size;kind\n1,5;a\n;b\n2;a\n").json()
    assert (table["format"], table["rows"]) == ("csv", 3)
    assert table["columns"] == [
        {"name": "size", "type": "number", "labels": None, "first_bad_row": 3},
        {"name": "kind", "type": "text", "labels": ["a", "b"], "first_bad_row": None},
    ]
    image = png(np.zeros((4, 4), np.uint8))
    archive = zipped(dict.fromkeys(["train/a/0.png", "train/a/1.png", "train/b/0.png", "val/b/0.png"], image))
    images = client.post("/v1/datasets", content=archive).json()
    assert (images["rows"], images["validation_rows"], images["class_counts"]) == (3, 1, {"a": 2, "b": 1})


def test_a_table_is_converted_once_and_goes_with_its_conversion(client, data_dir, files):
    rows = np.column_stack(list(np.load(files["dataset"]).values()))
    text = "\n".join(",".join(map(str, row)) for row in rows).encode()
    before = files_under(data_dir)
    dataset = client.post("/v1/datasets", content=text).json()
    converted = {path: path.stat().st_mtime_ns for path in files_under(data_dir) - before}
    model = client.post("/v1/models", content=files["model"].read_bytes()).json()
    job = wait(client, client.post("/v1/jobs", json={"model_id": model["id"], "dataset_id": dataset["id"]}).json())
    assert (job["status"], job["data"]["targets"]) == ("succeeded", {"y": "6"})
    cached = {path: path.stat().st_mtime_ns for path in files_under(data_dir) - before if "cache" in path.parts}
    assert cached and cached.items() < converted.items()
    client.delete(f"/v1/datasets/{dataset['id']}")
    assert not converted.keys() & files_under(data_dir)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_file_as_windows_saves_it(client, files, encoding):
    config = json.dumps({"epochs": 1}, indent=2).replace("\n", "\r\n").encode(encoding)
    parts = {field: path.read_bytes() for field, path in files.items()} | {"config": config, "validation": b""}
    assert wait(client, client.post("/v1/train", files=parts).json())["config"]["epochs"] == 1


@pytest.mark.parametrize(
    ("changes", "status", "code", "word"),
    [
        ({"dataset": None}, 422, "missing_file", "no 'dataset'"),
        ({"dataset": b"a,b\n1,2\n"}, 422, "shape_mismatch", "data.features"),
        ({"dataset": zipped({"../../up/0.png": b""})}, 422, "invalid_dataset", "leads out"),
        ({"dataset": gzip.compress(b"1,2\n" * 2**23)}, 413, "dataset_too_large", "unpacks to more than"),
        ({"dataset": zipped(dict.fromkeys(map(str, range(101)), b""))}, 413, "dataset_too_large", "limit of 100 files"),
        ({"dataset": zipped({"a/0.png": png(np.zeros((1001, 1000), np.uint8))})}, 413, "image_too_large", "a/0.png"),
        ({"validation": b"\x01junk"}, 422, "invalid_dataset", "validation"),
        ({"model": b"\x08\x08junk"}, 422, "invalid_model", "ONNX"),
        ({"model": b"exports/cnn.onnx"}, 422, "missing_file", "the text 'exports/cnn.onnx'"),
        ({"tokenizer": b'{"vocab": []}'}, 422, "invalid_tokenizer", "'tokenizer.json'"),
        ({"tokenizer": b"bert/tokenizer.json"}, 422, "missing_file", "the text 'bert/tokenizer.json'"),
        ({"data": b"x"}, 422, "invalid_request", "'dataset'"),
        ({"config": b"{epochs: 1}"}, 422, "invalid_config", "line 1 column 2"),
        ({"config": b'{"epochs": 1, "epochs": 2}'}, 422, "invalid_config", "twice"),
        ({"config": b'{"freeze": ["\\ud800"]}'}, 422, "unmatched_glob", "freeze"),
        ({"config": b'{"batch_size": 1}'}, 422, "batch_too_small", "'bn'"),
        ({"dataset": bytes(11 << 20)}, 413, "upload_too_large", "limit of 0.01 GiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_request_names_the_cause_and_leaves_nothing(client, data_dir, files, changes, status, code, word):
    before = files_under(data_dir), client.get("/v1/models").json()
    parts = {field: path.read_bytes() for field, path in files.items()} | changes
    response = client.post("/v1/train", files={field: data for field, data in parts.items() if data})
    assert word in problem(response, status, code)
    assert (files_under(data_dir), client.get("/v1/models").json()) == before


@pytest.mark.parametrize(("content", "advice"), [(b"", "-F file=@FILE"), (b"cnn.onnx", "-F file=@cnn.onnx")])
def test_only_curl_gets_advice_for_curl(client, content, advice):
    def detail(agent):
        response = client.post("/v1/models", files={"file": content}, headers={"User-Agent": agent})
        return problem(response, 422, "missing_file")

    assert advice in detail("curl/8.5.0")
    assert "curl" not in detail("Mozilla/5.0")


def test_an_upload_that_breaks_off_leaves_nothing(client, data_dir, files):
    before = files_under(data_dir)

    def body():
        yield bytes(2 << 20)
        until(lambda: files_under(data_dir) != before)
        raise ConnectionAbortedError

    with pytest.raises(Exception):  # noqa: B017, PT011
        client.post("/v1/datasets", content=body())
    until(lambda: files_under(data_dir) == before)
    assert wait(client, submit(client, {}, **files).json())["status"] == "succeeded"


def test_every_error_is_a_problem(client):
    problem(client.get("/v1/nothing"), 404, "not_found")
    problem(client.put("/v1/jobs"), 405, "method_not_allowed")
    problem(client.get("/v1/jobs/job_0/metrics"), 404, "job_not_found")
    assert "limit" in problem(client.get("/v1/jobs?limit=0"), 422, "invalid_request")
    assert "application/json" in problem(client.post("/v1/jobs", data={"model_id": "x"}), 422, "invalid_request")
    assert "'config.epochs'" in problem(client.post("/v1/jobs", json={"epochs": 1}), 422, "invalid_request")
    as_json = {"content-type": "application/json"}
    problem(client.post("/v1/jobs", content=b"{oops}", headers=as_json), 422, "invalid_request")
    lone_surrogate = b'{"model_id": "\\ud800", "dataset_id": "x"}'
    problem(client.post("/v1/jobs", content=lone_surrogate, headers=as_json), 404, "model_not_found")
    for content_type, body in [("multipart/form-data; boundary=b", b"--b\r\n"), ("multipart/form-data", b"junk")]:
        problem(client.post("/v1/train", content=body, headers={"content-type": content_type}), 422, "invalid_request")


def test_the_openapi_document_has_the_upload_form_and_the_config(client):
    document = client.get("/openapi.json").json()
    form = document["paths"]["/v1/train"]["post"]["requestBody"]["content"]["multipart/form-data"]["schema"]
    assert form["required"] == ["model", "dataset"]
    assert all(field["description"] for field in document["components"]["schemas"]["Config"]["properties"].values())


def test_nothing_is_written_beside_the_data_folder(client, data_dir):
    assert list(data_dir.parent.iterdir()) == [data_dir]
    assert (data_dir / "broker.db").exists()


def test_the_openapi_document_describes_every_route_parameter_and_field(client):
    document = client.get("/openapi.json").json()
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    named = [(item["operationId"], item) for item in operations]
    named += [(item["name"], item) for operation in operations for item in operation.get("parameters", ())]
    named += [
        item for schema in document["components"]["schemas"].values() for item in schema.get("properties", {}).items()
    ]
    assert [name for name, item in named if not item.get("description")] == []


def test_a_file_of_texts_is_described_or_refused_at_its_bad_line(client):
    lines = b'{"tokens": ["In", "Oslo"], "tags": [0, 5]}\n{"tokens": ["Hi"], "tags": [0]}\n'
    report = client.post("/v1/datasets", content=lines).json()
    assert (report["format"], report["rows"]) == ("jsonl", 2)
    assert {column["name"]: column["type"] for column in report["columns"]} == {"tokens": "list", "tags": "list"}
    refusal = client.post("/v1/datasets", content=lines + b'{"tokens": [')
    assert refusal.status_code == 422
    assert "line 3" in refusal.json()["detail"]

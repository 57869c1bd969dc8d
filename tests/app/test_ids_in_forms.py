"""An earlier upload's id stands in for its files in the form that starts a job."""

import pytest

from tests.app.conftest import problem


def form(**fields):
    return {name: (None, value) if isinstance(value, str) else value.read_bytes() for name, value in fields.items()}


def test_an_id_and_its_file_make_the_same_request(client, files):
    model_id = client.post("/v1/models?filename=old.onnx", content=files["model"].read_bytes()).json()["id"]
    key = {"Idempotency-Key": "either way"}
    mixed = form(model_id=model_id, model_filename="new.onnx", dataset=files["dataset"])
    job = client.post("/v1/train", files=mixed, headers=key).json()
    assert (job["model_id"], job["model_filename"]) == (model_id, "new.onnx")

    for repeat in (form(**files), form(model_id=model_id, dataset_id=job["dataset_id"])):
        assert client.post("/v1/train", files=repeat, headers=key).json()["id"] == job["id"]
    with_validation = form(**files, validation_dataset_id=job["dataset_id"])
    problem(client.post("/v1/train", files=with_validation, headers=key), 422, "idempotency_key_reused")


@pytest.mark.parametrize("field", ["model", "model_data", "tokenizer"])
def test_a_models_id_takes_no_file_beside_it(client, files, field):
    both = form(model_id="model_1", dataset=files["dataset"], **{field: files["model"]})
    assert f"both `model_id` and `{field}`" in problem(client.post("/v1/train", files=both), 422, "invalid_request")


def test_an_unknown_id_is_named(client, files):
    response = client.post("/v1/train", files=form(model=files["model"], dataset_id="data_1"))
    assert "'data_1'" in problem(response, 404, "dataset_not_found")

"""What onnxfit finds in a real export is what the exported network has."""

import math
import re

import onnx
import pytest

from scripts.local_service import local_service
from tests.exports.files import FOLDER, NAMES, export_files, source_of


@pytest.fixture(scope="module")
def client():
    with local_service() as client:
        yield client


def report_of(client, name):
    parts = {field: path.read_bytes() for field, path in export_files(name).items()}
    parts["file"] = parts.pop("model")
    return client.post("/v1/models", files=parts).raise_for_status().json()


def sizes(tensors):
    return {tensor["name"]: math.prod(tensor["shape"]) for tensor in tensors}


@pytest.mark.parametrize("name", NAMES)
def test_its_parameters_constants_and_layers_are_those_of_the_source(name, client):
    report = report_of(client, name)
    source = source_of(name)

    # Exporters rename what they fold or transpose, so those tensors are known by their sizes alone.
    trained = sizes(report["parameters"])
    assert sorted(trained.values()) == sorted(source["parameters"].values())
    assert report["parameter_count"] == sum(source["parameters"].values())
    stored = onnx.load(export_files(name)["model"]).graph.initializer
    for key in source["parameters"].keys() & {tensor.name for tensor in stored}:
        assert trained[key] == source["parameters"][key]

    assert source["constants"].items() <= sizes(report["constants"]).items()

    for found, expected in zip(report["batchnorm"], source["batchnorm"], strict=True):
        assert found["role"] == "running"
        assert {key: found[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("name", ["legacy_cnn_merged", "legacy_cnn_training_merged"])
def test_merged_tensors_are_split(name, client):
    assert "tensors_split" in [warning["code"] for warning in report_of(client, name)["warnings"]]


def test_no_export_holds_a_stack_trace_or_a_path():
    for path in FOLDER.iterdir():
        assert re.findall(rb"stack_trace|/\w+\.py\b", path.read_bytes()) == [], path.name

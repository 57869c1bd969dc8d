"""A model that is given as a folder, with files beside it, or by its name on the Hub."""

import io
import json
import zipfile

import onnx
import pytest

from onnxfit import ClientError
from onnxfit.client.hub import Address
from onnxfit.client.models import find_model
from onnxfit.jobs.text_example import text_classifier, word_tokenizer
from tests.client.test_uploads import save_external
from tests.support import mlp


def sent(model, **options):
    """Return each field's file name, or for a zip the names in it."""
    fields = {}
    for field, part in find_model(model, **options).parts("model").items():
        content = b"".join(part.chunks())
        assert len(content) == part.size
        is_zip = zipfile.is_zipfile(io.BytesIO(content))
        fields[field] = sorted(zipfile.ZipFile(io.BytesIO(content)).namelist()) if is_zip else part.filename
    return fields


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "tiny-v1.5"
    for name in ("onnx", "1_Pooling"):
        (folder / name).mkdir(parents=True)
    onnx.save(text_classifier(), folder / "onnx/model.onnx")
    word_tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 48}))
    (folder / "1_Pooling/config.json").write_text("{}")
    for name in ("model.safetensors", "README.md", "onnx/model_quantized.onnx"):
        (folder / name).write_text("not needed")
    return folder


@pytest.mark.parametrize("given", ["", "onnx", "onnx/model.onnx"])
def test_only_what_is_needed_is_sent(folder, given):
    assert sent(folder / given) == {"model": ["1_Pooling/config.json", "config.json", "model.onnx", "tokenizer.json"]}


def test_the_files_above_are_found_from_inside_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder / "onnx")
    assert "tokenizer.json" in sent("model.onnx")["model"]


def test_the_service_reads_what_is_sent(client, folder):
    report = client.inspect(folder)
    assert (report.filename, report.tokenizer.max_length) == ("tiny-v1.5.zip", 48)


def test_weights_under_another_name_go_into_the_zip(client, folder, tmp_path):
    save_external(folder / "onnx/model.onnx", location="model.onnx_data")
    weights = (folder / "onnx/model.onnx_data").rename(tmp_path / "weights (1)")
    assert client.inspect(folder, model_data=weights).trainable


def test_files_that_only_lie_beside_another_kind_of_model_stay(folder):
    onnx.save(mlp(), folder / "mlp.onnx")
    assert sent(folder / "mlp.onnx") == {"model": "mlp.onnx"}


def test_a_config_beside_a_text_model_without_a_tokenizer_stays(folder):
    (folder / "tokenizer.json").unlink()
    assert sent(folder / "onnx/model.onnx") == {"model": "model.onnx"}


def test_a_given_tokenizer_wins(folder, tmp_path):
    (other := tmp_path / "other.json").write_text("{}")
    assert find_model(folder, tokenizer=other).companions["tokenizer.json"] == other
    alone = (folder / "onnx/model.onnx").rename(tmp_path / "alone.onnx")
    assert sent(alone, tokenizer=other) == {"model": "alone.onnx", "tokenizer": "other.json"}


def test_a_folder_without_an_export_is_refused_here(folder):
    with pytest.raises(ClientError, match="exported to ONNX"):
        find_model(folder / "1_Pooling")


NAMES = ["config.json", "model.safetensors", "onnx/model.onnx", "onnx/model_int8.onnx"]


@pytest.mark.parametrize(
    ("text", "revision", "chosen"),
    [
        ("hf://me/tiny-v1.5", None, "onnx/model.onnx"),
        ("hf://me/tiny-v1.5/", None, "onnx/model.onnx"),
        ("hf://me/tiny-v1.5@v2/onnx/model_int8.onnx", "v2", "onnx/model_int8.onnx"),
    ],
)
def test_an_address_on_the_hub(text, revision, chosen):
    address = Address.parse(text)
    assert (address.repository, address.revision, address.choose(NAMES)) == ("me/tiny-v1.5", revision, chosen)


@pytest.mark.parametrize(("text", "word"), [("hf://tiny", "OWNER/NAME"), ("hf://me/tiny/a.onnx", "model_int8.onnx")])
def test_a_wrong_address_is_explained(text, word):
    with pytest.raises(ClientError, match=word):
        Address.parse(text).choose(NAMES)

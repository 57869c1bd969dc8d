import zipfile

import onnx
import pytest

from onnxfit.core.uploads import ModelFiles
from onnxfit.model.load import load
from onnxfit.model.network import Network
from onnxfit.model.outline import to_proto
from tests.support import make_model, mlp, refused, tensors_of


@pytest.fixture
def split(tmp_path):
    onnx.save(mlp(), tmp_path / "m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    return tmp_path / "m.onnx", tmp_path / "m.onnx.data"


def assert_whole(loaded):
    model = to_proto(loaded.model())
    assert {k: v.tobytes() for k, v in tensors_of(model).items()} == {
        k: v.tobytes() for k, v in tensors_of(mlp()).items()
    }


def test_a_sidecar_is_read_whatever_it_is_called(split, tmp_path):
    assert_whole(load(ModelFiles(split[0], split[1].rename(tmp_path / "weights (1).bin"))))


def test_a_zip_as_a_mac_makes_it(split, tmp_path):
    with zipfile.ZipFile(tmp_path / "m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in split:
            archive.write(path, f"export/{path.name}")
            archive.writestr(f"__MACOSX/export/._{path.name}", b"junk")
    assert_whole(load(ModelFiles(tmp_path / "m.zip")))


def test_a_location_is_never_opened_as_a_path(split):
    model = onnx.load(split[0], load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = str(split[1])
    split[0].write_bytes(model.SerializeToString())
    with refused("missing_model_data", "m.onnx.data", "Upload that file"):
        load(ModelFiles(split[0]))


def test_a_short_sidecar_is_named(split):
    split[1].write_bytes(split[1].read_bytes()[:-4])
    with refused("invalid_model_data", "m.onnx.data", "cut short"):
        load(ModelFiles(*split))


def test_weights_far_larger_than_their_upload_are_refused_before_they_are_read(split):
    model = onnx.load(split[0], load_external_data=False)
    model.graph.initializer[0].dims[:] = [30_000, 20_000]
    split[0].write_bytes(model.SerializeToString())
    with refused("model_too_large", "2.2 GiB"):
        load(ModelFiles(*split))


@pytest.mark.parametrize(
    ("content", "code", "word"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00", "invalid_model", "git lfs pull"),
        (b"<!doctype html><title>Sign in</title>", "invalid_model", "ONNX"),
        (b"PK\x03\x04 and no more", "invalid_model", "zip"),
        (mlp(opset=5).SerializeToString(), "unsupported_opset", "opset 5"),
        (mlp(opset=99).SerializeToString(), "unsupported_opset", "opset 99"),
        (
            make_model("m (float[1] x) => (float[1] y) { y = Add(x, lost) }").SerializeToString(),
            "invalid_model",
            "lost",
        ),
    ],
    ids=["lfs", "html", "zip", "old", "new", "dangling"],
)
def test_what_is_not_a_usable_model(tmp_path, content, code, word):
    (tmp_path / "m").write_bytes(content)
    with refused(code, word):
        Network.load(ModelFiles(tmp_path / "m"))


def test_a_pytorch_file_gets_advice(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    with refused("invalid_model", "exported to ONNX"):
        load(ModelFiles(tmp_path / "m.pt"))

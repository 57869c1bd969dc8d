"""A file that is merely large enough is not taken for a model's weights."""

import gzip
import hashlib
import io
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest

from onnxfit.core.uploads import ModelFiles
from onnxfit.model.export import stored_tensors
from onnxfit.model.network import Network
from tests.support import linear, make_model, mlp, normal, refused, tensors_of

TABLE = normal(200, 8)


def pointing(model, start=0, alignment=1, location="m.onnx.data", **entries):
    """Return the model with every tensor in a sidecar, and that file's bytes."""
    data = bytes(start)
    for tensor in model.graph.initializer:
        data += bytes(-len(data) % alignment)
        onnx.external_data_helper.set_external_data(tensor, location, len(data), len(tensor.raw_data), **entries)
        data += tensor.raw_data
        tensor.ClearField("raw_data")
    return model, data


def files_of(folder, model, data):
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    (folder / "sidecar").write_bytes(data)
    return ModelFiles(folder / "m.onnx", folder / "sidecar", "m.onnx")


def written(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def assert_taken(files, expected, warnings=()):
    network = Network.load(files)
    np.testing.assert_equal(stored_tensors(network.upload, tensors_of(expected)), tensors_of(expected))
    assert [notice.code for notice in network.notices] == list(warnings)


FOREIGN = {
    "npz": (written(lambda file: np.savez(file, x=TABLE)), "zip"),
    "npy": (written(lambda file: np.save(file, TABLE)), "NumPy"),
    "csv": (written(lambda file: np.savetxt(file, TABLE, "%.3f", ",", header="größe")), "text"),
    "gzip": (gzip.compress(TABLE.tobytes()), "gzip"),
    "parquet": (b"PAR1" + TABLE.tobytes(), "Parquet"),
    "safetensors": (b'\x02\0\0\0\0\0\0\0{""' + TABLE.tobytes(), "safetensors"),
    "noise": (np.random.default_rng(0).bytes(4000), "absurdly large"),
    "a larger model's": (TABLE.tobytes(), "6,400 bytes"),
}


@pytest.mark.parametrize(("data", "word"), FOREIGN.values(), ids=FOREIGN)
def test_another_file_is_refused(tmp_path, data, word):
    model, _ = pointing(linear(20, 5))
    with refused("invalid_model_data", "m.onnx.data", word) as caught:
        Network.load(files_of(tmp_path, model, data))
    assert caught.value.upload == "model"


def test_a_zip_is_judged_too(tmp_path):
    model, data = pointing(linear())
    with zipfile.ZipFile(tmp_path / "m.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m.onnx", model.SerializeToString())
        archive.writestr("m.onnx.data", data * 2)
    with refused("invalid_model_data", "120 bytes"):
        Network.load(ModelFiles(tmp_path / "m.zip"))


def test_a_file_of_the_right_size_with_negative_variances(tmp_path):
    model, data = pointing(mlp())
    with refused("invalid_model_data", "variance 'bn_var'"):
        Network.load(files_of(tmp_path, model, normal(len(data) // 4).tobytes()))


def test_a_checksum_decides(tmp_path):
    shared = pointing(linear())[1] + TABLE.tobytes()
    model, _ = pointing(linear(), checksum=hashlib.sha1(shared).hexdigest())
    assert_taken(files_of(tmp_path, model, shared), linear())
    with refused("invalid_model_data", "checksum"):
        Network.load(files_of(tmp_path, model, normal(15).tobytes()))


def test_alignment_and_padding_are_fine(tmp_path):
    model, data = pointing(linear(), alignment=4096)
    assert_taken(files_of(tmp_path, model, data + bytes(-len(data) % 4096)), linear())


def test_a_model_may_point_into_a_file_of_another_format(tmp_path):
    model, data = pointing(linear(), start=128)
    assert_taken(files_of(tmp_path, model, b"\x93NUMPY".ljust(128) + data[128:]), linear())


@pytest.mark.parametrize("layout", [{"start": 400}, {"location": "weights.bin"}], ids=["in the middle", "by name"])
def test_a_shared_file_gets_a_warning(tmp_path, layout):
    model, data = pointing(linear(), **layout)
    assert_taken(files_of(tmp_path, model, data + TABLE.tobytes()), linear(), ["model_data_larger"])


def test_masks_are_not_absurd(tmp_path):
    def masked():
        mask = np.resize(np.float32([0, -np.inf, np.finfo(np.float32).min, -1e30]), 64)
        return make_model("m (float[n, 64] x) => (float[n, 64] y) { y = Add(x, mask) }", {"mask": mask})

    assert_taken(files_of(tmp_path, *pointing(masked())), masked())


def test_an_accepted_job_still_opens(tmp_path):
    model, data = pointing(linear())
    assert Network.load(files_of(tmp_path, model, data * 2), roles={}).parameters.keys() == {"w", "b"}


def test_an_ort_file_is_recognised_and_the_advice_works(tmp_path):
    def convert(source, target):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.optimized_model_filepath = str(tmp_path / target)
        onnxruntime.InferenceSession(tmp_path / source, options)

    onnx.save(linear(), tmp_path / "m.onnx")
    convert("m.onnx", "m.ort")
    with refused("invalid_model", ".ort format", "optimized_model_filepath"):
        Network.load(ModelFiles(tmp_path / "m.ort"))
    convert("m.ort", "back.onnx")
    assert Network.load(ModelFiles(tmp_path / "back.onnx")).parameters.keys() == {"w", "b"}

import io
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from onnxfit.data.arrays.npz import open_npz
from onnxfit.data.arrays.safetensors import SafetensorsReader
from tests.data.files import written, zipped
from tests.support import dataset_file, fit, labels, linear, make_model, normal, refused

ARRAYS = {
    "x": normal(5, 3, 2),
    "fortran": np.asfortranarray(normal(5, 4)),
    "big endian": normal(5).astype(">f8"),
    "größe": np.array(list("abcde")),
    "scalar": np.array(3),
    "none": np.zeros((0, 2)),
}
X, Y = normal(12, 4).astype(ml_dtypes.bfloat16).astype(np.float32), labels(12, 3)


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
def test_arrays_come_back_as_they_were_saved(writer, tmp_path):
    arrays = open_npz(dataset_file(tmp_path, written(lambda buffer: writer(buffer, **ARRAYS))))
    assert list(arrays) == list(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)
    assert isinstance(arrays["x"], np.memmap)


@pytest.mark.parametrize(
    "data",
    [
        safetensors.numpy.save({"x": X, "y": Y.astype(np.int32)}, {"made by": "a test"}),
        safetensors.numpy.save({"x": X.astype(ml_dtypes.bfloat16), "y": Y.astype(np.uint8)}),
        zipped(
            {f"set/{name}.npy": written(lambda buffer, a=a: np.save(buffer, a)) for name, a in {"X": X, "y": Y}.items()}
        ),
    ],
    ids=["safetensors", "bfloat16", "a zipped folder"],
)
def test_other_containers(data):
    assert fit(linear(), data).metrics == fit(linear(), {"x": X, "y": Y}).metrics


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_test y_test",
        "X_train Y_train X_val Y_val",
        "train_images train_labels val_images val_labels",
        "trainX trainY testX testY",
        "x y x_test y_test",
    ],
)
def test_a_test_part_is_the_validation_set(names):
    expected = fit(linear(), {"x": X[:8], "y": Y[:8]}, validation={"x": X[8:], "y": Y[8:]}).metrics
    assert fit(linear(), dict(zip(names.split(), (X[:8], Y[:8], X[8:], Y[8:]), strict=True))).metrics == expected


def test_arrays_that_are_left_over_are_named():
    assert "'x_test'" in fit(linear(), {"x_train": X, "y_train": Y, "x_test": X}).warnings["data_unused"]
    assert "'arr_2'" in fit(linear(), {"arr_0": X, "arr_1": Y, "arr_2": X}).warnings["data_unused"]


def test_an_input_with_a_usual_name_of_targets_is_not_the_target():
    text = "m (float[n, 4] x, float[n, 4] mask) => (float[n, 4] out) { v = Mul(x, mask) out = Gemm(v, w) }"
    with refused("missing_target", "'out'"):
        fit(make_model(text, {"w": (4, 4)}), {"x": X, "mask": X})


def test_validation_labels_are_matched_by_their_names():
    data = {"x": X, "y": Y, "classes": np.array(["a", "b", "c"])}
    other_order = {"x": X, "labels": 2 - Y, "classes": np.array(["c", "b", "a"])}
    assert fit(linear(), data, validation=other_order).metrics == fit(linear(), data, validation=data).metrics


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"ragged": np.array([[1], [1, 2]], object)}, "'ragged'"),
        (b"\x80\x04\x95", "pickle"),
        (zipped({"a/data.pkl": b""}), "PyTorch"),
    ],
)
def test_nothing_is_unpickled(data, words):
    with refused("invalid_dataset", words, "never"):
        fit(linear(), data)


def test_headers_that_claim_more_than_there_is():
    header, buffer = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)})
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with refused("invalid_dataset", "'x'", "declares"):
        fit(linear(), buffer.getvalue())
    with refused("invalid_dataset", "cut short"):
        fit(linear(), safetensors.numpy.save({"x": X})[:-4])


def test_safetensors_are_mapped_and_not_copied(tmp_path):
    saved = {kind: normal(3, 5, scale=50).astype(int).astype(kind) for kind in ("u1", "i2", "f2", "f8", "?", "i8")}
    saved |= {"scalar": np.array(3, np.int32), "none": np.zeros((0, 2), np.float32)}
    arrays = SafetensorsReader(dataset_file(tmp_path, safetensors.numpy.save(saved, {"note": "odd"}))).open()
    assert arrays.keys() == saved.keys()
    for name, array in saved.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)
    assert isinstance(arrays["f8"], np.memmap)

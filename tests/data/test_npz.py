import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxfit.data.npz import describe_dataset, open_npz
from onnxfit.errors import Refusal
from onnxfit.spec import DatasetFile
from tests.support import normal, refused

ARRAYS = {
    "x": normal(5, 3, 2),
    "fortran": np.asfortranarray(normal(5, 4)),
    "big endian": normal(5).astype(">f8"),
    "größe": np.array(list("abcde")),
    "scalar": np.array(3),
    "none": np.zeros((0, 2)),
}


@pytest.mark.parametrize("writer", [np.savez, np.savez_compressed])
def test_arrays_come_back_as_they_were_saved(writer, tmp_path):
    writer(tmp_path / "d.npz", **ARRAYS)
    arrays = open_npz(DatasetFile(tmp_path / "d.npz"), verify=True)
    assert list(arrays) == list(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(arrays[name], array, strict=True)
    assert isinstance(arrays["x"], np.memmap)


def test_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "d.npz", ragged=np.array([[1], [1, 2]], object))
    with refused("invalid_dataset", "'ragged'", "never unpickled"):
        open_npz(DatasetFile(tmp_path / "d.npz"))


def test_a_header_that_claims_more_than_there_is(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)})
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with refused("invalid_dataset", "'x'"):
        open_npz(DatasetFile(tmp_path / "d.npz"))


@settings(max_examples=400)
@given(st.booleans(), st.integers(0, 10**6), st.integers(1, 255), st.booleans())
def test_damage_is_refused_or_harmless(tmp_path_factory, compressed, position, flip, cut):
    buffer, x = io.BytesIO(), normal(9, 4)
    (np.savez_compressed if compressed else np.savez)(buffer, x=x)
    data, file = bytearray(buffer.getvalue()), DatasetFile(tmp_path_factory.mktemp("damaged") / "d.npz")
    data[position % len(data)] ^= flip
    file.path.write_bytes(data[: position % len(data)] if cut else data)
    try:
        describe_dataset(file)
    except Refusal:
        return
    np.testing.assert_array_equal(*open_npz(file).values(), x)

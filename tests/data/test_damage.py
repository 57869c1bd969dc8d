"""Damaged bytes are refused, or else read as some dataset. No other error gets out, and nothing hangs."""

import gzip
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Fault, Refusal, TooLarge
from onnxfit.core.ports import InputSpec, Port
from onnxfit.core.uploads import DatasetFile, Limits
from onnxfit.data.dataset import Needs
from onnxfit.data.formats import describe_dataset, read_dataset, reread_dataset
from tests.data import test_images as images
from tests.data import test_tables as tables
from tests.data.files import parquet, tarred, written, zipped
from tests.support import dataset_file

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")
ARRAYS = {"x": tables.X, "y": tables.Y}
PICTURES = dict(list(images.folders().items())[3:5])
# The file, and whether its checksums must catch any change to its data.
FILES = {
    "npz": (written(lambda buffer: np.savez(buffer, **ARRAYS)), True),
    "compressed npz": (written(lambda buffer: np.savez_compressed(buffer, **ARRAYS)), True),
    "safetensors": (safetensors.numpy.save({"x": tables.X[:2]}), False),
    "csv": (tables.SAME["titles"], False),
    "UTF-16": (tables.SAME["Unicode text"], False),
    "csv.gz": (gzip.compress(tables.SAME["clean"], mtime=0), True),
    "parquet": (parquet(tables.COLUMNS), False),
    "jsonl": (tables.SAME["JSON Lines with lists"], False),
    "zip": (zipped(PICTURES), True),
    "tar": (tarred(PICTURES, "w")[:3072], False),
    "tar.gz": (gzip.compress(tarred(PICTURES, "w"), mtime=0), True),
}
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.binary(max_size=3), st.integers(0, 3)), min_size=1, max_size=3)


def read(data, shape):
    """None if it is refused."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "file").write_bytes(data)
        file = DatasetFile(folder / "file", "file", folder / "cache", folder, Limits(1 << 26, 100, 1 << 20))
        try:
            describe_dataset(file)
            dataset = read_dataset(
                file, Needs([InputSpec(Port("x", None, shape), shape, 1 if len(shape) > 2 else None)], [], DataConfig())
            )
        except (Refusal, TooLarge):
            return None
        return {np.array(array).tobytes() for array in dataset.arrays.values()}


read_once = cache(read)


def damaged(data, edits):
    data = bytearray(data)
    for position, new, length in edits:
        start = position * 7919 % (len(data) or 1)
        data[start : start + (length if length != 3 else len(new)) if new or length else None] = new
    return bytes(data)


@pytest.mark.parametrize("kind", FILES)
@settings(max_examples=60)
@given(edits=EDITS)
def test_a_damaged_file(kind, edits):
    (data, has_checksums), shape = FILES[kind], (None, 3, 6, 8) if kind in ("zip", "tar", "tar.gz") else (None, 4)
    arrays, whole = read(damaged(data, edits), shape), read_once(data, shape)
    assert whole
    assert arrays is None or not has_checksums or arrays <= whole


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF"])
@settings(max_examples=60)
@given(edits=EDITS)
def test_a_damaged_image_in_a_whole_archive(kind, edits):
    image = damaged(images.as_file(kind)(images.PIXELS[0]), edits)
    arrays = read(zipped(PICTURES | {"bus/x.png": image}), (None, 3, 6, 8))
    assert arrays is None or 3 * 6 * 8 * 3 in map(len, arrays)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*'0123,,,;\t "\n\n\r.#-', "1.5", "label", "NA", "sep=", "Total", "é"]), max_size=40))
def test_any_text(pieces):
    arrays = read("".join(pieces).encode(), (None, None))
    assert arrays is None or all(arrays)


@pytest.mark.parametrize(
    ("kind", "broken"),
    [
        ("csv", "tables.reader.assign_roles"),
        ("npz", "arrays.npz._LOCAL_HEADER"),
        ("safetensors", "arrays.safetensors._TYPES"),
        ("parquet", "tables.parquet._PandasMetadata"),
        ("zip", "archive._ABSOLUTE_PATH"),
        ("tar.gz", "images.pictures._MODES"),
        ("csv.gz", "packing._DECOMPRESSORS"),
    ],
)
def test_a_fault_of_ours_is_not_blamed_on_the_file(kind, broken, monkeypatch):
    monkeypatch.setattr(f"onnxfit.data.{broken}", None)
    with pytest.raises((TypeError, AttributeError)):
        read(FILES[kind][0], (None, 3, 6, 8) if kind in ("zip", "tar.gz") else (None, 4))


def test_a_stored_file_that_was_damaged_after_its_check_is_our_fault(tmp_path):
    file = dataset_file(tmp_path, ARRAYS)
    reading = read_dataset(file, Needs([], [], DataConfig())).reading
    file.path.write_bytes(file.path.read_bytes()[:100])
    with pytest.raises(Fault, match="stored copy"):
        reread_dataset(file, reading)

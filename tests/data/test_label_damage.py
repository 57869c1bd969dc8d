"""A damaged table of labels or colours is refused, or else read as some dataset. No other error gets out."""

import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Refusal
from onnxfit.core.ports import InputSpec, Port
from onnxfit.data.dataset import Needs
from onnxfit.data.formats import describe_dataset, read_dataset, reread_dataset
from tests.data import test_colour_masks as masks
from tests.data import test_image_tables as tables
from tests.data.files import zipped
from tests.support import dataset_file

ARCHIVES = {
    **tables.ONE_CLASS,
    **{f"labels in {name}": files for name, files in tables.SEVERAL.items()},
    **{f"amounts: {name}": files for name, (files, _) in tables.NUMBERS.items()},
    **{f"split by {name}": files for name, files in tables.SPLIT.items()},
    **{f"masks of {name}": files for name, (files, config) in masks.SAME.items() if not config},
}
WORDS = [*'",;:|[]{}\n -.0/\\', "", "NA", "-1", "1e999", "9" * 30, "٣", "²", "null", "[]", "[[1]]", "test", "\ud800"]
PIECES = st.sampled_from([word.encode(errors="surrogatepass") for word in WORDS]) | st.binary(max_size=3)
EDITS = st.lists(
    st.tuples(st.integers(0, 10**6), st.integers(0, 10**6), PIECES, st.integers(0, 6)), min_size=1, max_size=3
)
SHAPE = ("n", 3, 6, 8)


def damaged(files, edits):
    files = {name: data.encode() if isinstance(data, str) else data for name, data in files.items()}
    names = [name for name in files if not name.lower().endswith((".png", ".jpg"))]
    for which, position, inserted, removed in edits:
        name = names[which % len(names)]
        data = files[name]
        position %= len(data) + 1
        files[name] = data[:position] + inserted + data[position + removed :]
    return zipped(files)


def check(files, edits, new_head):
    needs = Needs(
        [InputSpec(Port("x", None, SHAPE), SHAPE, 1)], [Port("y", None, ("n", 3))], DataConfig(), new_head=new_head
    )
    with tempfile.TemporaryDirectory() as folder:
        file = dataset_file(Path(folder), damaged(files, edits))
        assert describe_dataset(file)["rows"]
        with suppress(Refusal):
            dataset = read_dataset(file, needs)
            assert len(dataset.arrays[dataset.target]) == len(dataset.row_names) > 0
            assert reread_dataset(file, dataset.reading).row_names == dataset.row_names


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(list(ARCHIVES)), EDITS, st.booleans())
def test_damage_is_refused(name, edits, new_head):
    check(ARCHIVES[name], edits, new_head)


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHIVES)
@settings(max_examples=10, derandomize=True, deadline=None, database=None)
@given(EDITS, st.booleans())
def test_damage_to_each_kind_is_refused(name, edits, new_head):
    check(ARCHIVES[name], edits, new_head)

"""Damaged labels are refused, or else read as boxes that lie in their pictures. No other error gets out."""

import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxfit.core.errors import Refusal
from onnxfit.data.formats import describe_dataset
from tests.data.box_files import WRITERS, as_json, pictures
from tests.data.box_reading import read
from tests.data.files import zipped
from tests.support import dataset_file

ARCHIVES = {layout: write(pictures(2), pictures(1, seed=1)) for layout, write in WRITERS.items()}
WORDS = [
    *"-1 0 1 2 0.5 1e308 -1e308 1e-320 nan inf NaN null true ² ٣ .. / train val images names path nc".split(),
    *"[ ] { } [] {} : , &a *a !!x <a> </a> <object> &#0; &e; # ' \" \\ \\ud800 ---".split(),
    *["", " ", "\n", "\0", "\udcff", "9" * 400, "9" * 5000],
]
POSITIONS = st.integers(0, 10**6)
SCALARS = st.sampled_from(
    [None, True, 0, 1, 4, 100, -1, 0.5, 1e308, float("nan"), 10**400, "", "1", "\ud800", "0000.png"]
)
KEYS = st.sampled_from(["id", "name", "bbox", "segmentation", "file_name", "images", "supercategory"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(KEYS, inner, max_size=2))
FOLDERS = ["", "images/", "labels/", "val/", "test/", "images/val/", "labels/train/", "Annotations/", "ImageSets/Main/"]
ROUNDS = pytest.mark.parametrize("examples", [8, pytest.param(50, marks=pytest.mark.slow)])


def check(files):
    with tempfile.TemporaryDirectory() as name:
        if any(path.endswith(".png") for path in files):
            json.dumps(describe_dataset(dataset_file(Path(name), zipped(files))), ensure_ascii=False).encode()
            assert len(read(Path(name), files, every_row=True).dataset.training) == sum(
                ".png" in path for path in files
            )
        try:
            dataset = read(Path(name), files).dataset
        except Refusal as refusal:
            refusal.detail.encode()  # It must be valid Unicode to be sent.
            return
        for scenes in filter(None, (dataset.training, dataset.held_out)):
            frames = np.repeat(scenes.frames, scenes.boxes.counts, axis=0)
            corners = scenes.boxes.corners
            assert (frames[:, :2] <= corners[:, :2]).all() and (corners[:, 2:] <= frames[:, 2:]).all()
            assert (corners[:, :2] < corners[:, 2:]).all()
            assert set(scenes.boxes.classes) <= set(range(len(dataset.class_names)))
        assert set(dataset.training.names).isdisjoint(dataset.held_out.names if dataset.held_out else ())


def pick(items, position):
    return items[position * 7919 % len(items)]


@ROUNDS
@pytest.mark.parametrize("layout", ARCHIVES)
def test_changed_words(layout, examples):
    @settings(max_examples=examples)
    @given(st.lists(st.tuples(POSITIONS, POSITIONS, st.sampled_from(WORDS)), min_size=1, max_size=3))
    def run(edits):
        files = dict(ARCHIVES[layout])
        for file, position, word in edits:
            name = pick([name for name in files if ".png" not in name], file)
            start, end = pick([found.span() for found in re.finditer(rb"[\w.]+|\S|$", files[name])], position)
            files[name] = files[name][:start] + word.encode(errors="surrogateescape") + files[name][end:]
        check(files)

    run()


@ROUNDS
@pytest.mark.parametrize("layout", ARCHIVES)
def test_files_that_are_moved_copied_cut_or_lost(layout, examples):
    edit = st.tuples(POSITIONS, st.sampled_from(["move", "copy", "cut", "lose"]), POSITIONS)

    @settings(max_examples=examples)
    @given(st.lists(edit, min_size=1, max_size=4))
    def run(edits):
        files = dict(ARCHIVES[layout])
        for file, action, position in edits:
            name = pick(list(files), file)
            data = files[name] if action == "copy" else files.pop(name)
            if action == "cut":
                files[name] = data if ".png" in name else data[: position % (len(data) + 1)]
            elif action != "lose":
                files[pick(FOLDERS, position) + name.rpartition("/")[2]] = data
        check(files)

    run()


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from slots(value[key])


@ROUNDS
def test_json_with_values_of_any_type(examples):
    @settings(max_examples=examples * 2)
    @given(st.lists(st.tuples(POSITIONS, VALUES), min_size=1, max_size=2))
    def run(edits):
        name = "annotations/instances_train.json"
        document = json.loads(ARCHIVES["coco"][name])
        for position, value in edits:
            parent, key = pick(list(slots(document)), position)
            parent[key] = value
        check(ARCHIVES["coco"] | {name: as_json(document)})

    run()

"""The oracle is the same images in a folder for each class, or as arrays."""

import json
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onnxfit.config.data import DataConfig
from onnxfit.core.ports import InputSpec, Port
from onnxfit.data.dataset import Needs
from onnxfit.data.formats import describe_dataset, read_dataset, reread_dataset
from tests.data.files import parquet, png, tarred, written, zipped
from tests.data.test_images import CLASSES, CONFIG, PIXELS, Y, floats, folders
from tests.support import dataset_file, fit, make_model, refused

NAMES = [CLASSES[y] for y in Y]
PNGS = [png(image) for image in PIXELS]
MIXED = [7, 2, 11, 0, 5, 9, 1, 4, 10, 3, 8, 6]
"""The order of a table's rows is not that of the folders."""
TAGS = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 0], [1, 0, 1], [1, 1, 1]] * 2, np.uint8)
TAG_NAMES = ["clear", "primary", "water"]
AMOUNTS = np.arange(36).reshape(12, 3) / 8


def net(outputs=3):
    text = f"""m (float[n, 3, 6, 8] x) => (float[n, {outputs}] y) {{
        c = Conv(x, w) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) y = Gemm(f, head, bias) }}"""
    return make_model(text, {"w": (4, 3, 3, 3), "head": (4, outputs), "bias": (outputs,)})


def images(pattern="train/{:02}.png", rows=range(12)):
    return {pattern.format(i): PNGS[i] for i in rows}


def table(header, row, rows=MIXED, end="\n"):
    return end.join([*filter(None, [header]), *map(row, rows), ""]).encode()


def named(pattern="{:02}", header="id,label", rows=MIXED):
    return table(header, lambda i: f"{pattern.format(i)},{NAMES[i]}", rows)


def lines(row, rows=MIXED):
    return table(None, lambda i: json.dumps(row(i)), rows)


def cells(values, separator=","):
    return separator.join(map(str, values))


def tags(i):
    return [name for name, flag in zip(TAG_NAMES, TAGS[i], strict=True) if flag]


def with_table(header, row):
    return images() | {"train.csv": table(f"id,{header}", lambda i: f"{i},{row(i)}")}


HOT = np.eye(3, dtype=int)[Y]
KAGGLE = images() | {
    "train.csv": named(),
    "test/00.png": PNGS[5],
    "test.csv": b"id\n00\n",
    "sample_submission.csv": b"id,label\n00,bus\n",
}
ONE_CLASS = {
    "Kaggle": KAGGLE,
    "ids without their zeros": images() | {"labels.csv": named("{}")},
    "ids with more zeros": images() | {"trainLabels.csv": named("{:05}"), "test/0.png": PNGS[5]},
    "paths of another machine": images("set/a/{:02}.PNG") | {"set/x.csv": named("C:\\data\\A\\{:02}.jpg", "pic,kind")},
    "no header": images() | {"labels.csv": named("{:02}.png", None)},
    "a spreadsheet": images()
    | {"Labels.CSV": "\ufeff".encode() + table("Bild;Art", lambda i: f"{i};{NAMES[i]} ", end="\r\n")},
    "other columns": images() | {"train.csv": table(",id,patient_id,age,class", lambda i: f"{i},{i},9,3,{NAMES[i]}")},
    "numbers": with_table("label", lambda i: Y[i]),
    "one-hot": with_table(cells(CLASSES), lambda i: cells(HOT[i])),
    "Roboflow": images()
    | {
        "train/_classes.csv": table(f"filename, {cells(CLASSES, ', ')}", lambda i: f"{i:02}.png, {cells(HOT[i], ', ')}")
    },
    "Hugging Face": images()
    | {"train/metadata.jsonl": lines(lambda i: {"file_name": f"{i:02}.png", "label": NAMES[i]})},
    "lists of one": images()
    | {"metadata.jsonl": lines(lambda i: {"file_name": f"train/{i:02}.png", "tags": [NAMES[i]]})},
    "Parquet": images() | {"train.parquet": parquet({"id": MIXED, "label": [NAMES[i] for i in MIXED]})},
}
SEVERAL = {
    "columns": with_table(cells(TAG_NAMES), lambda i: cells(TAGS[i])),
    "signs": with_table(cells(TAG_NAMES), lambda i: cells(2 * TAGS[i].astype(int) - 1)),
    "spaces": with_table("tags", lambda i: cells(tags(i), " ")),
    "bars": with_table("genres", lambda i: cells(tags(i), "|")),
    "commas": with_table("tags", lambda i: f'"{cells(tags(i), ", ")}"'),
    "Python's lists": with_table("tags", lambda i: f'"{tags(i)}"'),
    "indices": with_table("Target", lambda i: cells(np.flatnonzero(TAGS[i]), " ")),
    "JSON": images() | {"metadata.jsonl": lines(lambda i: {"file_name": f"{i:02}", "labels": tags(i)})},
    "a list of flags": images() | {"metadata.jsonl": lines(lambda i: {"file_name": i, "labels": TAGS[i].tolist()})},
}
NUMBERS = {
    "one": (with_table("age", lambda i: AMOUNTS[i, 0]), AMOUNTS[:, 0]),
    "decimal commas": (
        images() | {"a.csv": table("id;age", lambda i: f"{i};{i}{i % 2 * ',5'}")},
        np.arange(12) + np.arange(12) % 2 / 2,
    ),
    "columns": (with_table("x,y,z", lambda i: cells(AMOUNTS[i])), AMOUNTS),
    "a list": (images() | {"a.jsonl": lines(lambda i: {"id": i, "point": AMOUNTS[i].tolist()})}, AMOUNTS),
}


def trained(data, outputs=3, /, **config):
    return fit(net(outputs), data, **CONFIG | config)


@cache
def by_folders(replace_head):
    return trained(zipped(folders()), replace_head=replace_head).tensors


def assert_same_weights(found, expected):
    for name, tensor in expected.items():
        np.testing.assert_array_equal(found[name], tensor)


@pytest.fixture
def read(tmp_path):
    def read(files, outputs=3, class_names=None, **config):
        shape = ("n", 3, 6, 8)
        inputs, ports = [InputSpec(Port("x", None, shape), shape, 1)], [Port("y", None, ("n", outputs))]
        file = dataset_file(tmp_path, zipped(files))
        dataset = read_dataset(file, Needs(inputs, ports, DataConfig(**config), class_names=class_names))
        again = reread_dataset(file, dataset.reading)
        assert again.row_names == dataset.row_names
        np.testing.assert_array_equal(again.arrays["labels"], dataset.arrays["labels"])
        return dataset

    return read


def classes_of(dataset):
    texts = dataset.categories.get("labels", CLASSES)
    return [texts[code] for code in dataset.arrays["labels"]]


def notices(dataset):
    return {notice.code: notice.detail for notice in dataset.notices}


@pytest.mark.parametrize("files", ONE_CLASS.values(), ids=ONE_CLASS)
def test_a_table_gives_the_rows_of_folders(read, files):
    dataset = read(files)
    np.testing.assert_array_equal(dataset.arrays["images"], PIXELS)
    assert classes_of(dataset) == NAMES


@pytest.mark.slow
@pytest.mark.parametrize("replace_head", [False, True])
@pytest.mark.parametrize("files", ONE_CLASS.values(), ids=ONE_CLASS)
def test_a_table_trains_to_the_same_weights_as_folders(files, replace_head):
    assert_same_weights(trained(zipped(files), replace_head=replace_head).tensors, by_folders(replace_head))


def test_a_table_in_a_tar_has_a_report(tmp_path):
    report = describe_dataset(dataset_file(tmp_path, tarred(KAGGLE)))
    assert (report["rows"], report["class_counts"]) == (12, dict.fromkeys(CLASSES, 4))


@pytest.mark.parametrize("files", SEVERAL.values(), ids=SEVERAL)
def test_several_labels_are_rows_of_0_and_1(read, files):
    dataset = read(files)
    np.testing.assert_array_equal(dataset.arrays["labels"], TAGS)
    assert dataset.class_names in (TAG_NAMES, ["0", "1", "2"])


@pytest.mark.parametrize("files", SEVERAL.values(), ids=SEVERAL)
def test_several_labels_follow_the_models_classes(read, files):
    dataset = read(files, class_names=TAG_NAMES[::-1])
    are_positions = b"clear" not in b"".join(files.values())
    np.testing.assert_array_equal(dataset.arrays["labels"], TAGS if are_positions else TAGS[:, ::-1])


@pytest.mark.parametrize(("files", "expected"), NUMBERS.values(), ids=NUMBERS)
def test_numbers_are_amounts(read, files, expected):
    np.testing.assert_array_equal(read(files, outputs=expected[0].size).arrays["labels"], expected)


def test_several_labels_are_trained_evaluated_and_predicted():
    data = zipped(SEVERAL["spaces"])
    outcome = trained(data, 5, replace_head=True)
    expected = trained({"x": floats(), "y": TAGS}, 5, replace_head=True, loss="binary_cross_entropy")
    np.testing.assert_allclose(outcome.tensors["w"], expected.tensors["w"], atol=1e-6)

    predictions = fit(outcome.model, data, task="predict").files["predictions.csv"].decode().splitlines()
    assert predictions[0] == "file,prediction,score_clear,score_primary,score_water"
    scores = np.array([line.split(",")[2:] for line in predictions[1:]], float)
    assert [line.split(",")[1] for line in predictions[1:]] == [cells(np.array(TAG_NAMES)[x > 0], ";") for x in scores]

    # Rows that happen to have one label each are still scored label by label.
    single = zipped(with_table("tags", lambda i: TAG_NAMES[Y[i]]))
    for files, truth in ((data, TAGS), (single, HOT)):
        loss = fit(outcome.model, files, task="evaluate").metrics["loss"]
        assert loss == pytest.approx(np.mean(np.logaddexp(0, scores) - truth * scores), rel=1e-4)


@pytest.mark.slow
def test_whole_amounts_stay_amounts_under_a_new_head_and_in_the_next_job():
    ages = 20 + 3 * np.arange(12)
    data = zipped(with_table("age,height", lambda i: f"{ages[i]},1"))
    outcome = trained(
        data, replace_head=True, loss="mse", data={"target": "age"}, optimizer={"name": "adamw", "lr": 0.1}
    )
    predictions = fit(outcome.model, data, task="predict").files["predictions.csv"].decode().splitlines()[1:]
    errors = np.array([line.split(",")[1] for line in predictions], float) - ages
    assert fit(outcome.model, data, task="evaluate").metrics["loss"] == pytest.approx(np.mean(errors**2), rel=1e-4)


TRAIN, HELD = [0, 1, 2, 4, 5, 6, 8, 9, 10], [3, 7, 11]
APART = images(rows=TRAIN) | images("val/{:02}.png", HELD)
RENUMBERED = {f"train/{n}.png": PNGS[i] for n, i in enumerate(TRAIN)} | {
    f"valid/{n}.png": PNGS[i] for n, i in enumerate(HELD)
}


def renumbered(rows):
    return table("id,label", lambda i: f"{rows.index(i)},{NAMES[i]}", rows)


SPLIT = {
    "val.csv": images() | {"train.csv": named(rows=TRAIN), "val.csv": named(rows=HELD), "test.csv": named(rows=[0])},
    "a labelled test.csv": images() | {"train.csv": named(rows=TRAIN), "test.csv": named(rows=HELD)},
    "a column": images()
    | {"all.csv": table("id,label,split", lambda i: f"{i},{NAMES[i]},{'Valid' if i in HELD else 'train'}")},
    "fastai": images() | {"labels.csv": table("fname,labels,is_valid", lambda i: f"{i},{NAMES[i]},{i in HELD}")},
    "the images' folders": APART | {"labels.csv": named()},
    "a table in each folder": RENUMBERED
    | {"train/metadata.csv": renumbered(TRAIN), "valid/metadata.csv": renumbered(HELD)},
    "the same ids in each split": RENUMBERED | {"train.csv": renumbered(TRAIN), "val.csv": renumbered(HELD)},
}


@pytest.mark.parametrize("files", SPLIT.values(), ids=SPLIT)
def test_a_table_may_set_rows_aside(read, files):
    dataset = read(files)
    for part, rows in ((dataset, TRAIN), (dataset.held_out, HELD)):
        np.testing.assert_array_equal(part.arrays["images"], PIXELS[rows])
        assert classes_of(part) == [NAMES[i] for i in rows]


def test_a_test_table_whose_labels_are_withheld_is_left_out(read):
    dataset = read(images() | {"train.csv": named(rows=TRAIN), "test.csv": table("id,label", "{},-1".format, HELD)})
    assert dataset.held_out is None


@pytest.mark.slow
def test_validation_data_may_be_labelled_in_another_way():
    by_table = trained(zipped(ONE_CLASS["one-hot"]), validation=zipped(folders()))
    assert by_table.metrics == trained(zipped(folders()), validation=zipped(KAGGLE)).metrics


def test_folders_win_unless_the_config_asks_for_the_table(read):
    files = folders() | {"labels.csv": table("id,colour", lambda i: f"{i},{'red' if i % 2 else 'blue'}")}
    assert classes_of(read(files)) == NAMES
    assert "'labels.csv' is not used" in notices(read(files))["table_unused"]
    assert classes_of(read(files | {"labels.csv": b'id,label\n"0'})) == NAMES
    assert classes_of(read(files, target="colour")) == ["blue"] * 6 + ["red"] * 6


STORES = {
    "parts": lambda i: f"HAM10000_images_part_{i % 2 + 1}",
    "numbered": lambda i: f"images_00{i % 3}/images",
    "shards": lambda i: f"data/{i % 2:03}",
    "a split and a format": lambda i: "train-jpg",
}


@pytest.mark.parametrize("folder", STORES.values(), ids=STORES)
def test_folders_that_only_store_the_images_are_no_classes(read, folder):
    files = {f"{folder(i)}/{i:02}.png": PNGS[i] for i in range(12)}
    if folder(0) == folder(1):
        files["test-jpg/a.png"] = PNGS[0]
    dataset = read(files | {"labels.csv": named()})
    assert classes_of(dataset) == NAMES
    assert "are not taken for classes" in notices(dataset)["labels_guessed"]
    assert not set(classes_of(read(files))) & set(NAMES)


@pytest.mark.parametrize(("header", "cell"), [("label", lambda i: NAMES[i]), ("writer", lambda i: i % 2)])
def test_numbered_folders_stay_classes_beside_a_table_that_does_not_contradict_them(read, header, cell):
    files = {f"{Y[i]}/{i:02}.png": PNGS[i] for i in range(12)}
    dataset = read(files | {"labels.csv": table(f"id,{header}", lambda i: f"{i},{cell(i)}")})
    assert classes_of(dataset) == list(map(str, Y))


def test_images_without_a_row_and_repeated_rows_are_named(read):
    dataset = read(images() | {"train.csv": named(rows=[0, 4, 8, 4, *range(9, 12)])})
    assert len(dataset.row_names) == 6
    assert "'train/01.png'" in notices(dataset)["images_without_labels"]
    assert "'train.csv', line 3 and 'train.csv', line 5" in notices(dataset)["rows_repeated"]
    leaking = read(images() | {"train.csv": named(), "val.csv": named(rows=HELD)})
    assert "'val.csv', line 2" in notices(leaking)["validation_trained_on"]


def test_names_of_several_words_are_one_class(read):
    breeds = ["golden retriever", "labrador retriever", "pug"]
    assert set(classes_of(read(with_table("breed", lambda i: breeds[Y[i]]), outputs=9))) == set(breeds)


def test_a_no_break_space_makes_no_other_class(read):
    breeds = ["golden retriever", "golden\xa0retriever", "pug", "dingo"]
    assert set(classes_of(read(with_table("breed", lambda i: breeds[i % 4])))) == {breeds[0], *breeds[2:]}


def test_parquet_may_name_its_numbers(read):
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": ["z", "y", "x"]}}}}
    columns = pa.table({"id": MIXED, "label": Y[MIXED]}, metadata={"huggingface": json.dumps(features)})
    dataset = read(images() | {"train.parquet": written(lambda buffer: pq.write_table(columns, buffer))})
    assert dataset.class_names == ["z", "y", "x"]
    assert dict(zip(dataset.row_names, classes_of(dataset), strict=True)) == {
        name: "zyx"[y] for name, y in zip(images(), Y, strict=True)
    }


def without(files, name):
    return {key: data for key, data in files.items() if key != name}


def edited(files, old, new):
    assert old in files["train.csv"]
    return files | {"train.csv": files["train.csv"].replace(old, new)}


NESTED = {f"all/{i // 6}/{i % 6}.png": data for i, data in enumerate(PNGS)}
NESTED["train.csv"] = table("path,label", lambda i: f"/kaggle/{i // 6}/{i % 6}.png,{NAMES[i]}")
REFUSED = {
    "no image": (without(KAGGLE, "train/02.png"), "invalid_dataset", "'train.csv', line 3", "'02'"),
    "only a test image": (without(KAGGLE, "train/00.png") | {"test/01.png": PNGS[0]}, "invalid_dataset", "line 5"),
    "only a namesake": (without(NESTED, "all/0/2.png"), "invalid_dataset", "line 3", "no image"),
    "a shared stem": (
        KAGGLE | {"train/02.jpg": PNGS[0]},
        "invalid_dataset",
        "line 3",
        "'train/02.jpg', 'train/02.png'",
    ),
    "two labels": (edited(KAGGLE, b"00,bus\n", b"00,bus\n00,train\n"), "invalid_value", "line 6", "line 5"),
    "no label": (edited(KAGGLE, b"02,bus", b"02,"), "invalid_value", "line 3", "'label' is empty"),
    "a gap among numbers": (edited(ONE_CLASS["numbers"], b"\n2,0", b"\n2,NA"), "invalid_value", "line 3"),
    "a word among amounts": (edited(NUMBERS["one"][0], b"0.75", b"young"), "invalid_value", "line 3", "'young'"),
    "a slip among flags": (edited(SEVERAL["columns"], b"\n2,0,1", b"\n2,0,-1"), "invalid_value", "line 3", "'-1'"),
    "a gap among flags": (edited(SEVERAL["columns"], b"\n2,0,1", b"\n2,0,"), "invalid_value", "line 3", "'primary'"),
    "a broken val.csv": (KAGGLE | {"val.csv": b'id,label\n01,bus\n"02,bus\n'}, "invalid_dataset", "'val.csv', line 3"),
    "a val.csv of other images": (KAGGLE | {"val.csv": b"id,label\nx,bus\n"}, "invalid_dataset", "'val.csv'"),
    "no file names": (images() | {"labels.csv": b"a,label\nx,bus\n"}, "missing_target", "'labels.csv'"),
}


@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_a_fault_is_named_with_its_file_and_line(read, case):
    files, code, *words = case
    with refused(code, *words):
        read(files, target="label" if "all/0/0.png" in files else None)

"""YOLO's layout as the tools export it."""

import json

import numpy as np
import pytest

from tests.data.box_files import NAMES, Picture, yolo_files, yolo_text
from tests.data.box_reading import TRAIN, VAL, expected, read, refusal
from tests.data.files import png

LISTED = f"names: {NAMES}\n"
CLASSES = "\n".join(NAMES)
BOTH = [expected(TRAIN), expected(VAL)]


def laid_out(images, labels, texts=None, splits=("train", "val")):
    """The folders are patterns with `{}` for the split."""
    files = {name: text.encode() for name, text in (texts or {}).items()}
    for split, part in zip(splits, (TRAIN, VAL), strict=False):
        for picture in part:
            files[f"{images.format(split)}{picture.stem}.png"] = png(picture.pixels)
            files[f"{labels.format(split)}{picture.stem}.txt"] = yolo_text(picture)
    return files


def listed(pattern, part):
    return "".join(pattern.format(picture.stem) + "\n" for picture in part)


def with_yaml(text, splits=("a", "b")):
    """By default only the YAML tells the splits."""
    return laid_out("images/{}/", "labels/{}/", {"data.yaml": text}, splits)


def with_rows(text, settings=LISTED):
    return {"data.yaml": settings.encode(), "a.png": png(np.zeros((100, 200, 3), np.uint8)), "a.txt": text.encode()}


EXPORTS = {
    "Roboflow": laid_out(
        "{}/images/",
        "{}/labels/",
        {
            "data.yaml": f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 3\n{LISTED}",
            "README.roboflow.txt": "Exported on 1 May",
        },
        ("train", "valid"),
    ),
    "a stale root": with_yaml(f"path: /home/me/parts\ntrain: images/a\nval: images/b/\ntest:\n{LISTED}"),
    "stale Windows paths": with_yaml(f"train: C:\\Users\\me\\images\\a\nval: D:/x/Images/B\n{LISTED}"),
    "lists of folders, names by number": with_yaml(
        "train: [./images/a]\nvalid:\n  - images/b\nnames:\n  2: washer\n  0: bolt\n  1: nut # the small ones\n"
    ),
    "test in place of val": with_yaml(f"train: images/a\ntest: images/b\n{LISTED}"),
    "lists of images": with_yaml(f"train: one.txt\nval: /content/two.txt\n{LISTED}")
    | {"one.txt": listed("./images/a/{}.png", TRAIN).encode(), "two.txt": listed("/x/images/b/{}.png", VAL).encode()},
    "beside a model's and a run's YAML": with_yaml(f"train: images/a\nval: images/b\n{LISTED}")
    | {"net.yaml": b"nc: 80\nbackbone: []\n", "runs/args.yaml": b"val: true\nname: [x"},
    "CVAT": laid_out(
        "obj_{}_data/",
        "obj_{}_data/",
        {
            "obj.names": CLASSES,
            "obj.data": "classes = 3",
            "train.txt": listed("data/obj_a_data/{}.png", TRAIN),
            "valid.txt": listed("data/obj_b_data/{}.png", VAL),
        },
        ("a", "b"),
    ),
    "labelImg": laid_out("{}/", "{}/", {"train/classes.txt": CLASSES, "val/classes.txt": "bolt\n"}),
    "Label Studio": laid_out(
        "{}/images/",
        "{}/labels/",
        {"notes.json": json.dumps({"categories": [{"id": i, "name": name} for i, name in enumerate(NAMES)]})},
    ),
    "joined names": laid_out("{}_images/", "{}_labels/", {"classes.txt": CLASSES}),
    "other names": laid_out("frames/{}/", "yolo/{}/", {"classes.txt": CLASSES}),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_an_export(export, tmp_path):
    found = read(tmp_path, EXPORTS[export])
    assert found.splits == BOTH and found.notices == {}


def test_masks_and_an_unlabelled_test_split_are_left_out(tmp_path):
    others = {f"{folder}/0000.png": png(TRAIN[0].pixels) for folder in ("masks/train", "labels/train", "images/test")}
    found = read(tmp_path, yolo_files(TRAIN) | others)
    assert found.dataset.training.names == [f"images/train/{picture.stem}.png" for picture in TRAIN]
    assert found.splits == BOTH[:1] and all(name in found.notices["data_unused"] for name in others)


def test_a_class_folder_called_train_is_no_split(tmp_path):
    assert read(tmp_path, laid_out("{}/", "{}/", {"x.names": CLASSES}, ("train", "truck"))).splits == [
        BOTH[0] + BOTH[1]
    ]


def test_a_missing_validation_folder_is_not_taken_for_the_training_one(tmp_path):
    found = read(tmp_path, {name: data for name, data in EXPORTS["Roboflow"].items() if not name.startswith("valid")})
    assert found.splits == BOTH[:1] and "'../valid/images'" in found.notices["split_changed"]


def test_splits_that_the_yaml_misses_go_by_their_folders(tmp_path):
    found = read(tmp_path, with_yaml(f"train: /content/x\nval: /content/y\n{LISTED}", ("train", "val")))
    assert found.splits == BOTH and "names of the folders" in found.notices["split_changed"]


@pytest.mark.parametrize(
    ("paths", "splits", "said"),
    [
        ("train: images\nval: images/b", BOTH, "not trained on"),
        ("train: images/a\nval: images/a", BOTH[:1], "has all training images"),
    ],
)
def test_the_splits_share_no_image(paths, splits, said, tmp_path):
    found = read(tmp_path, with_yaml(f"{paths}\n{LISTED}"))
    assert found.splits == splits and said in found.notices["split_changed"]


def test_splits_without_label_files(tmp_path):
    def without(folder):
        return {name: data for name, data in yolo_files(TRAIN, VAL).items() if not name.startswith(folder)}

    found = read(tmp_path, without("labels/val"))
    assert found.splits == BOTH[:1] and "no labels" in found.notices["split_changed"]
    assert "None of the 4 training images" in refusal(tmp_path, without("labels/train"), "missing_target")
    found = read(tmp_path, without("labels/train/0001"))
    assert found.splits[0][1][1] == [] and "missing for 1" in found.notices["images_background"]


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (with_rows("0 .5 .5 .2 .2", "names: [no, on, 007, 1.50, ~, 猫]"), ["no", "on", "007", "1.50", "~", "猫"]),
        (with_rows("2 .5 .5 .2 .2", "names: {1: cat, 2: dog}"), ["0", "cat", "dog"]),
        (with_rows("2 .5 .5 .2 .2", ""), ["0", "1", "2"]),
        (with_rows("0 .5 .5 .2 .2", "nc: 2"), ["0", "1"]),
        (with_rows("0 .5 .5 .2 .2", "") | {"classes.txt": b"BMW 3 series, 2019 model\nCitro\xebn\n"}, None),
    ],
)
def test_names_stay_as_they_were_typed(files, names, tmp_path):
    assert read(tmp_path, files).dataset.class_names == (names or ["BMW 3 series, 2019 model", "Citroën"])


def test_names_in_a_given_encoding(tmp_path):
    files = with_rows("0 .5 .5 .2 .2", "") | {"classes.txt": "猫\n狗".encode("gbk")}
    assert read(tmp_path, files, config={"encoding": "gbk"}).dataset.class_names == ["猫", "狗"]


@pytest.mark.parametrize(
    "row",
    [
        "1 0.25 0.5 0.3 0.2",
        "1.0\t2.5e-1\t.5\t.3\t.2 # checked",
        "1 0,25 0,5 0,3 0,2",
        "1,0.25,0.5,0.3,0.2",
        "1, 0.25, 0.5, 0.3, 0.2",
        "1 0.1 0.5 0.2 0.4 0.4 0.6",
        "1 0.1 0.45 0.35 0.4 0.4 0.55 0.15 0.6",
    ],
)
def test_a_row(row, tmp_path):
    found = read(tmp_path, with_rows(row))
    assert found.splits == [[((100, 200), [("nut", 20, 40, 80, 60)])]]
    assert ("boxes_from_polygons" in found.notices) == (len(row.split()) > 6 and "#" not in row)


def test_rotated_boxes_near_the_centre_are_no_keypoints(tmp_path):
    assert "boxes_from_polygons" in read(tmp_path, with_rows("0 .5 .5 .6 .5 .6 .6 .5 .6")).notices


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1 50 40 30 20", "in pixels"),
        ("1 .5 .5 .2 .2 .93", "confidence"),
        ("1 .5 .5 .2", "4 of 5"),
        ("nut .5 .5 .2 .2", "'nut' is not a finite number"),
        ("-1 .5 .5 .2 .2", "not a class number"),
        (".5 .5 .2 .2 1", "not a class number"),
        ("1 .5 .5 .2 .2 .5 .5 2", "Keypoints"),
        ("1 .5 .5 .2 .2 .5 .5 2 0 0 0", "keypoints"),
        ("1 .5 .5 .4 .4 .6 .4 .4 .6 .6 .6", "keypoints"),
    ],
)
def test_a_row_that_would_be_misread(row, cause, tmp_path):
    detail = refusal(tmp_path, with_rows(f"0 .5 .5 .2 .2\n\n{row}\n"))
    assert detail.startswith("'a.txt', line 3: ") and cause in detail


def test_a_class_past_the_names(tmp_path):
    assert "'a.txt', line 1: class 3" in refusal(tmp_path, with_rows("3 .5 .5 .2 .2"), "label_out_of_range")


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(60))
WHOLE = yolo_files(TRAIN)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"data.yaml": b"nc: 3\nnames: [a, b\ntrain: x"}, "'data.yaml', line 3"),
        ({"data.yaml": b"nc: 3\nnames: [a b, c]"}, "`nc: 3`, but 2 names"),
        ({"data.yaml": b"names: [a, b, a]"}, "'a' twice"),
        ({"data.yaml": b"names: {999999999: a}"}, "not a class number"),
        ({"data.yaml": f"{BOMB}names: *a60".encode()}, "class 0 has no name"),
        ({"data.yaml": f"{BOMB}{LISTED}train: *a60".encode()}, "must be a path"),
        ({"data.yaml": b"names: " + b"[" * 1000}, "not valid YAML"),
        ({"data.yaml": f"{LISTED}kpt_shape: [17, 3]".encode()}, "keypoints"),
        ({"data.yaml": f"{LISTED}train: [images/train, more]".encode()}, "names 'more'"),
        ({"data.yaml": f"{LISTED}train: a.txt".encode(), "a.txt": b"0000.png\n9.png"}, "'a.txt', line 2"),
        ({"data.yaml": b"", "classes.txt": b"a\nb\nc", "labels/classes.txt": b"b\na"}, "different classes"),
        ({"images/train/0000.jpg": png(TRAIN[0].pixels)}, "could label"),
        ({"labels/val/9.txt": yolo_text(TRAIN[0])}, "no image with the name of 'labels/val/9.txt'"),
    ],
)
def test_an_archive_that_is_refused(files, cause, tmp_path):
    assert cause in refusal(tmp_path, WHOLE | files)


def test_labels_of_other_images(tmp_path):
    files = {
        "images/a.png": png(TRAIN[0].pixels),
        "labels/b.txt": yolo_text(Picture("b", TRAIN[0].pixels, TRAIN[0].boxes)),
    }
    assert "'labels/b.txt'" in refusal(tmp_path, files, "missing_target")

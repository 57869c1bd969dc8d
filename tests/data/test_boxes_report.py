"""An archive with boxes as an upload, and in the hands of a model that is no detector."""

from collections import Counter

import pytest

from onnxfit.data.formats import describe_dataset
from tests.data import test_images as images
from tests.data.box_files import NAMES, WRITERS, voc_text
from tests.data.box_reading import TRAIN, VAL
from tests.data.files import png, zipped
from tests.support import dataset_file, fit, refused


def report(folder, files):
    return describe_dataset(dataset_file(folder, zipped(files)))


@pytest.mark.parametrize("layout", WRITERS)
def test_the_report_counts_the_boxes(layout, tmp_path):
    counts = Counter(NAMES[kind] for picture in TRAIN for kind, *_ in picture.boxes)
    assert report(tmp_path, WRITERS[layout](TRAIN, VAL)) == {
        "format": "images",
        "rows": 4,
        "validation_rows": 3,
        "classes": NAMES,
        "class_counts": counts,
        "masks": False,
        "boxes": {"layout": layout, "count": counts.total(), "problem": None},
    }


def test_a_wrong_box_does_not_stop_the_upload(tmp_path):
    found = report(tmp_path, WRITERS["yolo"](TRAIN) | {"labels/train/0001.txt": b"0 5 5 9 9"})
    assert found["rows"] == 4 and found["boxes"]["count"] is None
    assert "0001.txt', line 1" in found["boxes"]["problem"]


@pytest.mark.parametrize("layout", ["yolo", "coco"])
def test_labels_that_were_exported_without_their_images(layout, tmp_path):
    with refused("invalid_dataset", "pack them with their images"):
        report(tmp_path, {name: data for name, data in WRITERS[layout](TRAIN, VAL).items() if ".png" not in name})


STRAYS = {"a.json": b'{"images": [', "bus/00.txt": b"1 2 3 4 5", "b.xml": voc_text(TRAIN[0]), "c.yaml": b"names: ["}
MASKS = {f"{folder}/{i}.png": png(images.GREY[i] % 2) for folder in ("images", "labels") for i in range(3)}


@pytest.mark.parametrize("stray", STRAYS)
@pytest.mark.parametrize("files", [images.folders(), MASKS], ids=["classes", "masks"])
def test_a_stray_file_changes_no_report(files, stray, tmp_path):
    assert report(tmp_path, files | {stray: STRAYS[stray]}) == report(tmp_path, files)


def test_class_folders_stay_the_classes_beside_boxes(tmp_path):
    files = images.folders()
    boxes = {name.replace(".png", ".txt"): b"0 .5 .5 .5 .5" for name in files}
    assert report(tmp_path, files | boxes) == report(tmp_path, files) | {
        "boxes": {"layout": "yolo", "count": 12, "problem": None}
    }


@pytest.mark.parametrize(("layout", "title"), [("yolo", "YOLO"), ("coco", "COCO"), ("voc", "Pascal VOC")])
def test_a_classifier_is_told_that_these_are_boxes(layout, title):
    with refused("missing_target", title, "need a detector"):
        fit(images.cnn(), zipped(WRITERS[layout](TRAIN, VAL)))

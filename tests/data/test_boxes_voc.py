"""Pascal VOC's layout as the tools export it."""

import pytest

from tests.data.box_files import voc_files, voc_text
from tests.data.box_reading import TRAIN, VAL, expected, read, refusal
from tests.data.files import png

BOTH = [expected(TRAIN), expected(VAL)]
BOX = "<bndbox><xmin> 2.5 </xmin><ymin>3</ymin><xmax>20.25</xmax><ymax>9</ymax></bndbox>"


def with_xml(objects, head=""):
    return {"a.png": png(TRAIN[0].pixels), "a.xml": f"{head}<annotation>\n{objects}</annotation>".encode("latin-1")}


def test_labels_beside_their_images(tmp_path):
    files = {}
    for folder, part in (("train", TRAIN), ("valid", VAL)):
        for picture in part:
            files[f"{folder}/{picture.stem}.png"] = png(picture.pixels)
            files[f"{folder}/{picture.stem}.xml"] = voc_text(picture).replace(b"<filename>", b"<filename>old-")
    assert read(tmp_path, files).splits == BOTH


def test_a_renamed_label_goes_by_the_name_in_it(tmp_path):
    files = {"images/0000.png": png(TRAIN[0].pixels), "annotations/task-1.xml": voc_text(TRAIN[0])}
    assert read(tmp_path, files).splits == [expected(TRAIN[:1])]


def test_the_lists_of_the_challenge(tmp_path):
    files = voc_files(TRAIN, VAL)
    train, val = (files.pop(f"ImageSets/Main/{split}.txt") for split in ("train", "val"))
    files |= {"ImageSets/Main/nut_train.txt": b"train_0000 -1\n", "ImageSets/Segmentation/val.txt": b"train_0000\n"}
    files["SegmentationClass/train_0000.png"] = png(VAL[1].pixels)
    for lists in (
        {"train": train, "val": val, "trainval": train + val},
        {"trainval": train, "test": val},
        {"val": val},
    ):
        assert (
            read(tmp_path, files | {f"ImageSets/Main/{name}.txt": data for name, data in lists.items()}).splits == BOTH
        )


def test_a_list_gives_the_order_of_the_classes(tmp_path):
    labelmap = b"# label:color_rgb:parts:actions\nbackground:0,0,0::\nwasher:1,2,3::\nnut:4,5,6::\n"
    found = read(tmp_path, voc_files(TRAIN) | {"labelmap.txt": labelmap})
    assert found.dataset.class_names == ["washer", "nut", "bolt"] and found.splits == BOTH[:1]


def test_parts_are_not_objects(tmp_path):
    part = "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
    files = with_xml(
        f"<object>{part}<name> é &amp; co\n</name>{BOX}</object>", '<?xml version="1.0" encoding="latin1"?>'
    )
    assert read(tmp_path, files).splits == [[((24, 32), [("é & co", 2.5, 3, 20.25, 9)])]]


def test_a_polygon(tmp_path):
    polygon = "<polygon><x1>2</x1><y1>9</y1><x2>7</x2><y2>3</y2><x3>20</x3><y3>5</y3></polygon>"
    found = read(tmp_path, with_xml(f"<object><name>a</name>{polygon}</object>"))
    assert found.splits == [[((24, 32), [("a", 2, 3, 20, 9)])]]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (with_xml("<object><name>&e;</name></object>", '<!DOCTYPE a [<!ENTITY e "x">]>'), "line 1: XML entities"),
        (with_xml(f"<object>{BOX}</object>"), "line 2: the object has no `<name>`"),
        (with_xml("<object><name>a</name></object>", "\n\n"), "line 4: the object has no `<bndbox>`"),
        (with_xml(f"<object><name>a</name>{BOX.replace('ymin', 'top')}</object>"), "no `<ymin>`"),
        (with_xml(f"<object><name>a</name>{BOX}{BOX}</object>"), "several boxes"),
        (with_xml("<object>\n"), "line 3: this is not valid XML"),
        (voc_files(TRAIN) | {"Annotations/train_0001.xml": b""}, "train_0001.xml', line 1"),
    ],
)
def test_a_file_that_is_refused(files, cause, tmp_path):
    assert cause in refusal(tmp_path, files)

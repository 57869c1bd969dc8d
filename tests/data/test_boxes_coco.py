"""COCO's layout as the tools export it."""

import pytest

from tests.data.box_files import NAMES, as_json, coco_document, coco_files
from tests.data.box_reading import TRAIN, VAL, expected, read, refusal
from tests.data.files import png

BOTH = [expected(TRAIN), expected(VAL)]


def images(folder, part):
    return {f"{folder}{picture.stem}.png": png(picture.pixels) for picture in part}


def changed(part=TRAIN, first_id=100, **changes):
    """Each change gives the new keys of every entry in its section."""
    document = coco_document(part, first_id=first_id)
    for section, change in changes.items():
        document[section] = [entry | change(entry) for entry in document[section]]
    return document


def alone(document):
    return images("images/", TRAIN) | {"result.json": as_json(document)}


def in_folder(folder):
    return lambda image: {"file_name": folder + image["file_name"]}


def test_coco_itself(tmp_path):
    captions = coco_document(TRAIN) | {"annotations": [{"id": 1, "image_id": 100, "caption": "A nut."}]}
    files = images("train2017/", TRAIN) | images("val2017/", VAL)
    for name, document in {
        "instances_train2017": coco_document(TRAIN),
        "instances_val2017": coco_document(VAL, first_id=7),
        "person_keypoints_train2017": coco_document(TRAIN[:2]),
        "captions_train2017": captions,
    }.items():
        files[f"annotations/{name}.json"] = as_json(document)
    found = read(tmp_path, files)
    assert found.splits == BOTH and "person_keypoints" in found.notices["data_unused"]
    assert found.dataset.category_ids == [1, 4, 7]
    assert (found.dataset.training.image_ids, found.dataset.held_out.image_ids) == ([100, 101, 102, 103], [7, 8, 9])


@pytest.mark.parametrize("project", ["parts", "nut"])
def test_roboflow(project, tmp_path):
    files = {}
    for folder, part in (("train/", TRAIN), ("valid/", VAL)):
        document = changed(part, categories=lambda _: {"supercategory": project})
        document["categories"].insert(0, {"id": 0, "name": project, "supercategory": "none"})
        files |= images(folder, part) | {f"{folder}_annotations.coco.json": as_json(document)}
    found = read(tmp_path, files)
    assert found.splits == BOTH and found.notices == {}
    assert (found.dataset.class_names, found.dataset.category_ids) == (NAMES, [1, 4, 7])


def test_splits_that_number_their_classes_differently(tmp_path):
    document = changed(
        VAL, categories=lambda c: {"id": 8 - c["id"]}, annotations=lambda a: {"category_id": 8 - a["category_id"]}
    )
    assert read(tmp_path, coco_files(TRAIN, VAL) | {"annotations/instances_val.json": as_json(document)}).splits == BOTH


def test_one_file_for_the_folders_of_two_splits(tmp_path):
    document, other = changed(images=in_folder("train/")), changed(VAL, 200, images=in_folder("val/"))
    document |= {section: document[section] + other[section] for section in ("images", "annotations")}
    assert (
        read(tmp_path, images("train/", TRAIN) | images("val/", VAL) | {"all.json": as_json(document)}).splits == BOTH
    )


def test_two_files_for_one_folder(tmp_path):
    files = {"train.json": as_json(coco_document(TRAIN[:3])), "test.json": as_json(coco_document(TRAIN[3:]))}
    assert read(tmp_path, images("img/", TRAIN) | files).splits == [expected(TRAIN[:3]), expected(TRAIN[3:])]


def as_polygons(annotation):
    x, y, width, height = annotation["bbox"]
    return {"bbox": [], "segmentation": [[x, y, x + 1, y, x, y + 1], [x + width, y + height, x, y, x + 1, y]]}


SAME = {
    "Label Studio on Windows": alone(changed(images=in_folder("images\\"))),
    "stale paths": alone(changed(images=in_folder("/data/upload/3/"))),
    "no sizes": alone(changed(images=lambda _: {"width": 0, "height": None})),
    "ids as text": alone(
        changed(
            images=lambda image: {"id": f"im{image['id']}"},
            annotations=lambda a: {
                "image_id": f"im{a['image_id']}",
                "category_id": str(a["category_id"]),
                "iscrowd": "0",
            },
        )
    ),
    "polygons": alone(changed(annotations=as_polygons)),
    "beside other JSON": alone(changed()) | {"counts.json": b'{"images": 4, "annotations": 9}'},
    "masks of the same names": alone(changed()) | images("masks/", VAL),
    "bare names in subfolders": images("a/", TRAIN[:1]) | images("b/", TRAIN[1:]) | {"x.json": as_json(changed())},
}


@pytest.mark.parametrize("export", SAME)
def test_an_export(export, tmp_path):
    found = read(tmp_path, SAME[export])
    assert found.splits == BOTH[:1] and not found.dataset.training.crowds.counts.any()
    assert not any(name.startswith("masks") for name in found.dataset.training.names)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (alone(changed(annotations=lambda _: {"image_id": 5})), "annotation 1: its `image_id`, 5,"),
        (alone(changed(annotations=lambda _: {"bbox": [1, 2, 3]})), "annotation 1: `bbox` must be four"),
        (alone(changed(annotations=lambda _: {"bbox": None, "segmentation": {"counts": "x"}})), "neither"),
        (alone(changed(images=lambda _: {"id": 100})), "image 100: another image"),
        (alone(changed(images=lambda _: {"file_name": "0000.png"})), "image 101: 'images/0000.png' is also image 100"),
        (alone(changed(categories=lambda _: {"name": "nut"})), "called 'nut' too"),
        (images("a/", TRAIN) | images("b/", TRAIN) | {"x.json": as_json(changed())}, "each of 'a/', 'b/'"),
        (coco_files(TRAIN, VAL) | {"annotations/instances_val.json": b'{\n"info": {'}, "val.json', line 2"),
        (coco_files(TRAIN) | {"annotations/instances_val.json": as_json(changed(VAL))}, "different boxes"),
    ],
)
def test_an_archive_that_is_refused(files, cause, tmp_path):
    assert cause in refusal(tmp_path, files)


def test_an_unknown_category(tmp_path):
    files = alone(changed(annotations=lambda _: {"category_id": 2}))
    assert "'result.json', annotation 1" in refusal(tmp_path, files, "label_out_of_range")

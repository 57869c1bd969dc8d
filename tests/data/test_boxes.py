"""What holds in every layout. The oracles are the boxes that were written, and where their colours end up."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from onnxfit.config.data import DataConfig
from onnxfit.data.boxes.reading import BoxReading, decide_boxes, read_boxes
from tests.data.box_files import NAMES, WRITERS, Picture, as_json, coco_document, coco_files, pictures, voc_text
from tests.data.box_reading import SIZE, TRAIN, VAL, contents, expected, read, refusal
from tests.data.files import encoded, png, tarred, zipped
from tests.support import dataset_file

LAYOUTS = pytest.mark.parametrize("layout", WRITERS)
PIXELS = np.zeros((100, 200, 3), np.uint8)


def one(layout, *boxes, crowds=()):
    return WRITERS[layout]([Picture("a", PIXELS, list(boxes), crowds)])


@LAYOUTS
def test_the_boxes_come_back_as_they_were_written(layout, tmp_path):
    found = read(tmp_path, WRITERS[layout](TRAIN, VAL))
    assert found.reading.layout == layout
    assert found.notices == {}
    assert contents(found.dataset.training, found.dataset) == expected(TRAIN)
    assert contents(found.dataset.held_out, found.dataset) == expected(VAL)


def test_the_layouts_give_the_same_arrays(tmp_path):
    first, *others = (read(tmp_path, dict(reversed(write(TRAIN).items()))).dataset for write in WRITERS.values())
    for other in others:
        assert other.class_names == first.class_names == NAMES
        for field in ("pixels", "frames", "sizes"):
            assert np.array_equal(getattr(other.training, field), getattr(first.training, field))
        for field in ("corners", "classes", "starts"):
            assert np.array_equal(getattr(other.training.boxes, field), getattr(first.training.boxes, field))


def resaved(change):
    return lambda files: zipped({name: data if ".png" in name else change(data) for name, data in files.items()})


def renamed(change):
    return lambda files: zipped({change(name): data for name, data in files.items()})


LITTER = dict.fromkeys(["__MACOSX/labels/train/._0000.txt", ".DS_Store", "README.txt", "meta.json", "x.xml"], b"\0?")
SAVED = {
    "tar.gz": tarred,
    "a folder around it": renamed(lambda name: f"my test/v2/{name}"),
    "capitals": renamed(str.upper),
    "backslashes": renamed(lambda name: name.replace("/", "\\")),
    "litter": lambda files: zipped(files | LITTER),
    "BOM and CRLF": resaved(lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")),
    "CR": resaved(lambda data: data.replace(b"\n", b"\r")),
    "UTF-16": resaved(lambda data: data.decode().encode("utf-16")),
    "blank lines": resaved(lambda data: b"\n" + data.replace(b"\n", b" \n\n")),
}


@LAYOUTS
@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(layout, way, tmp_path):
    found = read(tmp_path, SAVED[way](WRITERS[layout](TRAIN, VAL)))
    assert found.notices == {}
    assert contents(found.dataset.training, found.dataset) == expected(TRAIN)
    assert contents(found.dataset.held_out, found.dataset) == expected(VAL)


@pytest.mark.parametrize(
    ("original", "size", "frame"),
    [
        ((100, 200), (64, 64), (0, 16, 64, 48)),
        ((10, 7), (64, 96), (25, 0, 70, 64)),
        ((33, 64), (64, 64), (0, 15, 64, 48)),
        ((1, 500), (32, 32), (0, 15, 32, 16)),
    ],
)
def test_the_letterbox(original, size, frame, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(*original, 3), dtype=np.uint8)
    scenes = read(
        tmp_path, WRITERS["yolo"]([Picture("a", pixels, [(0, 0, 0, *original[::-1])])]), size
    ).dataset.training
    left, top, right, bottom = frame
    canvas = Image.new("RGB", size[::-1], (114, 114, 114))
    canvas.paste(Image.fromarray(pixels).resize((right - left, bottom - top), Image.BILINEAR), (left, top))
    assert np.array_equal(scenes.pixels[0], canvas)
    assert scenes.frames.tolist() == scenes.boxes.corners.tolist() == [list(frame)]
    assert scenes.sizes.tolist() == [list(original)]


def test_sixteen_bits_and_grey(tmp_path):
    files = one("yolo", (0, 1, 1, 9, 9)) | {"images/train/a.png": png(np.full((100, 200), 200 * 257, np.uint16))}
    for channels in (1, 3):
        found = read(tmp_path, files, channels=channels)
        assert found.dataset.training.pixels[0, 24, 24].tolist() == [200] * channels
        assert "a.png" in found.notices["images_reduced"]


def marked(tmp_path, layout, orientation, stated):
    """Label a white patch in an image that is stored unturned. Return what is read, and the patch's corners in it."""
    stored = np.zeros((24, 48, 3), np.uint8)
    stored[2:10, 6:18] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    files = WRITERS[layout]([stated])
    files[next(name for name in files if name.endswith(".png"))] = encoded(Image.fromarray(stored), exif=exif)
    found = read(tmp_path, files)
    rows, columns = np.nonzero(found.dataset.training.pixels[0, ..., 0] == 255)
    return found, [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]


@pytest.mark.parametrize("layout", ["coco", "voc"])
@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("scale", [1, 3])
def test_boxes_of_the_unturned_file_are_turned(layout, orientation, scale, tmp_path):
    stated = Picture("a", np.zeros((24 * scale, 48 * scale, 3), np.uint8), [(0, *(v * scale for v in (6, 2, 18, 10)))])
    found, patch = marked(tmp_path, layout, orientation, stated)
    assert found.dataset.training.boxes.corners.tolist() == patch
    assert found.notices.keys() == {"boxes_turned"} | ({"boxes_scaled"} if scale > 1 else set())


@LAYOUTS
def test_boxes_of_the_upright_picture_stay(layout, tmp_path):
    found, patch = marked(tmp_path, layout, 6, Picture("a", np.zeros((48, 24, 3), np.uint8), [(0, 14, 6, 22, 18)]))
    assert found.dataset.training.boxes.corners.tolist() == patch
    assert found.notices == {}


@pytest.mark.parametrize("layout", ["coco", "voc"])
@pytest.mark.parametrize("size", [(48, 24), (48, 48)])
def test_labels_of_another_version_of_the_image(layout, size, tmp_path):
    files = WRITERS[layout]([Picture("a", np.zeros((*size, 3), np.uint8), [(0, 1, 1, 9, 9)])])
    files[next(name for name in files if name.endswith(".png"))] = png(np.zeros((24, 48, 3), np.uint8))
    assert "a.png' is " in refusal(tmp_path, files, "shape_mismatch")


SPOTS = {"yolo": "a.txt', line 2", "coco": "train.json', annotation 2", "voc": "a.xml', line 5"}
GOOD = (0, 10, 10, 50, 50)


@LAYOUTS
@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ((1, 150, 10, 203, 50), "leaves"),
        ((1, 10, -3, 50, 50), "leaves"),
        ((1, 50, 10, 20, 50), "negative"),
        ((1, 10, 10, float("nan"), 50), "not a finite number"),
    ],
)
def test_a_wrong_box_is_named(layout, box, cause, tmp_path):
    detail = refusal(tmp_path, one(layout, GOOD, box))
    assert SPOTS[layout] in detail and cause in detail


@LAYOUTS
@pytest.mark.parametrize(
    ("box", "code", "kept"),
    [
        ((1, -1, 10, 201, 50), "boxes_clipped", [(1, 0, 10, 200, 50)]),
        ((1, 10, 10, 10, 50), "boxes_dropped", []),
        (GOOD, "boxes_dropped", []),
    ],
)
def test_a_box_that_is_changed_is_named(layout, box, code, kept, tmp_path):
    found = read(tmp_path, one(layout, GOOD, box))
    assert found.notices.keys() == {code} and SPOTS[layout] in found.notices[code]
    assert contents(found.dataset.training, found.dataset) == expected([Picture("a", PIXELS, [GOOD, *kept])])


@pytest.mark.parametrize("layout", ["coco", "voc"])
def test_crowds_are_kept_apart(layout, tmp_path):
    dataset = read(tmp_path, one(layout, GOOD, crowds=[(1, 0, 0, 200, 50)])).dataset
    assert dataset.training.boxes.classes.tolist() == [0]
    assert dataset.training.crowds.classes.tolist() == [1]
    assert dataset.training.crowds.corners.tolist() == [[0, 12, 48, 24]]


@pytest.mark.parametrize("layout", ["coco", "voc"])
def test_shares_in_place_of_pixels(layout, tmp_path):
    assert "shares" in refusal(tmp_path, one(layout, (0, 0.1, 0.1, 0.8, 0.9)))


@LAYOUTS
@pytest.mark.parametrize("split", ["train", "val"])
def test_a_label_without_its_image(layout, split, tmp_path):
    """The other split has an image of the same name, which must not stand in."""
    files = WRITERS[layout](TRAIN, VAL)
    del files[next(name for name in files if split in name and name.endswith("0001.png"))]
    assert "0001" in refusal(tmp_path, files)


@LAYOUTS
def test_an_image_without_boxes_is_background(layout, tmp_path):
    part = [*TRAIN, Picture("empty", PIXELS, [])]
    found = read(tmp_path, WRITERS[layout](part))
    assert contents(found.dataset.training, found.dataset) == expected(part)
    assert "empty.png" in found.notices["images_background"]


@LAYOUTS
def test_only_a_validation_split(layout, tmp_path):
    files = WRITERS[layout]((), VAL)
    found = read(tmp_path, files, may_lack_training=True)
    assert found.notices == {} and found.dataset.held_out is None
    assert contents(found.dataset.training, found.dataset) == expected(VAL)
    found = read(tmp_path, files)
    assert found.splits == [expected(VAL)] and found.notices.keys() == {"split_changed"}


@pytest.mark.parametrize("layout", ["coco", "voc"])
def test_classes_that_the_splits_spell_differently(layout, tmp_path):
    write = WRITERS[layout]
    files = write((), VAL, ["bolt", "Nut", " e\u0301crou\xa0fin "]) | write(TRAIN, (), ["bolt", "nut", "écrou fin"])
    found = read(tmp_path, files)
    assert sorted(found.dataset.class_names) == ["Nut", "bolt", "nut", "écrou fin"]
    assert "boxes of 'Nut'. " in found.notices["classes_untrained"]


def test_of_two_layouts_the_fuller_is_read(tmp_path):
    found = read(tmp_path, WRITERS["yolo"](TRAIN) | {"old.json": as_json(coco_document(TRAIN[:1]))})
    assert found.reading.layout == "yolo" and "COCO" in found.notices["data_unused"]


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (zipped({"cat/a.png": png(PIXELS), "cat/a.txt": b"A cat, 2 years old."}), "missing_target"),
        (zipped({"a.xml": voc_text(TRAIN[0])}), "invalid_dataset"),
        (zipped({}), "invalid_dataset"),
        (b"x,y\n1,2\n", "invalid_dataset"),
        (b"", "invalid_dataset"),
    ],
    ids=["captions", "no images", "empty zip", "table", "empty file"],
)
def test_a_file_without_boxes_is_told_the_layouts(data, code, tmp_path):
    detail = refusal(tmp_path, data, code)
    assert all(name in detail for name in ("YOLO", "COCO", "Pascal VOC"))


@LAYOUTS
def test_every_row_reads_no_labels(layout, tmp_path):
    files = {name: data if ".png" in name else data[:-40] for name, data in WRITERS[layout](TRAIN, VAL).items()}
    dataset = read(tmp_path, files, every_row=True).dataset
    assert dataset.training.names == sorted(name for name in files if ".png" in name)
    assert dataset.held_out is None and not dataset.training.boxes.counts.any()


def test_every_row_has_the_ids_of_coco(tmp_path):
    files = coco_files(TRAIN, VAL) | {"extra.png": png(PIXELS)}
    document = json.loads(files["annotations/instances_val.json"])
    del document["annotations"]
    found = read(tmp_path, files | {"annotations/instances_val.json": as_json(document)}, every_row=True)
    assert found.dataset.training.image_ids == ["extra.png", *range(100, 100 + len(TRAIN + VAL))]
    assert (found.dataset.class_names, found.dataset.category_ids) == (NAMES, [1, 4, 7])

    found = read(tmp_path, files | {"annotations/instances_val.json": as_json(coco_document(VAL))}, every_row=True)
    assert found.dataset.training.image_ids is None and "same id" in found.notices["data_unused"]
    assert read(tmp_path, {"a.png": png(PIXELS)}, every_row=True).reading.layout == "images"


@LAYOUTS
def test_a_stored_reading_is_small_and_is_replayed_without_a_guess(layout, tmp_path, monkeypatch):
    data = zipped(WRITERS[layout](pictures(40), VAL))
    reading, _ = decide_boxes(dataset_file(tmp_path, data), SIZE, 3, DataConfig())
    stored = reading.model_dump_json()
    assert len(stored) < 600
    for guess in ("layouts", "guess"):
        monkeypatch.delattr(f"onnxfit.data.boxes.annotations.BoxArchive.{guess}")
    file = dataset_file(tmp_path, data)
    dataset = read_boxes(file, BoxReading.model_validate_json(stored))
    assert contents(dataset.training, dataset) == expected(pictures(40))

    file.path.write_bytes(zipped({}))  # From now on, only the cache is read.
    again = read_boxes(file, reading).training
    assert isinstance(again.pixels, np.memmap) and np.array_equal(again.pixels, dataset.training.pixels)


def test_a_damaged_image_is_named(tmp_path):
    whole = io.BytesIO()
    Image.fromarray(TRAIN[0].pixels).save(whole, "JPEG")
    files = WRITERS["yolo"](TRAIN) | {"images/train/0000.png": whole.getvalue()[:-30]}
    assert "0000.png" in refusal(tmp_path, files, "invalid_image")


@pytest.mark.parametrize("layout", ["coco", "voc"])
@pytest.mark.parametrize(("degrees", "box"), [(0, (4, 2, 24, 8)), (90, (11, 0, 17, 15)), (330, (3.84, 0, 24.16, 12.6))])
def test_a_box_that_cvat_has_rotated(layout, degrees, box, tmp_path):
    files = WRITERS[layout]([replace(TRAIN[0], boxes=[(0, 4, 2, 24, 8)])])
    attribute = f"<attributes><attribute><name>rotation</name><value>{degrees}</value></attribute></attributes>"
    for old, new in {
        '"area"': f'"attributes": {{"rotation": {degrees}}}, "area"',
        "<bndbox>": f"{attribute}<bndbox>",
    }.items():
        files = {name: data.replace(old.encode(), new.encode()) for name, data in files.items()}
    found = read(tmp_path, files)
    assert found.splits == [[((24, 32), [("bolt", *box)])]]
    assert ("boxes_from_polygons" in found.notices) == (degrees != 0)

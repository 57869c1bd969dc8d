"""Images with boxes, written in the three layouts. Each writer returns an archive's files by their paths."""

import json
from dataclasses import dataclass

import numpy as np

from tests.data.files import png

NAMES = ["bolt", "nut", "washer"]
"""In the order of the alphabet, which is the only one that Pascal VOC has."""


@dataclass
class Picture:
    stem: str
    pixels: np.ndarray
    boxes: list
    """Rows of a class number and `x0, y0, x1, y1` in pixels."""
    crowds: tuple = ()
    """The same. YOLO's layout has none."""

    @property
    def height(self):
        return self.pixels.shape[0]

    @property
    def width(self):
        return self.pixels.shape[1]


def pictures(count, seed=0, sizes=((24, 32), (32, 20), (15, 40)), classes=3):
    """Noise with one to three boxes, each filled with its class's colour. Every seed has the same stems."""
    rng = np.random.default_rng(seed)
    made = []
    for number in range(count):
        height, width = sizes[number % len(sizes)]
        pixels = rng.integers(60, size=(height, width, 3), dtype=np.uint8)
        boxes = []
        for offset in range(rng.integers(1, 4)):
            kind = (number + offset) % classes
            box_width, box_height = (int(rng.integers(side // 4, side // 2 + 1)) for side in (width, height))
            x, y = int(rng.integers(width - box_width + 1)), int(rng.integers(height - box_height + 1))
            pixels[y : y + box_height, x : x + box_width] = np.roll([250, 90 + 50 * (kind // 3 % 4), 30], kind)
            boxes.append((kind, x, y, x + box_width, y + box_height))
        made.append(Picture(f"{number:04}", pixels, boxes))
    return made


def yolo_text(picture):
    lines = []
    for kind, x0, y0, x1, y1 in picture.boxes:
        shares = np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]) / ([picture.width, picture.height] * 2)
        lines.append(f"{kind} " + " ".join(f"{share:.8f}" for share in shares) + "\n")
    return "".join(lines).encode()


def yolo_files(train, val=(), names=NAMES):
    splits = {split: part for split, part in {"train": train, "val": val}.items() if part}
    settings = "".join(f"{split}: images/{split}\n" for split in splits) + f"names: {json.dumps(list(names))}\n"
    files = {"data.yaml": settings.encode()}
    for split, part in splits.items():
        for picture in part:
            files[f"images/{split}/{picture.stem}.png"] = png(picture.pixels)
            files[f"labels/{split}/{picture.stem}.txt"] = yolo_text(picture)
    return files


def category_id(kind):
    return 3 * kind + 1


def coco_document(part, names=NAMES, first_id=100):
    images, annotations = [], []
    for image_id, picture in enumerate(part, start=first_id):
        images.append(
            {"id": image_id, "file_name": f"{picture.stem}.png", "width": picture.width, "height": picture.height}
        )
        for is_crowd, rows in enumerate((picture.boxes, picture.crowds)):
            for kind, x0, y0, x1, y1 in rows:
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": category_id(kind),
                        "bbox": [x0, y0, x1 - x0, y1 - y0],
                        "area": (x1 - x0) * (y1 - y0),
                        "iscrowd": is_crowd,
                    }
                )
    categories = [{"id": category_id(kind), "name": name} for kind, name in enumerate(names)]
    return {"info": {}, "images": images, "annotations": annotations, "categories": categories}


def as_json(document):
    return json.dumps(document, indent=1).encode()


def coco_files(train, val=(), names=NAMES):
    files = {}
    for split, part, first_id in (("train", train, 100), ("val", val, 100 + len(train))):
        if part:
            files[f"annotations/instances_{split}.json"] = as_json(coco_document(part, names, first_id))
            files |= {f"{split}/{picture.stem}.png": png(picture.pixels) for picture in part}
    return files


def voc_text(picture, names=NAMES):
    lines = [
        "<annotation>",
        f"<filename>{picture.stem}.png</filename>",
        f"<size><width>{picture.width}</width><height>{picture.height}</height><depth>3</depth></size>",
    ]
    for is_difficult, rows in enumerate((picture.boxes, picture.crowds)):
        for kind, x0, y0, x1, y1 in rows:
            box = f"<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox>"
            lines.append(f"<object><name>{names[kind]}</name><difficult>{is_difficult}</difficult>{box}</object>")
    return "\n".join([*lines, "</annotation>\n"]).encode()


def voc_files(train, val=(), names=NAMES):
    files = {}
    for split, part in (("train", train), ("val", val)):
        for picture in part:
            files[f"JPEGImages/{split}_{picture.stem}.png"] = png(picture.pixels)
            files[f"Annotations/{split}_{picture.stem}.xml"] = voc_text(picture, names)
        if part:
            files[f"ImageSets/Main/{split}.txt"] = "".join(f"{split}_{picture.stem}\n" for picture in part).encode()
    return files


WRITERS = {"yolo": yolo_files, "coco": coco_files, "voc": voc_files}

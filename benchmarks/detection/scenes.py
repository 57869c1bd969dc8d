"""Scenes of Fashion-MNIST's items with their boxes, in COCO's layout."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks import fashion_mnist

NAMES = ["t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
OLD, NEW = range(5), range(5, 10)
SIDE = 128


@dataclass(frozen=True)
class Scenes:
    names: list[str]
    pixels: np.ndarray
    boxes: list[np.ndarray]
    """For each image, rows of corners and a class."""

    def as_coco(self) -> dict[str, Any]:
        side = self.pixels.shape[1]
        rows = [(image, *box) for image, boxes in enumerate(self.boxes) for box in boxes.tolist()]
        images = [{"id": i, "file_name": f"{i:05}.png", "width": side, "height": side} for i in range(len(self.boxes))]
        annotations = [
            {"id": number, "image_id": image, "category_id": kind, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            | {"area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
            for number, (image, x0, y0, x1, y1, kind) in enumerate(rows, start=1)
        ]
        categories = [{"id": index, "name": name} for index, name in enumerate(self.names)]
        return {"info": {}, "images": images, "annotations": annotations, "categories": categories}

    def zipped(self, path: Path) -> Path:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("annotations.json", json.dumps(self.as_coco()))
            for index, pixels in enumerate(self.pixels):
                Image.fromarray(pixels).save(file := io.BytesIO(), "png", compress_level=1)
                archive.writestr(f"{index:05}.png", file.getvalue())
        return path


def scenes(count: int, classes: range, part: str = "train", side: int = SIDE) -> Scenes:
    """Each has one to three tinted items on dark noise, in different quarters."""
    items, labels = fashion_mnist.load(part)
    rng = np.random.default_rng([count, classes.start])
    choices = np.flatnonzero(np.isin(labels, classes))
    pixels = rng.integers(40, size=(count, side, side, 3), dtype=np.uint8)
    half = side // 2
    boxes = []
    for canvas in pixels:
        rows = []
        for quarter in rng.choice(4, rng.integers(1, 4), replace=False):
            index = rng.choice(choices)
            item = _cut_out(items[index, 0], int(rng.uniform(0.5, 0.95) * half))
            height, width = item.shape
            top, left = np.array(divmod(quarter, 2)) * half + rng.integers([half - height + 1, half - width + 1])
            place = canvas[top : top + height, left : left + width]
            place[...] = np.maximum(place, item[..., None] * rng.uniform(0.6, 1, 3))
            rows.append([left, top, left + width, top + height, labels[index] - classes.start])
        boxes.append(np.array(rows))
    return Scenes([NAMES[index] for index in classes], pixels, boxes)


def _cut_out(item: np.ndarray, side: int) -> np.ndarray:
    grey = np.asarray(Image.fromarray(item * 255).resize((side, side), Image.Resampling.BILINEAR))
    ys, xs = np.nonzero(grey > 20)
    return grey[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]

"""Small models and datasets of images, and the sheets of pictures that jobs on them make."""

import io
import json
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tests.data.files import png, zipped
from tests.support import make_model
from workers.checks import preview


@dataclass
class Sheet:
    image: np.ndarray
    described: dict

    @classmethod
    def among(cls, files, name):
        return cls(np.asarray(Image.open(io.BytesIO(files[f"{name}.png"]))), json.loads(files[f"{name}.json"]))

    @property
    def pictures(self):
        return self.described["pictures"]

    @property
    def colours(self):
        return {entry["text"]: list(bytes.fromhex(entry["colour"][1:])) for entry in self.described["legend"]}

    def captions(self, title):
        return [next(x["text"] for x in picture["captions"] if x["title"] == title) for picture in self.pictures]

    def panels(self, size, index=0):
        """The panel of each picture, at the height and width that it was enlarged from."""
        cuts = []
        for picture in self.pictures:
            left, top, width, height = picture["panels"][index]["place"]
            ys, xs = (
                ((np.arange(n) + 0.5) * side / n).astype(int) for n, side in zip(size, (height, width), strict=True)
            )
            cuts.append(self.image[np.ix_(top + ys, left + xs)])
        return np.stack(cuts)


def batch_sheet(spec, folder):
    """What the check of a job draws, or None."""
    files = {path.name: path.read_bytes() for path in preview(spec, folder)["artifacts"]}
    return Sheet.among(files, "batch") if files else None


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def classifier(shape=(3, 8, 10), outputs=3, then="Identity"):
    dims = ", ".join(map(str, shape))
    text = f"m (float[n, {dims}] x) => (float[n, {outputs}] y) {{ f = Flatten(x) z = Gemm(f, w) y = {then}(z) }}"
    weights = np.random.default_rng(0).normal(size=(np.prod(shape), outputs)) / 5
    return make_model(text, {"w": (weights - weights.mean(axis=0)).astype(np.float32)})


def segmenter(classes=3):
    text = f"m (float[n, 3, 8, 10] x) => (float[n, {classes}, 8, 10] y) {{ y = Conv(x, w) }}"
    return make_model(text, {"w": (classes, 3, 1, 1)})


def in_folders(images, names, top=""):
    """The files of an archive, with the classes in turn."""
    return {f"{top}{names[row % len(names)]}/{row:03}.png": png(image) for row, image in enumerate(images)}


def folders_zip(images, names):
    return zipped(in_folders(images, names))


def as_input(images):
    return (images.transpose(0, 3, 1, 2) / 255).astype(np.float32)

"""The tiny detectors that `make exports` writes, and data for them."""

from pathlib import Path

import numpy as np
import onnx

from onnxfit.model.detector.head import find_head
from onnxfit.model.network import Network
from onnxfit.runtime.sessions import run_once
from tests.data.box_files import pictures, yolo_files
from tests.data.files import zipped

FOLDER = Path(__file__).parents[2] / "exports/detectors"
NAMES = ["red", "green", "blue"]
FORMS = ["fixed", "joined_free", "dynamo", "unfolded", "float16", "nms"]
SIDE = 64
AS_EXPORTED = {"batchnorm": {"restore_folded": False, "mode": "frozen"}}


def detector(form="fixed"):
    return onnx.load(FOLDER / f"{form}.onnx")


def scenes(count=6, seed=0, classes=3, sizes=((SIDE, SIDE), (40, SIDE), (SIDE, 48))):
    """By default none needs resizing, so that `letterboxed` is exact."""
    return pictures(count, seed, sizes, classes)


def yolo_zip(part, val=(), names=NAMES):
    return zipped(yolo_files(part, val, names))


def letterboxed(picture):
    """Return the model's input, and rows of corners and a class."""
    top, left = (SIDE - picture.height) // 2, (SIDE - picture.width) // 2
    canvas = np.full((SIDE, SIDE, 3), 114, np.float32)
    canvas[top : top + picture.height, left : left + picture.width] = picture.pixels
    boxes = [(x0 + left, y0 + top, x1 + left, y1 + top, kind) for kind, x0, y0, x1, y1 in picture.boxes]
    return canvas.transpose(2, 0, 1)[None] / 255, np.reshape(boxes, (-1, 5))


def run(model, images):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    return run_once(model, {"images": images.astype(dtype)})


def head_of(model):
    return find_head(Network.from_proto(onnx.ModelProto.FromString(model.SerializeToString())).model)


def metadata(model):
    return {entry.key: entry.value for entry in model.metadata_props}

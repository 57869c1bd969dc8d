"""The tiny detectors that `make exports` writes, and data for them."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from onnxfit.jobs.preparing import adapted_for_training
from onnxfit.model.detector.head import find_head
from onnxfit.model.export import write_model
from onnxfit.model.network import Network
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.runtime.sessions import run_once
from tests.data.box_files import pictures, yolo_files
from tests.data.files import zipped
from tests.support import ONE_STEP, spec_of

FOLDER = Path(__file__).parents[2] / "exports/detectors"
NAMES = ["red", "green", "blue"]
FORMS = ["fixed", "joined_free", "dynamo", "unfolded", "float16", "nms"]
SIDE = 64
AS_EXPORTED = {"batchnorm": {"restore_folded": False, "mode": "frozen"}}


def detector(form="fixed"):
    return onnx.load(FOLDER / f"{form}.onnx")


def detector_of_whole_strides():
    """Like one that joins its levels, it runs only on sides that 32 divides."""
    model = detector("joined_free")
    image = model.graph.input[0].name
    for node in model.graph.node:
        node.input[:] = ["whole" if name == image else name for name in node.input]
    model.graph.node.insert(0, onnx.helper.make_node("SpaceToDepth", [image], ["cells"], blocksize=32))
    model.graph.node.insert(1, onnx.helper.make_node("DepthToSpace", ["cells"], ["whole"], blocksize=32))
    return model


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


@contextmanager
def decided(model, data, /, **config):
    """What a training job starts from. That takes a fraction of the job's time, which mostly goes into compiling."""
    with tempfile.TemporaryDirectory() as folder:
        spec = spec_of(Path(folder), model, data, ONE_STEP | config)
        network = Network.load(spec.model, spec.config.batchnorm.layers)
        yield decide(Request(spec, adapted_for_training(network, spec.config), trains=True))


def warnings_of(model, data, /, **config):
    with decided(model, data, **config) as decision:
        return {notice.code: notice.detail for notice in decision.notices}


def with_new_head(model, data):
    """Return the model as it is before the first step."""
    with decided(model, data, replace_head=True) as decision, tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        write_model(decision.adapted.deployed_model, {}, path)
        onnx.checker.check_model(path, full_check=True)
        return onnx.load(path)


def head_of(model):
    return find_head(Network.from_proto(onnx.ModelProto.FromString(model.SerializeToString())).model)


def metadata(model):
    return {entry.key: entry.value for entry in model.metadata_props}

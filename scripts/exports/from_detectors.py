"""Exports tiny detectors with three classes for 64 pixels: of the YOLOv8 kind in several forms, and of other kinds."""

from typing import Any

import onnx
import torch
from torch import Tensor, nn

from scripts.exports.detector_networks import Detector, TinyBody
from scripts.exports.saving import FOLDER, remove_stack_traces

DETECTORS = FOLDER.with_name("detectors")
NAMES = {0: "red", 1: "green", 2: "blue"}
SIDE = 64
FREE = {"images": {0: "batch", 2: "height", 3: "width"}, "output0": {0: "batch", 2: "anchors"}}


class _Nms(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor) -> Tensor:
        return torch.zeros(1, 3, dtype=torch.int64)

    @staticmethod
    def symbolic(g: Any, boxes: Any, scores: Any) -> Any:
        settings = [g.op("Constant", value_t=torch.tensor([value])) for value in (20, 0.5, 0.25)]
        return g.op("NonMaxSuppression", boxes, scores, *settings, center_point_box_i=1)


class WithNms(nn.Module):
    """Gives a row for each box that is left: its centre and sides, its score and its class."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> Tensor:
        rows = self.detector(images).transpose(1, 2)
        boxes = rows[..., :4]
        scores, classes = rows[..., 4 : 4 + len(NAMES)].max(-1)
        kept = _Nms.apply(boxes, scores[:, None])[:, 2]
        return torch.cat([boxes, scores[..., None], classes[..., None].float()], -1)[0][kept]


class WithoutNms(WithNms):
    """Gives its best anchors, as a head does that has learned one box for each object."""

    def forward(self, images: Tensor) -> Tensor:
        rows = self.detector(images)[0].T
        return rows[rows[:, 4:].amax(1).topk(10).indices][None]


class WithKeypoints(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector
        self.points = nn.Conv2d(8, 6, 1)

    def forward(self, images: Tensor) -> Tensor:
        points = [self.points(x).flatten(2) for x in self.detector.body(images)]
        return torch.cat([self.detector(images), torch.cat(points, 2)], 1)


class WithAnchorBoxes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = TinyBody()
        self.layers = nn.ModuleList(nn.Conv2d(8, 3 * 8, 1) for _ in range(3))

    def forward(self, images: Tensor) -> Tensor:
        levels = [layer(x) for layer, x in zip(self.layers, self.body(images), strict=True)]
        grids = [x.view(1, 3, 8, *x.shape[2:]).permute(0, 1, 3, 4, 2).sigmoid() for x in levels]
        return torch.cat([x.reshape(1, -1, 8) for x in grids], 1)


def detector(joins_levels: bool = False) -> Detector:
    """The same weights in every form. Its statistics are those of noise, so that no signal fades."""
    torch.manual_seed(0)
    model = Detector(TinyBody(), len(NAMES), bins=4, joins_levels=joins_levels)
    with torch.no_grad():
        for _ in range(100):
            model(torch.rand(4, 3, SIDE, SIDE).round())
    return model


def export(name: str, model: nn.Module, dtype: torch.dtype = torch.float32, **options: Any) -> None:
    path = DETECTORS / f"{name}.onnx"
    example = torch.zeros(1, 3, SIDE, SIDE, dtype=dtype)
    options = {"input_names": ["images"], "output_names": ["output0"], "dynamo": False, "opset_version": 17} | options
    torch.onnx.export(model.eval().to(dtype), (example,), path, verbose=False, **options)
    proto = onnx.load(path)
    remove_stack_traces(proto)
    onnx.helper.set_model_props(proto, {"names": str(NAMES), "imgsz": str([SIDE, SIDE])})
    onnx.save(proto, path)


def main() -> None:
    export("fixed", detector().folded())
    export("joined_free", detector(joins_levels=True).folded(), dynamic_axes=FREE, opset_version=12)
    export("dynamo", detector(joins_levels=True).folded(), dynamo=True, opset_version=18, external_data=False)
    export("unfolded", detector(), do_constant_folding=False)
    export("float16", detector().folded(), torch.float16)
    export("nms", WithNms(detector().folded()))
    export("other_end_to_end", WithoutNms(detector().folded()))
    export("other_keypoints", WithKeypoints(detector().folded()))
    export("other_anchor_boxes", WithAnchorBoxes())


if __name__ == "__main__":
    main()

"""Trains a detector in PyTorch, with the same loss. It prints the seconds of the fine-tuning's steps."""

import math
import sys
import time
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn
from torchvision.ops import complete_box_iou, complete_box_iou_loss

from benchmarks.detection import BATCH, EPOCHS, FOLDER
from benchmarks.detection.scenes import NEW, Scenes, scenes
from scripts.exports.detector_networks import Body, Detector, anchors_of

WEIGHTS = FOLDER / "small.pt"
SMALL_WIDTH = 8


def assign(corners: Tensor, scores: Tensor, centres: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For one image, return the anchors that learn a box, each with its box and its target score."""
    boxes, classes = truth[:, :4], truth[:, 4].long()
    is_inside = ((centres > boxes[:, None, :2]) & (centres < boxes[:, None, 2:])).all(-1)
    iou = complete_box_iou(boxes, corners).nan_to_num().clamp(min=0) * is_inside
    metric = scores[:, classes].T.sqrt() * iou**6
    taken = torch.zeros_like(is_inside).scatter(1, metric.topk(10).indices, True) & (metric > 0)
    owner = torch.where(taken.sum(0) > 1, iou.argmax(0), taken.int().argmax(0))
    owned = nn.functional.one_hot(owner, len(boxes)).T * taken.any(0)
    scale = (iou * owned).amax(1) / ((metric * owned).amax(1) + 1e-9)
    (anchors,) = taken.any(0).nonzero(as_tuple=True)
    return anchors, truth[owner[anchors]], (metric * scale[:, None])[owner[anchors], anchors]


def loss_of(model: Detector, images: Tensor, truths: list[Tensor]) -> Tensor:
    features = model.body(images)
    bins, logits = (x.transpose(1, 2) for x in model.raw(features))
    cells, strides = anchors_of(features)
    strides = strides[:, None]
    centres = cells.T * strides
    log_bins = bins.unflatten(2, (4, -1)).log_softmax(-1)
    distances = log_bins.exp() @ torch.arange(model.bins, dtype=bins.dtype) * strides
    corners = torch.cat([centres - distances[..., :2], centres + distances[..., 2:]], -1)

    with torch.no_grad():
        found = [assign(corners[row], logits[row].sigmoid(), centres, truth) for row, truth in enumerate(truths)]
    rows = torch.cat([torch.full_like(anchors, row) for row, (anchors, _, _) in enumerate(found)])
    anchors, truth, weights = map(torch.cat, zip(*found, strict=True))
    chances = torch.zeros_like(logits).index_put((rows, anchors, truth[:, 4].long()), weights)
    sides = torch.cat([centres[anchors] - truth[:, :2], truth[:, 2:4] - centres[anchors]], 1) / strides[anchors]
    shares = (1 - (sides.clamp(0, model.bins - 1.01)[..., None] - torch.arange(model.bins)).abs()).clamp(min=0)
    focal = -(log_bins[rows, anchors] * shares).sum(2).mean(1)
    of_boxes = 7.5 * complete_box_iou_loss(corners[rows, anchors], truth[:, :4]) + 1.5 * focal
    of_classes = nn.functional.binary_cross_entropy_with_logits(logits, chances, reduction="sum")
    return ((of_boxes * weights).sum() + 0.5 * of_classes) / weights.sum().clamp(min=1)


def fit(model: Detector, data: Scenes, epochs: int, rate: float) -> None:
    images = torch.from_numpy(data.pixels).permute(0, 3, 1, 2)
    truths = [torch.from_numpy(boxes).float() for boxes in data.boxes]
    batches = len(images) // BATCH
    optimizer = torch.optim.AdamW(model.train().parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda i: (1 + math.cos(math.pi * i / epochs / batches)) / 2
    )
    for _ in range(epochs):
        for rows in torch.randperm(len(images))[: batches * BATCH].view(-1, BATCH):
            optimizer.zero_grad()
            loss_of(model, images[rows] / 255, [truths[row] for row in rows]).backward()
            optimizer.step()
            schedule.step()


def export(model: Detector, names: list[str], side: int, path: Path) -> None:
    """As detectors are shipped: folded, for one image, with the classes in the metadata."""
    ports = {"input_names": ["images"], "output_names": ["output0"]}
    torch.onnx.export(model.folded(), (torch.zeros(1, 3, side, side),), path, dynamo=False, opset_version=17, **ports)
    proto = onnx.load(path)
    onnx.helper.set_model_props(proto, {"names": str(dict(enumerate(names))), "imgsz": str([side, side])})
    onnx.save(proto, path)


def fine_tune(rows: int, rate: float, seed: int, path: Path) -> float:
    """It starts from the source model, with its own BatchNormalization, which an export no longer has."""
    data = scenes(rows, NEW)
    model = Detector(Body(SMALL_WIDTH), len(NEW))
    model.load_state_dict(torch.load(WEIGHTS))
    torch.manual_seed(seed)
    model.start_classes(len(NEW))
    started = time.perf_counter()
    fit(model, data, EPOCHS, rate)
    seconds = time.perf_counter() - started
    export(model, data.names, data.pixels.shape[1], path)
    return seconds


if __name__ == "__main__":
    rows, rate, seed, path = sys.argv[1:]
    print(fine_tune(int(rows), float(rate), int(seed), Path(path)))

"""Detectors in the shape of YOLOv8, and the ways in which exports decode their heads."""

import math

import torch
from torch import Tensor, nn

STRIDES = (8, 16, 32)


class Unit(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03), nn.SiLU())

    def fold(self) -> None:
        """Fold the normalisation before the export, which then shows no trace of it."""
        self[0] = nn.utils.fuse_conv_bn_eval(self[0], self[1])
        self[1] = nn.Identity()


class CrossStage(nn.Module):
    """Half of the channels go through a chain of blocks, and every link of it is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = False) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.entry = Unit(inputs, outputs)
        self.blocks = nn.ModuleList(nn.Sequential(Unit(half, half, 3), Unit(half, half, 3)) for _ in range(depth))
        self.exit = Unit((2 + depth) * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        links = list(self.entry(x).chunk(2, 1))
        for block in self.blocks:
            links.append(block(links[-1]) + links[-1] if self.residual else block(links[-1]))
        return self.exit(torch.cat(links, 1))


class PoolingPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.entry = Unit(channels, channels // 2)
        self.exit = Unit(channels * 2, channels)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.entry(x)]
        for _ in range(3):
            pooled.append(nn.functional.max_pool2d(pooled[-1], 5, 1, 2))
        return self.exit(torch.cat(pooled, 1))


class Body(nn.Module):
    """A backbone and a neck. A width of 16 is that of YOLOv8n."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.channels = fine, middle, coarse = 4 * width, 8 * width, 16 * width

        def stage(outputs: int, depth: int) -> nn.Module:
            return nn.Sequential(Unit(outputs // 2, outputs, 3, 2), CrossStage(outputs, outputs, depth, residual=True))

        self.to_fine = nn.Sequential(Unit(3, width, 3, 2), stage(2 * width, 1), stage(fine, 2))
        self.to_middle = stage(middle, 2)
        self.to_coarse = nn.Sequential(stage(coarse, 1), PoolingPyramid(coarse))
        self.up = nn.ModuleList([CrossStage(coarse + middle, middle), CrossStage(middle + fine, fine)])
        self.shrink = nn.ModuleList([Unit(fine, fine, 3, 2), Unit(middle, middle, 3, 2)])
        self.down = nn.ModuleList([CrossStage(fine + middle, middle), CrossStage(middle + coarse, coarse)])

    def forward(self, images: Tensor) -> list[Tensor]:
        fine = self.to_fine(images)
        middle = self.to_middle(fine)
        coarse = self.to_coarse(middle)
        middle = self.up[0](torch.cat([nn.functional.interpolate(coarse, scale_factor=2), middle], 1))
        fine = self.up[1](torch.cat([nn.functional.interpolate(middle, scale_factor=2), fine], 1))
        middle = self.down[0](torch.cat([self.shrink[0](fine), middle], 1))
        coarse = self.down[1](torch.cat([self.shrink[1](middle), coarse], 1))
        return [fine, middle, coarse]


class TinyBody(nn.Module):
    channels = (8, 8, 8)

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            [nn.Sequential(Unit(3, 4, 4, 4), Unit(4, 8, 3, 2)), Unit(8, 8, 3, 2), Unit(8, 8, 3, 2)]
        )
        self.stages[0][0][0].padding = (0, 0)

    def forward(self, x: Tensor) -> list[Tensor]:
        features = []
        for stage in self.stages:
            x = stage(x)
            features.append(x)
        return features


class Detector(nn.Module):
    """Gives [N, 4 + classes, anchors]. `joins_levels` is the older of the two forms, which ends in a Split."""

    def __init__(self, body: Body | TinyBody, classes: int, bins: int = 16, joins_levels: bool = False) -> None:
        super().__init__()
        self.body = body
        self.bins = bins
        self.joins_levels = joins_levels
        is_tiny = isinstance(body, TinyBody)

        def branch(inputs: int, hidden: int, outputs: int) -> nn.Module:
            units = [Unit(inputs, 8)] if is_tiny else [Unit(inputs, hidden, 3), Unit(hidden, hidden, 3)]
            return nn.Sequential(*units, nn.Conv2d(8 if is_tiny else hidden, outputs, 1))

        class_width = max(body.channels[0], min(classes, 100))
        self.boxes = nn.ModuleList(branch(inputs, 4 * bins, 4 * bins) for inputs in body.channels)
        self.classes = nn.ModuleList(branch(inputs, class_width, classes) for inputs in body.channels)
        self.mean_bin = nn.Conv2d(bins, 1, 1, bias=False).requires_grad_(False)
        self.mean_bin.weight.copy_(torch.arange(bins).view(1, bins, 1, 1))
        self.start_classes(classes)

    def start_classes(self, classes: int) -> None:
        for branch, stride in zip(self.classes, STRIDES, strict=True):
            branch[-1] = nn.Conv2d(branch[-1].in_channels, classes, 1)
            nn.init.constant_(branch[-1].bias, math.log(5 / classes / (640 / stride) ** 2))

    def folded(self) -> "Detector":
        for module in list(self.eval().modules()):
            if isinstance(module, Unit):
                module.fold()
        return self

    def raw(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the bins' logits and the classes' logits, with the anchors last."""
        rows = features[0].shape[0]
        count = self.classes[0][-1].out_channels
        boxes = [branch(x) for branch, x in zip(self.boxes, features, strict=True)]
        classes = [branch(x) for branch, x in zip(self.classes, features, strict=True)]
        if self.joins_levels:
            levels = [
                torch.cat(pair, 1).view(rows, 4 * self.bins + count, -1) for pair in zip(boxes, classes, strict=True)
            ]
            bins, logits = torch.cat(levels, 2).split([4 * self.bins, count], 1)
            return bins, logits
        bins = torch.cat([x.view(rows, 4 * self.bins, -1) for x in boxes], 2)
        return bins, torch.cat([x.view(rows, count, -1) for x in classes], 2)

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(images)
        bins, logits = self.raw(features)
        centres, strides = anchors_of(features)
        rows, _, anchors = bins.shape
        chances = bins.view(rows, 4, self.bins, anchors).transpose(1, 2).softmax(1)
        before, behind = self.mean_bin(chances).view(rows, 4, anchors).chunk(2, 1)
        boxes = torch.cat([centres + (behind - before) / 2, before + behind], 1) * strides
        return torch.cat([boxes, logits.sigmoid()], 1)


def anchors_of(features: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return each cell's centre, in cells, as [2, anchors], and its stride."""
    centres, strides = [], []
    for x, stride in zip(features, STRIDES, strict=True):
        ys, xs = torch.meshgrid(*(torch.arange(side).to(x.dtype) + 0.5 for side in x.shape[2:]), indexing="ij")
        centres.append(torch.stack([xs.flatten(), ys.flatten()]))
        strides.append(torch.full_like(xs.flatten(), stride))
    return torch.cat(centres, 1), torch.cat(strides)

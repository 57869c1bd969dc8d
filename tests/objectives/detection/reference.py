"""The detection loss in plain loops and float64, as the papers state it."""

import math

import numpy as np


def ciou(a, b, alpha=None):
    """Return it with its alpha, which a gradient holds fixed."""
    common = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    iou = common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)
    diagonal = (max(a[2], b[2]) - min(a[0], b[0])) ** 2 + (max(a[3], b[3]) - min(a[1], b[1])) ** 2
    distance = ((a[0] + a[2] - b[0] - b[2]) ** 2 + (a[1] + a[3] - b[1] - b[3]) ** 2) / 4
    v = 4 / math.pi**2 * (math.atan2(a[2] - a[0], a[3] - a[1]) - math.atan2(b[2] - b[0], b[3] - b[1])) ** 2
    alpha = v / (1 - iou + v) if alpha is None else alpha
    return iou - distance / diagonal - alpha * v, alpha


class Image:
    """One image's raw outputs: for each level, [4 · bins, height, width] and [classes, height, width]."""

    def __init__(self, bins, logits, side):
        self.cells = [(x, y, side // len(level[0])) for level in bins for y, x in np.ndindex(level.shape[1:])]
        raw = np.concatenate([level.reshape(4, len(level) // 4, -1) for level in bins], axis=2).astype(float)
        self.log_bins = raw - np.log(np.exp(raw).sum(axis=1, keepdims=True))
        self.logits = np.concatenate([level.reshape(len(level), -1) for level in logits], axis=1).astype(float)

    def centre(self, anchor):
        x, y, stride = self.cells[anchor]
        return (x + 0.5) * stride, (y + 0.5) * stride, stride

    def box(self, anchor):
        x, y, stride = self.centre(anchor)
        left, top, right, bottom = np.exp(self.log_bins[..., anchor]) @ np.arange(self.log_bins.shape[1]) * stride
        return x - left, y - top, x + right, y + bottom

    def assign(self, boxes):
        """Return by anchor its box, its target score and CIoU's alpha, and the number of contested anchors."""
        iou, metric, takers = {}, {}, {}
        for index, box in enumerate(boxes):
            for anchor in range(len(self.cells)):
                x, y, _ = self.centre(anchor)
                if box[0] < x < box[2] and box[1] < y < box[3]:
                    iou[index, anchor] = max(0, ciou(box, self.box(anchor))[0])
                    score = 1 / (1 + math.exp(-self.logits[int(box[4]), anchor]))
                    metric[index, anchor] = score**0.5 * iou[index, anchor] ** 6
            own = [pair for pair in metric if pair[0] == index and metric[pair] > 0]
            for _, anchor in sorted(own, key=metric.get, reverse=True)[:10]:
                takers.setdefault(anchor, []).append(index)

        pairs = [
            (indices[0], anchor) if len(indices) == 1 else max((pair for pair in iou if pair[1] == anchor), key=iou.get)
            for anchor, indices in takers.items()
        ]
        targets = {}
        for index, anchor in pairs:
            own = [pair for pair in pairs if pair[0] == index]
            score = metric[index, anchor] * max(map(iou.get, own)) / (max(map(metric.get, own)) + 1e-9)
            targets[anchor] = boxes[index], score, ciou(self.box(anchor), boxes[index])[1]
        return targets, sum(len(indices) > 1 for indices in takers.values())

    def loss(self, targets):
        chances = np.zeros_like(self.logits)
        total = 0
        for anchor, (box, score, alpha) in targets.items():
            chances[int(box[4]), anchor] = score
            x, y, stride = self.centre(anchor)
            focal = 0
            for log_bins, distance in zip(
                self.log_bins[..., anchor], (x - box[0], y - box[1], box[2] - x, box[3] - y), strict=True
            ):
                below, share = divmod(min(max(distance / stride, 0), len(log_bins) - 1.01), 1)
                focal -= (log_bins[int(below)] * (1 - share) + log_bins[int(below) + 1] * share) / 4
            total += score * (7.5 * (1 - ciou(self.box(anchor), box, alpha)[0]) + 1.5 * focal)
        sure = 1 / (1 + np.exp(-self.logits))
        return total - 0.5 * (chances * np.log(sure) + (1 - chances) * np.log(1 - sure)).sum()


def batch_loss(images, targets):
    weight = sum(score for own in targets for _, score, _ in own.values())
    return sum(image.loss(own) for image, own in zip(images, targets, strict=True)) / max(weight, 1)

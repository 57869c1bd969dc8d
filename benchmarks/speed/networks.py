"""The networks, defined once: PyTorch trains these, and the other contenders train their exports."""

from collections.abc import Callable

import timm
import torch
import torchvision
from torch import Tensor, nn

from benchmarks.speed.cases import CASES, CLASSES
from scripts.exports.detector_networks import Body, Detector


def build(name: str) -> nn.Module:
    torch.manual_seed(0)
    return _BUILDERS[name]().train()


def _convolution(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _mlp() -> nn.Module:
    def hidden(inputs: int) -> list[nn.Module]:
        return [nn.Linear(inputs, 512), nn.BatchNorm1d(512), nn.ReLU(inplace=True)]

    return nn.Sequential(*hidden(784), *hidden(512), nn.Linear(512, CLASSES))


def _cnn() -> nn.Module:
    features = [*_convolution(1, 32), nn.MaxPool2d(2), *_convolution(32, 64), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(64 * 7 * 7, CLASSES))


def _from_torchvision(name: str) -> nn.Module:
    return torchvision.models.get_model(name, num_classes=CLASSES)


def _from_timm(name: str) -> nn.Module:
    network: nn.Module = timm.create_model(name, num_classes=CLASSES)
    return network


class _UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(*_convolution(inputs, outputs), *_convolution(outputs, outputs))

        self.encoder = nn.ModuleList(map(block, (3, *widths), widths))
        self.upsample = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2) for width in widths[-2::-1])
        self.decoder = nn.ModuleList(block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], CLASSES, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.encoder[:-1]:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.encoder[-1](x)
        for upsample, block in zip(self.upsample, self.decoder, strict=True):
            x = block(torch.cat([skips.pop(), upsample(x)], dim=1))
        return self.head(x)


class _Transformer(nn.Module):
    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.tokens = nn.Embedding(CASES["transformer"].vocabulary, width)
        self.positions = nn.Parameter(0.02 * torch.randn(*CASES["transformer"].row_shape, width))
        layers = (nn.TransformerEncoderLayer(width, 4, 4 * width, 0.1, "gelu", batch_first=True) for _ in range(4))
        self.layers = nn.Sequential(*layers)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(self.tokens(x) + self.positions).mean(dim=1))


class _BertLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.mix = nn.Linear(width, width)
        self.dense = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        rows, length, width = x.shape
        query, key, value = (layer(x).view(rows, length, self.heads, -1).transpose(1, 2) for layer in self.projections)
        attended = nn.functional.scaled_dot_product_attention(query, key, value)
        x = self.norms[0](x + self.mix(attended.transpose(1, 2).reshape(rows, length, width)))
        return self.norms[1](x + self.dense(x))


class _MiniLM(nn.Module):
    """The layers and sizes of MiniLM-L6, without dropout, under a classifier."""

    def __init__(self, width: int = 384) -> None:
        super().__init__()
        case = CASES["minilm"]
        self.tokens = nn.Embedding(case.vocabulary, width)
        self.positions = nn.Parameter(0.02 * torch.randn(*case.row_shape, width))
        self.layers = nn.Sequential(nn.LayerNorm(width), *(_BertLayer(width, heads=12) for _ in range(6)))
        self.head = nn.Linear(width, CLASSES)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layers(self.tokens(x) + self.positions).mean(dim=1))


class _Yolo(Detector):
    """YOLOv8n's layers. A cross-entropy over all outputs of each anchor stands in for the detection loss."""

    def __init__(self, width: int = 16) -> None:
        super().__init__(Body(width), classes=80)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.raw(self.body(images)), dim=1)


_BUILDERS: dict[str, Callable[[], nn.Module]] = {
    "minilm": _MiniLM,
    "yolov8n": _Yolo,
    "resnet18_224": lambda: _from_timm("resnet18"),
    "resnet50": lambda: _from_timm("resnet50"),
    "efficientnet_b0": lambda: _from_timm("efficientnet_b0"),
    "vit_tiny": lambda: _from_timm("vit_tiny_patch16_224"),
    "regnety_004": lambda: _from_timm("regnety_004"),
    "convnext_atto": lambda: _from_timm("convnext_atto"),
    "mlp": _mlp,
    "cnn": _cnn,
    "resnet18": lambda: _from_torchvision("resnet18"),
    "mobilenetv2": lambda: _from_torchvision("mobilenet_v2"),
    "unet": _UNet,
    "transformer": _Transformer,
    "distilbert": lambda: _MiniLM(width=768),
    "yolov8s": lambda: _Yolo(width=32),
    "resnext50_32x4d": lambda: _from_timm("resnext50_32x4d"),
    "efficientnet_b2": lambda: _from_timm("efficientnet_b2"),
    "vit_small": lambda: _from_timm("vit_small_patch16_224"),
    "regnetx_006": lambda: _from_timm("regnetx_006"),
    "convnext_pico": lambda: _from_timm("convnext_pico"),
}

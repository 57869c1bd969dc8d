"""Small PyTorch networks with the parts that exporters treat in their own ways."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(channels, eps=1e-3, momentum=0.2)

    def forward(self, x: Tensor) -> Tensor:
        return x + functional.silu(self.bn(self.conv(x)))


class Classifier(nn.Module):
    """A residual network for 12 × 12 colour images, which normalises its own input."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("shift", torch.tensor([0.45, 0.4, 0.35]).view(1, 3, 1, 1))
        self.conv = nn.Conv2d(3, 6, 3, stride=2, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(6)
        self.block = Block(6)
        self.dropout = nn.Dropout(0.25)
        self.fc = nn.Linear(6 * 2 * 2, 4)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.silu(self.bn(self.conv(x - self.shift)))
        x = functional.avg_pool2d(self.block(x), 3)
        return self.fc(self.dropout(x.view(x.size(0), -1)))


class Transformer(nn.Module):
    """Classifies rows of 6 tokens. It has learned positions, and a fixed table of sines."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(20, 8)
        self.positions = nn.Parameter(torch.randn(1, 6, 8) / 4)
        self.register_buffer("pe", torch.outer(torch.arange(6.0), 0.5 ** torch.arange(8.0)).sin())
        self.encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding(tokens) + self.positions + self.pe
        return self.head(self.encoder(x).mean(dim=1))


class TwoHeads(nn.Module):
    """Gives the log-probabilities of 3 moves, and a value."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Linear(5, 12), nn.LayerNorm(12), nn.Tanh())
        self.policy = nn.Linear(12, 3)
        self.value = nn.Linear(12, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.body(x)
        return self.policy(features).log_softmax(dim=1), self.value(features)


class FixedFilter(nn.Module):
    """Has a buffer that only the exporter's note tells from a parameter."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Linear(5, 6)
        self.register_buffer("window", torch.rand(6))
        self.head = nn.Linear(6, 3)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x).tanh() * self.window)


class Segmenter(nn.Module):
    """A U-Net of one level, with 3 classes for each pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU())
        self.down = nn.Conv2d(4, 6, 3, stride=2, padding=1)
        self.up = nn.ConvTranspose2d(6, 4, 2, stride=2)
        self.head = nn.Conv2d(4 + 4 + 6, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        fine = self.stem(x)
        coarse = self.down(fine).tanh()
        resized = functional.interpolate(coarse, scale_factor=2.0, mode="bilinear")
        return self.head(torch.cat([fine, self.up(coarse), resized], dim=1))

"""The geometry that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxfit.core.arrays import Array


@dataclass(frozen=True)
class Window:
    """A kernel sliding along one axis."""

    length: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        room = self.length + self.before + self.after - self.span
        if room < (1 - self.stride if self.ceil_mode else 0):
            raise ValueError(f"a window of {self.span} does not fit into an axis of {self.length}")
        if not self.ceil_mode:
            return room // self.stride + 1
        count = -(-room // self.stride) + 1
        starts_in_padding = (count - 1) * self.stride >= self.length + self.before
        return count - starts_in_padding

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input; negative if it stops short."""
        return (self.count - 1) * self.stride + self.span - self.before - self.length

    def positions(self) -> Array:
        """[count, kernel] positions in the input; padding lies outside [0, length)."""
        return np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def windows(lengths: Sequence[int], kernel: Sequence[int], attrs: dict[str, Any]) -> list[Window]:
    rank, auto_pad = len(kernel), attrs.get("auto_pad", "NOTSET")
    strides, dilations = attrs.get("strides") or [1] * rank, attrs.get("dilations") or [1] * rank
    pads = (auto_pad != "VALID" and attrs.get("pads")) or [0] * 2 * rank
    result = []
    for i, (length, size) in enumerate(zip(lengths, kernel, strict=True)):
        before, after = pads[i], pads[i + rank]
        if auto_pad.startswith("SAME"):
            reach = (-(-length // strides[i]) - 1) * strides[i] + (size - 1) * dilations[i] + 1
            before, after = share(max(0, reach - length), auto_pad)
        result.append(Window(length, size, strides[i], dilations[i], before, after, bool(attrs.get("ceil_mode"))))
    return result


def share(padding: int, auto_pad: str) -> tuple[int, int]:
    less, more = padding // 2, padding - padding // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def explicit(axes: Sequence[Window]) -> dict[str, Any]:
    """The attributes that spell the windows out."""
    return {
        "kernel_shape": [window.kernel for window in axes],
        "strides": [window.stride for window in axes],
        "dilations": [window.dilation for window in axes],
        "pads": [window.before for window in axes] + [window.after for window in axes],
    }

"""The geometry that convolutions and pools share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxfit.compiler.tensor import Mismatch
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
        """The distance from the first tap to the last, both included."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        """The number of places that the window takes."""
        room = self.length + self.before + self.after - self.span
        least_room = 1 - self.stride if self.ceil_mode else 0
        if room < least_room:
            raise Mismatch(f"a window of {self.span} does not fit into an axis of {self.length}")
        if not self.ceil_mode:
            return room // self.stride + 1
        count = math.ceil(room / self.stride) + 1
        starts_in_padding = (count - 1) * self.stride >= self.length + self.before
        return count - 1 if starts_in_padding else count

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input; negative if it stops short."""
        return (self.count - 1) * self.stride + self.span - self.before - self.length

    def positions(self) -> Array:
        """Return the positions that are read, as [count, kernel]. Padding lies outside [0, length)."""
        return np.arange(self.count)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def windows(lengths: Sequence[int], kernel: Sequence[int], attrs: Mapping[str, Any]) -> list[Window]:
    """Return the window of each spatial axis, from the attributes of a convolution or a pool."""
    rank = len(kernel)
    auto_pad = attrs.get("auto_pad", "NOTSET")
    strides = attrs.get("strides") or [1] * rank
    dilations = attrs.get("dilations") or [1] * rank
    pads = attrs.get("pads")
    if auto_pad == "VALID" or not pads:
        pads = [0] * 2 * rank
    if len(lengths) != rank:
        raise Mismatch(f"its kernel has {rank} spatial axes, and its input has {len(lengths)}")
    if any(size < 1 for size in (*kernel, *strides, *dilations)):
        raise Mismatch("its kernel sizes, strides and dilations must be positive")
    ceil_mode = bool(attrs.get("ceil_mode"))
    axes = []
    for i, length in enumerate(lengths):
        window = Window(length, kernel[i], strides[i], dilations[i], pads[i], pads[i + rank], ceil_mode)
        if auto_pad.startswith("SAME"):
            reach = (math.ceil(length / window.stride) - 1) * window.stride + window.span
            window = with_padding(window, max(0, reach - length), auto_pad)
        axes.append(window)
    return axes


def with_padding(window: Window, total: int, auto_pad: str) -> Window:
    """Share the padding between the two sides. SAME_UPPER puts an odd one at the end."""
    less = total // 2
    more = total - less
    if auto_pad == "SAME_UPPER":
        return replace(window, before=less, after=more)
    return replace(window, before=more, after=less)


def explicit(axes: Sequence[Window]) -> dict[str, Any]:
    """Return the attributes that spell the windows out."""
    return {
        "kernel_shape": [window.kernel for window in axes],
        "strides": [window.stride for window in axes],
        "dilations": [window.dilation for window in axes],
        "pads": [window.before for window in axes] + [window.after for window in axes],
    }

"""Turns the colours of a mask into class indices, as it was decided."""

import io
from collections.abc import Callable
from functools import cached_property
from typing import Literal

import numpy as np
from PIL import Image

from onnxfit.config.data import Colour
from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.data.images.pictures import UNLIMITED, decode_mask, opened, outline, upright

_BLENDED_FROM = 8
"""So many colours that the table lacks come from smoothing, and not from classes that were forgotten."""
_DISTANCES_AT_ONCE = 1 << 22


class StrayColours(Refusal):
    """A mask has colours that its table does not."""


class Legend(Decided):
    source: str
    """What messages call the table."""
    indices: list[tuple[Colour, int]]
    """Each colour or value, with its class or with the label that the loss ignores."""
    classes: list[str]
    ignored: int
    others: Literal["refuse", "ignore", "nearest"] = "refuse"

    @property
    def dtype(self) -> np.dtype:
        labels = [index for _, index in self.indices] + [self.ignored] * (self.others == "ignore")
        return np.result_type(np.min_scalar_type(min(labels)), np.min_scalar_type(max(labels)))

    def decoder(self, size: tuple[int, int]) -> Callable[[str, bytes], Array]:
        return _Decoder(self, size)


class _Decoder:
    """A colour is one number here, as 0xBBGGRR."""

    def __init__(self, legend: Legend, size: tuple[int, int]) -> None:
        self._legend = legend
        self._size = size
        self._has_values = isinstance(legend.indices[0][0], int)
        pairs = sorted((_packed(colour), index) for colour, index in legend.indices)
        self._keys = np.array([key for key, _ in pairs])
        self._indices = np.array([index for _, index in pairs])

    def __call__(self, name: str, data: bytes) -> Array:
        with opened(name, io.BytesIO(data), UNLIMITED) as image:
            is_jpeg = image.format == "JPEG"
            whole = decode_mask(name, data, outline(image).size) if self._has_values else _colours_of(image)
        whole = whole.astype(np.int32)
        if self._legend.others == "refuse" and not (is_known := np.isin(whole, self._keys)).all():
            raise self._refusal(name, whole[~is_known], is_jpeg)
        resized = np.asarray(Image.fromarray(whole).resize(self._size[::-1], Image.Resampling.NEAREST))
        positions = np.searchsorted(self._keys, resized).clip(max=len(self._keys) - 1)
        labels = self._indices[positions]
        is_stray = self._keys[positions] != resized
        labels[is_stray] = (
            self._nearest(resized[is_stray]) if self._legend.others == "nearest" else self._legend.ignored
        )
        return np.asarray(labels)

    @cached_property
    def _points(self) -> Array:
        return self._channels(self._keys)

    def _channels(self, keys: Array) -> Array:
        return keys[:, None].astype(np.int64) if self._has_values else (keys[:, None] >> [0, 8, 16]) & 255

    def _nearest(self, keys: Array) -> Array:
        strays, positions = np.unique(keys, return_inverse=True)
        runs = np.array_split(self._channels(strays), 1 + len(strays) * len(self._keys) // _DISTANCES_AT_ONCE)
        nearest = [np.square(run[:, None] - self._points).sum(axis=2).argmin(axis=1) for run in runs]
        return np.asarray(self._indices[np.concatenate(nearest)][positions])

    def _refusal(self, name: str, strays: Array, is_jpeg: bool) -> Refusal:
        keys, counts = np.unique(strays, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:3]
        colours = self._channels(keys[commonest]).tolist()
        told = ", ".join(
            f"{colour[0] if self._has_values else tuple(colour)} in {count:,} pixels"
            for colour, count in zip(colours, counts[commonest].tolist(), strict=True)
        )
        rest = f" and {len(keys) - 3:,} more" if len(keys) > 3 else ""
        kind = "values" if self._has_values else "colours"
        detail = f"Mask {name!r} has {kind} that are not in {self._legend.source}: {told}{rest}."
        if is_jpeg:
            cure = "JPEG changes colours. Export the masks as PNG"
        elif len(keys) >= _BLENDED_FROM:
            cure = "Its edges look smoothed. Export the masks without anti-aliasing, and resize them by nearest pixel"
        else:
            cure = "Add them to the table"
        offers = [Remedy.setting("Ignore those pixels", "data.other_colours", "ignore")]
        if is_jpeg or len(keys) >= _BLENDED_FROM:
            offers.append(Remedy.setting("Take the nearest colour", "data.other_colours", "nearest"))
        detail += f" {cure}, or set `data.other_colours` to `ignore` or `nearest`."
        return StrayColours("invalid_image", detail, remedies=offers, setting="data.other_colours")


def _packed(colour: Colour) -> int:
    return colour if isinstance(colour, int) else colour[0] | colour[1] << 8 | colour[2] << 16


def _colours_of(image: Image.Image) -> Array:
    """What is transparent is black."""
    packed = np.asarray(upright(image).convert("RGBA")).view("<u4")[..., 0]
    return np.where(packed >> 24, packed & 0xFFFFFF, 0)

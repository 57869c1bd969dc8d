"""What is shown of one row, besides its image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnxfit.core.arrays import Array

UNLABELLED = -1
"""In a mask: a pixel that has no class."""
MOST_PARTS = 12
"""Of a caption. The others are only counted."""

BoxKind = Literal["true", "found", "missed", "false", "predicted"]
"""The first and the last are compared with nothing, and have the colour of their class."""


@dataclass(frozen=True)
class Label:
    index: int
    name: str
    confidence: float | None = None


@dataclass(frozen=True)
class Caption:
    title: str
    parts: Sequence[Label | str]

    @classmethod
    def of_amounts(cls, title: str, values: Array) -> "Caption":
        shown = [f"{value:.4g}" for value in values.ravel()[:MOST_PARTS]]
        return cls(title, shown + [""] * (values.size - len(shown)))


@dataclass(frozen=True)
class Box:
    corners: Sequence[float]
    """Left, top, right and bottom, in the image's pixels."""
    label: Label
    kind: BoxKind


@dataclass(frozen=True)
class Mask:
    indices: Array
    """A class for each pixel. It is stretched over the image, so it may have another size."""
    labels: Sequence[Label]
    """The classes that occur in it."""

    @classmethod
    def of(cls, classes: Array, label: Callable[[int], Label]) -> "Mask":
        indices = classes.astype(np.int32)
        return cls(indices, list(map(label, np.flatnonzero(np.bincount(indices[indices != UNLABELLED])).tolist())))


@dataclass(frozen=True)
class Panel:
    """One view of the row's image."""

    title: str = "Image"
    mask: Mask | None = None
    boxes: Sequence[Box] = ()
    pixels: Array | None = None
    """RGB bytes, to show in place of the image."""


@dataclass(frozen=True)
class Annotation:
    captions: Sequence[Caption] = ()
    panels: Sequence[Panel] = (Panel(),)
    is_wrong: bool | None = None
    """None where there is no plain right or wrong."""


@dataclass(frozen=True)
class Picture:
    row: int
    """Its position in the dataset's part, from 0."""
    name: str | None
    pixels: Array
    """RGB bytes, as height, width and channels."""
    annotation: Annotation


def most_pictures(annotation: Annotation) -> int:
    """Return how many rows like this one a sheet has."""
    return 24 if len(annotation.panels) == 1 else 12

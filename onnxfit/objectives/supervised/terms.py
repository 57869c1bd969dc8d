"""One summand of a supervised loss."""

import math
from typing import Literal

from onnxfit.config.loss import LossConfig, LossName
from onnxfit.core.arrays import Shape
from onnxfit.core.decided import Decided


class Term(Decided):
    output: str
    settings: LossConfig
    shape: Shape
    """The output's, without the batch axis."""
    class_axis: int = 1
    has_indices: bool = False
    """The target holds class indices, not values of the output's shape."""
    gives_probabilities: bool = False
    """The output holds probabilities, not logits, however the model got there."""
    squashing: Literal["sigmoid", "log_sigmoid"] | None = None
    """Another function that the loss must undo to get the logits."""
    scores: str | None = None
    """The value in front of the output, if that is a chosen class or a ZipMap. `shape` is then this value's."""
    spans_batch: bool = False
    """The output is a loss of the whole batch, and not of each row."""

    @property
    def value(self) -> str:
        """The name of what the loss reads."""
        return self.scores or self.output

    @property
    def threshold(self) -> float:
        """The value above which a binary term's output means yes."""
        if self.squashing == "log_sigmoid":
            return math.log(0.5)
        return 0.5 if self.gives_probabilities else 0

    @property
    def name(self) -> LossName:
        return self.settings.name

    @property
    def target_column(self) -> str:
        return f"target/{self.output}"

    @property
    def has_classes(self) -> bool:
        return self.name in ("cross_entropy", "binary_cross_entropy")

    @property
    def classes(self) -> int:
        """The output's size along its class axis."""
        return self.shape[self.class_axis - 1] if self.shape else 1

    @property
    def distinct_classes(self) -> int:
        """The values that one label can have."""
        return 2 if self.name == "binary_cross_entropy" else self.classes

    @property
    def index_shape(self) -> Shape:
        return self.shape[: self.class_axis - 1] + self.shape[self.class_axis :]

    @property
    def target_shape(self) -> Shape:
        return self.index_shape if self.has_indices else self.shape

    @property
    def has_one_label_a_row(self) -> bool:
        return math.prod(self.shape if self.name == "binary_cross_entropy" else self.index_shape) == 1

"""One output's part of a supervised loss."""

import math
from typing import Literal

from onnxfit.config.loss import ACTIVATIONS, EITHER_ACTIVATION, LossConfig, LossName
from onnxfit.core.arrays import Array, Shape
from onnxfit.core.decided import Decided
from onnxfit.objectives.supervised.resizing import resized_array


class Term(Decided):
    output: str
    settings: LossConfig
    """A plain loss, which says how the targets are read and measured."""
    losses: list[LossConfig] = []
    """What is summed in place of that loss, if anything is."""
    shape: Shape
    """The output's, without the batch axis. One that is smaller than its mask has this shape once it is resized."""
    own_shape: Shape | None = None
    """The output's before it is resized."""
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

    def with_settings(self, settings: LossConfig) -> "Term":
        return self.model_copy(update={"settings": settings, "losses": []})

    def at_target_size(self, output: Array) -> Array:
        """Return some rows of the model's output in `shape`."""
        if self.own_shape is None:
            return output.reshape(-1, *self.shape)
        return resized_array(output.reshape(-1, *self.own_shape).astype("float32"), self.shape)

    @property
    def summands(self) -> dict[str, "Term"]:
        """A term for each of its losses, by a key that is unique in the job."""
        keys = [self.output, *(f"{self.output}/{index}" for index in range(1, len(self.losses)))]
        return dict(zip(keys, map(self.with_settings, self.losses or [self.settings]), strict=True))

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
        return self.name in (*ACTIVATIONS, *EITHER_ACTIVATION)

    @property
    def is_binary(self) -> bool:
        """Each of the output's values is a yes or no of its own."""
        return self.settings.reads_targets_like == "binary_cross_entropy"

    @property
    def has_masks(self) -> bool:
        """There is a label for each pixel."""
        return self.has_classes and sum(size > 1 for size in self.index_shape) > 1

    @property
    def classes(self) -> int:
        """The output's size along its class axis."""
        return self.shape[self.class_axis - 1] if self.shape else 1

    @property
    def distinct_classes(self) -> int:
        """The values that one label can have."""
        return 2 if self.is_binary else self.classes

    @property
    def index_shape(self) -> Shape:
        return self.shape[: self.class_axis - 1] + self.shape[self.class_axis :]

    @property
    def target_shape(self) -> Shape:
        return self.index_shape if self.has_indices else self.shape

    @property
    def has_one_label_a_row(self) -> bool:
        return math.prod(self.shape if self.is_binary else self.index_shape) == 1

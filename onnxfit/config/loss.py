"""The `loss` part of a job's config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import Discriminator, Field, Tag

from onnxfit.config.settings import Settings, Share, Weight

TextLossName = Literal["next_token", "contrastive", "cosine_similarity"]
LossName = Literal[
    "auto", "cross_entropy", "binary_cross_entropy", "mse", "l1", "huber", "output", "detection", TextLossName
]


class LossConfig(Settings):
    name: LossName = "auto"
    """`output` takes the output itself as the loss."""
    target: str | None = None
    """The dataset's array to compare the output with."""
    weight: Weight = 1.0
    """The term's factor in the sum of losses."""
    class_weights: list[Weight] | Literal["balanced"] | None = None
    """One for each class; `[negative, positive]` for binary cross-entropy. `balanced` evens out the counts."""
    label_smoothing: Share = 0.0
    """The share of each label that is spread over all classes."""
    ignore_index: int = Field(default=-100, ge=-(2**31), lt=2**31)
    """A label that counts for neither the loss nor the metrics."""
    class_axis: int | None = None
    """The output's axis of classes, where the shapes leave it open."""
    delta: float = Field(default=1.0, gt=0, le=1e9)
    """Where the Huber loss turns from quadratic to linear."""


def _loss_form(given: Any) -> str:
    """Tell which of its three forms `loss` was written in."""
    if isinstance(given, str):
        return "name"
    if not isinstance(given, Mapping):
        return "settings"

    def names_an_output(key: str, value: Any) -> bool:
        if isinstance(value, Mapping | LossConfig):
            return True
        return value in get_args(LossName) and key not in LossConfig.model_fields

    return "outputs" if given and all(names_an_output(*item) for item in given.items()) else "settings"


AnyLoss = Annotated[
    Annotated[LossName, Tag("name")]
    | Annotated[LossConfig, Tag("settings")]
    | Annotated[dict[str, LossConfig], Tag("outputs")],
    Discriminator(_loss_form),
]

"""The `loss` part of a job's config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from onnxfit.config.settings import Settings, Share, Weight
from onnxfit.config.wording import KeyAtFault
from onnxfit.core.errors import listing

TextLossName = Literal["next_token", "contrastive", "cosine_similarity"]
LossName = Literal[
    "auto",
    "cross_entropy",
    "binary_cross_entropy",
    "dice",
    "focal",
    "mse",
    "l1",
    "huber",
    "output",
    "detection",
    TextLossName,
]
Activation = Literal["softmax", "sigmoid"]

AMOUNT_LOSSES = ("mse", "l1", "huber")
EITHER_ACTIVATION = ("dice", "focal")
"""These take the labels of either cross-entropy."""
ACTIVATIONS: dict[str, Activation] = {"cross_entropy": "softmax", "binary_cross_entropy": "sigmoid"}
ABOUT_THE_TARGET = ("target", "ignore_index", "class_axis")
"""The settings that all terms of an output share."""
_MOST_TERMS = 8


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
    gamma: float = Field(default=2.0, ge=0, le=100)
    """How much the focal loss discounts labels that are already right. With 0 it is cross-entropy."""
    activation: Activation | None = None
    """For `dice` and `focal`: one class a label, or a yes or no for each channel. By default, the targets tell."""

    @model_validator(mode="after")
    def _takes_its_options(self) -> Self:
        if self.activation and self.name not in EITHER_ACTIVATION:
            raise KeyAtFault("activation", f"`activation` is for `dice` and `focal`, and not for `{self.name}`.")
        if self.label_smoothing and self.name in EITHER_ACTIVATION:
            raise KeyAtFault("label_smoothing", f"`{self.name}` takes no label smoothing.")
        return self

    @property
    def reads_targets_like(self) -> LossName:
        """The plain loss that has the same targets, or `auto` if only they can tell."""
        if self.name not in EITHER_ACTIVATION:
            return self.name
        if self.activation is None:
            return "auto"
        return "cross_entropy" if self.activation == "softmax" else "binary_cross_entropy"


def _of_one_target(terms: list[LossConfig]) -> list[LossConfig]:
    """Give every term what any of them says about the target."""
    names = [term.name for term in terms]
    if len(terms) > 1 and (
        alone := [name for name in names if name in ("output", "detection", *get_args(TextLossName))]
    ):
        raise ValueError(f"`{alone[0]}` cannot be one of several terms.")
    kinds = {term.reads_targets_like for term in terms} - {"auto"}
    are_of_amounts = kinds <= set(AMOUNT_LOSSES)
    if (len(kinds) > 1 and not are_of_amounts) or (kinds and are_of_amounts and set(names) & set(EITHER_ACTIVATION)):
        raise ValueError(f"the terms {listing(names)} need different kinds of target, so one output cannot have them.")
    shared: dict[str, Any] = {}
    for key in ABOUT_THE_TARGET:
        values = [*dict.fromkeys(getattr(x, key) for x in terms if getattr(x, key) != getattr(LossConfig(), key))]
        if len(values) > 1:
            raise ValueError(f"the terms of an output share one `{key}`, but these have {listing(values)}.")
        shared |= {key: values[0]} if values else {}
    return [term.model_copy(update=shared) for term in terms]


def _loss_form(given: Any) -> str:
    """Tell which of its four forms `loss` was written in."""
    if isinstance(given, str):
        return "name"
    if isinstance(given, list):
        return "terms"
    if not isinstance(given, Mapping):
        return "settings"

    def names_an_output(key: str, value: Any) -> bool:
        if isinstance(value, Mapping | LossConfig):
            return True
        if isinstance(value, list):
            return key != "class_weights" and not any(isinstance(item, int | float) for item in value)
        return value in get_args(LossName) and key not in LossConfig.model_fields

    return "outputs" if given and all(names_an_output(*item) for item in given.items()) else "settings"


def _output_form(given: Any) -> str:
    """A tag in brackets is left out of an error's path."""
    return "[terms]" if isinstance(given, list) else "[settings]"


Terms = Annotated[list[LossConfig], Field(min_length=1, max_length=_MOST_TERMS), AfterValidator(_of_one_target)]
OutputLoss = Annotated[
    Annotated[LossConfig, Tag("[settings]")] | Annotated[Terms, Tag("[terms]")], Discriminator(_output_form)
]
AnyLoss = Annotated[
    Annotated[LossName, Tag("name")]
    | Annotated[LossConfig, Tag("settings")]
    | Annotated[Terms, Tag("terms")]
    | Annotated[dict[str, OutputLoss], Tag("outputs")],
    Discriminator(_loss_form),
]


def terms_of(loss: AnyLoss, output: str | None = None) -> list[LossConfig]:
    """Return the terms of one output, or else those of all."""
    if isinstance(loss, dict):
        chosen = loss.values() if output is None else [loss.get(output, LossConfig())]
        return [term for item in chosen for term in terms_of(item)]
    if isinstance(loss, str):
        return [LossConfig(name=loss)]
    return loss if isinstance(loss, list) else [loss]


def is_plain(terms: list[LossConfig]) -> bool:
    """Tell whether the terms are one loss whose name says what its targets are."""
    return len(terms) == 1 and terms[0].name not in EITHER_ACTIVATION


def plain_loss(terms: list[LossConfig]) -> LossConfig:
    """Return the plain loss that has the same targets as one output's terms."""
    if is_plain(terms):
        return terms[0]
    telling = [term for term in terms if term.reads_targets_like != "auto"] or terms
    shared = {key: getattr(terms[0], key) for key in ABOUT_THE_TARGET}
    return LossConfig(name=telling[0].reads_targets_like, **shared)

"""The `optimizer` part of a job's config."""

from typing import Literal

from pydantic import Field, model_validator

from onnxfit.config.settings import Settings, Share, Weight
from onnxfit.config.wording import KeyAtFault

USUAL_BETAS = 0.9, 0.999
_DEFAULTS: dict[str, dict[str, object]] = {
    "adamw": {"weight_decay": 0.01, "betas": USUAL_BETAS, "eps": 1e-8},
    "sgd": {"weight_decay": 0.0, "momentum": 0.0},
}
"""The keys that each optimizer takes beside the rates."""


class OptimizerConfig(Settings):
    name: Literal["adamw", "sgd"] = "adamw"
    """The optimizer, with PyTorch's formulas."""
    lr: Weight | None = None
    """The highest learning rate of the schedule. By default it is chosen for the model."""
    head_lr: Weight | None = None
    """The same for a new head, or else for the last layer. It is chosen with `lr`, and equals an `lr` that is given."""
    weight_decay: Weight | None = None
    """0.01 for AdamW and 0 for SGD."""
    betas: tuple[Share, Share] | None = None
    """AdamW only; 0.9 and 0.999. Without `lr`, a short job may get a lower first one."""
    eps: float | None = Field(default=None, ge=1e-30, le=1)
    """AdamW only; 1e-8."""
    momentum: Share | None = None
    """SGD only; 0."""

    @model_validator(mode="after")
    def _fill_defaults(self) -> "OptimizerConfig":
        defaults = _DEFAULTS[self.name]
        for key in type(self).model_fields:
            if key in ("name", "lr", "head_lr"):
                continue
            if getattr(self, key) is None:
                is_chosen_later = key == "betas" and self.lr is None
                setattr(self, key, None if is_chosen_later else defaults.get(key))
            elif key not in defaults:
                raise KeyAtFault(key, f"{self.name} has no {key!r}. Remove it, or choose another optimizer.")
        return self

    def with_rates(self, rate: float, head_rate: float | None) -> "OptimizerConfig":
        betas = self.betas or _DEFAULTS[self.name].get("betas")
        return self.model_copy(update={"lr": rate, "head_lr": head_rate, "betas": betas})

    @property
    def rates(self) -> tuple[float, float]:
        """`lr` and `head_lr` of a job that has been planned."""
        assert self.lr is not None
        return self.lr, self.lr if self.head_lr is None else self.head_lr

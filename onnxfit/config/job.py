"""A job's settings. Every key is optional."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, get_args

from pydantic import Discriminator, Field, Tag, ValidationError, model_validator

from onnxfit.config.data import DataConfig
from onnxfit.config.settings import Settings
from onnxfit.core.errors import Refusal

LossName = Literal["auto", "cross_entropy", "binary_cross_entropy", "mse", "l1", "huber", "output"]
Share = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0, le=1e9)]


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
    if isinstance(given, str):
        return "name"
    if not isinstance(given, Mapping):
        return "settings"

    def names_an_output(key: str, value: Any) -> bool:
        return isinstance(value, Mapping | LossConfig) or (
            value in get_args(LossName) and key not in LossConfig.model_fields
        )

    return "outputs" if given and all(names_an_output(*item) for item in given.items()) else "settings"


class OptimizerConfig(Settings):
    name: Literal["adamw", "sgd"] = "adamw"
    """The optimizer, with PyTorch's formulas."""
    lr: float = Field(default=0.001, ge=0, le=1e9)
    """The highest learning rate of the schedule."""
    weight_decay: Weight | None = None
    """0.01 for AdamW and 0 for SGD."""
    betas: tuple[Share, Share] | None = None
    """AdamW only; 0.9 and 0.999."""
    eps: float | None = Field(default=None, ge=1e-30, le=1)
    """AdamW only; 1e-8."""
    momentum: Share | None = None
    """SGD only; 0."""

    @model_validator(mode="after")
    def _fill_defaults(self) -> "OptimizerConfig":
        adamw = {"weight_decay": 0.01, "betas": (0.9, 0.999), "eps": 1e-8}
        defaults = adamw if self.name == "adamw" else {"weight_decay": 0.0, "momentum": 0.0}
        for key in ("weight_decay", "betas", "eps", "momentum"):
            if getattr(self, key) is None:
                setattr(self, key, defaults.get(key))
            elif key not in defaults:
                raise ValueError(f"{self.name} has no {key!r}. Remove it, or choose the other optimizer.")
        return self


class ScheduleConfig(Settings):
    name: Literal["constant", "linear", "cosine"] = "cosine"
    """How the learning rate falls, step by step, towards zero at the end of the job."""
    warmup_steps: int = Field(default=0, ge=0, le=10**9)
    """Steps over which it first rises."""


class EarlyStoppingConfig(Settings):
    patience: int = Field(default=3, ge=1, le=10**6)
    """Epochs without a lower validation loss before the job stops."""


class BatchNormConfig(Settings):
    mode: Literal["auto", "train", "frozen"] = "auto"
    """Whether statistics are updated. `auto`: yes, except in layers whose scale and bias are frozen."""
    layers: dict[str, Literal["train", "frozen", "stateless"]] = {}
    """The mode of single layers, by a glob over node and parameter names."""
    momentum: float | None = Field(default=None, ge=0, le=1)
    """Replaces the model's: the share of the old value that is kept."""
    variance: Literal["population", "sample"] = "population"
    """What the running variance tracks. PyTorch uses `sample`."""
    restore_folded: Literal["auto", True, False] = "auto"
    """Train with BatchNormalization put back where an exporter folded it into a convolution."""
    recalibrate_after: bool = False
    """Re-estimate the statistics with the final weights."""
    recalibration_passes: int | None = Field(default=None, ge=1, le=10**6)
    """Passes over the data. One for each layer is exact; by default, as many as are quick."""


class Config(Settings):
    task: Literal["train", "recalibrate"] = "train"
    """`recalibrate` only re-estimates the running statistics, and needs no labels."""
    epochs: int = Field(default=3, ge=1, le=10**6)
    """Passes over the training rows."""
    batch_size: int = Field(default=32, ge=1, le=10**9)
    """Rows a step, cut to the number of training rows."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides the validation split, the shuffling, dropout and a new head's weights."""
    shuffle: bool = True
    """A new order of rows in every epoch."""
    validation_split: Share = 0.1
    """The share of rows that is held out, unless validation data is given."""
    loss: Annotated[
        Annotated[LossName, Tag("name")]
        | Annotated[LossConfig, Tag("settings")]
        | Annotated[dict[str, LossConfig], Tag("outputs")],
        Discriminator(_loss_form),
    ] = "auto"
    """A name or settings for every output with a target, or settings by output name."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """How gradients become steps."""
    schedule: ScheduleConfig = ScheduleConfig()
    """The learning rate over time."""
    clip_grad_norm: float | None = Field(default=None, gt=0, le=1e30)
    """Scale the gradients down where their joint L2 norm exceeds this."""
    freeze: list[str] = []
    """Globs over parameter names, node names and module paths. What they match is not trained."""
    train_only: list[str] | None = None
    """Globs as for `freeze`. Nothing else is trained."""
    dropout: bool = True
    """False turns off every random node."""
    replace_head: bool = False
    """Start a new last layer, sized to the dataset's classes."""
    early_stopping: EarlyStoppingConfig | None = None
    """Stop when the validation loss no longer falls, and return the best epoch."""
    checkpoint_seconds: float = Field(default=60, ge=0)
    """How often the checkpoint is saved during training."""
    batchnorm: BatchNormConfig = BatchNormConfig()
    """How BatchNormalization layers are trained."""
    data: DataConfig = DataConfig()
    """How the dataset is read."""
    tf32: bool = False
    """Faster, less exact matrix products on CUDA."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The job waits for a worker with this device."""
    engine: Literal["auto", "ondevice", "portable"] = "auto"
    """The job waits for a worker with this engine."""


def parse_config(given: object) -> Config:
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        raise config_refusal(error.errors()) from None


def config_refusal(errors: Sequence[Mapping[str, Any]]) -> Refusal:
    keys = [key for key in _path(errors[0]) if not key.isdigit()]
    detail = " ".join(map(_sentence, errors[:5]))
    return Refusal("invalid_config", detail, setting=".".join(keys) or None)


def _path(error: Mapping[str, Any]) -> list[str]:
    path = [str(part) for part in error["loc"] if "[" not in str(part)]
    if path[:1] == ["loss"]:
        del path[1:2]  # the tag of the loss's form
    return path


def _sentence(error: Mapping[str, Any]) -> str:
    where = ".".join(["config", *_path(error)])
    if error["type"] == "value_error":
        return f"In {where}: {error['ctx']['error']}"
    return f"In {where}: {error['msg']}, not {error['input']!r:.60}."

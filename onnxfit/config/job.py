"""A job's settings. Every key is optional."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import Field, ValidationError

from onnxfit.config.data import DataConfig
from onnxfit.config.lora import AnyLora
from onnxfit.config.loss import AnyLoss
from onnxfit.config.optimizer import OptimizerConfig
from onnxfit.config.settings import Settings, Share
from onnxfit.config.wording import explained, first_setting
from onnxfit.core.errors import Refusal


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


class NmsConfig(Settings):
    min_score: float = Field(default=0.001, ge=0, lt=1)
    """Boxes at or below it are dropped. mAP needs the unlikely ones too."""
    iou: float = Field(default=0.7, gt=0, le=1)
    """A box is dropped if a better one of its class overlaps it by more than this."""
    max_boxes: int = Field(default=300, ge=1, le=10**4)
    """The best of an image that are kept."""


class Config(Settings):
    task: Literal["train", "recalibrate", "evaluate", "predict"] = "train"
    """`recalibrate` only re-estimates the running statistics. `evaluate` and `predict` run the model as it is."""
    epochs: int = Field(default=3, ge=1, le=10**6)
    """Passes over the training rows."""
    batch_size: int = Field(default=32, ge=1, le=10**9)
    """Rows a step, cut to the number of training rows."""
    micro_batch_size: int | None = Field(default=None, ge=1, le=10**9)
    """Rows in one pass, to save memory. A step adds up the passes of its batch."""
    seed: int = Field(default=0, ge=0, lt=2**63)
    """Decides the validation split, the shuffling, dropout and a new head's weights."""
    shuffle: bool = True
    """A new order of rows in every epoch."""
    validation_split: Share = 0.1
    """The share of rows that is held out, unless validation data is given."""
    loss: AnyLoss = "auto"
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
    lora: AnyLora = None
    """Keep the model's weights frozen, and train a low-rank update for each layer. `true` gives the defaults."""
    standardize_features: bool = False
    """Build the features' mean and standard deviation into the model, in front of its first layer."""
    max_new_tokens: int = Field(default=64, ge=1, le=10**6)
    """How far `predict` continues each prompt with a language model."""
    nms: NmsConfig = NmsConfig()
    """How a detector's boxes are chosen, for its figures and for `predict`."""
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

    @property
    def rows_a_pass(self) -> int:
        return min(self.batch_size, self.micro_batch_size or self.batch_size)


def parse_config(given: object) -> Config:
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        raise config_refusal(error.errors()) from None


def config_refusal(errors: Sequence[Mapping[str, Any]]) -> Refusal:
    return Refusal("invalid_config", explained(errors, "The config"), setting=first_setting(errors))

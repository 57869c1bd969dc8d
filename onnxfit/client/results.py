"""What the service answers. A newer service's fields are kept, and its new statuses and roles are plain text."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

T = TypeVar("T")
_FINISHED = ("succeeded", "failed", "cancelled")


class Result(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, protected_namespaces=())


class Page(Result, Generic[T]):
    data: list[T]
    next_cursor: str | None = None
    has_more: bool = False


class Remedy(Result):
    label: str
    config: dict[str, Any]
    """Merge it into the job's config: objects key by key, while any other value replaces the old one."""


class Notice(Result):
    code: str
    detail: str
    remedies: list[Remedy] = []
    """Changes to the config. Each of a failure's cures it."""


class JobWarning(Notice):
    about: str = "job"
    """Read those about the `result` before you deploy it."""


class Failure(Notice):
    setting: str | None = None
    """The config key to look at, with dots."""
    upload: str | None = None
    """The file to look at: `model`, `dataset` or `validation`."""


class Progress(Result):
    epoch: int
    epochs: int
    step: int
    steps: int
    samples_per_second: float | None = None
    eta_seconds: float | None = None


class MetricDefinition(Result):
    name: str
    """Its key in a job's `metrics` and `baseline`, where validation puts `val_` in front."""
    label: str
    better: str
    """`higher` or `lower`."""
    format: str
    """`number`, or `percent` for a share from 0 to 1."""


class JobResult(Result):
    """The model.onnx that can be downloaded now."""

    step: int
    epoch: int
    """0 for the starting weights."""
    metrics: dict[str, float | None]
    stopped_early: bool
    recalibrated: bool


class Job(Result):
    id: str
    name: str | None = None
    status: str
    """`queued`, `running`, `succeeded`, `failed` or `cancelled`."""
    queue_position: int | None = None
    """Its place in line while it is queued: 1 is next."""
    attempt: int
    sweep_id: str | None = None
    model_id: str
    model_filename: str | None = None
    dataset_id: str
    dataset_filename: str | None = None
    validation_dataset_id: str | None = None
    config: dict[str, Any]
    """With every default and every automatic choice filled in."""
    requested_config: dict[str, Any] = {}
    data: dict[str, Any]
    """How the dataset is read."""
    progress: Progress
    metrics: dict[str, float | None]
    """The latest figures. After a resume they move on, while the model stays that of `result`."""
    result: JobResult | None = None
    baseline: dict[str, float | None]
    """The metrics before the job."""
    metric_definitions: list[MetricDefinition] = []
    """What the metrics mean, in the order in which to show them. An older service sends none."""
    engine: str | None = None
    device: str | None = None
    warnings: list[JobWarning]
    error: Failure | None = None
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    run_seconds: float | None = None
    """In all attempts, without the waits between them."""

    @property
    def finished(self) -> bool:
        return self.status in _FINISHED


class Sweep(Result):
    id: str
    name: str | None = None
    status: str
    """As a job's. Once all jobs have ended, it has succeeded if any has, unless it was cancelled."""
    grid: dict[str, list[Any]]
    job_ids: list[str]
    """In the grid's order, with the last key changing fastest."""
    ranked_job_ids: list[str]
    """Those that have the figure `ranked_by`, the best first."""
    best_job_id: str | None
    ranked_by: MetricDefinition | None
    """Its `name` is the key in a job's figures. Without one, `unranked_reason` says why."""
    unranked_reason: str | None = None
    counts: dict[str, int]
    """Its jobs by status."""
    model_id: str
    dataset_id: str
    validation_dataset_id: str | None = None
    created_at: datetime

    @property
    def finished(self) -> bool:
        return self.status in _FINISHED


class Point(Result):
    """One step. The last of an epoch has an attribute `val_NAME` for each of the job's metrics."""

    step: int
    epoch: int
    loss: float | None
    lr: float
    val_loss: float | None = None
    val_accuracy: float | None = None
    val_mean_iou: float | None = None
    val_mean_absolute_error: float | None = None

    @property
    def metrics(self) -> dict[str, float]:
        """The figures that this step has, under the same keys as in `Job.metrics`."""
        return self.model_dump(exclude={"step", "epoch", "lr"}, exclude_none=True)


class Event(Result):
    id: int
    at: datetime
    level: str
    message: str


class Artifact(Result):
    name: str
    size: int
    sha256: str
    step: int | None = None
    """The training step that the file is from."""
    metrics: dict[str, float | None] = {}
    """The figures of its weights."""


class Tensor(Result):
    name: str
    dtype: str | None
    shape: list[int | str | None] | None


class Parameter(Result):
    name: str
    shape: list[int]
    node: str
    op: str


class Unsupported(Result):
    name: str
    op: str
    reason: str


class BatchNormLayer(Result):
    name: str
    role: str
    channels: int | None
    momentum: float
    epsilon: float
    repairs: list[str]


class Detector(Result):
    head: str
    trainable: bool
    classes: list[str] | None = None


class Tokenizer(Result):
    max_length: int | None
    has_chat_template: bool


class ModelFile(Result):
    role: str
    """`model`, `model_data` or `tokenizer`."""
    filename: str | None
    size: int | None
    sha256: str


class ModelReport(Result):
    id: str
    filename: str
    files: list[ModelFile] = []
    inputs: list[Tensor]
    outputs: list[Tensor]
    opset: int
    parameters: list[Parameter]
    parameter_count: int
    constants: list[Tensor]
    trainable: bool
    unsupported: list[Unsupported]
    batchnorm: list[BatchNormLayer]
    tokenizer: Tokenizer | None = None
    detector: Detector | None = None
    warnings: list[Notice]

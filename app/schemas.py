"""The bodies of requests and responses."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from fastapi import Query
from pydantic import BaseModel, ConfigDict, Field

from onnxfit.settings import Settings
from onnxfit.training.config import Config

T = TypeVar("T")
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Id = Annotated[str, Field(max_length=100)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most entries to return.")]
Cursor = Annotated[int | None, Query(ge=0, lt=2**63, description="The `next_cursor` of the page before.")]


class Body(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Items(Body, Generic[T]):
    data: list[T]


class Page(Items[T], Generic[T]):
    next_cursor: str | None
    """Pass it as `cursor` for the next page; null on the last."""


class Notice(Body):
    code: str
    """Stable, for programs."""
    detail: str
    """The cause and the remedy, for people."""


class ProblemBody(Notice):
    type: str
    title: str
    status: int


class Upload(Body):
    id: str
    filename: str
    size: int
    """In bytes, without a sidecar."""
    sha256: str
    created_at: datetime


class Tensor(Body):
    name: str
    dtype: str | None
    """As NumPy names it; null for a sequence or a map."""
    shape: list[int | str | None] | None
    """A free axis is its name, or null."""


class Parameter(Body):
    name: str
    shape: list[int]
    node: str
    """The first node that uses it."""
    op: str


class Unsupported(Body):
    name: str
    op: str
    reason: str


class BatchNormLayer(Body):
    name: str
    role: Literal["running", "stateless"]
    """Whether the layer keeps running statistics."""
    channels: int | None
    momentum: float
    """The share of the old value that an update keeps."""
    epsilon: float
    repairs: list[str]


class ModelReport(Upload):
    inputs: list[Tensor]
    outputs: list[Tensor]
    opset: int
    parameters: list[Parameter]
    constants: list[Tensor]
    """Float tensors that are not trained unless `train_only` names them. Scalars are left out."""
    parameter_count: int
    trainable: bool
    """Whether it has parameters and no unsupported node. If not, a job with `freeze` may still work."""
    unsupported: list[Unsupported]
    """Every node that passes no gradient."""
    batchnorm: list[BatchNormLayer]
    warnings: list[Notice]


class Column(Body):
    name: str
    """Its position from 0, if the table has no header."""
    type: Literal["number", "text"]
    labels: list[str] | None
    """The different values of a text column, if there are at most 100."""
    first_bad_row: int | None
    """The first row of a number column that holds no number."""


class DatasetReport(Upload):
    format: Literal["npz", "npy", "safetensors", "csv", "parquet", "images"]
    rows: int
    validation_rows: int = 0
    """Those that the file sets aside itself. They are not among `rows`."""
    arrays: list[Tensor] | None = None
    columns: list[Column] | None = None
    classes: list[str] | None = None
    """The folders of an image archive, or the list in a file of arrays."""
    class_counts: dict[str, int] | None = None
    """The images in each folder."""
    masks: bool = False
    """Whether each image has a mask."""


class NewJob(Settings):
    model_id: Id
    dataset_id: Id
    validation_dataset_id: Id | None = None
    """Used in place of `config.validation_split`."""
    name: str | None = Field(default=None, max_length=255)
    config: Config | None = None


class Resume(Settings):
    epochs: int | None = Field(default=None, ge=1, le=10**6)
    """The new total. The schedule is laid over it."""
    engine: Literal["auto", "ondevice", "portable"] | None = None
    """In place of the config's."""
    device: Literal["auto", "cpu", "cuda"] | None = None
    """In place of the config's."""


class Progress(Body):
    epoch: int
    epochs: int
    step: int
    steps: int
    samples_per_second: float | None
    eta_seconds: float | None


class Job(Body):
    id: str
    name: str | None
    status: Status
    attempt: int
    """Counts up whenever the job is queued again. Its curve is then cut back to the checkpoint."""
    model_id: str
    dataset_id: str
    validation_dataset_id: str | None
    model_filename: str
    dataset_filename: str
    requested_config: dict[str, Any]
    """As it was submitted, with the defaults filled in."""
    config: dict[str, Any]
    """With every default and every automatic choice filled in."""
    data: dict[str, Any]
    """How the dataset is read: each input's source, layout and scaling, the targets, and the class names."""
    progress: Progress
    metrics: dict[str, float | None]
    """`loss` is the mean training loss of the latest epoch; `val_*` are on the validation data."""
    baseline: dict[str, float | None]
    """The metrics of the model before the job."""
    engine: str | None
    """Null until a worker has taken the job."""
    device: str | None
    warnings: list[Notice]
    error: Notice | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class Point(Body):
    step: int
    epoch: int
    loss: float
    """Of this step's batch, before the update."""
    lr: float
    val_loss: float | None = None
    """This and the other validation figures come with the last step of an epoch."""
    val_accuracy: float | None = None
    val_mean_iou: float | None = None
    val_mean_absolute_error: float | None = None


class Points(Items[Point]):
    has_more: bool
    """Whether `limit` cut the list. Ask again with the last step as `after`."""


class Event(Body):
    id: int
    at: datetime
    level: Literal["info", "warning", "error"]
    message: str


class Events(Items[Event]):
    has_more: bool
    """Whether `limit` cut the list. Ask again with the last id as `after`."""


class Artifact(Body):
    name: str
    size: int
    sha256: str
    url: str
    """Relative to the service's address."""


class Worker(Body):
    id: str
    engine: str
    """The one that `engine: auto` gets."""
    engines: list[str]
    runtime: str
    runtime_version: str
    device: str
    job_id: str | None
    """The job that it is running."""


class Health(Body):
    status: Literal["ok"] = "ok"
    version: str

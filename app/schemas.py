"""The bodies of requests and responses."""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field

from onnxfit.config.job import Config
from onnxfit.config.settings import Settings

T = TypeVar("T")
Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Id = Annotated[str, Field(max_length=100)]
PathId = Annotated[str, Path(description="The `id` that it was given.")]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most entries to return.")]
Cursor = Annotated[int | None, Query(ge=0, lt=2**63, description="The `next_cursor` of the page before.")]
Checksum = Annotated[str | None, Query(pattern="^[0-9a-fA-F]{64}$", description="Only those whose main file has it.")]


class Body(BaseModel):
    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Items(Body, Generic[T]):
    data: list[T]
    """The entries."""


class Page(Items[T], Generic[T]):
    next_cursor: str | None
    """Pass it as `cursor` for the next page; null on the last."""


class Message(Body):
    code: str
    """Stable, for programs."""
    detail: str
    """The cause and the remedy, for people."""


class Remedy(Body):
    label: str
    """For a button."""
    config: dict[str, Any]
    """Merge it into the job's config: objects key by key, while any other value replaces the old one."""


class Notice(Message):
    remedies: list[Remedy] = []
    """Changes to the config to try in another job."""
    about: Literal["job", "result"] = "job"
    """Read those about the `result` before you deploy it."""


class Failure(Message):
    remedies: list[Remedy] = []
    """Changes to the config, each of which cures it."""
    setting: str | None = None
    """The config key to look at, with dots, if there is one."""
    upload: Literal["model", "dataset", "validation"] | None = None
    """The file to look at, if there is one."""


class ProblemBody(Failure):
    type: str
    """Always `about:blank`; see `code`."""
    title: str
    """The HTTP status in words."""
    status: int
    """The HTTP status."""


class Upload(Body):
    id: str
    """For jobs, and for its own URL."""
    filename: str
    """As it was uploaded."""
    size: int
    """In bytes, without the files beside it."""
    sha256: str
    """Of the file, in hexadecimal."""
    created_at: datetime
    """When it was uploaded."""


class Tensor(Body):
    name: str
    """As it is in the file."""
    dtype: str | None
    """As NumPy names it; null for a sequence or a map."""
    shape: list[int | str | None] | None
    """A free axis is its name, or null."""


class Parameter(Body):
    name: str
    """The tensor's, which `freeze` and `train_only` match."""
    shape: list[int]
    """The size of each axis."""
    node: str
    """The first node that uses it."""
    op: str
    """That node's operator."""


class Unsupported(Body):
    name: str
    """The node's."""
    op: str
    """Its operator."""
    reason: str
    """Why no gradient passes it."""


class BatchNormLayer(Body):
    name: str
    """The node's."""
    role: Literal["running", "stateless"]
    """Whether the layer keeps running statistics."""
    channels: int | None
    """Null if the file does not say."""
    momentum: float
    """The share of the old value that an update keeps."""
    epsilon: float
    """What is added to the variance."""
    repairs: list[str]
    """What was changed in the node, in words."""


class Tokenizer(Body):
    max_length: int | None
    """The most tokens in a row; null if the model's files do not say."""
    has_chat_template: bool
    """Whether it can be trained on chat messages."""


class Detector(Body):
    head: str
    """Its kind, in words."""
    trainable: bool
    """Whether it can learn from boxes."""
    classes: list[str] | None
    """Null unless it can."""


class ModelFile(Body):
    role: Literal["model", "model_data", "tokenizer"]
    """What it was uploaded as."""
    filename: str | None
    """Null if an earlier release did not keep it."""
    size: int | None
    """In bytes; null if an earlier release did not keep it."""
    sha256: str
    """Of the file, in hexadecimal."""


class ModelReport(Upload):
    files: list[ModelFile]
    """The model's own, and those that came beside it."""
    job_id: str | None = None
    """The job whose result it is; null for an upload. That job may have been deleted or trained on since."""
    inputs: list[Tensor]
    """As the model declares them."""
    outputs: list[Tensor]
    """As the model declares them."""
    opset: int
    """The version of ONNX's operators that it uses."""
    parameters: list[Parameter]
    """The tensors that are trained unless they are frozen."""
    constants: list[Tensor]
    """Float tensors that are not trained unless `train_only` names them. Scalars are left out."""
    parameter_count: int
    """The numbers in all of them."""
    trainable: bool
    """Whether it has parameters and no unsupported node. If not, a job with `freeze` may still work."""
    unsupported: list[Unsupported]
    """Every node that passes no gradient."""
    batchnorm: list[BatchNormLayer]
    """One entry for each BatchNormalization node."""
    tokenizer: Tokenizer | None = None
    """Null unless the model has one, and so takes plain text."""
    detector: Detector | None = None
    """Null unless the model finds boxes."""
    warnings: list[Notice]
    """What was changed, or could not be checked."""


class Column(Body):
    name: str
    """Its position from 0, if the table has no header."""
    type: Literal["number", "text", "list"]
    """By most of its first cells. Only a file of texts has `list`, as for words and their tags."""
    labels: list[str] | None
    """The different values of a text column, if there are at most 100."""
    first_bad_row: int | None
    """The first row of a number column that holds no number."""


class BoxesReport(Body):
    layout: Literal["yolo", "coco", "voc"]
    """The format that the boxes are in."""
    count: int | None
    """The boxes of the training images, without crowds. Null if they cannot be read."""
    problem: str | None
    """Why they cannot, which is what a detector's job would be told."""


class DatasetReport(Upload):
    format: str
    """By content: `npz`, `npy`, `safetensors`, `images`, `parquet`, `jsonl`, `csv` (any text table) or `text`."""
    rows: int
    """The examples to train on."""
    validation_rows: int = 0
    """Those that the file sets aside itself. They are not among `rows`."""
    arrays: list[Tensor] | None = None
    """Only for a file of arrays."""
    columns: list[Column] | None = None
    """Only for a table."""
    classes: list[str] | None = None
    """Those of an image archive, or the list in a file of arrays."""
    class_counts: dict[str, int] | None = None
    """The images, or the boxes, of each class."""
    masks: bool = False
    """Whether each image has a mask."""
    boxes: BoxesReport | None = None
    """Only for images with boxes."""


class NewJob(Settings):
    # Without an example, /docs makes up a value for every setting, and they are refused.
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"model_id": "MODEL", "dataset_id": "DATASET", "config": {"epochs": 3}}]}
    )

    model_id: Id
    """From `POST /v1/models`."""
    dataset_id: Id
    """From `POST /v1/datasets`."""
    validation_dataset_id: Id | None = None
    """Used in place of `config.validation_split`."""
    name: str | None = Field(default=None, max_length=255)
    """For people."""
    config: Config | None = None
    """The settings; every one is optional."""


class Resume(Settings):
    epochs: int | None = Field(default=None, ge=1, le=10**6)
    """The new total. The schedule is laid over it."""
    engine: Literal["auto", "ondevice", "portable"] | None = None
    """In place of the config's."""
    device: Literal["auto", "cpu", "cuda"] | None = None
    """In place of the config's."""


class Progress(Body):
    epoch: int
    """The one under way, from 1."""
    epochs: int
    """In all; 0 for a job that does not train."""
    step: int
    """How many are done."""
    steps: int
    """In all. For `evaluate` and `predict` they are batches; for a recalibration, 0."""
    samples_per_second: float | None
    """The mean of this attempt."""
    eta_seconds: float | None
    """Until the last step, at that speed."""


class MetricDefinition(Body):
    name: str
    """Its key in `metrics`, in `baseline` and in the curves, where validation puts `val_` in front."""
    label: str
    """For people."""
    better: Literal["higher", "lower"]
    """The direction in which it improves."""
    format: Literal["number", "percent"]
    """A `percent` is given as a share from 0 to 1."""


class Result(Body):
    step: int
    """The one that its weights are from; 0 for the starting weights."""
    epoch: int
    """The one that ends with that step. With early stopping it is the best, and 0 if none beat the starting model."""
    metrics: dict[str, float | None]
    """Its own figures, under the keys of the job's `metrics`. `loss` is the mean training loss of its epoch."""
    stopped_early: bool
    """Whether early stopping ended the run that made it before its last epoch."""
    recalibrated: bool
    """Whether its statistics were estimated anew after that step. Its figures then differ from the curve's."""


class Counts(Body):
    queued: int = 0
    """How many jobs wait."""
    running: int = 0
    """How many run."""
    succeeded: int = 0
    """How many have succeeded."""
    failed: int = 0
    """How many have failed."""
    cancelled: int = 0
    """How many were cancelled."""


class Job(Body):
    id: str
    """For its URL."""
    name: str | None
    """As it was given."""
    status: Status
    """The last three are final, unless the job is resumed."""
    queue_position: int | None = None
    """Its place in line while it is queued: 1 is next. Only jobs that wait for the same worker count."""
    attempt: int
    """Counts up whenever the job is queued again. Its curve is then cut back to the checkpoint."""
    sweep_id: str | None
    """The sweep that made it, if one did."""
    model_id: str
    """The model that it starts from."""
    dataset_id: str
    """The data that it trains on."""
    validation_dataset_id: str | None
    """Null if rows of the dataset are held out."""
    model_filename: str
    """As it was uploaded."""
    dataset_filename: str
    """As it was uploaded."""
    requested_config: dict[str, Any]
    """As it was submitted, with the defaults filled in."""
    config: dict[str, Any]
    """With every default and every automatic choice filled in."""
    data: dict[str, Any]
    """How the dataset is read: each input's source, layout and scaling, the targets, and the class names.

    `rate_chosen` says why a job that named no learning rate got the one in its config.
    """
    progress: Progress
    """How far it is."""
    metrics: dict[str, float | None]
    """`loss` is the mean training loss of the latest epoch; `val_*` are on the validation data. An evaluation
    has its figures here, without `val_`."""
    result: Result | None
    """What the model.onnx that can be downloaded now is; null without one. A resumed job's `metrics` move on."""
    baseline: dict[str, float | None]
    """The metrics of the model before the job."""
    metric_definitions: list[MetricDefinition]
    """What the job's metrics mean, in the order in which to show them. It may lack the figure of one."""
    engine: str | None
    """Null until a worker has taken the job."""
    device: str | None
    """`cpu` or `cuda:N`; null until a worker has taken the job."""
    warnings: list[Notice]
    """The choices that were made for you, and what a queued job waits for."""
    error: Failure | None
    """Why it failed."""
    created_at: datetime
    """When it was accepted."""
    started_at: datetime | None
    """When a worker first took it."""
    finished_at: datetime | None
    """Null while it is queued or running."""
    run_seconds: float | None
    """The time that it has run, in all attempts and without the waits between them. Null if that is not known."""


class Point(Body):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float | None]

    step: int
    """From 1."""
    epoch: int
    """From 1."""
    loss: float
    """Of this step's batch, before the update."""
    lr: float
    """The learning rate of this step."""
    val_loss: float | None = None
    """It comes with an epoch's last step, as does `val_NAME` for each of the job's other `metric_definitions`."""
    val_accuracy: float | None = None
    """The share of labels that are predicted."""
    val_mean_iou: float | None = None
    """For a label on each pixel."""
    val_mean_absolute_error: float | None = None
    """For targets that are amounts."""


class Points(Items[Point]):
    has_more: bool
    """Whether `limit` cut the list. Ask again with the last step as `after`."""


class Event(Body):
    id: int
    """Rises from line to line."""
    at: datetime
    """When it was written."""
    level: Literal["info", "warning", "error"]
    """How much it matters."""
    message: str
    """For people."""


class Events(Items[Event]):
    has_more: bool
    """Whether `limit` cut the list. Ask again with the last id as `after`."""


class Artifact(Body):
    name: str
    """Such as `model.onnx`, `checkpoint`, `report.json`, `ondevice.zip` or `predictions.csv`."""
    size: int
    """In bytes."""
    sha256: str
    """Of the file, in hexadecimal."""
    url: str
    """Relative to the service's address."""
    step: int | None
    """The training step that the file is from. Null if it has none, or if an earlier release did not keep it."""
    metrics: dict[str, float | None]
    """The figures of its weights, under the keys of the job's `metrics`. Empty if they were not measured."""


class Worker(Body):
    id: str
    """New at each start."""
    engine: str
    """The one that `engine: auto` gets."""
    engines: list[str]
    """All that it has."""
    runtime: str
    """The ONNX Runtime package."""
    runtime_version: str
    """That package's."""
    device: str
    """`cpu` or `cuda:N`."""
    job_id: str | None
    """The job that it is running."""


class Health(Body):
    status: Literal["ok"] = "ok"
    """Anything else is a problem with an error status."""
    version: str
    """Of onnxfit."""

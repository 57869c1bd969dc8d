"""The bodies of the requests and responses about jobs."""

from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict, Field

from app.schemas.base import Body, Id, Items
from app.schemas.messages import Failure, Notice
from onnxfit.config.job import Config
from onnxfit.config.settings import Settings

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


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

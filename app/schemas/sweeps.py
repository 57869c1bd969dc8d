"""The bodies of the requests and responses about sweeps."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from app.schemas.base import Body, Id
from app.schemas.jobs import Counts, MetricDefinition, Status
from onnxfit.config.grid import MAX_JOBS
from onnxfit.config.settings import Settings

_EXAMPLE: dict[str, Any] = {"model_id": "MODEL", "dataset_id": "DATASET", "grid": {"optimizer.lr": [0.01, 0.001]}}
Grid = Annotated[dict[str, list[Any]], Field(json_schema_extra={"x-max-jobs": MAX_JOBS})]


class NewSweep(Settings):
    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    model_id: Id
    """From `POST /v1/models`."""
    dataset_id: Id
    """From `POST /v1/datasets`."""
    validation_dataset_id: Id | None = None
    """Used in place of `config.validation_split`."""
    name: str | None = Field(default=None, max_length=255)
    """For people. Each job's name has it, and its own values."""
    config: dict[str, Any] | None = None
    """What the jobs share, as in the Config schema. It is checked together with each point of the grid."""
    grid: Grid
    """The values to try, by config key with dots. Each combination is one job."""


class Sweep(Body):
    id: str
    """For its URL."""
    name: str | None
    """As it was given."""
    status: Status
    """Once every job has ended, it has succeeded if any of them has, unless it was cancelled."""
    grid: dict[str, list[Any]]
    """As it was given."""
    job_ids: list[str]
    """In the grid's order, with the last key changing fastest. A deleted job is left out."""
    ranked_job_ids: list[str]
    """Those that have the figure `ranked_by` so far, the best first."""
    best_job_id: str | None
    """The best so far, by the figures of its `result`. Null until a job has one, and without `ranked_by`."""
    ranked_by: MetricDefinition | None
    """The figure that decides. Its `name` is the key in a job's `metrics`. Null if the jobs cannot be compared."""
    unranked_reason: str | None
    """Why they cannot, for people."""
    tie_breaker: str | None
    """The key of the loss that decides between equals. Null if the losses differ: the earlier job then wins."""
    counts: Counts
    """Its jobs by status."""
    model_id: str
    """The model that each job starts from."""
    dataset_id: str
    """The data that they train on."""
    validation_dataset_id: str | None
    """Null if rows of the dataset are held out."""
    created_at: datetime
    """When it was accepted."""

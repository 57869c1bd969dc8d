"""The Python client of the HTTP API. Only the names in `__all__` are public."""

from onnxfit.client.client import Client
from onnxfit.client.errors import ClientError, JobError, SweepError
from onnxfit.client.results import (
    Artifact,
    Event,
    Failure,
    Job,
    JobResult,
    MetricDefinition,
    ModelReport,
    Notice,
    Point,
    Remedy,
    Sweep,
)

__all__ = [
    "Artifact",
    "Client",
    "ClientError",
    "Event",
    "Failure",
    "Job",
    "JobError",
    "JobResult",
    "MetricDefinition",
    "ModelReport",
    "Notice",
    "Point",
    "Remedy",
    "Sweep",
    "SweepError",
]

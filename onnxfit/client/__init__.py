"""The Python client of the HTTP API. Only the names in `__all__` are public."""

from onnxfit.client.client import Client
from onnxfit.client.errors import ClientError, JobError
from onnxfit.client.results import Artifact, Event, Failure, Job, MetricDefinition, ModelReport, Notice, Point, Remedy

__all__ = [
    "Artifact",
    "Client",
    "ClientError",
    "Event",
    "Failure",
    "Job",
    "JobError",
    "MetricDefinition",
    "ModelReport",
    "Notice",
    "Point",
    "Remedy",
]

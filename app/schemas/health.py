"""The state of the service and its workers."""

from typing import Literal

from app.schemas.base import Body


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

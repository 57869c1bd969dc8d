"""A planned job in the hands of a worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from onnxfit.config.spec import JobSpec
from onnxfit.core.progress import Listener
from onnxfit.jobs.plan import Plan
from onnxfit.runtime.sessions import Device


@dataclass(frozen=True)
class Run:
    plan: Plan
    spec: JobSpec
    engine: str
    device: Device
    listener: Listener
    folder: Path
    """For files in the making."""
    saved: Mapping[str, Path] = field(default_factory=dict)
    """The files that an earlier attempt left to go on from."""

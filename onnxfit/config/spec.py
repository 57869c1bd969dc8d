"""What a job is made from."""

from dataclasses import dataclass

from onnxfit.config.job import Config
from onnxfit.core.uploads import DatasetFile, ModelFiles


@dataclass(frozen=True)
class JobSpec:
    model: ModelFiles
    dataset: DatasetFile
    validation: DatasetFile | None
    config: Config
    trained_before: list[str] | None = None
    """What the checkpoint of a job without a stored plan trains. The job goes on with those, whatever else is found."""

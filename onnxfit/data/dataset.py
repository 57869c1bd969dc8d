"""What every format is read into, and what a reader is told about the job."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Notice
from onnxfit.core.ports import InputSpec, Port


@dataclass
class Dataset:
    format: str
    arrays: Arrays
    """Memory-mapped, with one row for each example."""
    held_out: "Dataset | None" = None
    """The validation part that the file itself sets aside."""
    target: str | None = None
    """The array that a lone output is compared with, if the reader has chosen one."""
    categories: dict[str, list[str]] = field(default_factory=dict)
    """For each array of text labels, the text of each of its codes."""
    class_names: list[str] | None = None
    """The file's own list of what its class indices mean."""
    choices: dict[str, Any] = field(default_factory=dict)
    """How the file was read."""
    notices: list[Notice] = field(default_factory=list)

    @property
    def is_table(self) -> bool:
        return self.format in ("csv", "parquet")


@dataclass(frozen=True)
class Needs:
    inputs: list[InputSpec]
    outputs: list[Port]
    config: DataConfig
    targets: list[str] = field(default_factory=list)
    """The arrays or columns that the losses name."""
    labelled: bool = True
    """False if the job also works without targets."""
    class_names: list[str] | None = None
    """Those that the labels must be among, if that is known."""
    like: Dataset | None = None
    """The training data, when its validation data is read."""


class Reader(Protocol):
    def describe(self, thorough: bool) -> dict[str, Any]:
        """The upload's report. Unless `thorough`, it may leave out checks that `read` makes too."""

    def read(self, needs: Needs) -> Dataset: ...

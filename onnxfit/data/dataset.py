"""What every format is read into, and what a reader is told about the job."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from pydantic import JsonValue

from onnxfit.config.data import DataConfig
from onnxfit.config.loss import LossConfig
from onnxfit.core.arrays import Arrays
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice
from onnxfit.core.ports import InputSpec, Port

DecidedT = TypeVar("DecidedT", bound=Decided)


class Packing(Decided):
    """The compression or the archive around a dataset's one file."""

    kind: Literal["gzip", "bzip2", "xz", "zip", "tar"]
    member: str | None = None


class Reading(Decided):
    """All that was decided about a file. With it, the file can be read again without a guess."""

    format: str
    packing: Packing | None = None
    decided: dict[str, JsonValue]
    """The JSON of the format's own `Decided`."""

    def decided_as(self, kind: type[DecidedT]) -> DecidedT:
        return kind.model_validate(self.decided)


@dataclass
class Dataset:
    reading: Reading
    """How the whole file was read, including any part that is held out."""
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
    row_names: list[str] | None = None
    """The path of each row's image in the archive. Tables and arrays have none."""
    choices: dict[str, Any] = field(default_factory=dict)
    """A summary of the reading, for reports and for reading validation data alike."""
    notices: list[Notice] = field(default_factory=list)
    """Warnings about the guesses. A dataset that is read again has none."""
    as_deployed: bool = False
    """It was read for a job that runs the model as it is, so its values are matched to the inputs in that way."""

    @property
    def format(self) -> str:
        return self.reading.format

    @property
    def is_table(self) -> bool:
        return self.format in ("csv", "parquet", "jsonl")


@dataclass(frozen=True)
class Needs:
    """What a job wants from a dataset."""

    inputs: list[InputSpec]
    outputs: list[Port]
    config: DataConfig
    targets: list[str] = field(default_factory=list)
    """The arrays or columns that the losses name."""
    labelled: bool = True
    """False if the job also works without targets."""
    class_names: list[str] | None = None
    """The classes that the labels must be among, if they are known."""
    like: Dataset | None = None
    """The training data, when its validation data is read."""
    every_row: bool = False
    """Give every example in one part, and leave labels unread, as a prediction needs."""
    as_deployed: bool = False
    """The job runs the model as it is: evaluate and predict."""
    spent_arrays: list[str] = field(default_factory=list)
    """The arrays or columns that were read as constants, and so are left out."""
    returned_states: list[str] = field(default_factory=list)
    """The outputs that only carry a state or a cache on to the next call."""
    losses: list[LossConfig] = field(default_factory=list)
    """As the config gives them. They tell classes from amounts, and say which label is ignored."""
    new_head: bool = False
    """The outputs will be sized to the dataset."""

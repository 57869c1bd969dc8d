"""What a format must provide. `formats.py` lists the formats."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from onnxfit.config.data import DataConfig
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.dataset import Dataset, Needs, Reading


@dataclass(frozen=True)
class Glimpse:
    """As much of a file as it takes to tell its format."""

    head: bytes
    """The first few kilobytes."""
    archive: Literal["zip", "tar"] | None
    members: list[str]
    """The files in that archive, without litter."""


@dataclass
class Reader(ABC):
    """Reads one format. `decide` makes every guess, and `read` makes none."""

    file: DatasetFile

    @staticmethod
    @abstractmethod
    def recognises(glimpse: Glimpse) -> bool: ...

    @abstractmethod
    def describe(self, config: DataConfig, thorough: bool) -> dict[str, Any]:
        """Return the upload's report. Unless `thorough`, it may leave out checks that reading makes too."""

    @abstractmethod
    def decide(self, needs: Needs) -> tuple[Decided, list[Notice]]:
        """Choose how to read the file and warn of each guess, or refuse the file."""

    @abstractmethod
    def read(self, reading: Reading) -> Dataset:
        """Read the file as was decided."""

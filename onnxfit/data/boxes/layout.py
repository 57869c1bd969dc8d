"""What a layout of boxes must provide. `annotations.py` lists the layouts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from onnxfit.core.errors import Notice
from onnxfit.data.boxes.files import Files
from onnxfit.data.boxes.labels import LabelledImage
from onnxfit.data.boxes.sources import BoxPart, Layout, Sources


@dataclass
class BoxLayout(ABC):
    """Reads one layout. `guess` makes every guess, and `read` makes none."""

    name: ClassVar[Layout]
    title: ClassVar[str]
    files: Files
    notices: list[Notice] = field(default_factory=list)

    @abstractmethod
    def count_images(self) -> int | None:
        """Return about how many of the archive's images it labels, or None if no file is of this layout."""

    @abstractmethod
    def guess(self, may_lack_training: bool) -> Sources: ...

    @abstractmethod
    def read(self, part: BoxPart, sources: Sources) -> list[LabelledImage]: ...

"""A look at a job's datasets before they are read for a model, to learn which inputs they have, and in what shape."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Refusal
from onnxfit.core.ports import InputSpec, Port
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.arrays.reader import ArrayReader
from onnxfit.data.damage import dataset_blamed
from onnxfit.data.dataset import Needs
from onnxfit.data.formats import open_reader, read_dataset
from onnxfit.data.names import CLASS_LIST_NAMES, INPUT_NAMES, TARGET_NAMES, split_of
from onnxfit.data.reader import Reader
from onnxfit.data.tables.reader import TableReader


@dataclass(frozen=True)
class Survey:
    """It refuses nothing: a file that cannot be read shows nothing here, and is refused when it is read."""

    files: Sequence[DatasetFile]
    """The dataset, and then any validation data."""
    config: DataConfig
    targets: Collection[str]
    """The names that a target may have, beside the usual ones."""

    @property
    def has_arrays(self) -> bool:
        return bool(self._arrays[0])

    @property
    def is_table(self) -> bool:
        return isinstance(self._readers[0], TableReader)

    def named(self, name: str) -> list[tuple[str, Array]]:
        """Return the arrays of this name from every split and file, each with its name there."""
        return [(key, array) for arrays in self._arrays for key, array in arrays.items() if _is_called(key, [name])]

    def values_of(self, port: Port) -> list[Array]:
        """Return the arrays, or the tables' columns, that have an input's name."""
        return [array for _, array in self.named(port.name)] or self._columns(port)

    def others(self, names: Collection[str]) -> Arrays:
        """Return the dataset's arrays that have none of these names and are no target, without their splits."""
        taken = [*names, *self.targets, *map(str, self.config.targets), *TARGET_NAMES, *CLASS_LIST_NAMES]
        return {split_of(key)[1]: array for key, array in self._arrays[0].items() if not _is_called(key, taken)}

    def array_for(self, name: str, alone: bool) -> Array | None:
        """Return the array that will feed an input. `alone` says that the dataset feeds no other."""
        wanted = [str(self.config.features[0])] if alone and self.config.features else [name]
        found = [array for key, array in self._arrays[0].items() if _is_called(key, wanted)]
        if alone and not found:
            others = {key: array for key, array in self.others(()).items() if array.size > 1}
            found = [array for key, array in others.items() if len(others) == 1 or _is_called(key, INPUT_NAMES)]
        return found[0] if found else None

    def _columns(self, port: Port) -> list[Array]:
        config = self.config.model_copy(update={"features": [port.name]})
        any_width = Port(port.name, port.dtype, (None, None))
        needs = Needs([InputSpec(any_width, any_width.shape)], [], config, labelled=False, every_row=True)
        found: list[Array] = []
        for file, reader in zip(self.files, self._readers, strict=True):
            with suppress(Refusal):
                found += read_dataset(file, needs).arrays.values() if isinstance(reader, TableReader) else ()
        return found

    @cached_property
    def _readers(self) -> list[Reader | None]:
        readers: list[Reader | None] = [None] * len(self.files)
        for index, file in enumerate(self.files):
            with suppress(Refusal):
                readers[index] = open_reader(file)
        return readers

    @cached_property
    def _arrays(self) -> list[Arrays]:
        found: list[Arrays] = [{} for _ in self.files]
        for arrays, reader in zip(found, self._readers, strict=True):
            with suppress(Refusal), dataset_blamed():
                arrays.update(reader.open() if isinstance(reader, ArrayReader) else {})
        return found


def _is_called(key: str, names: Collection[str]) -> bool:
    return any(name.lower() in (key.lower(), split_of(key)[1].lower()) for name in names)

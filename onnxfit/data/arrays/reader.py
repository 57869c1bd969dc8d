"""Named arrays as a dataset, with the validation part that Keras's names set aside."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from onnxfit.config.data import DataConfig
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.unicode import valid_text
from onnxfit.data.arrays import joining
from onnxfit.data.dataset import Dataset, Needs, Reading
from onnxfit.data.names import CLASS_LIST_NAMES, by_split, find_array, split_of
from onnxfit.data.reader import Reader


class ArrayPart(Decided):
    names: list[str]
    target: str | None = None
    joined: joining.Pieces = {}
    """Further arrays, each made of the rows of several."""


class ArrayDecision(Decided):
    training: ArrayPart
    held_out: ArrayPart | None
    class_list: str | None
    """The array that holds the names of the classes."""


class ArrayReader(Reader):
    """The base of every format of named arrays."""

    @abstractmethod
    def open(self) -> Arrays:
        """Return the file's arrays, memory-mapped."""

    def verify(self) -> None:
        """Refuse a file that fails its checksums, if the format has any."""

    @cached_property
    def _arrays(self) -> Arrays:
        return self.open()

    def describe(self, config: DataConfig, thorough: bool) -> dict[str, Any]:
        arrays = self._arrays
        self.verify()
        class_list = _find_class_list(arrays)
        training, held_out = _split([name for name in arrays if name != class_list])
        if not training:
            raise Refusal("invalid_dataset", "The dataset holds no arrays.")
        return {
            "rows": self._count_rows(training),
            "validation_rows": self._count_rows(held_out),
            "arrays": [{"name": name, "dtype": a.dtype.name, "shape": list(a.shape)} for name, a in arrays.items()],
            "classes": _texts(arrays[class_list]) if class_list else None,
        }

    def decide(self, needs: Needs) -> tuple[ArrayDecision, list[Notice]]:
        class_list = _find_class_list(self._arrays)
        names = [name for name in self._arrays if name not in (class_list, *needs.spent_arrays)]
        inputs = [entry.port.name for entry in needs.inputs if entry.port.name in self._arrays]
        held_out: list[str] = []
        if any(split_of(name)[0] for name in inputs):  # An input that is called `x_test` names no split.
            training = names
        elif needs.every_row:
            part, notices = self._every_row(names, needs)
            return ArrayDecision(training=part, held_out=None, class_list=class_list), notices
        else:
            training, held_out = _split(names, needs.as_deployed)
        decision = ArrayDecision(
            training=_decide_part(training, needs),
            held_out=_decide_part(held_out, needs) if held_out else None,
            class_list=class_list,
        )
        return decision, _unused([name for name in names if name not in training and name not in held_out])

    def read(self, reading: Reading) -> Dataset:
        decision = reading.decided_as(ArrayDecision)
        dataset = self._read_part(reading, decision.training, decision.class_list)
        if decision.held_out:
            dataset.held_out = self._read_part(reading, decision.held_out, decision.class_list)
        return dataset

    def _every_row(self, names: list[str], needs: Needs) -> tuple[ArrayPart, list[Notice]]:
        """Return one part with the inputs' rows from all splits, unless the config names the array of one split."""
        whole = _decide_part(names, needs)
        arrays = {name: self._arrays[name] for name in names}
        is_chosen = any(name in names and split_of(str(name))[0] for name in needs.config.features or ())
        pieces = joining.find_pieces(arrays, needs)
        if is_chosen or not pieces or not any(split_of(name)[0] for name in names):
            return whole, []

        used = [name for found in pieces.values() for name in found]
        targets = joining.target_names(needs)
        others = [name for name in names if name not in used and arrays[name].size]
        notices = _unused([name for name in others if not find_array([name], targets)])
        if len(used) == len(pieces):
            return ArrayPart(names=used), notices
        joining.check_pieces(arrays, pieces)
        return ArrayPart(names=[], joined=pieces), [joining.describe_join(arrays, pieces), *notices]

    def _read_part(self, reading: Reading, part: ArrayPart, class_list: str | None) -> Dataset:
        dataset = Dataset(reading, {}, target=part.target)
        if class_list:
            dataset.class_names = _texts(self._arrays[class_list])
        arrays = {name: self._arrays[name] for name in part.names}
        arrays |= {name: joining.joined(self.file, self._arrays, pieces) for name, pieces in part.joined.items()}
        for name, array in arrays.items():
            if array.dtype.kind in "US" and array.ndim:
                texts, codes = np.unique(array, return_inverse=True)
                dataset.categories[name] = _texts(texts)
                array = codes.reshape(array.shape)
            dataset.arrays[name] = array
        return dataset

    def _count_rows(self, names: list[str]) -> int:
        return max((len(self._arrays[name]) for name in names if self._arrays[name].ndim), default=0)


def _find_class_list(arrays: Arrays) -> str | None:
    name = find_array(arrays, CLASS_LIST_NAMES)
    if name is None or arrays[name].ndim != 1 or arrays[name].dtype.kind not in "US":
        return None
    texts = _texts(arrays[name])
    return name if texts and len(set(texts)) == len(texts) else None


def _unused(names: list[str]) -> list[Notice]:
    return [Notice("data_unused", f"The arrays {listing(names)} are not used.")] if names else []


def _split(names: list[str], may_lack_training: bool = False) -> tuple[list[str], list[str]]:
    """Return the arrays for training and those for validation. Any others are not used."""
    parts = by_split(names)
    training = parts[None] + parts["train"]
    if may_lack_training and not training and len(parts["val"]) > 1:
        return parts["val"], []
    have_counterparts = all(split_of(name)[1] in names for name in parts["val"] + parts["test"])
    if not training or not (parts["train"] or have_counterparts):
        return names, []
    for held_out in (parts["val"], parts["test"]):
        if len(held_out) >= min(2, len(training)):  # One array beside several has no labels.
            return training, held_out
    return training, []


def _decide_part(names: list[str], needs: Needs) -> ArrayPart:
    config = needs.config
    if needs.like is None:  # Validation arrays may accompany a table, whose settings name columns.
        for setting, given in (("data.target", config.targets), ("data.features", config.features)):
            if given and not (len(given) == 1 and isinstance(given[0], str)):
                detail = f"`data.target` and `data.features` each take the name of one array: {listing(names)}."
                raise Refusal("invalid_config", detail, setting=setting)
    if len(config.targets) != 1:
        return ArrayPart(names=names)
    wanted = str(config.targets[0])
    target = find_array(names, [wanted])
    if target is None and needs.like is None:
        target = wanted  # The job refuses it by this name, if it needs a target.
    return ArrayPart(names=names, target=target)


def _texts(array: Array) -> list[str]:
    return [valid_text(item) for item in array.tolist()]

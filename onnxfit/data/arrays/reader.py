"""Named arrays as a dataset, with the validation part that Keras's names set aside."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data.dataset import Dataset, Needs
from onnxfit.data.names import CLASS_LIST_NAMES, find_array, split_of


@dataclass
class ArrayReader:
    format: str
    arrays: Arrays
    verify: Callable[[], None] = lambda: None

    def describe(self, thorough: bool) -> dict[str, Any]:
        self.verify()
        training, held_out, _ = self._parts()
        if not training:
            raise Refusal("invalid_dataset", "The dataset holds no arrays.")
        return {
            "format": self.format,
            "rows": _rows(training),
            "validation_rows": _rows(held_out),
            "arrays": [
                {"name": name, "dtype": a.dtype.name, "shape": list(a.shape)} for name, a in self.arrays.items()
            ],
            "classes": self._class_names(),
        }

    def read(self, needs: Needs) -> Dataset:
        named = {entry.port.name for entry in needs.inputs} & set(self.arrays)
        training, held_out, unused = self._parts(split=not any(split_of(name)[0] for name in named))
        dataset = self._dataset(training, needs)
        dataset.held_out = self._dataset(held_out, needs) if held_out else None
        if unused:
            dataset.notices.append(Notice("data_unused", f"The arrays {listing(unused)} are not used."))
        return dataset

    def _parts(self, split: bool = True) -> tuple[Arrays, Arrays, Arrays]:
        """For training, for validation, and unused."""
        listed = find_array(self.arrays, CLASS_LIST_NAMES) if self._class_names() else None
        arrays = {name: array for name, array in self.arrays.items() if name != listed}
        parts: dict[str | None, Arrays] = {None: {}, "train": {}, "val": {}, "test": {}}
        for name, array in arrays.items():
            parts[split_of(name)[0]][name] = array
        if not (split and (parts["train"] or parts[None])):
            return arrays, {}, {}
        if not parts["train"] and not {split_of(name)[1] for name in parts["val"] | parts["test"]} <= set(arrays):
            return arrays, {}, {}
        training = parts[None] | parts["train"]
        labelled = (part for part in (parts["val"], parts["test"]) if len(part) >= min(2, len(training)))
        held_out = next(labelled, {})
        return training, held_out, {name: a for name, a in arrays.items() if name not in training | held_out}

    def _class_names(self) -> list[str] | None:
        source = find_array(self.arrays, CLASS_LIST_NAMES)
        if source is None or (array := self.arrays[source]).ndim != 1 or array.dtype.kind not in "US":
            return None
        names = _texts(array)
        return names if len(set(names)) == len(names) else None

    def _dataset(self, arrays: Arrays, needs: Needs) -> Dataset:
        dataset, config = Dataset(self.format, dict(arrays), class_names=self._class_names()), needs.config
        if needs.like is None:
            for setting in (config.target, config.features):
                if setting is not None and not isinstance(_only(setting), str):
                    detail = f"`data.target` and `data.features` each take the name of one array: {listing(arrays)}."
                    raise Refusal("invalid_config", detail)
        if config.target is not None:
            name = str(_only(config.target))
            dataset.target = find_array(arrays, [name]) or (None if needs.like else name)
        for name, array in arrays.items():
            if array.dtype.kind in "US" and array.ndim:
                texts, codes = np.unique(array, return_inverse=True)
                dataset.arrays[name], dataset.categories[name] = codes.reshape(array.shape), _texts(texts)
        return dataset


def _only(setting: object) -> object:
    return setting[0] if isinstance(setting, list) and len(setting) == 1 else setting


def _texts(array: Array) -> list[str]:
    return [item.decode(errors="replace") if isinstance(item, bytes) else item for item in array.tolist()]


def _rows(arrays: Arrays) -> int:
    return max((len(array) for array in arrays.values() if array.ndim), default=0)

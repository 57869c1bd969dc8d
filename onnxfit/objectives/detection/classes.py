"""Decides what a detector's classes are called, and which of them each class of a dataset is."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnxfit.config.job import Config
from onnxfit.core.errors import Notice, Refusal, Remedy, Upload, listing
from onnxfit.data.boxes.scenes import BoxDataset
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.model.classes import are_positions, model_class_names, positions, ultralytics_names

_ABSENT = -1


@dataclass(frozen=True)
class FileClasses:
    names: list[str]
    used: list[str]
    """Those that have a box."""
    has_names: bool

    @classmethod
    def of(cls, dataset: BoxDataset, has_names: bool) -> "FileClasses":
        parts = [scenes.boxes.classes for scenes in (dataset.training, dataset.held_out) if scenes]
        used = [dataset.class_names[index] for index in np.unique(np.concatenate(parts))]
        return cls(dataset.class_names, used, has_names)

    def are_positions_among(self, names: list[str]) -> bool:
        """Numbers that a file gives as names are names only where the model has them too."""
        return are_positions(self.names) and not (self.has_names and set(self.used) <= set(names))

    def places_among(self, names: list[str]) -> list[int] | None:
        """Return where each class is among these, or None if one with boxes is missing. Bare numbers are positions."""
        known = positions(len(names)) if self.are_positions_among(names) else names
        places = {name: place for place, name in reversed(list(enumerate(known)))}
        if self.names == known:  # also where a name is listed twice
            return list(range(len(known)))
        return [places.get(name, _ABSENT) for name in self.names] if set(self.used) <= places.keys() else None


def own_names(model: ir.Model, count: int) -> list[str]:
    """Return the names in the model's metadata, or else the positions."""
    names = model_class_names(model) or ultralytics_names(model)
    return names if len(names) == count else positions(count)


def choose_names(config: Config, own: list[str], file: FileClasses | None) -> tuple[list[str], list[Notice]]:
    """Return the classes of the job's model, in the order of its scores. `own` are those of the upload."""
    if config.data.classes:
        return _given(config, own), []
    if file is None:
        return own, []
    if config.replace_head:
        return file.names, []
    if file.places_among(own) is not None:
        return own, _numbers_notices(config, own, file)
    if len(file.names) == len(own) and (are_positions(own) or len(own) == 1):
        detail = f"The model's classes are taken to be the dataset's, in its order: {listing(file.names)}."
        return file.names, [Notice("classes_assumed", detail)]
    raise _unknown_classes(config, own, file)


def places_of(file: FileClasses, names: list[str], upload: Upload) -> list[int]:
    places = file.places_among(names)
    if places is None:
        unknown = listing(name for name in file.used if name not in names)
        detail = f"There are boxes of {unknown}, but the job's classes are {listing(names)}."
        raise Refusal("label_out_of_range", detail, upload=upload, setting="data.classes")
    return places


def _given(config: Config, own: list[str]) -> list[str]:
    names = [str(name) for name in config.data.classes or ()]
    if len(names) != len(own) and not config.replace_head:
        detail = f"`data.classes` lists {len(names)} classes, but the model tells {len(own)} apart."
        remedies = [NEW_HEAD] if config.task == "train" else []
        raise Refusal("invalid_config", detail, remedies=remedies, setting="data.classes")
    return names


def _numbers_notices(config: Config, own: list[str], file: FileClasses) -> list[Notice]:
    """New classes that lack names would otherwise be learned, unnoticed, under the names of the old ones."""
    if are_positions(own) or not file.are_positions_among(own):
        return []
    meanings = listing(own[int(number)] for number in file.used)
    detail = f"The dataset's classes are numbers, which are taken to be the model's {meanings}."
    if config.task == "train":
        detail += " If they are new ones, set `replace_head`, and name them in `data.classes`."
    return [Notice("classes_assumed", detail)]


def _unknown_classes(config: Config, own: list[str], file: FileClasses) -> Refusal:
    unknown = listing(name for name in file.used if name not in own)
    detail = f"The dataset has boxes of {unknown}, but the model's {len(own)} classes are {listing(own)}."
    remedies = []
    if config.task == "train":
        detail += " Set `replace_head` to true for class layers that are sized to the dataset."
        remedies.append(NEW_HEAD)
    if len(file.names) == len(own) == len(set(file.names)):
        detail += " If they are the same classes under other names, list the dataset's in `data.classes`."
        remedies.append(Remedy.setting("They are the model's classes, in this order", "data.classes", file.names))
    return Refusal("label_out_of_range", detail, remedies=remedies, upload="dataset")

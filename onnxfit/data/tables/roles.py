"""Decides which of a table's columns are the targets, and which the model takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data.dataset import Needs
from onnxfit.data.tables.guess import guess_target
from onnxfit.data.tables.names import COLUMN_TARGETS, folded, may_name_an_index, names_an_index
from onnxfit.data.tables.sheet import Sheet

_SAMPLE_ROWS = 1000


@dataclass
class Roles:
    """Columns are given by their index among the sheet's fields."""

    sheet: Sheet
    needs: Needs
    targets: dict[str, list[int]] = field(default_factory=dict)
    inputs: dict[str, list[int]] = field(default_factory=dict)
    main_target: str | None = None
    is_guessed: bool = False
    notices: list[Notice] = field(default_factory=list)

    def assign(self) -> "Roles":
        self._choose_targets()
        entries = self.needs.inputs
        for entry in entries:
            self.inputs[entry.port.name] = self._features(entry) if len(entries) == 1 else self._own_columns(entry)
        used = {index for indices in (*self.inputs.values(), *self.targets.values()) for index in indices}
        unused = [index for index in range(len(self.sheet.fields)) if index not in used]
        if unused and not self.needs.config.features:
            detail = f"The columns {listing(self.names(unused))} are not used. To choose, set `data.features`."
            self.notices.append(Notice("columns_unused", detail))
        return self

    def names(self, indices: Sequence[int]) -> list[str]:
        return [self.sheet.fields[index].name for index in indices]

    @property
    def _has_header(self) -> bool:
        return bool(self.sheet.facts["header"])

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for index, item in enumerate(self.sheet.fields):
            found.setdefault(folded(item.name), []).append(index)
        return found

    def _find(self, name: str | int) -> list[int]:
        """One column, or the several of a Parquet list."""
        fields = self.sheet.fields
        if isinstance(name, int):
            return [i for i, item in enumerate(fields) if item.position == name or i - len(fields) == name]
        alike = self._by_folded_name.get(folded(name), [])
        if found := [i for i in alike if fields[i].name == name] or alike:
            if len(found) > 1:
                detail = f"{len(found)} columns are named {name!r}. Rename them, or give positions from 0."
                raise Refusal("ambiguous_column", detail)
            return list(found)
        return [i for i, item in enumerate(fields) if item.name.startswith(f"{name}[")]

    def _require(self, names: Sequence[str | int], setting: str) -> list[int]:
        found = {name: self._find(name) for name in names}
        if missing := [name for name, indices in found.items() if not indices]:
            columns = listing((item.name for item in self.sheet.fields), 20)
            raise Refusal(
                "missing_column", f"The table lacks {listing(missing)} of {setting}; its columns are {columns}."
            )
        return [index for name in names for index in found[name]]

    def _choose_targets(self) -> None:
        needs, config = self.needs, self.needs.config
        inputs = [entry.port.name for entry in needs.inputs]
        self.targets = {name: self._require([name], "`loss`") for name in needs.targets if name not in inputs}
        if len(needs.outputs) > 1 and config.target is None:
            self.targets |= {port.name: found for port in needs.outputs if (found := self._find(port.name))}
        given = config.target if config.target is not None else self._earlier("target")
        if given in inputs and not self._find(str(given)):  # an autoencoder
            self.main_target = str(given)
        elif given is not None:
            self._set_main(self._require(given if isinstance(given, list) else [given], "`data.target`"))
        elif not self.targets and (guess := self._guess_target()) is not None:
            self._set_main([guess])
            self.is_guessed = True

    def _set_main(self, indices: list[int]) -> None:
        self.main_target = ", ".join(self.names(indices))
        self.targets[self.main_target] = indices

    def _earlier(self, key: str) -> list[str | int] | None:
        """The columns that the training data had in this role; or those that the model was last trained on."""
        like = self.needs.like
        if like and (
            like.choices.get("columns") == self.names(range(len(self.sheet.fields)))
            or (like.choices.get("header") and self._has_header)
        ):
            return like.choices.get(key)
        names = self.needs.inputs[0].earlier.get("features") if key == "features" and self._has_header else None
        if isinstance(names, list) and names and all(isinstance(name, str) and self._find(name) for name in names):
            return names
        return None

    def _guess_target(self) -> int | None:
        needs, taken = self.needs, self._claimed()
        free = [i for i in range(len(self.sheet.fields)) if not (i in taken or self._is_index(i) or self._is_empty(i))]
        width = _width(needs.inputs[0].shape) if len(needs.inputs) == 1 else None
        if not free or (not needs.labelled and len(free) == width):
            return None
        if (chosen := self._named_target(free)) is not None:
            if chosen == free[-1]:
                return chosen
            why = "told by its name"
        elif not needs.labelled and sum(not self._is_counter(i) and not self._names_a_key(i) for i in free) == width:
            return None
        else:
            spare = len(free) - (0 if taken else width or len(free) - 1)
            outputs = _width(needs.outputs[0].shape) if len(needs.outputs) == 1 else None
            chosen, why = guess_target(self.sheet, free, spare, outputs)
        detail = f"The target is {why}, {self.sheet.fields[chosen].name!r}. For another, set `data.target`."
        self.notices.append(Notice("target_guessed", detail))
        return chosen

    def _named_target(self, free: list[int]) -> int | None:
        if not self._has_header:
            return None
        names = [folded(item.name) for item in self.sheet.fields]
        is_coordinate = "x" in names[:-2] and names[names.index("x") + 1] == "y"
        own = [*self.needs.inputs[0].earlier_targets, *(port.name for port in self.needs.outputs)]
        usual = dict.fromkeys([*map(folded, own), *COLUMN_TARGETS])
        found = [i for name in usual for i in free if names[i] == name and not (name == "y" and is_coordinate)]
        rivals = [i for i in found if names[i] in COLUMN_TARGETS[:5]]
        if len(rivals) > 1 and found[0] in rivals and names[found[0]] not in map(folded, own):
            detail = f"{listing(self.names(rivals))} could each be the target. Set `data.target`."
            raise Refusal("ambiguous_target", detail)
        return found[0] if found else None

    def _claimed(self) -> set[int]:
        if len(self.needs.inputs) > 1:
            return {index for entry in self.needs.inputs for index in self._find(entry.port.name)}
        return set(self._require(self.needs.config.features or self._earlier("features") or [], "`data.features`"))

    def _is_index(self, index: int) -> bool:
        item = self.sheet.fields[index]
        return names_an_index(item.name) and (item.name != "" or index == 0) and self._is_distinct(index)

    def _is_empty(self, index: int) -> bool:
        item = self.sheet.fields[index]
        is_unnamed = names_an_index(item.name) and item.labels is None  # as a trailing comma leaves it
        return is_unnamed and bool(np.isnan(self.sheet.numbers[:_SAMPLE_ROWS, index]).all())

    def _is_text(self, index: int) -> bool:
        item = self.sheet.fields[index]
        return item.labels is not None or bool(np.isnan(self.sheet.numbers[:_SAMPLE_ROWS, index]).all())

    def _names_a_key(self, index: int) -> bool:
        return may_name_an_index(self.sheet.fields[index].name)

    def _is_counter(self, index: int) -> bool:
        values = self.sheet.numbers[:_SAMPLE_ROWS, index]
        return index == 0 and len(values) > 2 and bool((values[1:] == values[:-1] + 1).all())

    def _is_distinct(self, index: int) -> bool:
        values = self.sheet.codes.get(index, self.sheet.numbers[:, index])[:_SAMPLE_ROWS]
        is_whole = bool((values == np.floor(values)).all())
        return is_whole and (len(np.unique(values)) == len(values) or self.sheet.fields[index].name.lower() != "row")

    def _own_columns(self, entry: InputSpec) -> list[int]:
        if self.needs.config.features:
            raise Refusal("invalid_config", "`data.features` needs a model with one input. Name a column after each.")
        return self._require([entry.port.name], "the model's inputs")

    def _features(self, entry: InputSpec) -> list[int]:
        targets = {index for indices in self.targets.values() for index in indices}
        width, given = _width(entry.shape), self.needs.config.features or self._earlier("features")
        if given:
            chosen = self._require(given, "`data.features`" if self.needs.config.features else "the training data")
        elif (own := self._find(entry.port.name)) and len(own) == width and targets.isdisjoint(own) and width > 1:
            chosen = own
        else:
            chosen = [i for i in range(len(self.sheet.fields)) if i not in targets and not self._is_index(i)]
            if width and len(chosen) > width:
                chosen = self._without_identifiers(chosen, width)
        if not chosen or (width and len(chosen) != width):
            target = f" beside the target {self.main_target!r}" if self.main_target else ""
            detail = (
                f"Input {entry.port.name!r} takes {width or 'some'} values a row, but the table gives {len(chosen)}"
                f"{target}: {listing(self.names(chosen), 20)}. Set `data.features` and `data.target`."
            )
            raise Refusal("shape_mismatch", detail)
        return chosen

    def _without_identifiers(self, chosen: list[int], width: int) -> list[int]:
        """Only as many kinds of them as make the number fit."""
        rest = chosen
        for identifies in (self._is_text, self._names_a_key, self._is_counter):
            if len(rest := [index for index in rest if not identifies(index)]) == width:
                return rest
        return chosen


def _width(shape: Sequence[int | str | None] | None) -> int | None:
    """The number of values in a row."""
    dims = shape[1:] if shape else [None]
    return math.prod(dim for dim in dims if isinstance(dim, int)) if all(isinstance(dim, int) for dim in dims) else None

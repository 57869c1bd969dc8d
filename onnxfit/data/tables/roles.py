"""Decides which of a table's columns are the targets, and which the model takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data import remedies
from onnxfit.data.dataset import Needs
from onnxfit.data.tables.columns import Columns
from onnxfit.data.tables.guess import guess_target
from onnxfit.data.tables.names import COLUMN_TARGETS, SURE_TARGETS, folded
from onnxfit.data.tables.sheet import Sheet

_SEPARATOR = ", "
"""Between the columns in the name of a target that has several."""


@dataclass
class Roles:
    """Columns are given by their index among the sheet's fields."""

    sheet: Sheet
    targets: dict[str, list[int]] = field(default_factory=dict)
    inputs: dict[str, list[int]] = field(default_factory=dict)
    main_target: str | None = None
    is_guessed: bool = False
    notices: list[Notice] = field(default_factory=list)


def assign_roles(sheet: Sheet, needs: Needs) -> Roles:
    return _Assigner(sheet, needs).assign()


class _Assigner:
    def __init__(self, sheet: Sheet, needs: Needs) -> None:
        self.needs = needs
        self.columns = Columns(sheet)
        self.roles = Roles(sheet)
        self.has_header = bool(sheet.facts["header"])
        self.needs_labels = needs.labelled and not needs.every_row
        self.spent = {column for name in needs.spent_arrays for column in self.columns.find(name)}

    def assign(self) -> Roles:
        needs = self.needs
        roles = self.roles
        self._choose_targets()
        for entry in needs.inputs:
            columns = self._features(entry) if len(needs.inputs) == 1 else self._own_columns(entry)
            roles.inputs[entry.port.name] = columns
        if needs.every_row:  # The targets were only needed to tell the features.
            roles = Roles(roles.sheet, inputs=roles.inputs)
        used = {column for columns in (*roles.inputs.values(), *roles.targets.values()) for column in columns}
        unused = self.columns.names(column for column in self.columns.all if column not in used | self.spent)
        if unused and not needs.config.features:
            detail = f"The columns {listing(unused)} are not used. To choose, set `data.features`."
            roles.notices.append(Notice("columns_unused", detail))
        return roles

    def _choose_targets(self) -> None:
        needs = self.needs
        roles = self.roles
        inputs = [entry.port.name for entry in needs.inputs]
        for name in self._wanted(needs.targets):
            if name not in inputs:
                roles.targets[str(name)] = self.columns.require([name], "`loss`", "loss")
        if len(needs.outputs) > 1 and needs.config.target is None:
            for port in needs.outputs:
                if found := self.columns.find(port.name):
                    roles.targets[port.name] = found

        given = self._wanted(needs.config.targets or self._of_training_data("target") or [])
        if needs.config.target in inputs and not self.columns.find(str(needs.config.target)):
            roles.main_target = str(needs.config.target)  # An autoencoder's target is its input.
        elif given:
            self._set_main_target(self.columns.require(given, "`data.target`", "data.target"))
        elif not roles.targets and (recorded := self._recorded_targets()):
            self._set_main_target(recorded)
        elif not roles.targets and (guess := self._guess_target()) is not None:
            self._set_main_target([guess])
            roles.is_guessed = True

    def _wanted(self, targets: Sequence[str | int]) -> list[str | int]:
        """A prediction does not mind if a target is missing."""
        return [name for name in targets if not self.needs.every_row or self.columns.find(name)]

    def _recorded_targets(self) -> list[int]:
        """Return the several columns that the model was trained to predict, if it is to be measured on them."""
        needs = self.needs
        recorded = needs.inputs[0].earlier_targets
        if not (needs.as_deployed and self.needs_labels and self.has_header and len(recorded) == 1):
            return []
        names = self._names_in(recorded[0])
        if len(names) == 1 or not any(map(self.columns.find, names)):
            return []
        return self.columns.require(names, "the targets that the model was trained on", "data.target")

    def _names_in(self, joined: str) -> list[str]:
        """Split the name of a target of several columns. A column's own name may hold the separator too."""
        words = joined.split(_SEPARATOR)
        headings = set(self.columns.names(self.columns.all))
        longest = max(heading.count(_SEPARATOR) for heading in headings) + 1
        names = []
        start = 0
        while start < len(words):
            ends = range(min(start + longest, len(words)), start, -1)
            end = next((end for end in ends if _SEPARATOR.join(words[start:end]) in headings), start + 1)
            names.append(_SEPARATOR.join(words[start:end]))
            start = end
        return names

    def _set_main_target(self, columns: list[int]) -> None:
        name = _SEPARATOR.join(self.columns.names(columns))
        self.roles.main_target = name
        self.roles.targets[name] = columns

    def _shares_training_columns(self) -> bool:
        like = self.needs.like
        if like is None:
            return False
        are_same = like.choices.get("columns") == self.columns.names(self.columns.all)
        return are_same or bool(like.choices.get("header") and self.has_header)

    def _of_training_data(self, role: str) -> list[str | int] | None:
        """Return the columns that the training data has in this role, if this is its validation data."""
        like = self.needs.like
        return like.choices.get(role) if like and self._shares_training_columns() else None

    def _named_features(self) -> list[int]:
        """Return the features that the config, the training data or the model's metadata names."""
        needs = self.needs
        if needs.config.features:
            return self.columns.require(needs.config.features, "`data.features`", "data.features")
        if self._shares_training_columns():
            return self.columns.require(self._of_training_data("features") or [], "the training data")
        names = needs.inputs[0].earlier.get("features")
        if not (self.has_header and isinstance(names, list) and all(isinstance(name, str) for name in names)):
            return []
        # A fine-tune may bring other features. The model as it is would give silently wrong answers for them.
        if needs.as_deployed or all(map(self.columns.find, names)):
            return self.columns.require(names, "the features that the model was trained on", "data.features")
        return []

    def _guess_target(self) -> int | None:
        needs = self.needs
        columns = self.columns
        if len(needs.inputs) == 1:
            taken = set(self._named_features())
        else:
            taken = {column for entry in needs.inputs for column in columns.find(columns.of_input(entry.port.name))}
        free = [i for i in columns.all if not (i in taken | self.spent or columns.is_index(i) or columns.is_padding(i))]
        if not free or (taken and needs.every_row):
            return None
        try:
            return self._target_among(free, features_known=bool(taken))
        except Refusal:
            if taken and not self.needs_labels:
                return None
            raise

    def _target_among(self, free: list[int], features_known: bool) -> int | None:
        needs = self.needs
        width = _width(needs.inputs[0].shape) if len(needs.inputs) == 1 else None
        if not self.needs_labels and len(free) == width and not self._has_sure_target(free):
            return None
        if (chosen := self._named_target(free)) is not None:
            if chosen == free[-1]:
                return chosen
            why = "told by its name"
        elif not self.needs_labels and self._are_all_features(free, width):
            return None
        else:
            spare = len(free) if features_known else len(free) - (width or len(free) - 1)
            if len(needs.inputs) == 1 and needs.inputs[0].port.takes_text:
                spare = 0  # Being text does not set a column apart from the features.
            outputs = _width(needs.outputs[0].shape) if len(needs.outputs) == 1 else None
            chosen, why = guess_target(self.roles.sheet, free, spare, outputs, may_be_constant=needs.every_row)
        detail = f"The target is {why}, {self.roles.sheet.fields[chosen].name!r}. For another, set `data.target`."
        self.roles.notices.append(Notice("target_guessed", detail))
        return chosen

    def _has_sure_target(self, free: list[int]) -> bool:
        """A prediction must not take the labels for a feature that the table lacks."""
        return self.needs.every_row and any(folded(name) in SURE_TARGETS for name in self.columns.names(free))

    def _are_all_features(self, free: list[int], width: int | None) -> bool:
        columns = self.columns
        if self.needs.every_row and (width is None or len(self._without_identifiers(free, width)) == width):
            return True
        return sum(not columns.is_counter(i) and not columns.is_named_like_a_key(i) for i in free) == width

    def _named_target(self, free: list[int]) -> int | None:
        if not self.has_header:
            return None
        names = [folded(name) for name in self.columns.names(self.columns.all)]
        outputs = [port.name for port in self.needs.outputs]
        from_model = [folded(name) for name in (*self.needs.inputs[0].earlier_targets, *outputs)]
        candidates = dict.fromkeys([*from_model, *COLUMN_TARGETS])
        if "x" in names[:-2] and names[names.index("x") + 1] == "y":
            del candidates["y"]  # It is a coordinate.
        found = [column for name in candidates for column in free if names[column] == name]
        if not found:
            return None
        rivals = [column for column in found if names[column] in SURE_TARGETS]
        if len(rivals) > 1 and found[0] in rivals and names[found[0]] not in from_model:
            rival_names = self.columns.names(rivals)
            detail = f"{listing(rival_names)} could each be the target. Set `data.target`."
            offers = remedies.targets(self.roles.sheet.reference(column) for column in rivals)
            raise Refusal("ambiguous_target", detail, remedies=offers, setting="data.target")
        return found[0]

    def _own_columns(self, entry: InputSpec) -> list[int]:
        if self.needs.config.features:
            detail = "`data.features` needs a model with one input. Name a column after each."
            raise Refusal("invalid_config", detail, setting="data.features")
        return self.columns.require([self.columns.of_input(entry.port.name)], "the model's inputs")

    def _features(self, entry: InputSpec) -> list[int]:
        width = _width(entry.shape)
        chosen = self._named_features() or self._guess_features(entry, width)
        if not chosen or (width and len(chosen) != width):
            target = f" beside the target {self.roles.main_target!r}" if self.roles.main_target else ""
            detail = (
                f"Input {entry.port.name!r} takes {width or 'some'} values a row, but the table gives {len(chosen)}"
                f"{target}: {listing(self.columns.names(chosen), 20)}. Set `data.features` and `data.target`."
            )
            raise Refusal("shape_mismatch", detail, setting="data.features")
        return chosen

    def _guess_features(self, entry: InputSpec, width: int | None) -> list[int]:
        columns = self.columns
        targets = {column for found in self.roles.targets.values() for column in found} | self.spent
        own = columns.find(entry.port.name)  # A Parquet list may be named after the input.
        if (len(own) > 1 or entry.port.takes_text) and len(own) == width and targets.isdisjoint(own):
            return own
        others = [column for column in columns.all if column not in targets and not columns.is_index(column)]
        if width and len(others) > width and entry.port.takes_text:
            texts = [column for column in others if columns.is_text(column)]
            return texts if len(texts) == width else others
        if width and len(others) > width:
            return self._without_identifiers(others, width)
        return others

    def _without_identifiers(self, chosen: list[int], width: int) -> list[int]:
        """Leave out text, then keys, then a counter, until exactly `width` columns remain. Otherwise keep all."""
        rest = chosen
        for identifies in (self.columns.is_text, self.columns.is_named_like_a_key, self.columns.is_counter):
            rest = [column for column in rest if not identifies(column)]
            if len(rest) == width:
                return rest
        return chosen


def _width(shape: Sequence[int | str | None] | None) -> int | None:
    """Return the number of values in a row, if the shape fixes it."""
    if not shape:
        return None
    fixed = [dim for dim in shape[1:] if isinstance(dim, int)]
    return math.prod(fixed) if len(fixed) == len(shape) - 1 else None

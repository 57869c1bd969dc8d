"""Tells from a dataset's first rows which columns hold its texts, and which its targets."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data import remedies
from onnxfit.data.records.reader import Records
from onnxfit.data.tables.names import COLUMN_TARGETS, folded, may_name_an_index, names_an_index
from onnxfit.data.text.cells import as_list, as_number

Names = Sequence[Sequence[str]]
"""Columns that usually go together, the surest first."""

SINGLES: Names = [[name] for name in "text sentence content review message tweet comment_text comment document".split()]
PAIRS: Names = [
    pair.split("+")
    for pair in """sentence1+sentence2 sentence_a+sentence_b text1+text2 text_a+text_b text+text_pair
    premise+hypothesis question1+question2 question+sentence anchor+positive query+positive query+pos query+passage
    query+document question+answer question+context question+passage""".split()
]
TARGETS = (*COLUMN_TARGETS, "sentiment", "intent", "topic", "emotion", "score", "rating", "similarity")
_SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Columns:
    values: dict[str, list[Any]]
    """Of the first rows, without those that are missing."""
    config: DataConfig
    notices: list[Notice] = field(default_factory=list)
    """Grows with each guess."""

    @classmethod
    def of(cls, records: Records, config: DataConfig) -> "Columns":
        sample = [record.values for record in islice(records.rows(), _SAMPLE_ROWS)]
        values = {name: [row[name] for row in sample if row.get(name) not in (None, "")] for name in records.columns}
        return cls(values, config)

    def named(self, *names: str) -> str | None:
        """Return the column with the first of these names, in any case."""
        spellings = {folded(column): column for column in self.values}
        return next((spellings[name] for name in names if name in spellings), None)

    def has_numbers(self, column: str) -> bool:
        """A few strays do not count. They are refused later, with their line."""
        values = self.values[column]
        return sum(as_number(value) is not None for value in values) > 0.9 * len(values)

    def has_lists(self, column: str) -> bool:
        values = self.values[column]
        return sum(as_list(value) is not None for value in values) > 0.9 * len(values)

    def has_prose(self, column: str) -> bool:
        """Tell texts from labels, which repeat, and from names of rows."""
        texts = [value for value in self.values[column] if isinstance(value, str)]
        if not texts or _names_rows(column) or self.has_numbers(column) or self.has_lists(column):
            return False
        words = sum(len(text.split()) for text in texts) / len(texts)
        return words > 3 or len(set(texts)) > 0.6 * len(texts)

    def item_counts(self, column: str) -> list[int]:
        """Count the items of each list, or the words of each text."""
        return [len(as_list(value) or str(value).split()) for value in self.values[column]]

    def go_in_step(self, first: str, second: str) -> bool:
        """Tell whether one column has an item for each item of the other, in rows of different lengths."""
        pairs = list(zip(self.item_counts(first), self.item_counts(second), strict=False))
        alike = [one for one, other in pairs if one == other]
        return len(alike) > 0.9 * len(pairs) and len(set(alike)) > 1

    def given_texts(self) -> list[str]:
        return self._resolved(self.config.text or [], "data.text")

    def given_targets(self, of_loss: str | None = None) -> list[str]:
        return self._resolved([of_loss] if of_loss else self.config.targets, "data.target")

    def texts(self, usual: Names, counts: Collection[int], taken: Collection[str] = ()) -> list[str]:
        """Return as many columns as one of `counts` says."""
        wanted = " or ".join(map(str, counts))
        if given := self.given_texts():
            if len(given) not in counts:
                detail = f"`data.text` names {len(given)} columns, and this job reads {wanted}."
                raise Refusal("invalid_config", detail, setting="data.text")
            return given
        for names in usual:
            found = [column for name in names if (column := self.named(name)) is not None and column not in taken]
            if len(found) == len(names) and len(found) in counts:
                return found

        prose = [column for column in self.values if self.has_prose(column) and column not in taken]
        prose = [column for column in prose if not any(self._spells_out(column, target) for target in taken)]
        if len(prose) in counts:
            if len(prose) > 1:
                self._guessed("text_guessed", f"The texts are taken from {listing(prose)}, in that order", "data.text")
            return prose
        detail = f"This job reads {wanted} columns of text, and the dataset has the columns {listing(self.values)}."
        offers = [Remedy.setting(f"Read {column}", "data.text", column) for column in prose] if 1 in counts else []
        raise Refusal("missing_input", f"{detail} Name them in `data.text`.", remedies=offers, setting="data.text")

    def usual_target(self, names: Sequence[str] = TARGETS) -> str | None:
        return self.named(*(name for name in names if name not in map(folded, self.given_texts())))

    def others(self, taken: Collection[str]) -> list[str]:
        """Return the columns that may be targets."""
        return [column for column in self.values if column not in taken and not _names_rows(column)]

    def only_target(self, taken: Collection[str]) -> str:
        others = self.others(taken)
        if len(others) == 1:
            return others[0]
        detail = f"The dataset has the columns {listing(self.values)}, and none is plainly the target."
        others = others or [column for column in self.values if column not in taken and not names_an_index(column)]
        cure = "Name it in `data.target`." if others else "Add one named `label`."
        offers = remedies.targets(others[:8])
        raise Refusal("missing_target", f"{detail} {cure}", remedies=offers, setting="data.target", upload="dataset")

    def unused(self, taken: Collection[str]) -> list[Notice]:
        unused = self.others(taken)
        return [Notice("data_unused", f"The columns {listing(unused)} are not used.")] if unused else []

    def empty(self, texts: Sequence[str]) -> list[Notice]:
        empty = [column for column in texts if not self.values[column]]
        detail = f"The texts in {listing(empty)} are empty in all rows, or at least in the first {_SAMPLE_ROWS:,}."
        return [Notice("texts_empty", f"{detail} For other columns, set `data.text`.")] if empty else []

    def _spells_out(self, column: str, target: str) -> bool:
        """A column with each label's name would give the answer away."""
        names, labels = (list(map(str, self.values[name])) for name in (column, target))
        pairs = set(zip(names, labels, strict=False))
        return 1 < len(pairs) == len(set(names)) == len(set(labels)) <= len(names) / 2 and len(self.values) > 2

    def _guessed(self, code: str, guess: str, setting: str) -> None:
        self.notices.append(Notice(code, f"{guess}. For others, set `{setting}`."))

    def _resolved(self, wanted: Sequence[str | int], setting: str) -> list[str]:
        columns = list(self.values)
        found = []
        for name in wanted:
            if isinstance(name, int):
                column = columns[name] if -len(columns) <= name < len(columns) else None
            else:
                column = name if name in columns else self.named(folded(name))
            if column is None:
                detail = f"`{setting}` names {name!r}, but the dataset's columns are {listing(columns)}."
                raise Refusal("invalid_config", detail, setting=setting)
            found.append(column)
        return found


def _names_rows(column: str) -> bool:
    return names_an_index(column) or may_name_an_index(column)

"""Guesses what a table's label cells mean: one class, several labels, or amounts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from onnxfit.config.loss import AMOUNT_LOSSES
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data import remedies
from onnxfit.data.dataset import Needs
from onnxfit.data.images.known_classes import in_models_order, other_classes, output_sizes
from onnxfit.data.images.label_columns import recorded_labels
from onnxfit.data.images.table_labels import FLAGS, Kind, LabelRule, items_in, list_in, spread, text_in
from onnxfit.data.images.table_rows import Row
from onnxfit.data.images.table_survey import Table
from onnxfit.data.labels import are_numbers as are_indices
from onnxfit.data.labels import has_numerals, in_order
from onnxfit.data.tables.cells import MISSING, TEXT_SHARE, are_numbers, detect_decimal
from onnxfit.data.tables.names import folded

_SEPARATORS = ("|", ";", ",", " ")
_SPARE_CLASSES = 10
_MOST_LABELS = 100_000
_TWO_WHOLE_NUMBERS = re.compile(r"\d+,\d+")


@dataclass
class LabelGuess:
    table: Table
    """The first of the training tables."""
    columns: list[str]
    rows: Sequence[Row]
    """Those of all splits, so that one reading suits them all."""
    needs: Needs
    notices: list[Notice] = field(default_factory=list)

    def rule(self) -> LabelRule:
        if len(self.columns) > 1:
            return self._of_several_values(self.columns)
        lists = [list_in(row.cells[0]) for row in self.rows]
        if any(items is not None for items in lists) and self.needs.config.label_separator != "":
            return self._of_lists([items for items in lists if items is not None])
        return self._of_single_values()

    @property
    def _subject(self) -> str:
        return f"{listing(self.columns, 3)} in {self.table.rule.member!r}"

    @cached_property
    def _wanted(self) -> Kind | None:
        """The kind that the loss, the training data or the model asks for."""
        if self._losses.intersection(AMOUNT_LOSSES):
            return "amounts"
        recorded = recorded_labels(self.needs)
        if recorded and (self.needs.like or not self._losses):
            return recorded.kind
        return self._binary_kind

    @property
    def _has_binary_loss(self) -> bool:
        """Binary cross-entropy means several labels, unless one output tells two classes apart."""
        return "binary_cross_entropy" in self._losses and 1 not in output_sizes(self.needs)

    @property
    def _binary_kind(self) -> Kind | None:
        """A new head for one column may have one output too."""
        if not self._has_binary_loss:
            return None
        if len(self.columns) > 1 or not self.needs.new_head:
            return "labels"
        texts = list(self._texts)
        return "labels" if len(texts) > 2 and (are_indices(texts) or not are_numbers(texts).all()) else None

    @cached_property
    def _texts(self) -> Counter[str]:
        return Counter(text for row in self.rows for text in spread(row))

    @property
    def _numbered(self) -> list[str]:
        """A Parquet file may name its numbers."""
        return self.table.records.class_names.get(self.columns[0], [])

    @cached_property
    def _losses(self) -> set[str]:
        """Those that the config names, as far as they say what their targets are."""
        return {str(loss.reads_targets_like) for loss in self.needs.losses} - {"auto"}

    def _of_several_values(self, names: list[str]) -> LabelRule:
        flags = LabelRule(columns=self.columns, kind="labels", form="flags", numbered=names)
        if self._texts.keys() == {"-1", "1"} and self._wanted != "amounts":
            return self._with_classes(flags.model_copy(update={"are_signs": True}))
        strays = [text for text in self._texts if text.lower() not in FLAGS]
        if self._wanted == "amounts" or are_numbers(strays).any():
            self._check_slips(strays)
            return self._amounts()
        return self._with_classes(flags)

    def _check_slips(self, strays: list[str]) -> None:
        """Columns of 0 and 1 with a few other numbers must not turn into amounts unnoticed."""
        ignored = {str(loss.ignore_index) for loss in self.needs.losses}
        is_open = self._wanted != "amounts" and not self._losses
        slips = [text for text in strays if text not in ignored]
        are_rare = len(slips) <= 2 and sum(self._texts[text] for text in slips) <= self._texts.total() / 10
        if is_open and (are_rare or slips == ["-1"]):
            for row in self.rows:
                if found := [text for text in spread(row) if text in slips]:
                    fault = f"there is a {found[0]!r:.60} among labels of 0 and 1."
                    raise row.refusal(f"{fault} Correct it, or set `loss` to `mse` if they are amounts.")

    def _of_lists(self, lists: list[list[str]]) -> LabelRule:
        """Lists of numbers that are equally long have a value for each output. Others list an image's classes."""
        length, count = Counter(map(len, lists)).most_common(1)[0]
        texts = [text for text in self._texts if text]
        are_values = bool(texts) and are_numbers(texts).all() and not self._numbered
        has_repeats = any(len(set(items)) < len(items) for items in lists)
        is_even = length > 1 and count == len(self.rows)
        if are_values and (self._wanted == "amounts" or has_repeats or is_even or not are_indices(texts)):
            known = self.needs.class_names or []
            names = known if len(known) == length else [str(index) for index in range(length)]
            rule = self._of_several_values(names)
            if rule.kind == "amounts" and self._wanted != "amounts" and are_indices(texts) and not has_repeats:
                detail = f"Each list of {self._subject} is taken for {length} amounts."
                self.notices.append(Notice("labels_guessed", f"{detail} If they are classes, write their names."))
            return rule
        return self._with_classes(self._names(self.needs.config.label_separator))

    def _of_single_values(self) -> LabelRule:
        given = self.needs.config.label_separator
        recorded = recorded_labels(self.needs)
        if given or (self._wanted == "labels" and given is None):
            separator = given or (recorded and recorded.separator) or self._separator()
            return self._with_classes(self._names(separator))
        texts = list(self._texts)
        words = [text for text, is_number in zip(texts, are_numbers(texts), strict=True) if not is_number]
        if self._wanted == "amounts":
            return self._amounts()
        if given is None and (words or self._may_be_pairs()) and (separator := self._separator()):
            return self._with_classes(self._names(separator))
        if len(words) < len(texts) and not self._numbered and not all(text.lower() in FLAGS for text in texts):
            self._check_gaps(words)
        has_few_words = sum(self._texts[word] for word in words) <= TEXT_SHARE * len(self.rows)
        has_fractions = any(not text.isdigit() and text not in words and text.lower() not in FLAGS for text in texts)
        if has_few_words and has_fractions and not (self._numbered or self._are_class_names(texts)):
            return self._amounts()
        return self._one_class([text for text in texts if text])

    def _are_class_names(self, texts: list[str]) -> bool:
        known = self.needs.class_names
        return set(texts) <= set(known) if known else self.needs.new_head and "cross_entropy" in self._losses

    def _check_gaps(self, words: list[str]) -> None:
        """`NA` may be a class among words, but not among numbers."""
        if words and all(word.lower() in MISSING for word in words):
            row = next(row for row in self.rows if text_in(row.cells[0]) in words)
            raise row.refusal(f"{self.columns[0]!r} has no value. Fill it in, or remove the row.")

    def _one_class(self, texts: list[str]) -> LabelRule:
        rule = LabelRule(columns=self.columns, kind="class", form="name", numbered=self._numbered)
        if self._numbered:
            return rule.model_copy(update={"classes": self._in_order(self._numbered)})
        if not (texts and are_indices(texts)):
            self._doubt_classes(texts)
            return rule
        known = self.needs.class_names
        if not (has_numerals(known) if known else self.needs.new_head):
            return rule.model_copy(update={"are_positions": True})
        if not known and "cross_entropy" not in self._losses:
            # A new head gets a class for each number, as it would for each folder.
            if max(map(int, texts)) > 2 * len(texts) + _SPARE_CLASSES and not self.needs.like:
                return rule.model_copy(update={"are_positions": True})
            if len(texts) > _SPARE_CLASSES:
                detail = f"The numbers of {self._subject} are taken for {len(texts):,} classes."
                self.notices.append(Notice("labels_guessed", f"{detail} If they are amounts, set `loss` to `mse`."))
        return rule

    def _amounts(self) -> LabelRule:
        cells = np.array(list(self._texts), object).reshape(-1, 1)
        decimal = self.needs.config.decimal or detect_decimal(cells, self._delimiter or ",", None)
        if decimal is None:
            example = next(text for text in self._texts if "," in text or "." in text)
            detail = (
                f"{self._subject} has numbers such as {example!r:.60}, which have two readings. Set `data.decimal`."
            )
            raise Refusal("ambiguous_number", detail, remedies=remedies.DECIMAL, setting="data.decimal")
        return LabelRule(columns=self.columns, kind="amounts", form="numbers", decimal=decimal)

    @property
    def _delimiter(self) -> str | None:
        splitting = self.table.rule.reading.decided.get("splitting")
        return str(splitting["delimiter"]) if isinstance(splitting, dict) else None

    def _names(self, separator: str | None) -> LabelRule:
        return LabelRule(
            columns=self.columns, kind="labels", form="names", separator=separator, numbered=self._numbered
        )

    def _may_be_pairs(self) -> bool:
        """`1,2` may be two labels, unless the table is of a kind that has decimal commas."""
        is_open = self.needs.config.decimal is None and self._delimiter != ";"
        return is_open and any(_TWO_WHOLE_NUMBERS.fullmatch(text) for text in self._texts)

    def _separator(self) -> str | None:
        """Tell `clear primary`, which is two labels, from `golden retriever`: labels come in many combinations."""
        cells = list({folded(text): text for text in self._texts if text}.values())
        separator = self._commonest_mark()
        known = set(map(folded, self.needs.class_names or ()))
        if separator is None or known >= set(map(folded, cells)):
            return None
        uses = Counter(item for cell in cells for item in set(map(folded, items_in(cell, separator))))
        if known >= set(uses) or self._wanted == "labels":
            return separator
        if self._wanted == "class":
            return None
        shared = sum(count > 1 for count in uses.values())
        example = next(text for text in self._texts if separator in text)
        fits = {len(cells), len(uses)} & output_sizes(self.needs)
        is_sure = len(cells) > len(uses) or separator in "|;" or are_indices(uses) or fits == {len(uses)}
        if separator == "," and are_numbers(cells).all():
            raise self._two_readings(example, separator, remedies.DECIMAL[1], "`data.decimal`")
        if fits == {len(cells)} != {len(uses)} or not (is_sure or 2 * shared >= len(uses)):
            return None
        if not is_sure or len(cells) == len(uses) in fits:
            whole = Remedy.setting("It is one class", "data.label_separator", "")
            raise self._two_readings(example, separator, whole, 'to ""')
        detail = f"The cell {example!r:.60} of {self._subject} is taken for several labels."
        self.notices.append(Notice("labels_guessed", f'{detail} If not, set `data.label_separator` to "".'))
        return separator

    def _commonest_mark(self) -> str | None:
        """A space may lie within the labels that another mark separates. A mark in a rare cell is just text."""
        rows = {mark: sum(count for text, count in self._texts.items() if mark in text) for mark in _SEPARATORS}
        return next((mark for mark in _SEPARATORS if 20 * rows[mark] > max(rows.values())), None)

    def _two_readings(self, example: str, separator: str, other: Remedy, other_setting: str) -> Refusal:
        detail = (
            f"The cell {example!r:.60} of {self._subject} may or may not be several labels. "
            f'Set `data.label_separator` to "{separator}", or else {other_setting}.'
        )
        offers = [Remedy.setting("They are several labels", "data.label_separator", separator), other]
        return Refusal("ambiguous_target", detail, remedies=offers, setting="data.label_separator")

    def _with_classes(self, rule: LabelRule) -> LabelRule:
        """Rows of exactly one label each are one class, unless the job asks for several."""
        labels = [rule.names_in(row) for row in self.rows]
        found = Counter(name for names in labels for name in names)
        if not 0 < len(found) <= _MOST_LABELS:
            raise Refusal("invalid_value", f"{self._subject} has {len(found):,} different labels.")
        wants_several = self._wanted == "labels" or (self._wanted is None and self._has_binary_loss)
        is_single = all(len(names) == 1 for names in labels)
        if (is_single and not wants_several) or (self._wanted == "class" and self.needs.like):
            rule = rule.model_copy(update={"kind": "class"})
        if not rule.numbered and are_indices(found) and not has_numerals(self.needs.class_names or ()):
            rule = rule.model_copy(update={"numbered": self._by_position(max(map(int, found)))})
            found = Counter(name for row in self.rows for name in rule.names_in(row))
        own = rule.numbered or _commonest_spellings(found)
        if rule.numbered and (strays := found.keys() - set(own)):
            row = next(row for row in self.rows if strays.intersection(rule.names_in(row)))
            stray = min(strays.intersection(rule.names_in(row)))
            raise other_classes(f"In {row.where}, {stray!r:.60} is not among the classes {listing(own)}.", self.needs)
        classes = self._in_order(own)
        if rule.kind == "labels" and rule.form == "flags" and len(classes) > len(own):
            absent = [name for name in classes if folded(name) not in map(folded, own)]
            raise other_classes(f"{self.table.rule.member!r} has no column for {listing(absent)}.", self.needs)
        if rule.kind == "labels" and not wants_several:
            self._doubt_several(labels)
        return rule.model_copy(update={"classes": classes})

    def _by_position(self, highest: int) -> list[str]:
        """Numbers count the model's outputs, unless it gets new ones."""
        sizes = [size for size in output_sizes(self.needs) if highest < size <= _MOST_LABELS]
        return self.needs.class_names or [str(index) for index in range(min(sizes, default=0))]

    def _in_order(self, own: list[str]) -> list[str]:
        classes, notices = in_models_order(own, self._subject, self.needs)
        self.notices += [] if are_indices(classes) else notices
        return classes

    def _doubt_classes(self, texts: list[str]) -> None:
        """Captions, or rare combinations of labels, would give nearly every image a class of its own."""
        if not self.needs.class_names and len(texts) > len(self.rows) / 2 + _SPARE_CLASSES:
            detail = f"{self._subject} gives {len(self.rows):,} images {len(texts):,} different classes."
            cure = "If a cell holds several labels, set `data.label_separator`."
            self.notices.append(Notice("labels_guessed", f"{detail} {cure}"))

    def _doubt_several(self, labels: list[list[str]]) -> None:
        """One slip in one-hot columns would change the loss of the whole job."""
        odd = [row for row, names in zip(self.rows, labels, strict=True) if len(names) != 1]
        if 10 * len(odd) <= len(labels):
            detail = (
                f"Only {len(odd):,} of {len(labels):,} images have no label or several, the first in {odd[0].where}. "
                "So each label is learned by itself. If an image has one class, correct those rows."
            )
            self.notices.append(Notice("labels_guessed", detail))


def _commonest_spellings(found: Counter[str]) -> list[str]:
    spellings: dict[str, str] = {}
    for name, _ in found.most_common():
        spellings.setdefault(folded(name), name)
    return in_order(spellings.values())

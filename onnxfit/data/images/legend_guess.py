"""Decides which table gives the classes of an archive's masks, and which of them the loss ignores."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from onnxfit.config.loss import LossConfig
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data.dataset import Needs
from onnxfit.data.examples import chunks, first_offender
from onnxfit.data.images.album import Album
from onnxfit.data.images.colour_tables import ColourTable, is_colour_table, read_colour_table
from onnxfit.data.images.known_classes import in_models_order, output_sizes
from onnxfit.data.images.legend import Legend, StrayColours
from onnxfit.data.images.pictures import ColouredMask
from onnxfit.data.images.side_files import files_called, folder_of, no_such_file, side_files
from onnxfit.data.labels import distinct
from onnxfit.data.tables.names import folded

_VOID = re.compile(r"_*(void|unlabell?ed|ignored?)_*")
_BACKGROUND = re.compile(r"_*background_*")
_VOC_BORDER = (224, 224, 192)
_BORDER_VALUE = 255
_HIGHEST_LIKELY_CLASS = 63


@dataclass
class LegendGuess:
    album: Album
    needs: Needs
    size: tuple[int, int]
    notices: list[Notice] = field(default_factory=list)
    used: set[str] = field(default_factory=set)
    """The files that were read as tables."""

    def for_training(self, masks: list[str], were_numbers: Array | None) -> Legend | None:
        """`were_numbers` holds the masks as class numbers, if the archive can be read without a table."""
        if not (self._members or self.needs.config.colours):
            return self._of_training_data(masks)
        if were_numbers is None or self.needs.config.colours or self.needs.config.table or self._like:
            return self._checked(masks)
        try:
            legend = self._legend(self._table(masks))
            indices = self.album.classes(masks, self.size, legend)
            reason = _difference(legend, indices, were_numbers, self.needs)
        except Refusal as refusal:
            reason = refusal.detail.partition(". ")[0]
        if reason is None:
            return self._checked(masks)
        member = self._member(masks)
        detail = f"The masks are read as class numbers, and not by {member!r}. {reason.rstrip('.')}."
        self.used.add(member)
        self.notices = [Notice("table_unused", f"{detail} To read them by it, set `data.table` to its name.")]
        return None

    def for_validation(self, masks: list[str], training: Legend) -> Legend:
        """A split may have a table of its own, with the same names in another order."""
        if not self._members or self.needs.config.colours:
            return training
        table = self._table(masks)
        return self._with_classes(table, training.classes, self._void_names(table, training.classes))

    def as_numbers(self, masks: list[str]) -> Array | None:
        try:
            return self.album.masks(masks, self.size, binary=False)
        except ColouredMask:
            if self._members or self.needs.config.colours or self._like:
                return None
            raise

    @cached_property
    def _members(self) -> list[str]:
        others = sorted(self.album.other_files())
        wanted = self.needs.config.table
        named = files_called(wanted, others) if wanted else []
        if wanted and not (named or self.needs.like):
            raise no_such_file(wanted, others)
        return named or list(filter(is_colour_table, others))

    @property
    def _like(self) -> Legend | None:
        legend: Legend | None = self.needs.like.choices.get("legend") if self.needs.like else None
        return legend

    def _of_training_data(self, masks: list[str]) -> Legend | None:
        """Validation masks need no table of their own, unless they hold class numbers."""
        if self._like and self.as_numbers(masks) is not None:
            try:
                self.album.classes(masks, self.size, self._like.model_copy(update={"others": "refuse"}))
            except StrayColours:
                return None
        return self._like

    def _member(self, masks: list[str]) -> str:
        """Return the table in the nearest folder above the masks."""
        return max(self._members, key=lambda name: len(folder_of(name)) if masks[0].startswith(folder_of(name)) else -1)

    def _table(self, masks: list[str]) -> ColourTable:
        config = self.needs.config
        if config.colours:
            return ColourTable("`data.colours`", list(config.colours.items()))
        member = self._member(masks)
        self.used.add(member)
        return read_colour_table(side_files(self.album.archive, [member])[member], config)

    def _checked(self, masks: list[str]) -> Legend:
        self.notices = []
        table = self._table(masks)
        legend = self._legend(table)
        indices = self.album.classes(masks, self.size, legend)
        ignored = sum(int((chunk == np.int64(legend.ignored)).sum()) for _, chunk in chunks(indices))
        fewest = 1 if self.needs.as_deployed or self.needs.like else 2
        if ignored and len(present := distinct(indices, legend.ignored)) < fewest:
            found = f"only the class {legend.classes[present[0]]!r}" if len(present) else "no class"
            raise Refusal(
                "invalid_value", f"By {table.source}, the masks have {found}. All other pixels are unlabelled."
            )
        if ignored:
            self.notices.append(self._about_ignored(table, legend, ignored / indices.size))
        return legend

    def _legend(self, table: ColourTable) -> Legend:
        needs = self.needs
        void = self._void_names(table, needs.class_names)
        names = table.names
        # A model may have an output for the void class, which then gets no pixel.
        if len(names) not in output_sizes(needs) or needs.class_names:
            names = [name for name in names if name not in void]
        if len(names) == 2 and _BACKGROUND.fullmatch(folded(names[1])) and 1 in output_sizes(needs):
            names.reverse()  # A lone output says yes to the second class.
        classes, notices = in_models_order(names, table.source, needs)
        self.notices += notices
        return self._with_classes(table, classes, void)

    def _void_names(self, table: ColourTable, known: list[str] | None) -> list[str]:
        """Beside only one other class, the unlabelled pixels are its background."""
        listed = {folded(str(name)) for name in self.needs.config.classes or ()}
        void = [name for name in table.names if _VOID.fullmatch(folded(name)) and folded(name) not in listed]
        others = [name for name in known or table.names if not _VOID.fullmatch(folded(name))]
        return void if len(others) > 1 else []

    def _with_classes(self, table: ColourTable, classes: list[str], void: list[str]) -> Legend:
        ignored = next(iter(self.needs.losses), LossConfig()).ignore_index
        positions = {folded(name): index for index, name in enumerate(classes)}
        positions |= {name: index for index, name in enumerate(classes)} | dict.fromkeys(void, ignored)
        if unknown := [name for name in table.names if name not in positions and folded(name) not in positions]:
            detail = f"{table.source} has the classes {listing(unknown)}, which the training masks do not have."
            raise Refusal("label_out_of_range", detail)
        indices = {colour: positions[name if name in positions else folded(name)] for name, colour in table.entries}
        indices.setdefault(_BORDER_VALUE if table.has_values else _VOC_BORDER, ignored)
        others = self.needs.config.other_colours
        if others == "nearest" and len(indices) > len(table.entries):
            indices.popitem()  # No blend should be taken for a border that the table does not have.
        return Legend(
            source=table.source, indices=list(indices.items()), classes=classes, ignored=ignored, others=others
        )

    def _about_ignored(self, table: ColourTable, legend: Legend, share: float) -> Notice:
        detail = f"{share:.1%} of the masks' pixels are unlabelled, and count for neither the loss nor the metrics."
        void = self._void_names(table, legend.classes)
        if not void or self.needs.as_deployed or not self.needs.new_head:
            return Notice("pixels_ignored", detail)
        remedy = Remedy.setting(f"Learn {void[0]} as a class", "data.classes", table.names)
        return Notice("pixels_ignored", f"{detail} To learn {listing(void)}, list it in `data.classes`.", (remedy,))


def _difference(legend: Legend, indices: Array, numbers: Array, needs: Needs) -> str | None:
    """Say why the table would change a job that works without it."""
    sizes = output_sizes(needs)
    if sizes and len(legend.classes) not in sizes and not (len(legend.classes) == 2 and 1 in sizes):
        return f"The table has {len(legend.classes)} classes, and the model has not."
    room = max(len(legend.classes), _HIGHEST_LIKELY_CLASS)
    if needs.new_head and first_offender(numbers, lambda chunk: (chunk > room) & (chunk != _BORDER_VALUE)):
        return None  # Such greys are the table's colours, and no class numbers.
    for (_, new), (_, old) in zip(chunks(indices), chunks(numbers), strict=True):
        is_border = (old == _BORDER_VALUE) & (new == np.int64(legend.ignored))
        if ((new != old) & ~is_border).any():
            return "The table would give them other numbers."
    return None

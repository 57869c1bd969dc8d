"""Guesses where an archive's labels are: in its folders, or else in its tables."""

from contextlib import suppress
from dataclasses import dataclass, field

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data.boxes.report import box_layout
from onnxfit.data.dataset import Needs
from onnxfit.data.images.album import Album
from onnxfit.data.images.folders import Folders, every_image, guess_folders
from onnxfit.data.images.label_columns import named_columns, recorded_labels, target_offers
from onnxfit.data.images.parts import Part, PartRule
from onnxfit.data.images.tables import TablePart, TableSearch

Rule = PartRule | TablePart


@dataclass(frozen=True)
class Labelling:
    training: Rule
    validation: Rule | None = None
    notices: list[Notice] = field(default_factory=list)
    explained: set[str] = field(default_factory=set)
    """The files beside the parts' own that are used, or that a notice is about."""

    def select(self, album: Album) -> tuple[Part, Part]:
        return select(self.training, album), select(self.validation, album) if self.validation else Part([])


def select(rule: Rule, album: Album) -> Part:
    return rule.select(album) if isinstance(rule, TablePart) else rule.select(album.outlines)


def choose_labelling(album: Album, needs: Needs) -> Labelling:
    """Folders that give labels win, unless the job asks for a table."""
    names = list(album.outlines)
    if needs.every_row:
        return Labelling(every_image(names).training)
    known_classes = needs.class_names if needs.like or needs.as_deployed else None
    folders = guess_folders(names, known_classes or (), may_lack_training=needs.as_deployed)
    search = TableSearch(album, needs)
    lacks_labels = bool(needs.labelled and folders.why_unlabelled)
    if (lacks_labels or _asks_for_table(search, folders, needs)) and search.tables:
        found = search.labels()
        return Labelling(found.training, found.validation, found.notices, found.explained)
    if lacks_labels:
        raise _no_labels(folders, search)
    by_folders = Labelling(folders.training, folders.validation)
    if folders.training.classes:
        with suppress(Refusal):  # A table that is not used cannot stop the job.
            return _with_unused_tables(by_folders, search)
    return by_folders


def _asks_for_table(search: TableSearch, folders: Folders, needs: Needs) -> bool:
    config = needs.config
    if config.file_column is not None or (config.table and not folders.training.masks):
        return True
    if config.targets not in ([], ["labels"], ["masks"]) and not needs.like:  # Those two name the folders' arrays.
        return True
    if config.targets or recorded_labels(needs):
        with suppress(Refusal):
            return any(named_columns(table, needs) for table in search.tables)
    return False


def _with_unused_tables(labelling: Labelling, search: TableSearch) -> Labelling:
    if not search.tables:
        return labelling
    members = [table.rule.member for table in search.tables]
    first = search.tables[0]
    detail = (
        f"The classes are the folders' names, and {listing(members, 3)} is not used. To take the labels from there, "
        f"set `data.target` to one or several of {listing(first.other_columns)}."
    )
    notice = Notice("table_unused", detail, tuple(target_offers(first)))
    return Labelling(labelling.training, labelling.validation, [notice], set(members))


def _no_labels(folders: Folders, search: TableSearch) -> Refusal:
    if layout := box_layout(search.album):
        detail = f"The images are labelled with boxes, in {layout}'s layout, and those need a detector."
        return Refusal("missing_target", f"{detail} This model takes a folder for each class, a table or masks.")
    if search.unreadable:
        return search.unreadable[0]
    detail = f"The images have no labels: {folders.why_unlabelled}"
    if search.members:
        column = search.needs.config.file_column
        has = "has a column that names them" if column is None else f"names them in a column {column!r}"
        detail += f", and none of {listing(search.members, 3)} {has} and another with labels"
    advice = "Pack a folder for each class, `images/` with `masks/`, or a table of file names and labels."
    return Refusal("missing_target", f"{detail}. {advice} The task `predict` needs no labels.")

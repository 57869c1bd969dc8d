"""Guesses where an archive's labels are: in its folders, or else in its tables."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data.boxes.report import box_layout
from onnxfit.data.dataset import Needs
from onnxfit.data.images.album import Album
from onnxfit.data.images.folders import Folders, every_image, guess_folders, only_store
from onnxfit.data.images.label_columns import USUAL_NAMES, named_columns, recorded_labels, target_offers
from onnxfit.data.images.parts import Part, PartRule
from onnxfit.data.images.table_survey import column_called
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
    """Folders that give labels win, unless the job asks for a table or the folders only store the images."""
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
    if by_table := _instead_of_folders(search, folders, needs):
        return by_table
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


def _instead_of_folders(search: TableSearch, folders: Folders, needs: Needs) -> Labelling | None:
    """Large datasets come in parts or shards, and a model must not learn to tell those apart."""
    names = sorted(folders.training.classes)
    if not (names and needs.labelled) or needs.config.targets:
        return None
    if not all(map(str.isdigit, names)) and set(names) <= set(needs.class_names or ()):
        return None
    is_store = only_store(names) and search.tables
    if not (is_store or _are_shards(search, folders)):
        return None
    found = search.labels()
    detail = (
        f"The folders {listing(names, 3)} are not taken for classes, since {found.training.tables[0].member!r} "
        "labels their images. If they are the classes, remove the table."
    )
    notices = [Notice("labels_guessed", detail), *found.notices]
    return Labelling(found.training, found.validation, notices, found.explained)


def _are_shards(search: TableSearch, folders: Folders) -> bool:
    """Numbered folders are no classes if a column such as `label` differs within most of them."""
    if not all(map(str.isdigit, folders.training.classes)):
        return False
    with suppress(Refusal):  # A table that is not used cannot stop the job.
        if not any(column_called(name, table.other_columns) for table in search.tables for name in USUAL_NAMES):
            return False
        by_folder, by_table = (select(rule, search.album) for rule in (folders.training, search.labels().training))
        folder_of = dict(zip(by_folder.images, by_folder.labels or (), strict=False))
        values = by_table.labels or ([] if by_table.targets is None else by_table.targets.tolist())
        found = defaultdict(set)
        for image, value in zip(by_table.images, values, strict=True):
            found[folder_of.get(image)].add(str(value))
        return 2 * sum(len(labels) > 1 for labels in found.values()) > len(found)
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
        rest = "With another model, or a `loss` other than `detection`, pack a folder for each class, a table or masks."
        return Refusal("missing_target", f"{detail} {rest}")
    if search.unreadable:
        return search.unreadable[0]
    detail = f"The images have no labels: {folders.why_unlabelled}"
    if search.members:
        column = search.needs.config.file_column
        has = "has a column that names them" if column is None else f"names them in a column {column!r}"
        detail += f", and none of {listing(search.members, 3)} {has} and another with labels"
    advice = "Pack a folder for each class, `images/` with `masks/`, or a table of file names and labels."
    return Refusal("missing_target", f"{detail}. {advice} The task `predict` needs no labels.")

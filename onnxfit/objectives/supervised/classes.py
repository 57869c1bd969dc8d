"""Decides the names and the order of the classes, and so which output each label means."""

from dataclasses import dataclass, field

import numpy as np

from onnxfit.config.loss import LossConfig
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data import labels
from onnxfit.data.dataset import Dataset
from onnxfit.data.matching import check_numbers
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.model.classes import are_positions, model_class_names
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.advice import loss_remedy
from onnxfit.objectives.supervised.sites import Site, Sites
from onnxfit.objectives.supervised.targets import Labels
from onnxfit.objectives.supervised.terms import Term

MAX_CLASSES = 1_000_000
_SPARE_CLASSES = 10
_MOST_OFFERED_CLASSES = 10_000


@dataclass(frozen=True)
class Classes:
    names: list[str] | None
    is_one_target: bool
    numbers_are_names: bool
    """Labels that are numbers name their classes, and do not index them."""
    notices: list[Notice] = field(default_factory=list)
    tables: dict[str, list[str]] = field(default_factory=dict)
    """For each output whose own labels are numbers, those in the order of its scores. Its targets are such labels."""

    def labels_in(self, dataset: Dataset, source: str, output: str, ignored: int) -> Labels:
        if (texts := dataset.categories.get(source)) is not None:
            if self.names is None and labels.are_numbers(texts):
                return Labels(source=source, index_by_text={text: int(text) for text in texts})
            indices = labels.as_indices(source, np.arange(len(texts)), texts, self.names or [])
            return Labels(source=source, index_by_text=dict(zip(texts, indices.tolist(), strict=True)))

        if output in self.tables and not dataset.class_names:
            return _renumbered(dataset, source, self.tables[output], ignored)
        if not self.names or not self.is_one_target or dataset.class_names == self.names:
            return Labels(source=source)
        if not (dataset.class_names or (self.numbers_are_names and labels.has_numerals(self.names))):
            return Labels(source=source)
        return _renumbered(dataset, source, self.names, ignored)

    def check_count(self, term: Term, has_text: bool) -> None:
        """With another number of classes, nothing says which output means which name."""
        if not self.names or not (has_text or (term.has_indices and self.is_one_target)):
            return
        classes = max(2, term.classes) if term.has_indices else 2
        if len(self.names) != classes:
            detail = (
                f"The dataset has {len(self.names)} classes ({listing(self.names)}), but output {term.output!r} tells "
                f"{classes} apart."
            )
            raise Refusal("label_out_of_range", detail, remedies=[NEW_HEAD], upload="dataset")


def choose_classes(request: Request, dataset: Dataset, settings: dict[str, LossConfig], sites: Sites) -> Classes:
    """The order is the config's, else the model's, else that of the dataset's own list, else the alphabet's."""
    config = request.spec.config
    sources = [item.target for item in settings.values() if item.target]
    text_sources = [source for source in sources if source in dataset.categories]
    if len(text_sources) > 1:
        detail = "Only one target may hold text labels. Save the others as class indices."
        raise Refusal("invalid_value", detail, upload="dataset")
    if config.data.classes and len(settings) > 1 and not text_sources:
        detail = "`data.classes` needs one output with a loss, or one target of text labels."
        remedies = [Remedy.setting("Leave the classes numbered", "data.classes", None)]
        raise Refusal("invalid_config", detail, remedies=remedies, setting="data.classes")

    named = [output for output, item in settings.items() if len(settings) == 1 or item.target in text_sources]
    texts = dataset.categories[text_sources[0]] if text_sources else None
    known = _known_names(request, sites, named, texts)
    tables = {}
    for output, item in settings.items():
        if table := _own_numbers(request, dataset, sites.by_output[output], item, known if output in named else None):
            tables[output] = table
    if len(settings) == 1 and tables and (not known or labels.has_numerals(known)):
        return Classes(tables[named[0]], is_one_target=True, numbers_are_names=True, tables=tables)

    has_numerals = len(sources) == 1 and labels.has_numerals(known or ())
    ignored = [str(item.ignore_index) for item in settings.values()]
    are_known = has_numerals and labels.are_among(dataset.arrays[sources[0]], [*(known or ()), *ignored])
    numbers_are_names = bool(config.data.classes or text_sources or are_known)
    names = known if known and (numbers_are_names or dataset.class_names) else dataset.class_names
    notices: list[Notice] = []
    if not names and text_sources:
        names, notices = _names_from_texts(request, dataset, text_sources[0])
    elif known and has_numerals and not names and not are_positions(known):
        if _are_labels(dataset.arrays[sources[0]], len(known)):
            detail = f"Not all labels are among the model's classes, {listing(known)}, so they are read as positions"
            cure = "If they are the classes' names, correct the others."
            notices = [Notice("labels_are_positions", f"{detail} from 0. {cure}")]
    return Classes(names, len(settings) == 1, numbers_are_names, notices, tables)


def count_classes(output: str, settings: LossConfig, target: Array, may_have_gaps: bool) -> int:
    """Return how many classes the labels index."""
    present = labels.distinct(target, settings.ignore_index)
    classes = int(present.max(initial=0)) + 1
    if classes > MAX_CLASSES or (not may_have_gaps and classes > 2 * len(present) + _SPARE_CLASSES):
        raise _not_classes(output, settings, present, "classes numbered from 0")
    return classes


def _known_names(request: Request, sites: Sites, outputs: list[str], texts: list[str] | None) -> list[str] | None:
    """Return the classes that the labels of these outputs must be among, if any are given."""
    known = request.needs.class_names
    if not known or request.spec.config.data.classes or model_class_names(request.network.model):
        return known
    if any(site.table for site in sites.by_output.values()):  # each output has its own table, or none
        known = next(filter(None, (sites.by_output[output].table for output in outputs)), None)
    if not known or are_positions(known):
        return None
    names_the_numbers = texts and not labels.has_numerals(texts) and all(labels.has_numerals([x]) for x in known)
    return None if names_the_numbers and not request.as_deployed else known


def _own_numbers(
    request: Request, dataset: Dataset, site: Site, settings: LossConfig, known: list[str] | None
) -> list[str] | None:
    """Return the numbers that the output's table will give, in their order, if the targets are such labels."""
    source = settings.target
    if not (site.table and source) or source in dataset.categories or dataset.class_names:
        return None
    array = dataset.arrays[source]
    check_numbers(f"Array {source!r}", array)
    if request.spec.config.replace_head:
        return None if known else _new_numbers(site, settings, array)
    numbers = known if known and labels.has_numerals(known) else site.table
    if not labels.has_numerals(numbers) or are_positions(numbers) or not _are_labels(array, len(numbers)):
        return None
    present = labels.distinct(array, settings.ignore_index)
    strays = [label for label in map(str, present.tolist()) if label not in numbers]
    if strays and not request.spec.config.data.classes:
        detail = f"{source!r} has the labels {listing(strays)}, but the model's classes are {listing(numbers)}."
        remedies = [Remedy.setting("They are positions from 0", "data.classes", list(range(len(numbers)))), NEW_HEAD]
        raise Refusal("label_out_of_range", detail, remedies=remedies, setting="data.classes", upload="dataset")
    return numbers


def _new_numbers(site: Site, settings: LossConfig, array: Array) -> list[str] | None:
    """A table can give any numbers, so a new head needs an output only for each label that is there."""
    has_rows_of_scores = array.size != len(array) and labels.are_within_unit(array)
    if has_rows_of_scores or settings.name not in ("auto", "cross_entropy") or not labels.are_whole(array):
        return None
    present = labels.distinct(array, settings.ignore_index)
    if settings.name == "auto" and len(present) > array.size / 2 + _SPARE_CLASSES:
        raise _not_classes(site.output, settings, present, "classes")
    return [str(label) for label in present.tolist()] if len(present) > 1 else None


def _are_labels(array: Array, classes: int) -> bool:
    """Tell labels from rows that have a value for each class, and from fractions."""
    has_rows_of_scores = classes in array.shape[1:] and labels.are_within_unit(array)
    return not has_rows_of_scores and labels.are_whole(array)


def _renumbered(dataset: Dataset, source: str, names: list[str], ignored: int) -> Labels:
    array = dataset.arrays[source]
    check_numbers(f"Array {source!r}", array)
    indices = labels.renumbered(source, array, dataset.class_names, names, ignored)
    numbers, positions = np.unique(array, return_index=True)
    pairs = zip(numbers.astype(float).tolist(), indices.ravel()[positions].tolist(), strict=True)
    return Labels(source=source, index_by_number=list(pairs))


def _not_classes(output: str, settings: LossConfig, present: Array, wanted: str) -> Refusal:
    highest = int(present.max())
    detail = f"Array {settings.target!r} holds {len(present)} different values up to {highest}, unlike {wanted}."
    remedies = [loss_remedy("They are amounts", output, "mse")]
    if len(present) > 2 and present[-2] < 2 * len(present) + _SPARE_CLASSES:
        remedies.insert(0, loss_remedy(f"{highest} means unlabelled", output, settings.name, ignore_index=highest))
    if highest < _MOST_OFFERED_CLASSES:
        remedies.append(loss_remedy("They are classes all the same", output, "cross_entropy"))
    return Refusal("label_out_of_range", detail, remedies=remedies, setting="loss")


def _names_from_texts(request: Request, dataset: Dataset, source: str) -> tuple[list[str] | None, list[Notice]]:
    has_new_head = request.spec.config.replace_head
    texts = dataset.categories[source]
    if labels.are_numbers(texts) and not has_new_head:
        return None, []  # folders named 0 to 9 are those classes, even if some are missing

    names = labels.in_order(texts)
    notices: list[Notice] = []
    if dataset.is_table or "labels" in dataset.choices.get("recorded", ()):
        sizes = [dim for port in request.needs.outputs for dim in (port.shape or ())[1:] if isinstance(dim, int)]
        names, notices = labels.merged_spellings(texts, dataset.arrays[source], [] if has_new_head else sizes)
    if not has_new_head:
        detail = f"The model's outputs are taken to mean {listing(names)}, in that order."
        notices.append(Notice("class_order", f"{detail} For another, set `data.classes`."))
    return names, notices

"""Decides the names and the order of the classes, and so which output each label means."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from onnxfit.config.loss import LossConfig
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data import labels
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import chunks, first_offender
from onnxfit.data.matching import check_numbers
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.objectives.probing import OutputForm
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.targets import Labels
from onnxfit.objectives.supervised.terms import Term

MAX_CLASSES = 1_000_000
_SPARE_CLASSES = 10


@dataclass(frozen=True)
class Classes:
    names: list[str] | None
    is_one_target: bool
    numbers_are_names: bool
    """Labels that are numbers name their classes, and do not index them."""
    notices: list[Notice] = field(default_factory=list)

    def labels_in(self, dataset: Dataset, source: str, ignored: int) -> Labels:
        array = dataset.arrays[source]
        if (texts := dataset.categories.get(source)) is not None:
            if self.names is None and labels.are_numbers(texts):
                return Labels(source=source, index_by_text={text: int(text) for text in texts})
            indices = labels.as_indices(source, np.arange(len(texts)), texts, self.names or [])
            return Labels(source=source, index_by_text=dict(zip(texts, indices.tolist(), strict=True)))

        if not self.names or not self.is_one_target or dataset.class_names == self.names:
            return Labels(source=source)
        if not (dataset.class_names or (self.numbers_are_names and labels.has_numerals(self.names))):
            return Labels(source=source)
        check_numbers(f"Array {source!r}", array)
        indices = labels.renumbered(source, array, dataset.class_names, self.names, ignored)
        numbers, positions = np.unique(array, return_index=True)
        pairs = zip(numbers.astype(float).tolist(), indices.ravel()[positions].tolist(), strict=True)
        return Labels(source=source, index_by_number=list(pairs))

    def check_count(self, term: Term, has_text: bool) -> None:
        """With another number of classes, nothing says which output means which name."""
        if not self.names or not (has_text or (term.has_indices and self.is_one_target)):
            return
        classes = max(2, term.classes) if term.has_indices else 2
        if len(self.names) != classes:
            detail = (
                f"The dataset has {len(self.names)} classes ({listing(self.names)}), but output {term.output!r} tells "
                f"{classes} apart. Set `replace_head` to true for a last layer sized to the dataset."
            )
            raise Refusal("label_out_of_range", detail, remedies=[NEW_HEAD], upload="dataset")

    def head_units(self, output: str, settings: LossConfig, target: Array | None, old: OutputForm, units: int) -> int:
        """Return how many values a new head gives for each row, pixel or token. The old one gives `units`."""
        if target is None or target.size == 0:
            detail = f"`replace_head` needs class labels for the output {output!r}."
            raise Refusal("no_head", detail, setting="replace_head")
        check_numbers(f"Array {settings.target!r}", target)
        if old.shape and target.ndim == len(old.shape) > 1:
            sizes = zip(target.shape[1:], old.shape[1:], strict=True)
            new_units = next((new for new, former in sizes if former == units and new != units), units)
            if new_units > 1:
                return new_units
        if settings.name not in ("auto", "cross_entropy") or first_offender(target, lambda c: c != np.floor(c)):
            return 1
        classes = len(self.names) if self.names else _count_classes(settings, target)
        is_binary = settings.name == "auto" and (old.ending == "Sigmoid" or units == 1)
        return 1 if classes <= 2 and is_binary else max(2, classes)


def choose_classes(request: Request, dataset: Dataset, settings: Collection[LossConfig]) -> Classes:
    """The order is the config's, else the model's, else that of the dataset's own list, else the alphabet's."""
    config = request.spec.config
    sources = [item.target for item in settings if item.target]
    text_sources = [source for source in sources if source in dataset.categories]
    if len(text_sources) > 1:
        detail = "Only one target may hold text labels. Save the others as class indices."
        raise Refusal("invalid_value", detail, upload="dataset")
    if config.data.classes and len(settings) > 1 and not text_sources:
        detail = "`data.classes` needs one output with a loss, or one target of text labels."
        raise Refusal("invalid_config", detail, setting="data.classes")

    known = request.needs.class_names
    has_numerals = len(sources) == 1 and labels.has_numerals(known or ())
    ignored = [str(item.ignore_index) for item in settings]
    are_known = has_numerals and labels.are_among(dataset.arrays[sources[0]], [*(known or ()), *ignored])
    numbers_are_names = bool(config.data.classes or text_sources or are_known)
    names = known if known and (numbers_are_names or dataset.class_names) else dataset.class_names
    notices: list[Notice] = []
    if not names and text_sources:
        names, notices = _names_from_texts(request, dataset, text_sources[0])
    elif known and has_numerals and not names and known != [str(index) for index in range(len(known))]:
        detail = (
            f"Not all labels are among the model's classes, {listing(known)}, so they are read as positions from 0."
        )
        notices = [Notice("labels_are_positions", f"{detail} If they are the classes' names, correct the others.")]
    return Classes(names, len(settings) == 1, numbers_are_names, notices)


def _names_from_texts(request: Request, dataset: Dataset, source: str) -> tuple[list[str] | None, list[Notice]]:
    has_new_head = request.spec.config.replace_head
    texts = dataset.categories[source]
    if labels.are_numbers(texts) and not has_new_head:
        return None, []  # folders named 0 to 9 are those classes, even if some are missing

    names = labels.in_order(texts)
    notices: list[Notice] = []
    if dataset.is_table:
        sizes = [dim for port in request.needs.outputs for dim in (port.shape or ())[1:] if isinstance(dim, int)]
        names, notices = labels.merged_spellings(texts, dataset.arrays[source], [] if has_new_head else sizes)
    if not has_new_head:
        detail = f"The model's outputs are taken to mean {listing(names)}, in that order."
        notices.append(Notice("class_order", f"{detail} For another, set `data.classes`."))
    return names, notices


def _count_classes(settings: LossConfig, target: Array) -> int:
    present = np.unique(np.concatenate([np.unique(chunk) for _, chunk in chunks(target)]))
    present = present[present != np.int64(settings.ignore_index)]
    classes = int(present.max(initial=0)) + 1
    if classes > MAX_CLASSES or (settings.name == "auto" and classes > 2 * len(present) + _SPARE_CLASSES):
        detail = (
            f"Array {settings.target!r} holds {len(present)} different values up to {classes - 1}, which do not look "
            "like classes numbered from 0. For amounts, set `loss` to `mse`; for a label that means unlabelled, set "
            "the loss's `ignore_index`; for classes with gaps, set `loss` to `cross_entropy`."
        )
        remedies = [Remedy.setting("They are amounts", "loss", "mse")]
        raise Refusal("label_out_of_range", detail, remedies=remedies, setting="loss")
    return classes

"""Binds a dataset to a model: which array feeds which input, and which loss compares which output with what."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from onnxfit.compiler.forward import Trace
from onnxfit.config.data import DataConfig
from onnxfit.config.job import LossConfig
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data import labels
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import Examples, chunks, first_offender
from onnxfit.data.matching import Feed, check_numbers, count_rows, match_inputs
from onnxfit.data.names import TARGET_NAMES, find_array
from onnxfit.training.logits import Ending
from onnxfit.training.terms import (
    CROSS_ENTROPIES,
    Term,
    choose_term,
    target_column,
    with_channels_moved,
    with_class_weights,
    with_probed_output,
)

MAX_CLASSES = 1_000_000
_SPARE_CLASSES = 10


@dataclass
class Objective:
    entries: list[InputSpec]
    settings: dict[str, LossConfig]
    """By output; empty when there are no labels."""
    data: Dataset
    config: DataConfig
    class_names: list[str] | None = None
    terms: list[Term] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.feeds = self._match(self.data, {})
        self.notices += [notice for feed in self.feeds.values() for notice in feed.notices]
        self._targets: dict[str, Array | None] = {}
        self._numbers_are_names = False
        """Labels that are numbers name their classes, and do not index them."""
        self._check_reconstruction()
        used = [*(feed.column.source for feed in self.feeds.values()), *(s.target for s in self.settings.values())]
        if self.settings and (unused := [name for name in self.data.arrays if name not in used]):
            self.notices.append(Notice("data_unused", f"The arrays {listing(unused)} are not used."))

    def _check_reconstruction(self) -> None:
        targets = [settings.target for settings in self.settings.values()]
        for feed in self.feeds.values():
            if feed.column.source in targets and (feed.preparation.scales or feed.preparation.to_bgr):
                detail = f"{feed.column.source!r} is also the target, and only inputs are scaled or reordered."
                raise Refusal(
                    "ambiguous_scaling", f"{detail} Save it as float32, with the values that the model takes."
                )

    def learn_class_names(self, from_model: list[str] | None, output_sizes: Collection[int], new_head: bool) -> None:
        """The order is the config's, else the model's, else the dataset's own list, else that of the alphabet."""
        sources = [s.target for s in self.settings.values() if s.target in self.data.categories]
        if len(sources) > 1:
            raise Refusal("invalid_value", "Only one target may hold text labels. Save the others as class indices.")
        configured = [str(name) for name in self.config.classes or ()]
        if configured and len(self.settings) > 1 and not sources:
            raise Refusal(
                "invalid_config", "`data.classes` needs one output with a loss, or one target of text labels."
            )
        targets = [self.data.arrays[s.target] for s in self.settings.values() if s.target]
        are_the_models = len(targets) == 1 and labels.are_among(targets[0], from_model or ())
        self._numbers_are_names = bool(configured or sources or are_the_models)
        has_names = sources or self.data.class_names or are_the_models
        self.class_names = configured or (from_model if has_names else None) or self.data.class_names
        if self.class_names or not sources or not (source := sources[0]):
            return
        texts = self.data.categories[source]
        if labels.are_numbers(texts) and not new_head:
            return  # folders named 0 to 9 are those classes, even if some are missing
        if self.data.is_table:
            self.class_names, notices = labels.merged_spellings(texts, self.data.arrays[source], output_sizes)
            self.notices += notices
        else:
            self.class_names = labels.in_order(texts)
        if not new_head:
            detail = f"The model's outputs are taken to mean {listing(self.class_names)}, in that order."
            self.notices.append(Notice("class_order", f"{detail} For another, set `data.classes`."))

    def target(self, output: str) -> Array | None:
        if output not in self._targets:
            self._targets[output] = self._target_in(self.data, output)
        return self._targets[output]

    def _source_in(self, dataset: Dataset, output: str) -> str | None:
        if (source := self.settings[output].target) is None:
            return None
        alone = len(self.settings) == 1
        found = find_array(dataset.arrays, [source, output])
        if not (found := found or (alone and (dataset.target or find_array(dataset.arrays, TARGET_NAMES))) or None):
            raise Refusal("missing_target", f"The dataset has no array {source!r} for the output {output!r}.")
        return found

    def _target_in(self, dataset: Dataset, output: str) -> Array | None:
        if (source := self._source_in(dataset, output)) is None:
            return None
        array, ignored = dataset.arrays[source], self.settings[output].ignore_index
        if (texts := dataset.categories.get(source)) is not None:
            if self.class_names is None and labels.are_numbers(texts):
                return np.asarray(np.array(texts, np.int64)[array])
            return labels.as_indices(source, array, texts, self.class_names or [])
        if not self.class_names or len(self.settings) > 1 or dataset.class_names == self.class_names:
            return array
        if dataset.class_names or (self._numbers_are_names and labels.has_numerals(self.class_names)):
            check_numbers(f"Array {source!r}", array)
            return labels.renumbered(source, array, dataset.class_names, self.class_names, ignored)
        return array

    def count_units(self, output: str, old: Ending, old_units: int) -> int:
        """How many values a new head gives for each row, pixel or token."""
        settings, target = self.settings[output], self.target(output)
        if target is None or target.size == 0:
            raise Refusal("no_head", f"`replace_head` needs class labels for the output {output!r}.")
        check_numbers(f"Array {settings.target!r}", target)
        if target.ndim == old.output.rank > 1:
            pairs = list(zip(target.shape[1:], old.output.shape[1:], strict=True))
            units = next((new for new, former in pairs if new != former == old_units), old_units)
            if units > 1:
                return units
        if settings.name not in ("auto", "cross_entropy") or first_offender(target, lambda c: c != np.floor(c)):
            return 1
        classes = len(self.class_names or ()) or _count_classes(settings, target)
        is_binary = settings.name == "auto" and (old.op == "Sigmoid" or old_units == 1)
        return 1 if classes <= 2 and is_binary else max(2, classes)

    def choose_terms(self, trace: Trace, rows: int, probed: Arrays) -> None:
        terms = []
        for output, settings in self.settings.items():
            ending = Ending.of(trace.outputs[output])
            target = self._targets[output] = with_channels_moved(self.target(output), ending.output.shape[1:])
            term = choose_term(output, settings, ending, rows, target)
            if target is not None:
                self._check_class_count(term, settings.target in self.data.categories)
                target_column(term, target)
                term = with_probed_output(with_class_weights(term, target), probed[output])
            terms.append(term)
        self.terms = terms

    def _check_class_count(self, term: Term, has_text: bool) -> None:
        """With another number of classes, nothing says which output means which name."""
        if (names := self.class_names) and (has_text or (term.has_indices and len(self.settings) == 1)):
            if len(names) != (classes := max(2, term.classes if term.has_indices else 1)):
                detail = (
                    f"The dataset has {len(names)} classes ({listing(names)}), but output {term.output!r} tells "
                    f"{classes} apart. Set `replace_head` to true for a last layer sized to the dataset."
                )
                raise Refusal("label_out_of_range", detail)

    def _match(self, dataset: Dataset, like: dict[str, Feed]) -> dict[str, Feed]:
        sources = [self._source_in(dataset, output) for output in self.settings]
        feeds = match_inputs(self.entries, dataset, sources, self.config, like)
        used = [*(feed.column.source for feed in feeds.values()), *filter(None, sources)]
        count_rows({name: dataset.arrays[name] for name in used})
        return feeds

    def table(self, validation: Dataset | None = None) -> Examples:
        """The inputs, and the targets of the terms chosen so far."""
        feeds = self._match(validation, self.feeds) if validation else self.feeds
        columns = {name: feed.column for name, feed in feeds.items()}
        rows = len(next(iter(columns.values())).array)
        for term in self.terms:
            target = self._target_in(validation, term.output) if validation else self.target(term.output)
            if (target := with_channels_moved(target, term.shape)) is not None:
                columns[term.input_name] = target_column(term, target)
        return Examples(columns, np.arange(rows))

    def strata(self, table: Examples) -> Array | None:
        """One class for each row, if the job has that."""
        for term in self.terms:
            if (column := table.columns.get(term.input_name)) is None or term.name not in CROSS_ENTROPIES:
                continue
            if column.array.size == len(column.array):
                return np.asarray(column.array).ravel()
            if term.name == "cross_entropy" and not term.has_indices and column.array[0].size == term.classes:
                return np.concatenate([c.reshape(len(c), -1).argmax(axis=1) for _, c in chunks(column.array)])
        return None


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
        raise Refusal("label_out_of_range", detail)
    return classes

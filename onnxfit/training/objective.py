"""Binds a dataset to a model: which array feeds which input, and which loss compares which output with what."""

from dataclasses import dataclass, field

import numpy as np

from onnxfit.arrays import Array, Arrays
from onnxfit.data import labels
from onnxfit.data.matching import check_numbers, count_rows, match_inputs
from onnxfit.data.table import Table, chunks, first_offender
from onnxfit.errors import Refusal, listing
from onnxfit.graph.forward import Trace
from onnxfit.graph.ports import Port
from onnxfit.training.config import LossConfig
from onnxfit.training.logits import Ending
from onnxfit.training.terms import Term, choose_term, target_column, with_class_weights, with_probed_output

MAX_CLASSES = 1_000_000
_SPARE_CLASSES = 10


@dataclass
class Objective:
    ports: list[Port]
    settings: dict[str, LossConfig]
    """By output; empty when there are no labels."""
    class_names: list[str] | None = None
    terms: list[Term] = field(default_factory=list)

    def learn_class_names(self, arrays: Arrays, from_model: list[str] | None) -> None:
        """Text labels are numbered by the dataset's own list, else by the model's, else in sorted order."""
        self.class_names = labels.declared_names(arrays)
        text = [arrays[s.target] for s in self.settings.values() if s.target and labels.is_text(arrays[s.target])]
        if len(text) > 1:
            raise Refusal("invalid_value", "Only one target may hold text labels. Save the others as class indices.")
        if text and self.class_names is None:
            self.class_names = from_model or labels.distinct_names(text[0])

    def target(self, arrays: Arrays, output: str) -> Array | None:
        if (source := self.settings[output].target) is None:
            return None
        if source not in arrays:
            raise Refusal("missing_target", f"The dataset has no array {source!r} for the output {output!r}.")
        array = arrays[source]
        return labels.as_indices(source, array, self.class_names or []) if labels.is_text(array) else array

    def count_units(self, arrays: Arrays, output: str, old: Ending, old_units: int) -> int:
        """How many values a new head gives for each row, pixel or token."""
        settings, target = self.settings[output], self.target(arrays, output)
        if target is None or target.size == 0:
            raise Refusal("no_head", f"`replace_head` needs class labels for the output {output!r}.")
        check_numbers(f"Array {settings.target!r}", target)
        if target.ndim == old.output.rank > 1:
            pairs = zip(target.shape[1:], old.output.shape[1:], strict=True)
            units = next((new for new, former in pairs if new != former == old_units), old_units)
            if units > 1:
                return units
        if settings.name not in ("auto", "cross_entropy") or first_offender(target, lambda c: c != np.floor(c)):
            return 1
        classes = len(self.class_names or ()) or _count_classes(settings, target)
        is_binary = settings.name == "auto" and (old.op == "Sigmoid" or old_units == 1)
        return 1 if classes <= 2 and is_binary else max(2, classes)

    def choose_terms(self, arrays: Arrays, trace: Trace, rows: int, probed: Arrays) -> None:
        terms = []
        for output, settings in self.settings.items():
            target = self.target(arrays, output)
            term = choose_term(output, settings, Ending.of(trace.outputs[output]), rows, target)
            if target is not None:
                self._check_class_count(term, labels.is_text(arrays[settings.target or ""]))
                target_column(term, target)
                term = with_probed_output(with_class_weights(term, target), probed[output])
            terms.append(term)
        self.terms = terms

    def _check_class_count(self, term: Term, has_text: bool) -> None:
        """With another number of classes, nothing says which output means which name."""
        names = self.class_names or []
        if has_text or (names and term.has_indices and len(self.settings) == 1):
            if len(names) != (classes := max(2, term.classes if term.has_indices else 1)):
                detail = (
                    f"The dataset has {len(names)} classes ({listing(names)}), but output {term.output!r} tells "
                    f"{classes} apart. Set `replace_head` to true for a last layer sized to the dataset."
                )
                raise Refusal("label_out_of_range", detail)

    def table(self, arrays: Arrays) -> Table:
        """The inputs, and the targets of the terms chosen so far."""
        sources = [settings.target for settings in self.settings.values()]
        columns = match_inputs(self.ports, arrays, sources)
        used = [*(column.source for column in columns.values()), *(name for name in sources if name in arrays)]
        rows = count_rows({name: arrays[name] for name in used if name})
        for term in self.terms:
            if (target := self.target(arrays, term.output)) is not None:
                columns[term.input_name] = target_column(term, target)
        return Table(columns, np.arange(rows))

    def strata(self, table: Table) -> Array | None:
        """One class for each row, if the job has that."""
        for term in self.terms:
            classifies = term.has_indices or term.name == "binary_cross_entropy"
            if classifies and (array := table.columns[term.input_name].array).size == len(array):
                return np.asarray(array).ravel()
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

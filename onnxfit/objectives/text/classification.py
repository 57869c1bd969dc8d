"""A text, or a pair of texts, has a class, several labels, or amounts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal

import numpy as np

from onnxfit.compiler.forward import Tensors
from onnxfit.config.loss import LossName, plain_loss
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data.examples import Column
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.data.tables.cells import are_numbers
from onnxfit.data.tables.names import folded
from onnxfit.data.text.cells import as_number
from onnxfit.data.text.encoded import Encoded
from onnxfit.data.text.encoders import Texts
from onnxfit.objectives.chances import scale_of
from onnxfit.objectives.metrics import LOSS, Metric
from onnxfit.objectives.objective import Decision, Loss, Meter
from onnxfit.objectives.provenance import losses_metadata
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.guessing import Hints, check_targets, choose_term
from onnxfit.objectives.supervised.losses import row_losses
from onnxfit.objectives.supervised.meter import SupervisedMeter, metrics_of
from onnxfit.objectives.supervised.sites import Site
from onnxfit.objectives.supervised.summands import with_losses
from onnxfit.objectives.supervised.terms import Term
from onnxfit.objectives.text.binding import Tokenised
from onnxfit.objectives.text.labels import choose_classes, class_metadata, known_classes, with_new_head
from onnxfit.objectives.text.objective import Source, TextObjective, summed
from onnxfit.objectives.text.remedies import text_loss_remedy
from onnxfit.objectives.text.targets import choose_texts_and_targets

_REACH_OF_A_NEW_HEAD = 20
_FEWEST_SUMMED_ROWS = 4


class TextClassification(TextObjective):
    kind: Literal["text_classification"] = "text_classification"
    term: Term
    class_names: list[str] | None
    order: list[int]
    """For each of the model's outputs, which of a row's amounts is its target."""

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.text is not None and request.text.task == "classes"

    @classmethod
    def decide(cls, request: Request) -> Decision:
        job = request.text
        assert job is not None
        encoder, loss = choose_texts_and_targets(job)
        tokenised = Tokenised.of(request, job, encoder)
        found = _of_labels(tokenised, encoder, loss) if "label" in _form(encoder) else _of_amounts(tokenised, encoder)

        adapted, output, notices = request.adapted, job.model.output, found.notices
        if request.spec.config.replace_head:
            adapted, output, notice = with_new_head(tokenised, found.units, by_token=False)
            notices = [*notices, notice]
        probe = tokenised.probe(adapted, output)
        scale = cache(partial(scale_of, adapted.network, output, probe, tokenised.probed_rows))
        pairs = zip(tokenised.parts, found.indices, strict=False)
        targets = [_targets(part.encoded, _form(encoder), indices, found.order, found.units) for part, indices in pairs]
        name = "binary_cross_entropy" if loss == "auto" and _form(encoder) == "label" and found.units == 1 else loss
        settings = plain_loss([job.loss]).model_copy(update={"name": name, "target": ", ".join(encoder.target_columns)})
        term = choose_term(Site(output, output), settings, probe, targets[0], scale, Hints(job.loss.name == "focal"))
        for target in targets:
            check_targets(term, target)
        term = with_losses(term, [job.loss], targets[0])
        (summand,) = term.summands.values()

        names = found.names if term.has_classes else None
        return tokenised.decision(
            cls,
            adapted,
            probe,
            summand.name,
            class_indices=found.indices,
            notices=notices,
            metadata=class_metadata(names) | losses_metadata({output: [summand.settings]}),
            term=term,
            class_names=names,
            order=found.order,
        )

    def target_columns(self, encoded: Encoded, source: Source, width: int) -> dict[str, Column]:
        term = self.term
        assert isinstance(self.encoder, Texts)
        targets = _targets(encoded, _form(self.encoder), source.class_indices, self.order, term.classes)
        dtype = np.dtype(np.int64 if term.has_indices else np.float32)
        return {term.target_column: Column(term.target_column, targets, dtype, term.target_shape)}

    def strata(self, encoded: Encoded) -> Array | None:
        return np.asarray(encoded.labels.values) if (encoded.labels.lengths == 1).all() else None

    def loss(self, forward: Callable[[Tensors], Tensors], batch: Tensors) -> Loss:
        (term,) = self.term.summands.values()
        output = self.model_output(forward, batch)
        values, weights = row_losses(term, output, batch[term.target_column], output.shape[0])
        observed = {term.output: output, f"loss_values/{term.output}": values, f"loss_weights/{term.output}": weights}
        return summed(values * term.settings.weight, weights, batch, observed)

    def metrics(self) -> list[Metric]:
        return [LOSS, *metrics_of(self.term)]

    def meter(self) -> Meter:
        return SupervisedMeter([self.term], self.class_names)

    def checked_behind_loss(self) -> list[str]:
        return [self.term.output]


@dataclass(frozen=True)
class _Found:
    units: int
    names: list[str] | None
    indices: list[list[int]] = field(default_factory=lambda: [[], []])
    order: list[int] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)


def _form(encoder: Texts) -> str:
    assert encoder.targets is not None
    return encoder.targets.form


def _of_labels(tokenised: Tokenised, encoder: Texts, loss: LossName) -> _Found:
    """One output tells two classes apart."""
    units = tokenised.job.model.units
    classes = choose_classes(tokenised, max(2, units))
    if tokenised.request.spec.config.replace_head:
        is_binary = loss == "binary_cross_entropy" and _form(encoder) == "label" and len(classes.names) == 2
        units = 1 if is_binary else len(classes.names)
    notices = classes.notices
    is_guessed = loss == "auto" and not tokenised.job.asks_for_classes
    if tokenised.request.spec.config.replace_head and is_guessed and _may_be_amounts(classes.names):
        detail = f"The numbers in {encoder.target_columns[0]!r} are taken for {len(classes.names):,} classes."
        cure = "If they are amounts, save them as plain numbers and set `loss` to `mse`."
        are_plain = all(as_number(name) is not None for name in classes.names)
        remedies = (text_loss_remedy("They are amounts", tokenised.job, "mse"),) if are_plain else ()
        notices = [*notices, Notice("loss_guessed", f"{detail} {cure}", remedies)]
    return _Found(units, classes.names, classes.indices, notices=notices)


def _may_be_amounts(names: list[str]) -> bool:
    """Classes are numbered in a row, from -1, 0 or 1."""
    in_a_row = [{str(start + index) for index in range(len(names))} for start in (-1, 0, 1)]
    are_amounts = are_numbers(names).mean() > 0.9
    return len(names) > 2 and bool(are_amounts) and set(names) not in in_a_row


def _of_amounts(tokenised: Tokenised, encoder: Texts) -> _Found:
    """Columns that are named after the model's classes go to those, whatever their order."""
    columns = encoder.target_columns
    counts = np.unique(np.concatenate([part.encoded.amounts.lengths for part in tokenised.parts])).tolist()
    if len(counts) > 1 or not counts[0]:
        detail = f"The lists in {columns[0]!r} have {listing(counts)} numbers. Each needs one for every output."
        raise Refusal("shape_mismatch", detail, upload="dataset")
    count, units = counts[0], tokenised.job.model.units
    names = columns if len(columns) > 1 else None
    notices = _row_of_totals(tokenised, count)
    if tokenised.request.spec.config.replace_head:
        return _Found(count, names, order=list(range(count)), notices=[*notices, *_out_of_reach(tokenised)])
    if count != units:
        detail = f"Each row has {count} numbers in {listing(columns)}, and the model has {units} outputs."
        remedies: list[Remedy] = [NEW_HEAD] if tokenised.request.trains else []
        raise Refusal("shape_mismatch", detail, remedies=remedies, upload="dataset")

    known = known_classes(tokenised, units)
    positions = {folded(column): index for index, column in enumerate(columns)}
    if known and set(map(folded, known)) == set(positions):
        return _Found(count, known, order=[positions[folded(name)] for name in known], notices=notices)
    if known and names:
        detail = f"The columns {listing(names)} are taken for the model's classes {listing(known)}, in that order."
        notices.append(Notice("class_order", f"{detail} For another, list them in `data.target`."))
    return _Found(count, names or known, order=list(range(count)), notices=notices)


def _row_of_totals(tokenised: Tokenised, count: int) -> list[Notice]:
    """A spreadsheet may end with its sums. One such row outweighs all others in a squared error."""
    amounts = np.asarray(tokenised.parts[0].encoded.amounts.values).reshape(-1, count)
    above, last = amounts[:-1], amounts[-1]
    if len(above) < _FEWEST_SUMMED_ROWS or np.abs(last).max() <= np.abs(above).max():
        return []
    if not np.allclose(last, above.sum(axis=0, dtype=float), rtol=1e-3):
        return []
    detail = f"In the last row, {listing(tokenised.encoder.target_columns)} is the sum of the rows above."
    return [Notice("row_of_totals", f"{detail} If that row is a total, remove it.")]


def _out_of_reach(tokenised: Tokenised) -> list[Notice]:
    amounts = tokenised.parts[0].encoded.amounts.values
    if np.abs(amounts).mean(dtype=float) <= _REACH_OF_A_NEW_HEAD:
        return []
    detail = (
        f"The targets run from {amounts.min():g} to {amounts.max():g}. A new head starts near 0 and moves slowly, so "
        "it may never reach them. Save them scaled to about 1, or as their logarithm."
    )
    return [Notice("target_scale", detail)]


def _targets(encoded: Encoded, form: str, class_indices: list[int], order: list[int], units: int) -> Array:
    rows = encoded.facts.rows
    if "amounts" in form:
        return np.asarray(encoded.amounts.values).reshape(rows, -1)[:, order]
    classes = np.array(class_indices, np.int64)[encoded.labels.values]
    if form == "label":
        return np.asarray(classes)
    has_label = np.zeros((rows, units), np.int8)
    counted = classes >= 0
    has_label[np.repeat(np.arange(rows), encoded.labels.lengths)[counted], classes[counted]] = 1
    return has_label

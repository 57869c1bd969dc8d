"""Binds a labelled dataset to a model: which array feeds which input, and which loss compares which output with what.

All of the supervised objective's guessing starts here.
"""

from dataclasses import dataclass, replace

import numpy as np

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.head import NewHead, head_units
from onnxfit.config.loss import AnyLoss, LossConfig
from onnxfit.core.arrays import Arrays
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, Upload, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import Examples
from onnxfit.data.formats import read_dataset
from onnxfit.data.matching import Feed, count_rows, match_inputs
from onnxfit.data.names import TARGET_NAMES, find_array
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.objectives.lookups import check_lookups
from onnxfit.objectives.parts import Part
from onnxfit.objectives.probing import Probe
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.classes import Classes, choose_classes
from onnxfit.objectives.supervised.guessing import check_targets, choose_term, doubts, with_class_weights
from onnxfit.objectives.supervised.pairing import pair_targets
from onnxfit.objectives.supervised.targets import Labels, TargetBinding, channel_move
from onnxfit.objectives.supervised.terms import Term

Settings = dict[str, LossConfig]
"""Of each output that has a loss."""


class LabelledPart(Decided):
    part: Part
    targets: dict[str, TargetBinding]
    """By the name of the column that each makes."""

    def examples(self, dataset: Dataset) -> Examples:
        return self.part.examples(dataset, {name: target.column(dataset) for name, target in self.targets.items()})


@dataclass(frozen=True)
class Bound:
    dataset: Dataset
    inputs: list[InputSpec]
    feeds: dict[str, Feed]
    classes: Classes
    adapted: Adapted
    outputs: list[str]
    probe: Probe
    terms: list[Term]
    training: LabelledPart
    notices: list[Notice]


def bind(request: Request) -> Bound:
    dataset = read_dataset(request.spec.dataset, request.needs)
    config = request.spec.config
    try:
        return _bind(request, dataset, pair_targets(config, request.needs, dataset))
    except Refusal as refusal:
        if not request.trains or config.replace_head:
            _withdraw_new_head(refusal)
        # Labels that do not fit are often just the wrong column.
        guesses = [notice.detail for notice in dataset.notices if notice.code == "target_guessed"]
        if guesses and refusal.code in ("label_out_of_range", "invalid_value"):
            raise refusal.reworded(f"{refusal.detail} {guesses[0]}") from refusal
        raise


def bind_validation(request: Request, bound: Bound) -> tuple[LabelledPart | None, list[Notice]]:
    """Bind the validation upload, or else the rows that the dataset sets aside, as the training rows were bound."""
    if request.spec.validation is None and bound.dataset.held_out is None:
        return None, []
    try:
        return _bind_validation(request, bound)
    except Refusal as refusal:
        _withdraw_new_head(refusal)  # its size would follow the training data alone
        upload: Upload = "validation" if request.spec.validation else "dataset"
        raise refusal.reworded(f"In the validation data: {refusal.detail}", upload) from refusal


def resolved_loss(given: AnyLoss, terms: list[Term]) -> AnyLoss:
    """Return the config's `loss` with every choice filled in. A name stays a name where one says it all."""
    names = {term.name for term in terms}
    if isinstance(given, str) and len(names) == 1:
        return names.pop()
    return {term.output: term.settings for term in terms}


def _bind(request: Request, dataset: Dataset, settings: Settings) -> Bound:
    outputs = request.outputs_with(list(settings))
    inputs = request.inputs_for(outputs)
    sources = {output: item.target for output, item in settings.items() if item.target}
    feeds = _match(request, inputs, dataset, sources, like={})
    _check_reconstruction(feeds, sources)
    classes = choose_classes(request, dataset, settings.values())
    notices = [*dataset.notices, *_data_notices(dataset, feeds, sources), *classes.notices]

    part = Part.of("dataset", dataset, feeds)
    examples = part.examples(dataset)
    adapted = request.adapted
    probe = request.probe(adapted.network, outputs, examples)
    notices += request.confirm_repairs(examples, probe)
    labels = {name: classes.labels_in(dataset, source, settings[name].ignore_index) for name, source in sources.items()}
    if request.spec.config.replace_head:
        head = _new_head(request, settings, classes, probe, {name: x.read(dataset) for name, x in labels.items()})
        adapted = adapted.then(head)
        probe = _probe_new_head(request, adapted, outputs, examples)
        notices.append(Notice("head_replaced", f"Output {head.output!r} has a new last layer of {head.units} units."))
    notices += probe.notices

    terms = []
    targets = {}
    for output, item in settings.items():
        term, remarks = _term(output, item, probe, classes, dataset, labels.get(output))
        terms.append(term)
        notices += remarks
        if output in labels:
            targets[term.target_column] = TargetBinding.of(labels[output], dataset, term)
    training = LabelledPart(part=part, targets=targets)
    return Bound(dataset, inputs, feeds, classes, adapted, outputs, probe, terms, training, notices)


def _term(
    output: str, settings: LossConfig, probe: Probe, classes: Classes, dataset: Dataset, labels: Labels | None
) -> tuple[Term, list[Notice]]:
    if labels is None:
        return choose_term(output, settings, probe, None), []
    form = probe.forms[output]
    target = labels.read(dataset)
    if move := channel_move(target, (form.shape or ())[1:]):
        target = np.moveaxis(target, *move)
    term = choose_term(output, settings, probe, target)
    classes.check_count(term, has_text=labels.source in dataset.categories)
    check_targets(term, target)
    return with_class_weights(term, target), doubts(term, form, target) if settings.name == "auto" else []


def _new_head(request: Request, settings: Settings, classes: Classes, probe: Probe, targets: Arrays) -> NewHead:
    if len(settings) > 1:
        detail = f"`replace_head` needs one output with a loss, not {listing(settings)}."
        raise Refusal("no_head", detail, setting="replace_head")
    (output,) = settings
    old_units = head_units(request.network.model, output)
    units = classes.head_units(output, settings[output], targets.get(output), probe.forms[output], old_units)
    return NewHead(output=output, units=units, seed=request.spec.config.seed)


def _probe_new_head(request: Request, adapted: Adapted, outputs: list[str], examples: Examples) -> Probe:
    try:
        return request.probe(adapted.network, outputs, examples)
    except Refusal as refusal:
        detail = f"The nodes behind the last layer do not take another number of classes. {refusal.detail}"
        raise Refusal("no_head", detail, setting="replace_head") from refusal


def _bind_validation(request: Request, bound: Bound) -> tuple[LabelledPart, list[Notice]]:
    file = bound.dataset
    if request.spec.validation:
        needs = replace(request.needs, like=bound.dataset, class_names=bound.classes.names)
        file = read_dataset(request.spec.validation, needs)
    dataset = file.held_out or file

    terms = [term for term in bound.terms if term.settings.target]
    sources = {term.output: _validation_source(dataset, term, len(bound.terms) == 1) for term in terms}
    feeds = _match(request, bound.inputs, dataset, sources, like=bound.feeds)
    targets = {}
    for term in terms:
        labels = bound.classes.labels_in(dataset, sources[term.output], term.settings.ignore_index)
        targets[term.target_column] = TargetBinding.of(labels, dataset, term)
        check_targets(term, targets[term.target_column].column(dataset).array)
    for name, feed in feeds.items():
        found, wanted = feed.column.row_shape, bound.feeds[name].column.row_shape
        if found != wanted:
            shapes = f"{list(found)}, and those of the training data {list(wanted)}"
            raise Refusal("shape_mismatch", f"The rows of array {feed.column.source!r} have shape {shapes}.")

    part = Part.of("validation" if request.spec.validation else "dataset", file, feeds, held_out=dataset is not file)
    check_lookups(request.network.model, part.examples(dataset))
    remarks = [notice for feed in feeds.values() for notice in feed.notices if notice not in bound.notices]
    notices = [Notice(notice.code, f"In the validation data: {notice.detail}") for notice in remarks]
    return LabelledPart(part=part, targets=targets), notices


def _validation_source(dataset: Dataset, term: Term, is_alone: bool) -> str:
    source = term.settings.target or ""
    found = find_array(dataset.arrays, [source, term.output])
    if found is None and is_alone:
        found = dataset.target or find_array(dataset.arrays, TARGET_NAMES)
    if found is None:
        raise Refusal("missing_target", f"The dataset has no array {source!r} for the output {term.output!r}.")
    return found


def _match(
    request: Request, inputs: list[InputSpec], dataset: Dataset, sources: dict[str, str], like: dict[str, Feed]
) -> dict[str, Feed]:
    feeds = match_inputs(inputs, dataset, list(sources.values()), request.needs.config, like)
    used = [*(feed.column.source for feed in feeds.values()), *sources.values()]
    count_rows({name: dataset.arrays[name] for name in used})
    return feeds


def _check_reconstruction(feeds: dict[str, Feed], sources: dict[str, str]) -> None:
    for feed in feeds.values():
        if feed.column.source in sources.values() and (feed.preparation.scales or feed.preparation.to_bgr):
            detail = (
                f"{feed.column.source!r} is also the target, and only inputs are scaled or reordered. "
                "Save it as float32, with the values that the model takes."
            )
            raise Refusal("ambiguous_scaling", detail, upload="dataset")


def _data_notices(dataset: Dataset, feeds: dict[str, Feed], sources: dict[str, str]) -> list[Notice]:
    notices = [notice for feed in feeds.values() for notice in feed.notices]
    used = {*(feed.column.source for feed in feeds.values()), *sources.values()}
    if unused := [name for name in dataset.arrays if name not in used]:
        notices.append(Notice("data_unused", f"The arrays {listing(unused)} are not used."))
    return notices


def _withdraw_new_head(refusal: Refusal) -> None:
    refusal.remedies = [remedy for remedy in refusal.remedies if remedy != NEW_HEAD]

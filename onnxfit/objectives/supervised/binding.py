"""Binds a labelled dataset to a model: which array feeds which input, and which loss compares which output with what.

All of the supervised objective's guessing starts here.
"""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.head import NewHead
from onnxfit.config.loss import EITHER_ACTIVATION, AnyLoss, LossConfig, terms_of
from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Notice, Refusal, Upload, listing
from onnxfit.core.ports import InputSpec
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import Examples
from onnxfit.data.formats import read_dataset
from onnxfit.data.matching import Feed, count_rows, match_inputs
from onnxfit.data.names import TARGET_NAMES, find_array
from onnxfit.objectives.chances import scale_of
from onnxfit.objectives.lookups import check_lookups
from onnxfit.objectives.parts import Part
from onnxfit.objectives.probing import OutputForm, Probe
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.advice import with_working_advice
from onnxfit.objectives.supervised.classes import Classes, choose_classes
from onnxfit.objectives.supervised.guessing import FindScale, Hints, check_targets, choose_term, doubts
from onnxfit.objectives.supervised.new_head import cannot_grow, check_outputs, check_units, choose_head, choose_table
from onnxfit.objectives.supervised.pairing import pair_targets
from onnxfit.objectives.supervised.resizing import shape_at_the_mask
from onnxfit.objectives.supervised.shifting import Causality, choose_shift
from onnxfit.objectives.supervised.sites import Site, Sites, find_sites
from onnxfit.objectives.supervised.summands import with_losses
from onnxfit.objectives.supervised.targets import Labels, TargetBinding, channel_move
from onnxfit.objectives.supervised.terms import Term

Settings = dict[str, LossConfig]
"""The plain loss of each output that has one."""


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
    sites: dict[str, Site]
    outputs: list[str]
    probe: Probe
    terms: list[Term]
    training: LabelledPart
    causality: Causality
    notices: list[Notice]


def bind(request: Request) -> Bound:
    dataset = read_dataset(request.spec.dataset, request.needs)
    sites = find_sites(request.network.inference_model)
    settings: Settings = {}
    try:
        settings = pair_targets(request.spec.config, request.needs, dataset, sites)
        return _bind(request, dataset, settings, sites)
    except Refusal as refusal:
        advised = with_working_advice(refusal, request, list(settings), _try)
        # Labels that do not fit are often just the wrong column.
        guesses = [notice.detail for notice in dataset.notices if notice.code == "target_guessed"]
        if guesses and refusal.code in ("label_out_of_range", "invalid_value"):
            advised = advised.reworded(f"{advised.detail} {guesses[0]}")
        raise advised from refusal


def bind_validation(request: Request, bound: Bound) -> tuple[LabelledPart | None, list[Notice]]:
    """Bind the validation upload, or else the rows that the dataset sets aside, as the training rows were bound."""
    try:
        return _bind_validation(request, bound)
    except Refusal as refusal:
        advised = with_working_advice(refusal, request, list(bound.sites), lambda x: _bind_validation(x, _try(x)))
        upload: Upload = "validation" if request.spec.validation else "dataset"
        raise advised.reworded(f"In the validation data: {advised.detail}", upload) from refusal


def resolved_loss(given: AnyLoss, terms: list[Term]) -> AnyLoss:
    """Return the config's `loss` with every choice filled in. A name stays a name where one says it all."""
    names = {summand.name for term in terms for summand in term.summands.values()}
    if isinstance(given, str) and len(names) == 1:
        return names.pop()
    losses = {term.output: term.losses or [term.settings] for term in terms}
    return {output: own if len(own) > 1 else own[0] for output, own in losses.items()}


def _try(request: Request) -> Bound:
    """Bind without giving advice."""
    dataset = read_dataset(request.spec.dataset, request.needs)
    sites = find_sites(request.network.inference_model)
    return _bind(request, dataset, pair_targets(request.spec.config, request.needs, dataset, sites), sites)


def _bind(request: Request, dataset: Dataset, settings: Settings, all_sites: Sites) -> Bound:
    sites = {output: all_sites.by_output[output] for output in settings}
    outputs = request.outputs_with([site.value for site in sites.values()])
    inputs = request.inputs_for(outputs)
    sources = {output: item.target for output, item in settings.items() if item.target}
    feeds = _match(request, inputs, dataset, sources, like={})
    _check_reconstruction(feeds, sources)
    classes = choose_classes(request, dataset, settings, all_sites)
    notices = list(classes.notices)

    part = Part.of("dataset", dataset, feeds)
    examples = part.examples(dataset)
    adapted = request.adapted
    probe = request.probe(adapted.network, outputs, examples)
    notices += request.confirm_repairs(examples, probe)
    labels = {
        output: classes.labels_in(dataset, source, output, settings[output].ignore_index)
        for output, source in sources.items()
    }
    head = _new_head(request, sites, settings, classes, probe, dataset, labels)
    if request.trains:
        named = [sites[output] for output, source in sources.items() if len(sites) == 1 or source in dataset.categories]
        adapted, remarks = _with_new_classes(adapted, named, classes, head)
        notices += remarks
    if head:
        probe = _probe_new_head(request, adapted, outputs, examples)
        (site,) = sites.values()
        check_units(site, head, probe)
        check_outputs(request.network, adapted.network, site, max(2, head.units), probe, examples)
    notices += probe.notices

    causality = Causality(adapted.network, dataset, examples, probe, partial(request.probe, adapted.network, outputs))
    terms = []
    targets = {}
    for output, site in sites.items():
        scale = cache(partial(scale_of, adapted.network, site.value, probe, examples))
        if output in labels:
            term, remarks = _term(
                request, site, settings[output], probe, scale, classes, dataset, labels[output], feeds
            )
        else:
            term, remarks = choose_term(site, settings[output], probe, None, scale, Hints()), []
        terms.append(term)
        notices += remarks
        if output in labels:
            shift, remarks = choose_shift(term, labels[output], dataset, feeds, causality)
            notices += remarks
            targets[term.target_column] = TargetBinding.of(labels[output], dataset, term, shift)
    notices = [*dataset.notices, *_data_notices(dataset, feeds, targets), *notices]
    training = LabelledPart(part=part, targets=targets)
    return Bound(dataset, inputs, feeds, classes, adapted, sites, outputs, probe, terms, training, causality, notices)


def _term(
    request: Request,
    site: Site,
    settings: LossConfig,
    probe: Probe,
    scale: FindScale,
    classes: Classes,
    dataset: Dataset,
    labels: Labels,
    feeds: dict[str, Feed],
) -> tuple[Term, list[Notice]]:
    config = request.spec.config
    losses = terms_of(config.loss, site.output)
    form = probe.forms[site.value]
    target = labels.read(dataset)
    hints = _hints(losses, form, target, feeds)
    if move := channel_move(target, hints.resized or (form.shape or ())[1:]):
        target = np.moveaxis(target, *move)
    term = choose_term(site, settings, probe, target, scale, hints)
    classes.check_count(term, has_text=labels.source in dataset.categories)
    check_targets(term, target)
    is_guessed = settings.name == "auto" and not (hints.are_labels or config.replace_head)
    return with_losses(term, losses, target), doubts(term, form, target, scale, is_guessed)


def _hints(losses: list[LossConfig], form: OutputForm, target: Array, feeds: dict[str, Feed]) -> Hints:
    are_labels = any(loss.name in EITHER_ACTIVATION for loss in losses)
    for feed in feeds.values():
        if (axes := feed.preparation.image_axes) and form.shape:
            size = tuple(feed.column.row_shape[axis - 1] for axis in axes)
            class_axis = losses[0].class_axis or form.softmax_axis or feed.preparation.channel_axis
            return Hints(are_labels, size, shape_at_the_mask(form.shape[1:], target.shape[1:], class_axis in (3, -1)))
    return Hints(are_labels)


def _new_head(
    request: Request,
    sites: dict[str, Site],
    settings: Settings,
    classes: Classes,
    probe: Probe,
    dataset: Dataset,
    labels: dict[str, Labels],
) -> NewHead | None:
    if not request.spec.config.replace_head:
        return None
    if len(sites) > 1:
        detail = f"`replace_head` needs one output with a loss, not {listing(sites)}."
        raise Refusal("no_head", detail, setting="replace_head")
    ((output, site),) = sites.items()
    target = labels[output].read(dataset) if output in labels else None
    return choose_head(request, site, settings[output], classes.names, probe.forms[site.value], target)


def _with_new_classes(
    adapted: Adapted, sites: list[Site], classes: Classes, head: NewHead | None
) -> tuple[Adapted, list[Notice]]:
    """`sites` are those whose classes have the names."""
    notices = []
    for site in sites:
        if head:
            adapted = adapted.then(head)
            detail = f"Output {site.output!r} has a new last layer of {head.units} units."
            if head.drops_softmax:
                detail += (
                    " Each is a label of its own, so a Softmax became a Sigmoid, or a LogSoftmax gave way to logits."
                )
            notices.append(Notice("head_replaced", detail))
        if table := choose_table(site, classes.names, head):
            adapted = adapted.then(table)
            labels = f"{listing(table.labels)}, in place of {listing(site.table or ())}"
            notices.append(Notice("labels_replaced", f"The labels of {listing(table.outputs)} are now {labels}."))
    return adapted, notices


def _probe_new_head(request: Request, adapted: Adapted, outputs: list[str], examples: Examples) -> Probe:
    try:
        return request.probe(adapted.network, outputs, examples)
    except Refusal as refusal:
        raise cannot_grow(refusal.detail) from refusal


def _bind_validation(request: Request, bound: Bound) -> tuple[LabelledPart | None, list[Notice]]:
    if request.spec.validation is None and bound.dataset.held_out is None:
        return None, []
    file = bound.dataset
    if request.spec.validation:
        needs = replace(request.needs, like=bound.dataset, class_names=bound.classes.names)
        file = read_dataset(request.spec.validation, needs)
    dataset = file.held_out or file

    terms = [term for term in bound.terms if term.settings.target]
    sources = {term.output: _validation_source(dataset, term, len(bound.terms) == 1) for term in terms}
    feeds = _match(request, bound.inputs, dataset, sources, like=bound.feeds)
    remarks = [notice for feed in feeds.values() for notice in feed.notices]
    targets = {}
    for term in terms:
        labels = bound.classes.labels_in(dataset, sources[term.output], term.output, term.settings.ignore_index)
        check_targets(term, TargetBinding.of(labels, dataset, term).column(dataset).array)
        shift, about_shift = choose_shift(term, labels, dataset, feeds, bound.causality)
        remarks += about_shift
        targets[term.target_column] = TargetBinding.of(labels, dataset, term, shift)
    for name, feed in feeds.items():
        found, wanted = feed.column.row_shape, bound.feeds[name].column.row_shape
        if found != wanted:
            shapes = f"{list(found)}, and those of the training data {list(wanted)}"
            raise Refusal("shape_mismatch", f"The rows of array {feed.column.source!r} have shape {shapes}.")

    part = Part.of("validation" if request.spec.validation else "dataset", file, feeds, held_out=dataset is not file)
    check_lookups(request.network.model, part.examples(dataset))
    remarks = [notice for notice in remarks if notice not in bound.notices]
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


def _data_notices(dataset: Dataset, feeds: dict[str, Feed], targets: dict[str, TargetBinding]) -> list[Notice]:
    notices = [notice for feed in feeds.values() for notice in feed.notices]
    used: set[str | None] = {feed.column.source for feed in feeds.values()}
    used |= {target.labels.source for target in targets.values()}
    used |= {target.shift.mask for target in targets.values() if target.shift}
    if unused := [name for name in dataset.arrays if name not in used]:
        notices.append(Notice("data_unused", f"The arrays {listing(unused)} are not used."))
    return notices

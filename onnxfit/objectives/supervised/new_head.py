"""Decides a new head and new tables of labels, and checks that the model still works with them."""

import operator
from contextlib import suppress

import numpy as np

from onnxfit.adapters.class_table import NewClassTable, are_whole_numbers
from onnxfit.adapters.head import NewHead, head_units
from onnxfit.config.loss import LossConfig, is_plain, terms_of
from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Refusal
from onnxfit.data.examples import Examples, chunks, first_offender
from onnxfit.data.labels import are_whole
from onnxfit.data.matching import check_numbers
from onnxfit.model.classes import positions
from onnxfit.model.edit import name_of
from onnxfit.model.flow import inputs_needed_for
from onnxfit.model.inference import open_model
from onnxfit.model.network import Network
from onnxfit.objectives.probing import OutputForm, Probe
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.classes import count_classes
from onnxfit.objectives.supervised.resizing import is_strided
from onnxfit.objectives.supervised.sites import Site
from onnxfit.runtime.sessions import CPU


def choose_head(
    request: Request, site: Site, settings: LossConfig, names: list[str] | None, old: OutputForm, target: Array | None
) -> NewHead:
    old_units = head_units(request.network.model, site.value, site.output)
    if target is None or target.size == 0:
        raise _no_head(f"`replace_head` needs class labels for the output {site.output!r}.")
    check_numbers(f"Array {settings.target!r}", target)
    tells_classes_apart = site.label is not None or site.value != site.output or old.ending.endswith("Softmax")
    units = _units_of_rows(target, old, old_units)
    has_rows = units is not None
    if units is None and settings.name in ("auto", "cross_entropy") and are_whole(target):
        # Beside `dice`, the name `cross_entropy` does not mean that a mask's 255 is a class.
        may_have_gaps = settings.name != "auto" and is_plain(terms_of(request.spec.config.loss, site.output))
        classes = len(names) if names else count_classes(site.output, settings, target, may_have_gaps)
        is_binary = settings.name == "auto" and (old.ending == "Sigmoid" or old_units == 1) and not tells_classes_apart
        units = 1 if classes <= 2 and is_binary else max(2, classes)
    if units is None and tells_classes_apart:
        cause = f"Output {site.output!r} tells several classes apart, and a new head for these targets has one value."
        raise _no_head(f"{cause} It needs class labels and `cross_entropy`.")
    drops_softmax = has_rows and tells_classes_apart and _are_several_labels(settings, target, units or 1)
    if drops_softmax and site.value != site.output:
        cause = f"The rows of {settings.target!r} do not have exactly one label each, but output {site.output!r} does."
        raise _no_head(f"{cause} Export the model with its scores as an output.")
    return NewHead(output=site.value, units=units or 1, seed=request.spec.config.seed, drops_softmax=drops_softmax)


def _are_several_labels(settings: LossConfig, target: Array, units: int) -> bool:
    """Tell whether the targets are a yes or no for each class, with other than one yes a label."""
    if settings.name not in ("auto", "binary_cross_entropy"):
        return False
    if first_offender(target, lambda chunk: ~np.isin(chunk, (0, 1, settings.ignore_index))):
        return False
    axes = [axis for axis in range(1, target.ndim) if target.shape[axis] == units]
    return all(any((chunk.sum(axis) != 1).any() for _, chunk in chunks(target)) for axis in axes)


def choose_table(site: Site, names: list[str] | None, head: NewHead | None) -> NewClassTable | None:
    """Return the table that makes the model give the labels that it is trained on, if it has another.

    Without a new head, a model that gives numbers goes on doing so. Texts are then only the names of those numbers.
    """
    old = site.table
    if old is None:
        return None
    if head:
        labels = names or positions(max(2, head.units))
    elif names and len(names) == len(old) and (are_whole_numbers(names) or not are_whole_numbers(old)):
        labels = names
    else:
        return None
    outputs = [name_of(found.output) for found in site.followers if found.table]
    return NewClassTable(outputs=outputs, labels=labels) if labels != old else None


def check_outputs(old: Network, new: Network, site: Site, classes: int, probe: Probe, inputs: Examples) -> None:
    """Refuse a new head with which another of the model's outputs would fail, or choose among other classes."""
    feeds = probe.batching.layout.feeds(inputs.first(probe.batching.own_rows or 1))
    scores = [name_of(found.scores) for found in site.followers if found.table]
    before = None
    with suppress(Refusal):  # an old runtime may not load what the compiler takes
        before = _results(old, [], feeds)
    if before is None:
        return
    try:
        after = _results(new, scores, feeds)
    except Refusal as refusal:
        raise cannot_grow(refusal.detail) from refusal
    for name, result in after.items():
        if name in scores and classes not in (result.shape[1:] or result.shape):
            raise cannot_grow(f"{name!r} would have the shape {list(result.shape)} for {classes} classes.")
        if name in before and np.size(before[name]) and not np.size(result):
            raise cannot_grow(f"Output {name!r} would be empty.")


def check_units(site: Site, head: NewHead, probe: Probe) -> None:
    """Refuse a new head whose classes do not all reach the output, as where that is one column of the scores."""
    shape = probe.forms[site.value].shape
    if shape is not None and head.units > 1 and head.units not in shape[1:]:
        raise cannot_grow(f"{site.output!r} would have the shape {list(shape)} for {head.units} classes.")


def cannot_grow(cause: str) -> Refusal:
    return _no_head(f"The nodes behind the last layer do not take another number of classes. {cause}")


def _results(network: Network, inner: list[str], feeds: Arrays) -> Arrays:
    """Run all outputs that need no other inputs than these."""
    graph = network.inference_model.graph
    outputs = [name_of(y) for y in graph.outputs if all(x.name in feeds for x in inputs_needed_for(graph, [y]))]
    return open_model(network.inference_model, [*outputs, *inner], CPU)(feeds)


def _units_of_rows(target: Array, old: OutputForm, old_units: int) -> int | None:
    """Return the size of the target's axis of classes, if it has one value for each."""
    if not (old.shape and target.ndim == len(old.shape) > 1):
        return None
    sizes = zip(target.shape[1:], old.shape[1:], strict=True)
    units = next((new for new, former in sizes if former == old_units and new != old_units), old_units)
    if target.ndim == 4:
        units = _channels_of_masks(target.shape[1:], old.shape[1:], old_units) or units
    return units if units > 1 else None


def _channels_of_masks(target: Shape, output: Shape, old_units: int) -> int | None:
    """A mask may have its channels at the other end than the output, and be larger by a stride."""
    planes = {0: slice(1, 3), 2: slice(0, 2)}  # by the axis of the channels
    pairs = [(own, axis) for own in planes if output[own] == old_units for axis in (own, 2 - own)]
    for fits in (operator.eq, is_strided):
        for own, axis in pairs:
            if fits(output[planes[own]], target[planes[axis]]):
                return target[axis]
    return None


def _no_head(detail: str) -> Refusal:
    return Refusal("no_head", detail, setting="replace_head")

"""Puts the classes that a table lists into the order of the model's outputs."""

from collections.abc import Sequence

from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.data import remedies
from onnxfit.data.dataset import Needs
from onnxfit.data.tables.names import folded


def output_sizes(needs: Needs) -> set[int]:
    """Return the numbers of classes that the model's outputs may have. A new head may have any."""
    if needs.new_head:
        return set()
    sizes = {size for port in needs.outputs for size in (port.shape or ())[1:] if isinstance(size, int)}
    return sizes or {1}


def in_models_order(own: Sequence[str], source: str, needs: Needs) -> tuple[list[str], list[Notice]]:
    """Return the config's or the model's classes, if these are among them, or else these."""
    known = needs.class_names
    if not known:
        detail = f"The model's outputs are taken to mean {listing(own)}, in that order."
        notice = Notice("class_order", f"{detail} For another, set `data.classes`.")
        return list(own), [] if needs.new_head else [notice]
    spellings = set(map(folded, known))
    if unknown := [name for name in own if folded(name) not in spellings]:
        detail = f"{source} has the labels {listing(unknown)}, which are not among the classes {listing(known)}."
        raise other_classes(detail, needs)
    return known, []


def other_classes(detail: str, needs: Needs) -> Refusal:
    may_replace = not (needs.as_deployed or needs.new_head or needs.config.classes or needs.like)
    if may_replace:
        detail += " Set `replace_head` to true for a last layer sized to the dataset."
    offers = [remedies.NEW_HEAD] if may_replace else []
    return Refusal("label_out_of_range", detail, remedies=offers, setting="data.classes")

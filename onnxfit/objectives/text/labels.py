"""Decides the classes of a text job, which output each label means, and the head that gives them."""

import json
from dataclasses import dataclass

from onnxfit.adapters.adapter import Adapted
from onnxfit.adapters.head import NewHead
from onnxfit.adapters.text_head import TextHead
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data.labels import are_numbers, has_numerals, in_order
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.data.tables.names import folded
from onnxfit.model.classes import CLASS_NAMES_KEY, are_positions, model_class_names, positions
from onnxfit.objectives.text.binding import Part, Tokenised


@dataclass(frozen=True)
class Classes:
    names: list[str]
    indices: list[list[int]]
    """For each part of the data, the class of each of its labels."""
    notices: list[Notice]


def choose_classes(tokenised: Tokenised, count: int) -> Classes:
    """`count` is how many classes the model's own head tells apart."""
    config = tokenised.request.spec.config
    labels = [_named_labels(tokenised, part) for part in tokenised.parts]
    ignored = str(tokenised.job.loss.ignore_index)
    found = list(dict.fromkeys(label for part in labels for label in part if label != ignored))
    own = tokenised.parts[0].class_names.get(tokenised.encoder.target_columns[0])
    known = None if config.replace_head else known_classes(tokenised, count)

    notices: list[Notice] = []
    if config.data.classes:
        names = [str(name) for name in config.data.classes]
        if len(names) != count and not config.replace_head:
            detail = f"`data.classes` lists {len(names)} classes, but the model tells {count} apart."
            raise Refusal("invalid_config", detail, remedies=[NEW_HEAD], setting="data.classes")
    elif known:
        names = known
    elif are_numbers(found) and not config.replace_head:
        names = positions(count)
    else:
        names, notices = (own, []) if own else _merged_spellings(found)
        _check_count(tokenised, names, count)
        if not config.replace_head:
            detail = f"The model's outputs are taken to mean {listing(names)}, in that order."
            notices.append(Notice("class_order", f"{detail} For another, set `data.classes`."))

    index_of = {folded(name): index for index, name in enumerate(names)} | {name: i for i, name in enumerate(names)}
    if are_numbers(found) and not has_numerals(names):
        index_of = {str(index): index for index in range(len(names))}
        detail = f"The labels are numbers, and are read as positions from 0 in {listing(names, 12)}."
        if not config.data.classes:
            notices.append(Notice("labels_are_positions", f"{detail} If they mean others, save them as names."))
    indices = [_indices(tokenised, *pair, index_of, names) for pair in zip(tokenised.parts, labels, strict=True)]
    return Classes(names, indices, notices)


def known_classes(tokenised: Tokenised, count: int) -> list[str] | None:
    names = model_class_names(tokenised.job.model.network.model)
    return names if names and len(names) == count and not are_positions(names) else None


def class_metadata(names: list[str] | None) -> dict[str, str]:
    return {CLASS_NAMES_KEY: json.dumps(names, ensure_ascii=False)} if names else {}


def with_new_head(tokenised: Tokenised, units: int, by_token: bool) -> tuple[Adapted, str, Notice]:
    """Return the model with a new last layer, and that layer's output."""
    request, model = tokenised.request, tokenised.job.model
    seed = request.spec.config.seed
    if model.gives in ("scores", "tags"):
        adapted = request.adapted.then(NewHead(output=model.output, units=units, seed=seed))
        detail = f"Output {model.output!r} has a new last layer of {units} units."
        return adapted, model.output, Notice("head_replaced", detail)

    pools = model.is_by_token and not by_token
    if pools and not model.ports.has_mask:
        detail = "A new head reads the mean over a text's tokens, and the model has no attention mask to tell them by."
        raise Refusal("no_head", detail, setting="replace_head", upload="model")
    mask = model.ports.mask if pools else None
    head = TextHead.on(model.network, model.output, model.units, by_token, mask, units, seed)
    reads = f"the mean of {model.output!r}" if pools else repr(model.output)
    detail = f"The new output {head.output!r} is a dense layer of {units} units on {reads}."
    return request.adapted.then(head), head.output, Notice("head_replaced", detail)


def _named_labels(tokenised: Tokenised, part: Part) -> list[str]:
    """A Parquet file may name its numbers."""
    own = part.class_names.get(tokenised.encoder.target_columns[0], [])
    by_number = {str(index): name for index, name in enumerate(own)}
    return [by_number.get(label, label) for label in part.encoded.facts.labels]


def _merged_spellings(found: list[str]) -> tuple[list[str], list[Notice]]:
    first: dict[str, str] = {}
    for label in found:
        first.setdefault(folded(label), label)
    names = in_order(first.values())
    if strays := [label for label in found if label not in names]:
        detail = f"The labels {listing(strays)} are taken for other spellings of a class."
        return names, [Notice("labels_merged", f"{detail} To keep them apart, list every class in `data.classes`.")]
    return names, []


def _check_count(tokenised: Tokenised, names: list[str], count: int) -> None:
    column = tokenised.encoder.target_columns[0]
    if len(names) < 2:
        detail = f"{column!r} has only the label {listing(names)}. List all classes in `data.classes`."
        raise Refusal("label_out_of_range", detail, setting="data.classes", upload="dataset")
    if len(names) != count and not tokenised.request.spec.config.replace_head:
        detail = f"{column!r} has {len(names):,} labels ({listing(names)}), and the model {count} unnamed classes."
        cure = "Name those in `data.classes`, or replace the head."
        raise Refusal("label_out_of_range", f"{detail} {cure}", remedies=_new_head(tokenised), upload="dataset")


def _indices(
    tokenised: Tokenised, part: Part, labels: list[str], index_of: dict[str, int], names: list[str]
) -> list[int]:
    ignored = tokenised.job.loss.ignore_index
    indices = []
    for label, place in zip(labels, part.encoded.facts.labels.values(), strict=True):
        index = ignored if label == str(ignored) else index_of.get(label, index_of.get(folded(label)))
        if index is None:
            column = tokenised.encoder.target_columns[0]
            where = f"{place} of the validation data" if part.source.upload == "validation" else place
            detail = f"In {where}, {column!r} has the label {label!r}, which is not among the classes {listing(names)}."
            remedies = _new_head(tokenised)
            if are_numbers(labels) and len(labels) == len(names):
                remedy = Remedy.setting("The labels name the outputs, in their order", "data.classes", in_order(labels))
                remedies.insert(0, remedy)
            elif len(labels) <= len(names):
                detail += " If the labels are other names for those, list one for each in `data.classes`."
            raise Refusal("label_out_of_range", detail, remedies=remedies, upload=part.source.upload)
        indices.append(index)
    return indices


def _new_head(tokenised: Tokenised) -> list[Remedy]:
    return [NEW_HEAD] if tokenised.request.trains and not tokenised.request.spec.config.replace_head else []

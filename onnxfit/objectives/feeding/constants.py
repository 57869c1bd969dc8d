"""Finds the inputs that are the same in every row, and their values.

A value comes from `data.constants`, from the dataset, or from what the input is: an absent state is zero, and an absent
cache is empty.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Refusal, Remedy, listing
from onnxfit.core.ports import Port
from onnxfit.core.rows import Constant
from onnxfit.data.examples import chunks, first_offender
from onnxfit.data.survey import Survey
from onnxfit.model.edit import final_uses, name_of, stored_input
from onnxfit.model.states import CACHE_SWITCH, growing_axis, is_cache, is_state

Kind = Literal["given", "zero", "empty", "false", "ones", "positions"]

_BESIDE_CACHES: dict[str, Kind] = {
    CACHE_SWITCH: "false",
    "attention_mask": "ones",
    "position_ids": "positions",
    "cache_position": "positions",
}
_MOST_VALUES = 1 << 20
"""Of a constant, which is stored with the job."""


@dataclass(frozen=True)
class Unfed:
    """An input that no column feeds."""

    value: ir.Value
    kind: Kind
    given: Array | None = None
    sources: Sequence[str] = ()
    """The dataset's arrays or columns that it was read from, or that are as empty as it is."""

    @property
    def port(self) -> Port:
        return Port.of(self.value)

    def constant(self, axis: int | None, sizes: Mapping[str, int], tokens: int | None) -> Constant:
        """`sizes` are those of the fed inputs' named axes, and `tokens` is the length of the first one's rows."""
        port = self.port
        dtype = port.dtype.numpy() if port.dtype else np.dtype(np.float32)
        shape = self._shape(axis, sizes, tokens)
        if self.given is None:
            filled = np.arange(shape[-1]) if self.kind == "positions" else np.array(self.kind == "ones")
            return Constant.of(filled.astype(dtype), shape, axis)
        value = self.given.reshape(()) if self.given.size == 1 else self.given
        fits = value.ndim <= len(shape) and value.shape == shape[len(shape) - value.ndim :]
        with np.errstate(all="ignore"):
            typed = value.astype(dtype)
        if not fits or not np.allclose(typed, value, rtol=1e-2 if dtype.kind == "f" else 0, atol=1e-6):
            subject = f"Array {self.sources[0]!r}" if self.sources else "`data.constants`"
            detail = f"{subject} does not fit input {port.name!r}, which takes {dtype.name} {list(shape)} for a row."
            raise Refusal("invalid_value", detail, setting="data.constants")
        return Constant.of(typed, shape, axis)

    def _shape(self, batch_axis: int | None, sizes: Mapping[str, int], tokens: int | None) -> Shape:
        port = self.port
        given = () if self.given is None else self.given.shape
        dims = {axis: dim for axis, dim in enumerate(given if port.shape is None else port.shape) if axis != batch_axis}
        known = {axis: dim if isinstance(dim, int) else sizes.get(dim or "") for axis, dim in dims.items()}
        if self.kind == "empty":
            free = [axis for axis, dim in dims.items() if not isinstance(dim, int)]
            growing = [axis for axis in free if len(free) == 1 or axis == growing_axis(self.value)]
            known |= dict.fromkeys(growing, 0)
        elif self.kind in ("ones", "positions") and dims:
            known[max(dims)] = known[max(dims)] or tokens
        known |= {axis: size for axis, size in zip(reversed(dims), reversed(given), strict=False) if not known[axis]}
        if None in known.values():
            detail = f"The dataset has no array for input {port.name!r}, and {port.describe()} leaves its size open."
            raise Refusal("missing_input", f"{detail} Name an array {port.name!r}.", upload="dataset")
        return tuple(size or 0 for size in known.values())


def find_unfed(inputs: Sequence[ir.Value], survey: Survey) -> dict[str, Unfed]:
    """A model's last input is never among them, unless the config says so."""
    names = [name_of(value) for value in inputs]
    configured = survey.config.constants
    if unknown := [name for name in configured if name not in names]:
        detail = f"`data.constants` names {listing(unknown)}, but the model's inputs are {listing(names)}."
        raise Refusal("invalid_config", detail, setting="data.constants")
    ports = [Port.of(value) for value in inputs if value.name in configured]
    if not_numeric := [port.name for port in ports if port.dtype is None or port.takes_text]:
        detail = f"`data.constants` names {listing(not_numeric)}, but only a tensor of numbers can be a constant."
        raise Refusal("invalid_config", detail, setting="data.constants")
    unfed = {name: Unfed(inputs[names.index(name)], "given", np.array(value)) for name, value in configured.items()}
    if len(unfed) == len(inputs) > 0:
        detail = "`data.constants` names all of the model's inputs, so the dataset would feed none."
        raise Refusal("invalid_config", detail, setting="data.constants")

    def add(found: dict[str, Unfed]) -> None:
        if len(found | unfed) < len(inputs):
            unfed.update(found | unfed)

    rest = [value for value in inputs if value.name not in unfed]
    if len(rest) > 1:
        add(_absent_states(rest, survey))
        if any(item.kind == "empty" for item in unfed.values()):
            add(_beside_caches(rest, survey))
        for value in reversed(rest):
            others = [other for other in rest if other is not value and other.name not in unfed]
            if others and value.name not in unfed and (item := _from_dataset(value, others, survey)):
                add({name_of(value): item})
    return unfed


def _absent_states(inputs: Sequence[ir.Value], survey: Survey) -> dict[str, Unfed]:
    absent = {}
    for value in inputs:
        kind: Kind | None = "empty" if is_cache(value) else "zero" if is_state(value) else None
        if kind and not any(array.size for array in survey.values_of(Port.of(value))):
            absent[name_of(value)] = Unfed(value, kind, sources=[key for key, _ in survey.named(name_of(value))])
    if not absent:
        return {}

    # An array that is left over, and could be a state, is more likely misnamed than meant to be ignored.
    unnamed = [value for value in inputs if value.name not in absent and not survey.named(name_of(value))]
    spare = survey.others([name_of(value) for value in inputs])
    if len(unnamed) == 1 and (lead := survey.array_for(name_of(unnamed[0]), alone=True)) is not None:
        spare = {key: array for key, array in spare.items() if array.shape[1:] != lead.shape[1:]}
    for name, item in absent.items():
        sizes = [dim for dim in item.port.shape or () if isinstance(dim, int) and dim > 1]
        alike = [key for key, array in spare.items() if sizes and [x for x in array.shape[1:] if x > 1] == sizes]
        if alike and item.kind == "zero":
            detail = f"The dataset has no array for the state {name!r}, and {listing(alike)} of its shape."
            zeros = {other: 0 for other in absent if absent[other].kind == "zero"}
            remedies = [Remedy.setting("Start the states at zero", "data.constants", zeros)]
            advice = f"Name an array {name!r}, or set `data.constants` to start at zero."
            raise Refusal("missing_input", f"{detail} {advice}", remedies=remedies, setting="data.constants")
    return absent


def _beside_caches(inputs: Sequence[ir.Value], survey: Survey) -> dict[str, Unfed]:
    """Return what a decoder's first call takes. Where rows are padded in front, the positions are the user's to say."""
    given = {name_of(x): survey.values_of(Port.of(x)) for x in inputs if x.name in _BESIDE_CACHES}
    masks = [mask for mask in given.get("attention_mask", ()) if mask.ndim == 2 and mask.dtype.kind in "biuf"]
    has_gaps = any((chunk[:, 1:] > chunk[:, :-1]).any() for mask in masks for _, chunk in chunks(mask))
    found = {}
    for value in inputs:
        name = name_of(value)
        kind = _BESIDE_CACHES.get(name)
        is_plain = value.shape is not None and 0 < len(value.shape) <= 2
        if kind and is_plain and not given[name] and not (name == "position_ids" and has_gaps):
            found[name] = Unfed(value, kind)
    return found


def _from_dataset(value: ir.Value, others: Sequence[ir.Value], survey: Survey) -> Unfed | None:
    """Return the input's one value, if the dataset has it without rows, or in every row for a scalar."""
    port = Port.of(value)
    if (
        port.dtype is None
        or port.takes_text
        or port.shape is None
        or not all(isinstance(dim, int) for dim in port.shape)
    ):
        return None
    size = math.prod(map(int, filter(None, port.shape)))
    is_scalar = port.shape == () or (size == 1 and _chooses_branch(value))
    named = survey.named(port.name)
    arrays = survey.values_of(port) if named or is_scalar else []
    if not arrays and is_scalar:
        raise _missing_scalar(value)
    if not arrays or any(array.dtype.kind not in "biuf" or not array.size for array in arrays):
        return None

    if is_scalar or (size == 1 and all(array.size == 1 for array in arrays)):
        first = np.array(arrays[0].flat[0])
        is_constant = not any(first_offender(np.atleast_1d(array), lambda chunk: chunk != first) for array in arrays)
    else:  # such as a mask of attention that all rows share
        first = arrays[0]
        rows = survey.array_for(name_of(others[0]), alone=len(others) == 1)
        is_whole = first.shape == port.shape and size <= _MOST_VALUES
        is_one_batch = port.shape[:1] == (Port.of(others[0]).shape or ())[:1] and len(set(port.shape[-2:])) > 1
        lacks_rows = rows is not None and rows.shape[:1] != first.shape[:1]
        is_constant = is_whole and not is_one_batch and lacks_rows and all(np.array_equal(x, first) for x in arrays)
    return Unfed(value, "given", np.array(first), [key for key, _ in named] or [port.name]) if is_constant else None


def _chooses_branch(value: ir.Value) -> bool:
    steps = ("Not", "Equal", "Less", "Greater", "Squeeze", "Gather", "Reshape")
    return any(
        node.op_type == "If" or (node.op_type in steps and _chooses_branch(node.outputs[0]))
        for node, _ in final_uses(value)
    )


def _missing_scalar(value: ir.Value) -> Refusal:
    """The values that the model compares the input with are offered."""
    name = name_of(value)
    compared = [stored_input(node, 1 - index) for node, index in final_uses(value) if node.op_type == "Equal"]
    choices = [array.item() for array in compared if array is not None and array.size == 1]
    if value.dtype == ir.DataType.BOOL:
        choices = [False, True]
    remedies = [Remedy(f"Use {choice}", {"data": {"constants": {name: choice}}}) for choice in dict.fromkeys(choices)]
    detail = f'The dataset has no value for the scalar input {name!r}. Set `data.constants` to {{"{name}": VALUE}}.'
    return Refusal("missing_input", detail, remedies=remedies, setting="data.constants")

"""Which of a text model's inputs takes what, and how each is made from a row's tokens."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir
from pydantic import JsonValue

from onnxfit.core.arrays import Arrays
from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal, listing
from onnxfit.core.ports import Port
from onnxfit.core.rows import RowLayout
from onnxfit.data.examples import Column
from onnxfit.data.sequences import Ragged
from onnxfit.model.edit import name_of
from onnxfit.model.flow import data_inputs
from onnxfit.model.states import CACHE_SWITCH, is_cache
from onnxfit.objectives.feeding.constants import Kind, Unfed
from onnxfit.objectives.lookups import table_sizes

IDS = "input_ids"
CACHE_POSITION = "cache_position"
_OWN_MASK = "onnxfit/mask"
"""The mask's column where the model takes none."""
_ROLES = {"mask": "mask", "types": "type|segment", "positions": "position"}
_MOST_TYPES = 16


class TokenPorts(Decided):
    ids: str
    mask: str = _OWN_MASK
    types: str | None = None
    positions: str | None = None
    dtypes: dict[str, str]
    """Of each input that is made from the tokens."""
    pad_id: int

    @classmethod
    def find(cls, model: ir.Model, ids: ir.Value, needed: Sequence[ir.Value], pad_id: int) -> "TokenPorts":
        """`needed` are the inputs that are no constants."""
        others = [value for value in needed if value is not ids]
        sizes = table_sizes(model)
        roles = {"ids": name_of(ids)}
        for value in others:
            role = next((role for role, words in _ROLES.items() if re.search(words, name_of(value), re.I)), None)
            if role is None and _takes_tokens(value):  # an exporter's own names say nothing, but the tables do
                size = sizes.get(name_of(value))
                role = "mask" if size is None else "types" if size <= _MOST_TYPES else None
            if role is None or role in roles or len(Port.of(value).shape or "NT") != 2:
                port = Port.of(value)
                detail = f"The model's input {port.name!r} {port.describe()} is nothing that a text gives."
                cure = "If it is the same for every row, set it in `data.constants`."
                raise Refusal("missing_input", f"{detail} {cure}", setting="data.constants", upload="model")
            roles[role] = name_of(value)
        dtypes = {name_of(value): _fed_type(value) for value in (ids, *others)}
        return cls(**roles, dtypes=dtypes, pad_id=pad_id)

    @property
    def has_mask(self) -> bool:
        return self.mask != _OWN_MASK

    def columns(self, tokens: Ragged, types: Ragged | None, width: int) -> dict[str, Column]:
        """Return the model's inputs, and a mask even if it takes none."""
        ids = tokens.column(self.ids, width, self.pad_id, self.dtypes[self.ids])
        makers = {
            self.mask: lambda rows: tokens.mask(rows, width),
            self.types: lambda rows: types.padded(rows, width, 0) if types else np.zeros((len(rows), width)),
            self.positions: lambda rows: np.tile(np.arange(width), (len(rows), 1)),
        }
        return {self.ids: ids} | {
            name: Column(name, ids.array, np.dtype(self.dtypes.get(name, "int64")), (width,), make)
            for name, make in makers.items()
            if name is not None
        }

    def feeds(self, rows: Sequence[Sequence[int]], width: int) -> Arrays:
        tokens = Ragged(np.concatenate(rows), np.cumsum([0, *map(len, rows)]))
        columns = self.columns(tokens, None, width)
        return {name: columns[name].take(np.arange(len(rows))) for name in self.dtypes}


def find_ids(model: ir.Model) -> ir.Value | None:
    """Return the input that takes the tokens: by its name, or as the one with the largest table."""
    candidates = {name_of(value): value for value in data_inputs(model.graph) if _takes_tokens(value)}
    if IDS in candidates or len(candidates) == 1:
        return candidates.get(IDS) or next(iter(candidates.values()))
    sizes = {name: size for name, size in table_sizes(model).items() if name in candidates}
    return candidates[max(sizes, key=sizes.__getitem__)] if sizes else None


def find_constants(model: ir.Model, needed: Sequence[ir.Value], given: Mapping[str, JsonValue]) -> list[Unfed]:
    """Return the inputs that are the same in every row, such as the empty caches of a first call."""
    names = list(map(name_of, data_inputs(model.graph)))
    if unknown := [name for name in given if name not in names]:
        detail = f"`data.constants` names {listing(unknown)}, but the model's inputs are {listing(names)}."
        raise Refusal("invalid_config", detail, setting="data.constants")
    kinds: dict[str, Kind] = {CACHE_SWITCH: "false", CACHE_POSITION: "positions"}
    found = []
    for value in needed:
        name = name_of(value)
        if name in given:
            found.append(Unfed(value, "given", np.array(given[name])))
        elif name in kinds or is_cache(value):
            found.append(Unfed(value, kinds.get(name, "empty")))
    return found


def layout_of(constants: Sequence[Unfed], ids: Port, length: int) -> RowLayout:
    batch = ids.shape[0] if ids.shape else None

    def batch_axis(item: Unfed) -> int | None:
        dims = item.port.shape or ()
        if batch is not None and batch in dims and item.kind in ("empty", "given"):
            return dims.index(batch)
        return 0 if item.kind == "empty" else None

    return RowLayout(constants={item.port.name: item.constant(batch_axis(item), {}, length) for item in constants})


def _takes_tokens(value: ir.Value) -> bool:
    port = Port.of(value)
    return port.dtype is not None and port.dtype.is_integer() and len(port.shape or "NT") == 2


def _fed_type(value: ir.Value) -> str:
    dtype = Port.of(value).dtype
    return "float32" if dtype is None or dtype.is_floating_point() else dtype.numpy().name

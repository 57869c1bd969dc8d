"""How each of a model's inputs is fed: from the dataset along which axis, or with a constant."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxfit.compiler.independence import PROBE_ROWS, find_place, probe_batches
from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.core.ports import InputSpec, Port
from onnxfit.core.rows import Place, RowLayout
from onnxfit.data.survey import Survey
from onnxfit.model.batch_axes import arrival_of, named_axis
from onnxfit.model.edit import name_of
from onnxfit.model.flow import data_inputs, inputs_needed_for
from onnxfit.model.inference import open_model
from onnxfit.model.states import growing_axis
from onnxfit.objectives.feeding.axes import Axis, Fed, Reading, choose_axes
from onnxfit.objectives.feeding.constants import Unfed, find_unfed
from onnxfit.runtime.sessions import CPU

_FILLED_WITH = {"zero": "zeros", "empty": "empty caches", "false": "false", "ones": "ones", "positions": "0, 1, 2, …"}


@dataclass(frozen=True)
class Feeding:
    fed: dict[str, Fed]
    unfed: dict[str, Unfed]
    axes: Reading
    configured: Mapping[str, Axis]
    """The config's `batch_axes`."""
    is_guessed: bool = False
    """The model runs with several axes for its rows, and no output tells which is meant, as with a loss."""

    @classmethod
    def decide(cls, model: ir.Model, survey: Survey) -> "Feeding":
        _check_batch_axes(model, survey.config.batch_axes)
        needed = inputs_needed_for(model.graph, list(model.graph.outputs))
        unread = [value for value in data_inputs(model.graph) if value not in needed]
        unfed = find_unfed([*needed, *(value for value in unread if value.name in survey.config.constants)], survey)
        values = [value for value in needed if value.name not in unfed]
        fed = {name_of(value): Fed(model, value, survey, alone=len(values) == 1) for value in values}
        draft = cls(fed, unfed, {}, survey.config.batch_axes)

        outputs = [name_of(value) for value in model.graph.outputs if Port.of(value).dtype is not None]
        opened = cache(lambda: open_model(model, outputs, CPU))

        def keeps_apart(reading: Reading) -> float:
            return replace(draft, axes=reading)._share_kept_apart(opened)

        axes, is_guessed = choose_axes(list(fed.values()), keeps_apart)
        return replace(draft, axes=axes, is_guessed=is_guessed)

    @property
    def inputs(self) -> list[InputSpec]:
        """Those that the dataset must have, with their rows first."""
        return [item.spec(self.axes[name]) for name, item in self.fed.items()]

    @property
    def spent_arrays(self) -> list[str]:
        """The dataset's arrays or columns that have become constants."""
        return [source for item in self.unfed.values() for source in item.sources]

    def output(self, port: Port) -> Port:
        """Return the output with its rows first, as far as its declaration tells. Only a probe settles that."""
        if port.shape is None:
            return port
        if port.name in self.configured:
            return port.with_rows_first(self.configured[port.name])
        if self.axes and set(self.axes.values()) == {None}:
            return port.with_rows_first(None)
        return port.with_rows_first(next((i for i, dim in enumerate(port.shape) if dim in self._batch_names), 0))

    def layout(self, row_shapes: Mapping[str, Shape]) -> RowLayout:
        """`row_shapes` are those of the columns, which settle the constants' free axes."""
        sizes: dict[str, int] = {}
        shapes = {name: row_shapes[name] for name in self.fed if name in row_shapes}
        for name, shape in shapes.items():
            dims = self.fed[name].port.with_rows_first(self.axes[name]).shape or ()
            sizes |= {dim: size for dim, size in zip(dims[1:], shape, strict=False) if isinstance(dim, str)}
        tokens = next((shape[0] for shape in shapes.values() if shape), None)
        constants = {name: item.constant(self._axis_of(item), sizes, tokens) for name, item in self.unfed.items()}
        return RowLayout(constants=constants).with_places({name: Place(self.axes[name]) for name in shapes})

    def notices(self) -> list[Notice]:
        filled = {word: [n for n, item in self.unfed.items() if item.kind == k] for k, word in _FILLED_WITH.items()}
        parts = [f"{word} for {listing(names, 4)}" for word, names in filled.items() if names]
        detail = f"The dataset lacks some inputs, so the model gets {'; '.join(parts)}."
        notices = [Notice("inputs_filled", detail)] if parts else []
        if self.is_guessed:
            detail = f"Nothing shows where the model has its rows, so `data.batch_axes` is {json.dumps(self.axes)}."
            notices.append(Notice("batch_axis_guessed", f"{detail} For a model that takes time first, set it."))
        return notices

    @property
    def _batch_dims(self) -> list[int | str | None]:
        return [item.dim(self.axes[name]) for name, item in self.fed.items()]

    @property
    def _batch_names(self) -> set[str]:
        return {dim for dim in self._batch_dims if isinstance(dim, str)}

    def _axis_of(self, item: Unfed) -> Axis:
        """Return a constant's batch axis. The fed inputs show what the batch is called, or how large it is."""
        port = item.port
        if port.name in self.configured:
            return self.configured[port.name]
        dims = dict(enumerate(port.shape or ()))
        is_whole = item.given is not None and item.given.size > 1 and item.given.ndim == len(dims)
        if is_whole or set(self.axes.values()) == {None} or port.name == "cache_position":
            return None
        if arrival := arrival_of(item.value):
            return arrival.batch_axis
        free = [axis for axis, dim in dims.items() if not isinstance(dim, int) and axis != growing_axis(item.value)]
        same = [axis for axis, dim in dims.items() if dim is not None and dim in self._batch_dims]
        if same and item.kind == "zero" and len(dims) == 3:
            return 1 if 1 in same else same[0]  # [layers, N, H]
        if same and (item.kind not in ("given", "false") or same[0] in free):
            return same[0]
        if (named := named_axis(port)) is not None:
            return named
        others = {dim for fed in self.fed.values() for dim in fed.port.shape or () if dim is not None}
        return next((axis for axis in free if dims[axis] not in others), None)

    def _share_kept_apart(self, opened: Callable[[], Callable[[Arrays], dict[str, Any]]]) -> float:
        """Run the model with these axes. An input without one gets the same value throughout."""
        batched = [name for name, axis in self.axes.items() if axis is not None]
        rows = next((dim for dim in self._batch_dims if isinstance(dim, int)), PROBE_ROWS) if batched else 1

        def sample(count: int) -> Arrays:
            return {name: self.fed[name].sample(self.axes[name], count) for name in batched or self.fed}

        with suppress(Refusal):
            shared = {name: item.sample(None, 1) for name, item in self.fed.items() if self.axes[name] is None}
            batches = [batch | shared for batch in probe_batches(sample, rows)]
            layout = self.layout({name: array.shape[1:] for name, array in batches[0].items()})
            results = [opened()(layout.feeds(batch)) for batch in batches]
            outputs = [[np.asarray(x[name]) for x in results] for name in results[0]]
            kept_apart = [seen for seen in outputs if not any(map(_has_nan, seen)) and find_place(seen, rows)]
            return len(kept_apart) / max(1, len(outputs))
        return -1


def _has_nan(array: Array) -> bool:
    """Such an output proves nothing. A mask that is read along the wrong axis gives one."""
    return array.dtype.kind == "f" and bool(np.isnan(array).any())


def _check_batch_axes(model: ir.Model, batch_axes: Mapping[str, Axis]) -> None:
    ports = {port.name: port for port in map(Port.of, (*data_inputs(model.graph), *model.graph.outputs))}
    for name, axis in batch_axes.items():
        if name not in ports:
            detail = f"`data.batch_axes` names {name!r}, but the model's inputs and outputs are {listing(ports)}."
            raise Refusal("invalid_config", detail, setting="data.batch_axes")
        shape = ports[name].shape
        if axis is not None and shape is not None and axis >= len(shape):
            detail = f"`data.batch_axes` gives {name!r} the axis {axis}, but it has the shape {ports[name].describe()}."
            raise Refusal("invalid_config", detail, setting="data.batch_axes")

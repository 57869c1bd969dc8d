"""Finds the batch axis of each input that the dataset feeds.

The config decides first. Of the axes that the dataset's shapes allow, the graph's names and operators choose. Where
they leave several, the model is run on each reading, until one keeps its rows apart.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.core.ports import InputSpec, Port
from onnxfit.data.binding import View
from onnxfit.data.layout import arrange
from onnxfit.data.survey import Survey
from onnxfit.model.batch_axes import Arrival, arrival_of, is_called_batch, named_axis
from onnxfit.model.inputs import read_input

Axis = int | None
Reading = dict[str, Axis]
"""A batch axis for each fed input."""

_MOST_READINGS = 8
_FREE_LENGTH = 5


@dataclass(frozen=True)
class Fed:
    """An input that the dataset feeds."""

    model: ir.Model
    value: ir.Value
    survey: Survey
    alone: bool

    @cached_property
    def port(self) -> Port:
        return Port.of(self.value)

    @cached_property
    def arrival(self) -> Arrival | None:
        return arrival_of(self.value)

    @cached_property
    def array(self) -> Array | None:
        array = self.survey.array_for(self.port.name, self.alone)
        return array if array is not None and array.ndim and array.size and array.dtype.kind in "biuf" else None

    def spec(self, axis: Axis) -> InputSpec:
        return read_input(self.model, self.value, axis)

    def dim(self, axis: Axis) -> int | str | None:
        return self.port.shape[axis] if self.port.shape and axis is not None else None

    @cached_property
    def options(self) -> list[Axis]:
        """The axes that may be the batch, the likeliest first."""
        port = self.port
        if port.name in self.survey.config.batch_axes:
            return [self.survey.config.batch_axes[port.name]]
        if not port.shape:
            return [0 if port.shape is None else None]
        named = named_axis(port)
        reached = [self.arrival.batch_axis] if self.arrival else []
        if is_called_batch(self.dim(named)) and reached in ([], [named]):
            return [named]
        likely = list(dict.fromkeys([*reached, *([] if named is None else [named])]))
        fitting = [axis for axis in dict.fromkeys([*likely, *self._plausible()]) if self.fits(axis)]
        if reached and reached[0] in fitting:
            return [reached[0]]
        if named is not None and reached == [named]:  # a misshapen dataset may fit another axis by chance
            return [None if None in fitting else named]
        is_first_possible = 0 in fitting and (self.array is not None or port.fixed_size(0) in (None, 1))
        if is_first_possible:  # an axis of length 1 would pass any probe
            fitting = [axis for axis in fitting if axis in (0, named) or (axis and self.dim(axis) != 1)]
        return fitting or [next((axis for axis in likely if axis is not None), 0)]

    def fits(self, axis: Axis) -> bool:
        """Tell whether the dataset may be read for this axis. Only arrays show their shape in advance."""
        rank = len(self.port.shape or ())
        if self.array is None:
            if self.survey.has_arrays:
                return axis is not None
            is_picture = not self.survey.is_table
            return axis is not None or rank == 1 or (is_picture and rank == 3)
        if axis is None and self.array.ndim != rank + 1:
            return False
        try:
            self._view(axis, self.array)
        except Refusal as refusal:
            return refusal.code == "ambiguous_layout"
        return True

    def sample(self, axis: Axis, rows: int) -> Array:
        """Return rows from the dataset if it has them as the model takes them, and else made-up ones."""
        if self.array is not None and not self.survey.config.size:
            view = self._view(axis, self.array)
            chosen = np.linspace(0, len(self.array), rows, endpoint=False).astype(int)
            return view.of(self.array[chosen]).reshape(rows, *view.row_shape)
        dims = self.spec(axis).shape or ()
        shape = [rows, *(dim if isinstance(dim, int) else _FREE_LENGTH for dim in dims[1:])]
        noise = np.random.default_rng(0).random(shape)
        return noise if self.port.dtype and self.port.dtype.is_floating_point() else noise.round()

    def _view(self, axis: Axis, array: Array) -> View:
        config = self.survey.config
        return arrange(self.spec(axis), "", array, config.layout, any_size=config.size is not None).view

    def _plausible(self) -> list[Axis]:
        """A fixed last axis of floats holds features. Images have their batch first, if they have one."""
        shape = self.port.shape or ()
        holds_floats = self.port.dtype is not None and self.port.dtype.is_floating_point()
        last = len(shape) - 1 if holds_floats and isinstance(shape[-1], int) and shape[-1] > 1 else len(shape)
        if not (self.survey.has_arrays or self.survey.is_table):
            last = 1
        return [0, *range(1, last), None]


def choose_axes(inputs: Sequence[Fed], keeps_apart: Callable[[Reading], float]) -> tuple[Reading, bool]:
    """Return the axes, and whether they are a mere guess.

    `keeps_apart` runs the model, and gives the share of its outputs that keep rows apart; -1 if it does not run.
    """
    names = [item.port.name for item in inputs]
    readings = [dict(zip(names, axes, strict=True)) for axes in _combinations(inputs)]
    shares = []
    for reading in readings:
        shares.append(keeps_apart(reading) if len(readings) > 1 else 1)
        if shares[-1] == 1:
            break
    best = readings[shares.index(max(shares))]
    _check_against_names(inputs, best)
    is_named = any(named_axis(item.port) is not None for item in inputs)
    return best, max(shares) == 0 and shares.count(0) > 1 and not is_named


def _combinations(inputs: Sequence[Fed]) -> list[list[Axis]]:
    """Return the axes that go together. The inputs with the fewest options are settled first."""
    order = sorted(range(len(inputs)), key=lambda index: len(inputs[index].options))
    partial: list[dict[int, Axis]] = [{}]
    for index in order:
        item = inputs[index]
        longer = [chosen | {index: axis} for chosen, axis in itertools.product(partial, item.options)]
        agreeing = [x for x in longer if all(_agree(item, x[index], inputs[other], x[other]) for other in x)]
        alike = [x for x in agreeing if _are_alike(inputs, x)]
        partial = (alike or agreeing or longer[:1])[:_MOST_READINGS]
    return [[chosen[index] for index in range(len(inputs))] for chosen in partial]


def _are_alike(inputs: Sequence[Fed], chosen: Mapping[int, Axis]) -> bool:
    """A batch is seldom free in one input and fixed in another."""
    dims = [inputs[index].dim(axis) for index, axis in chosen.items() if axis is not None]
    return len({isinstance(dim, int) for dim in dims}) <= 1


def _agree(first: Fed, first_axis: Axis, second: Fed, second_axis: Axis) -> bool:
    """Fixed batches are equal, and a batch axis's name stands for the batch in every input."""
    a, b = first.dim(first_axis), second.dim(second_axis)
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    elsewhere = [(a, second.port.shape), (b, first.port.shape)]
    return a == b or not any(isinstance(dim, str) and dim in (shape or ()) for dim, shape in elsewhere)


def _check_against_names(inputs: Sequence[Fed], reading: Mapping[str, Axis]) -> None:
    """A name that contradicts the graph is a slip in the export or one in the model, and only the user knows which."""
    named = {item.port.name: named_axis(item.port) for item in inputs}
    doubtful = [
        item
        for item in inputs
        if item.port.name not in item.survey.config.batch_axes
        and named[item.port.name] not in (None, reading[item.port.name])
        and reading[item.port.name] is not None
        and item.fits(named[item.port.name])
        and not (item.arrival and item.arrival.is_state)
    ]
    if not doubtful:
        return
    port = doubtful[0].port
    by_graph = {item.port.name: reading[item.port.name] for item in doubtful}
    by_name = {name: named[name] for name in by_graph}
    detail = (
        f"Input {port.name!r} {port.describe()} names axis {by_name[port.name]} as its batch, but the model mixes "
        f"values along that axis, and keeps them apart along axis {by_graph[port.name]}. A PyTorch layer without "
        "`batch_first=True` does that. Set `data.batch_axes` to the axis that holds the rows when you run the model."
    )
    remedies = [Remedy.setting(f"The rows lie on axis {by_graph[port.name]}", "data.batch_axes", by_graph)]
    if not isinstance(doubtful[0].dim(by_name[port.name]), int):
        remedies.append(Remedy.setting("Run one row at a time", "data.batch_axes", by_name))
    raise Refusal("ambiguous_batch_axis", detail, remedies=remedies, setting="data.batch_axes")

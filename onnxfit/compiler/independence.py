"""Finds where a model's outputs hold their rows, and so shows that rows do not influence each other.

Three batches are run. The last row of each is the first of the next, and all of their other rows differ. An output
holds its rows in a place if, read from there, each of those rows gives the same in both of its batches. No size is
relied on, so a sequence may be as long as the batch.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.core.ports import Port
from onnxfit.core.rows import FIRST, NOWHERE, ROWS_FIRST, Place, RowLayout
from onnxfit.model.flow import data_inputs
from onnxfit.model.quantisation import is_quantised
from onnxfit.model.reference import has_16_bit

PROBE_ROWS = 3
_BATCHES = 3
_MOST_BEHIND = 65
"""Where rows are merged between two other axes, the first is short, such as that of an attention's heads."""
_ROUNDING = 1e-5
"""Of an output's size. A kernel may sum in another order for another position in the batch."""
_COARSE_ROUNDING = 2e-2
"""With quantisation or 16 bits, that moves a value here and there by a whole step."""
_LEAK = 1e-3
"""Of how much the outputs of different rows differ."""


@dataclass(frozen=True)
class RowCheck:
    """What is known of a model's rows before it runs."""

    layout: RowLayout = ROWS_FIRST
    """Of the inputs."""
    batch_axes: Mapping[str, int | None] = field(default_factory=dict)
    """What the config says of the outputs."""
    by_design: Collection[str] = ()
    """The outputs that may mix rows: a loss, one that no row reaches, or one behind a batch's statistics or a draw."""
    losses: Collection[str] = ()
    """Those among them that need not have rows at all."""
    rounding: float = _ROUNDING

    def own_rows(self, model: ir.Model, fed: Collection[str]) -> int | None:
        """Return the batch size that the inputs declare. It is 1 if a value has no batch axis."""
        layout = self.layout
        axes = {name: layout.place(name).axis for name in fed}
        unbatched = [name for name, axis in (*axes.items(), *self.batch_axes.items()) if axis is None]
        axes |= {name: constant.axis for name, constant in layout.constants.items()}
        ports = [Port.of(value) for value in data_inputs(model.graph)]
        sizes = [port.fixed_size(axis) for port in ports if (axis := axes.get(port.name)) is not None]
        fixed = next(filter(None, sizes), None)
        if unbatched and fixed not in (None, 1):
            detail = (
                f"The model takes {fixed} rows at a time, but {unbatched[0]!r} has no batch axis. An input that is the "
                "same in every row belongs in `data.constants`."
            )
            raise Refusal("unsupported_input", detail, upload="model")
        return 1 if unbatched else fixed

    def place_outputs(self, results: Sequence[Arrays], rows: int) -> tuple[RowLayout, list[str]]:
        """Return the layout with the outputs, and those of them that mix rows. These are placed by their shape."""
        places = {}
        mixed = []
        for name, result in results[0].items():
            likely = [axis for axis in (self.batch_axes.get(name), *self._input_axes) if axis is not None]
            place = find_place([batch[name] for batch in results], rows, likely, self.rounding)
            if place is None and name not in self.by_design:
                mixed.append(name)
            elif place and name in self.batch_axes:
                place = self._as_configured(name, place, rows)
            if place is None and name not in self.losses:
                place = place_by_shape(result.shape, rows, likely)
            places[name] = place or FIRST
        return self.layout.with_places(places), mixed

    @property
    def _input_axes(self) -> list[int | None]:
        """An output tends to have its rows where the first input has them."""
        return [place.axis for place in self.layout.places.values()][:1]

    def _as_configured(self, name: str, found: Place, rows: int) -> Place:
        axis = self.batch_axes[name]
        if axis is None:
            return NOWHERE
        if axis == found.axis or (rows == 1 and found == NOWHERE and axis == 0):
            return found
        truth = "it has no batch axis" if found.axis is None else f"its rows lie on axis {found.axis}"
        detail = f"`data.batch_axes` gives output {name!r} the axis {axis}, but a probe shows that {truth}."
        remedy = Remedy("Use what was found", {"data": {"batch_axes": {name: found.axis}}})
        raise Refusal("invalid_config", detail, remedies=[remedy], setting="data.batch_axes")


def rounding_of(model: ir.Model) -> float:
    """Return by what share of its size an output may differ between two batches that hold the same row."""
    return _COARSE_ROUNDING if is_quantised(model) or has_16_bit(model) else _ROUNDING


def probe_batches(sample: Callable[[int], Arrays], rows: int) -> list[Arrays]:
    """`sample` gives as many different rows as it is asked for. A lone row has no others, so it needs one batch."""
    if rows == 1:
        return [sample(1)]
    total = _BATCHES * (rows - 1)
    pool = sample(total)
    positions = [(start + np.arange(rows)) % total for start in range(0, total, rows - 1)]
    return [{name: array[chosen] for name, array in pool.items()} for chosen in positions]


def find_place(
    results: Sequence[Array], rows: int, likely: Sequence[int] = (), rounding: float = _ROUNDING
) -> Place | None:
    """Return None if the output mixes rows. `results` are those of `probe_batches`; `likely` axes decide a tie."""
    shape = results[0].shape
    if rows == 1:
        return place_by_shape(shape, rows, likely)
    if any(result.shape != shape for result in results):
        return None
    for allowed in dict.fromkeys([_ROUNDING, rounding]):
        for place in _places(shape, rows, likely):
            if _keeps_rows_apart(results, place, rows, allowed):
                return place
    return None


def place_by_shape(shape: Shape, rows: int, likely: Sequence[int] = ()) -> Place | None:
    """Return the first axis that is as long as the batch. That proves nothing, unless there is only one row."""
    axes = [*likely, 0]
    if rows > 1:
        axes += range(len(shape))
    elif len(shape) > 2:
        axes.append(1)  # as in a recurrent state
    found = next((Place(axis) for axis in axes if shape[axis : axis + 1] == (rows,)), None)
    return found or (NOWHERE if rows == 1 else None)


def place_beside(layout: RowLayout, shape: Shape, rows: int) -> Place:
    """Return the place of an output that was not probed, such as a label, from those of the outputs that were."""
    if layout.is_plain:
        is_one_line = rows > 1 and shape == (1, rows)  # ArrayFeatureExtractor gives its labels so
        return Place(1) if is_one_line else FIRST
    for place in reversed(layout.places.values()):
        size = shape[place.axis] if place.axis is not None and place.axis < len(shape) else None
        if size == rows and not place.merged_behind:
            return place
        if size and place.merged_behind and size % (rows * place.merged_behind) == 0 and size > rows:
            return place
    return place_by_shape(shape, rows) or FIRST


def _places(shape: Shape, rows: int, likely: Sequence[int]) -> Iterator[Place]:
    axes = [axis for axis in dict.fromkeys([*likely, *range(len(shape))]) if axis < len(shape)]
    yield from (Place(axis) for axis in axes if shape[axis] == rows)
    for axis in axes:
        size, rest = divmod(shape[axis], rows)
        if size > 1 and not rest:
            between = [behind for behind in range(2, min(size, _MOST_BEHIND)) if size % behind == 0]
            yield from (Place(axis, behind) for behind in (1, size, *between))


def _keeps_rows_apart(results: Sequence[Array], place: Place, rows: int, rounding: float) -> bool:
    batches = [result if place == FIRST else place.rows_first(result, rows) for result in results]
    as_first = np.stack([batch[0] for batch in batches])
    as_last = np.roll(np.stack([batch[-1] for batch in batches]), 1, axis=0)
    if as_first.dtype.kind != "f":
        return np.array_equal(as_first, as_last)
    # A masked logit is left out, as it would dwarf the others.
    usable = ((np.abs(as_first) < np.float32(1e30)) & (np.abs(as_last) < np.float32(1e30))).all(axis=0)
    first, last = (x[:, usable].astype(np.float64) for x in (as_first, as_last))
    noise = max(rounding, float(np.finfo(as_first.dtype).eps)) * np.linalg.norm(first)
    spread = np.linalg.norm(first - np.roll(first, 1, axis=0))
    return bool(np.linalg.norm(first - last) <= noise + _LEAK * spread)

"""Finds the view of an array that a model's input takes, where only one reading of its axes is possible."""

import math
from dataclasses import dataclass

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Refusal
from onnxfit.core.ports import InputSpec
from onnxfit.data import remedies
from onnxfit.data.binding import View

Dims = tuple[int | None, ...]
"""An input's shape, with None for each axis that may have any length."""


@dataclass(frozen=True)
class Arrangement:
    view: View
    change: str | None = None
    """What the view does, if the user should be told."""


def arrange(entry: InputSpec, subject: str, array: Array, layout: str | None, any_size: bool) -> Arrangement:
    """`layout` says where the array's channels are. With `any_size`, its images will be resized."""
    if found := _arrange(entry, subject, array, layout, any_size):
        return found
    detail = f"{subject} has shape {list(array.shape)}, but input {entry.port.name!r} takes {entry.port.describe()}."
    if any_size or not _fits_resized(entry, array, layout):
        raise Refusal("shape_mismatch", detail)
    offers = []
    if size := entry.image_size(None):
        offers.append(remedies.resize(*size))
    raise Refusal(
        "shape_mismatch", f"{detail} To resize the images, set `data.size`.", remedies=offers, setting="data.size"
    )


def arrange_pictures(entry: InputSpec, array: Array, layout: str | None) -> Arrangement:
    """Decoded images have their channels last. For a flat input, only the user knows where they belong."""
    subject = "The array of images"
    if len(entry.shape or ()) != 2 or array.shape[-1] == 1:
        return Arrangement(arrange(entry, subject, array, "channels_last", any_size=False).view)
    if layout is None:
        raise _ambiguous_layout(f"Input {entry.port.name!r} takes flat rows, and the images have colours.")
    move = (3, 1) if layout == "channels_first" else None
    moved = View(move_axis=move, row_shape=()).of(array)
    flat = arrange(entry, subject, moved, layout, any_size=False)
    return Arrangement(View(move_axis=move, row_shape=flat.view.row_shape))


def _ambiguous_layout(cause: str) -> Refusal:
    detail = f"{cause} Set `data.layout` to `channels_first` or `channels_last`."
    return Refusal("ambiguous_layout", detail, remedies=remedies.LAYOUT, setting="data.layout")


def _arrange(entry: InputSpec, subject: str, array: Array, layout: str | None, any_size: bool) -> Arrangement | None:
    if entry.shape is None:
        return Arrangement(View(row_shape=array.shape[1:]))
    if array.ndim == 0:
        return None
    resized_axes = entry.image_axes if any_size and entry.image_axes else ()
    dims = tuple(
        dim if isinstance(dim, int) and axis not in resized_axes else None for axis, dim in enumerate(entry.shape)
    )
    return _by_channels(entry, dims, array, layout) or _reshaped(entry, subject, dims, array, layout)


def _fits_resized(entry: InputSpec, array: Array, layout: str | None) -> bool:
    if not entry.image_axes or array.ndim <= 2:
        return False
    try:
        return _arrange(entry, "", array, layout, any_size=True) is not None
    except Refusal:
        return False


def _fits(row_shape: Shape, dims: Dims) -> bool:
    if len(row_shape) != len(dims) - 1:
        return False
    return all(wanted in (None, size) for wanted, size in zip(dims[1:], row_shape, strict=True))


def _by_channels(entry: InputSpec, dims: Dims, array: Array, layout: str | None) -> Arrangement | None:
    """Fit the array as it is, or by moving, adding or repeating its channels."""
    axis = entry.channel_axis
    if axis is None:
        return Arrangement(View(row_shape=array.shape[1:])) if _fits(array.shape[1:], dims) else None
    candidates = _channel_views(axis, len(dims), array, layout)
    for candidate in candidates:
        if _fits(candidate.view.row_shape, dims):
            return candidate
    if len(dims) != 4 or dims[axis] != 3:
        return None
    for candidate in candidates:
        grey = candidate.view.row_shape
        colour = (*grey[: axis - 1], 3, *grey[axis:])
        if grey[axis - 1] == 1 and _fits(colour, dims):
            view = candidate.view.model_copy(update={"repeat_to": colour, "row_shape": colour})
            return Arrangement(view, "its one channel is repeated for all three")
    return None


def _channel_views(axis: int, rank: int, array: Array, layout: str | None) -> list[Arrangement]:
    """Return each way to get the array's channels onto `axis`, the likeliest first."""
    last = rank - 1
    if array.ndim == rank - 1:
        shape = (*array.shape[1:axis], 1, *array.shape[axis:])
        return [Arrangement(View(split_rows=shape, row_shape=shape), "it gets an axis for its one channel")]
    if array.ndim != rank:
        return []
    other_end = last if axis == 1 else 1
    places = {"channels_first": [1], "channels_last": [last], None: [axis, other_end]}[layout]
    views = []
    for place in places:
        sizes = list(array.shape)
        sizes.insert(axis, sizes.pop(place))
        if place == axis:
            views.append(Arrangement(View(row_shape=array.shape[1:])))
        else:
            change = f"its channels are moved {'first' if axis == 1 else 'last'}"
            views.append(Arrangement(View(move_axis=(place, axis), row_shape=tuple(sizes[1:])), change))
    return views


def _reshaped(entry: InputSpec, subject: str, dims: Dims, array: Array, layout: str | None) -> Arrangement | None:
    """Fit the array by adding or dropping axes of length 1, or by flattening or unflattening its rows."""
    long_axes = [size for size in array.shape[1:] if size != 1]
    wanted = _row_shape(dims, long_axes)
    if wanted is None or math.prod(wanted) != math.prod(long_axes):
        return None
    long_wanted = [size for size in wanted if size != 1]
    if long_axes == long_wanted:
        return Arrangement(View(row_shape=wanted))
    if len(long_wanted) == 1:
        return Arrangement(View(row_shape=wanted), "each row is flattened")
    if len(long_axes) > 1:
        return None

    axis = entry.channel_axis
    if axis is None or wanted[axis - 1] == 1:
        return Arrangement(View(row_shape=wanted), f"each row is reshaped to {list(wanted)}")
    if layout is None:
        raise _ambiguous_layout(
            f"{subject} has flat rows, but input {entry.port.name!r} takes {entry.port.describe()}."
        )
    place = 1 if layout == "channels_first" else len(wanted)
    stored = list(wanted)
    stored.insert(place - 1, stored.pop(axis - 1))
    view = View(split_rows=tuple(stored), move_axis=(place, axis), row_shape=wanted)
    return Arrangement(view, f"each row is reshaped to {stored}")


def _row_shape(dims: Dims, long_axes: list[int]) -> Shape | None:
    """Return the shape of the input's rows, if it is fixed, or has free axes only among axes of length 1."""
    free_count = dims.count(None)
    if long_axes and free_count == 1 + len(long_axes) and free_count + dims.count(1) == len(dims):
        sizes = iter(long_axes)
        return tuple(dim or next(sizes) for dim in dims[1:])
    fixed = tuple(dim for dim in dims[1:] if dim is not None)
    return fixed if len(fixed) == len(dims) - 1 else None

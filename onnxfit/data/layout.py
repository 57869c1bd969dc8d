"""Views an array in the layout that a model's input takes, where only one reading of its axes is possible."""

import math
from dataclasses import dataclass

import numpy as np

from onnxfit.core.arrays import Array, Shape
from onnxfit.core.errors import Refusal
from onnxfit.core.ports import InputSpec

Dims = tuple[int | None, ...]


@dataclass(frozen=True)
class Arranged:
    view: Array
    row_shape: Shape
    """The view's rows have this shape, or take it by a reshape."""
    change: str | None = None


def arrange(entry: InputSpec, subject: str, array: Array, layout: str | None, any_size: bool) -> Arranged:
    """`layout` says where the array's channels are. With `any_size`, its images will be resized."""
    if entry.shape is None:
        return Arranged(array, array.shape[1:])
    free = entry.image_axes or () if any_size else ()
    dims = tuple(dim if isinstance(dim, int) and axis not in free else None for axis, dim in enumerate(entry.shape))
    found = None
    if array.ndim:
        found = _by_channels(entry, dims, array, layout) or _reshaped(entry, subject, dims, array, layout)
    if found is None:
        detail = (
            f"{subject} has shape {list(array.shape)}, but input {entry.port.name!r} takes {entry.port.describe()}."
        )
        can_resize = entry.image_axes and array.ndim > 2 and not any_size and _fits_resized(entry, array, layout)
        raise Refusal("shape_mismatch", detail + " To resize the images, set `data.size`." * bool(can_resize))
    return found


def _fits_resized(entry: InputSpec, array: Array, layout: str | None) -> bool:
    try:
        return bool(arrange(entry, "", array, layout, any_size=True))
    except Refusal:
        return False


def _fits(shape: Shape, dims: Dims) -> bool:
    return len(shape) == len(dims) and all(want in (None, got) for want, got in zip(dims[1:], shape[1:], strict=True))


def _by_channels(entry: InputSpec, dims: Dims, array: Array, layout: str | None) -> Arranged | None:
    axis, last = entry.channel_axis, len(dims) - 1
    if axis is None:
        return Arranged(array, array.shape[1:]) if _fits(array.shape, dims) else None
    moved = f"its channels are moved {'first' if axis == 1 else 'last'}"
    views: list[tuple[Array, str | None]] = []
    if array.ndim == len(dims):
        places = {"channels_first": [1], "channels_last": [last], None: [axis, last if axis == 1 else 1]}[layout]
        views = [(np.moveaxis(array, place, axis), None if place == axis else moved) for place in places]
    elif array.ndim == last:
        views = [(np.expand_dims(array, axis), "it gets an axis for its one channel")]
    for view, change in views:
        if _fits(view.shape, dims):
            return Arranged(view, view.shape[1:], change if view.shape != array.shape or layout else None)
    for view, _ in views if len(dims) == 4 and dims[axis] == 3 else ():
        shape = (*view.shape[:axis], 3, *view.shape[axis + 1 :])
        if view.shape[axis] == 1 and _fits(shape, dims):
            return Arranged(np.broadcast_to(view, shape), shape[1:], "its one channel is repeated for all three")
    return None


def _reshaped(entry: InputSpec, subject: str, dims: Dims, array: Array, layout: str | None) -> Arranged | None:
    long = [size for size in array.shape[1:] if size != 1]
    if dims.count(None) == len(dims) - dims.count(1) == 1 + len(long) and len(long) > 0:  # free axes among single ones
        sizes = iter(long)
        dims = (None, *(dim or next(sizes) for dim in dims[1:]))
    wanted = tuple(dim for dim in dims[1:] if dim is not None)
    if len(wanted) < len(dims) - 1 or math.prod(wanted) != math.prod(long):
        return None
    long_wanted = [size for size in wanted if size != 1]
    if long == long_wanted:
        return Arranged(array, wanted)
    if len(long_wanted) == 1:
        return Arranged(array, wanted, "each row is flattened")
    if len(long) > 1:
        return None
    if entry.channel_axis is None or wanted[entry.channel_axis - 1] == 1:
        return Arranged(array, wanted, f"each row is reshaped to {list(wanted)}")
    if layout is None:
        detail = f"{subject} has flat rows, but input {entry.port.name!r} takes {entry.port.describe()}."
        raise Refusal("ambiguous_layout", f"{detail} Set `data.layout` to `channels_first` or `channels_last`.")
    channels = wanted[entry.channel_axis - 1]
    rest = [size for axis, size in enumerate(wanted, 1) if axis != entry.channel_axis]
    shape, place = ([channels, *rest], 1) if layout == "channels_first" else ([*rest, channels], -1)
    view = np.moveaxis(array.reshape(len(array), *shape), place, entry.channel_axis)
    return Arranged(view, wanted, f"each row is reshaped to {shape}")

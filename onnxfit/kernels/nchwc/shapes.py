"""Reshape, Concat and Split, which keep a tensor in the NCHWc layout where they leave its blocks whole."""

from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor, concat
from onnxfit.kernels.nchwc.layout import forward_kernel, has_whole_blocks, reads_twin, twin_of, with_twin


class _Sources(dict[Tensor, Tensor]):
    """For each reshaped tensor, the last one before it that had a twin."""


def source_of(x: Tensor) -> Tensor | None:
    """Return x if it has a twin, or else the tensor with a twin that it was reshaped from."""
    return x if x.twin else x.g.notes(_Sources).get(x)


def carry_twin(x: Tensor, y: Tensor) -> Tensor:
    """Return y, a reshape of x. A twin holds through any reshapes that end with its rows and channels."""
    source = source_of(x)
    if source is not None and y is not x:
        y.g.notes(_Sources)[y] = source
        y.twin = source.twin if y.shape[:2] == source.shape[:2] else None
    return y


def _is_along_channels(s: TapeEntry) -> bool:
    return reads_twin(s) and bool(s.attrs["axis"] % s.y.rank == 1)


def _joins_blocks(s: TapeEntry) -> bool:
    return _is_along_channels(s) and has_whole_blocks(*s.given[:-1])


def _concat(s: TapeEntry) -> Tensor:
    return with_twin(concat([twin_of(x) for x in s.given], 1), s.y.shape)


def _splits_blocks(s: TapeEntry) -> bool:
    return _is_along_channels(s) and has_whole_blocks(*s.outputs)


def _split(s: TapeEntry) -> list[Tensor]:
    twins = twin_of(s.x).split([y.shape[1] for y in s.outputs], 1)
    return [with_twin(twin, y.shape) for twin, y in zip(twins, s.outputs, strict=True)]


KERNELS = [
    forward_kernel(["Reshape"], lambda s: source_of(s.x) is not None, lambda s: carry_twin(s.x, s.y)),
    forward_kernel(["Concat"], _joins_blocks, _concat),
    forward_kernel(["Split"], _splits_blocks, _split),
]

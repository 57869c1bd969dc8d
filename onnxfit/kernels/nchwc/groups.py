"""Keeps a model in the NCHWc layout under vmap, which shapes its images [groups, rows, C, ...].

The first two axes are merged, the kernel for [N, C, ...] is applied, and the result is split again.
"""

from collections.abc import Sequence
from dataclasses import replace

from onnxfit.compiler.backend import ForwardKernel
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor, as_list
from onnxfit.kernels.nchwc.elementwise import ELEMENTWISE
from onnxfit.kernels.nchwc.layout import forward_kernel
from onnxfit.kernels.nchwc.shapes import carry_twin, source_of


def _is_grouped(x: Tensor) -> bool:
    source = source_of(x)
    if source is None or x.twin or x.rank <= 3:
        return False
    return (x.count([0, 1]), x.shape[2]) == source.shape[:2]


def _reads_groups(s: TapeEntry) -> bool:
    return any(_is_grouped(x) and x.rank == s.y.rank for x in s.given)


def _can_merge(s: TapeEntry) -> bool:
    """Each tensor must have both of the first two axes, or be broadcast along both."""
    operands = [x for x in s.given if x.dtype == FLOAT]
    return all(x.shape_at_rank(s.y.rank)[:2] in (s.y.shape[:2], (1, 1)) for x in (*operands, *s.outputs))


def _merge(s: TapeEntry) -> TapeEntry:
    def merged(x: Tensor) -> Tensor:
        if x.rank != s.y.rank or x.dtype != FLOAT:
            return x
        return carry_twin(x, x.reshape([-1, *x.shape[2:]]))

    attrs = dict(s.attrs)
    if "axis" in attrs:
        attrs["axis"] = attrs["axis"] % s.y.rank - 1
    inputs = [None if x is None else merged(x) for x in s.inputs]
    return replace(s, inputs=inputs, attrs=attrs, outputs=[merged(y) for y in s.outputs])


def _on_merged_groups(s: TapeEntry) -> Sequence[Tensor]:
    """Keep the plain outputs where no kernel takes the merged operator."""
    if not _can_merge(s):
        return s.outputs
    merged = _merge(s)
    kernel = s.g.backend.find(ForwardKernel, merged)
    if kernel is None:
        return s.outputs
    results = as_list(kernel.build(merged))
    return [carry_twin(y, y.reshape(plain.shape)) for y, plain in zip(results, s.outputs, strict=True)]


KERNELS = [forward_kernel([*ELEMENTWISE, "Concat", "ReduceSum", "Split"], _reads_groups, _on_merged_groups)]

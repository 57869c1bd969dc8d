"""The NCHWc layout: [N, C, H, W] lies in memory as [N, C/B, H, W, B], for a block of B channels.

A tensor may have a *twin* in that layout, shaped [N, C, 1, H·W] with C rounded up to whole blocks. What the extra
channels hold is finite, and is never read into a result. Whichever of the two nothing reads is left out of the graph,
so a run of operators that all have NCHWc kernels converts only at its ends.
"""

import math
import platform
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx

from onnxfit.compiler.backend import Backend, ForwardKernel
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor, add_all, concat
from onnxfit.core.arrays import Array, Shape
from onnxfit.runtime.sessions import run_once

DOMAIN = "com.microsoft.nchwc"


@cache
def channel_block() -> int:
    """Return B: 8 with AVX2, 16 with AVX-512, and 0 where the runtime has no NCHWc kernels.

    The runtime rounds channels up to it, and reveals it in no other way.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return 0
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18, "com.microsoft.nchwc": 1]> '
        "probe (float[1, 4, 1, 1] x) => (float[1, ?, 1, 1] y) { y = com.microsoft.nchwc.ReorderInput(x) }"
    )
    try:
        return int(run_once(model, {"x": np.zeros((1, 4, 1, 1), np.float32)})["y"].shape[1])
    except Exception:  # a build without these kernels; the runtime's errors share no base class
        return 0


def block_in_c(block: int) -> str:
    """Return the definitions of `BLOCK`, which is B, and of `Block`, a vector of that many channels."""
    return f"#define BLOCK {block}\ntypedef float Block __attribute__((vector_size(4 * BLOCK), aligned(4)));\n"


def has_nchwc(backend: Backend) -> bool:
    return backend.block > 0


def forward_kernel(
    ops: Collection[str], matches: Callable[[TapeEntry], bool], build: Callable[[TapeEntry], Tensor | Sequence[Tensor]]
) -> ForwardKernel:
    """Return an NCHWc kernel. `matches` is asked only about float images of a known size."""
    return ForwardKernel(ops=ops, runs_on=has_nchwc, matches=lambda s: _gives_image(s) and matches(s), build=build)


def _gives_image(s: TapeEntry) -> bool:
    if s.y.dtype != FLOAT:
        return False
    return all(x.static_shape is not None and x.size > 0 for x in (*s.given, *s.outputs)) and s.y.rank >= 3


def reads_twin(s: TapeEntry) -> bool:
    """Say whether an input is in this layout already. Only a convolution is worth a conversion."""
    return any(x.twin for x in s.given)


def nchwc_op(op: str, inputs: Sequence[Tensor | None], shape: Iterable[int], **attrs: Any) -> Tensor:
    """Add one of the runtime's NCHWc operators, whose output has this shape."""
    given = {position: x for position, x in enumerate(inputs) if x is not None}
    return given[0].g.special(op, DOMAIN, inputs[: max(given) + 1], [shape], **attrs)[0]


def round_up(channels: int, block: int) -> int:
    return math.ceil(channels / block) * block


def has_whole_blocks(*images: Tensor) -> bool:
    return all(x.shape[1] % x.g.backend.block == 0 for x in images)


def pad_to_blocks(x: Tensor, axis: int) -> Tensor:
    """Append zeros along the axis, up to whole blocks."""
    after = [0] * x.rank
    after[axis] = round_up(x.shape[axis], x.g.backend.block) - x.shape[axis]
    return x.pad([0] * x.rank, after)


def to_blocks(x: Tensor) -> Tensor:
    rows, channels = x.shape[:2]
    whole = pad_to_blocks(x.reshape([rows, channels, 1, -1]), 1)
    if _is_one_pixel(whole):
        return whole
    return nchwc_op("ReorderInput", [whole], whole.shape)


def from_blocks(twin: Tensor, shape: Shape) -> Tensor:
    rows, channels = shape[:2]
    if _is_one_pixel(twin):
        return twin.narrow(1, 0, channels).reshape(shape)
    return nchwc_op("ReorderOutput", [twin], [rows, channels, *twin.shape[2:]], channels=channels).reshape(shape)


def _is_one_pixel(twin: Tensor) -> bool:
    """A single pixel is the same in both layouts. It is never kept as a twin, since it may be the tensor itself."""
    return twin.shape[3] == 1


def twin_of(x: Tensor) -> Tensor:
    """Return x in this layout, converting it at most once."""
    if x.twin is not None:
        return x.twin
    twin = to_blocks(x)
    if not _is_one_pixel(twin):
        x.twin = twin
    return twin


def with_twin(twin: Tensor, shape: Shape) -> Tensor:
    """Return the plain tensor of this shape that has the twin."""
    twin = twin.reshape([*twin.shape[:2], 1, -1])
    x = from_blocks(twin, shape)
    if not _is_one_pixel(twin):
        x.twin = twin
    return x


def pixels(twin: Tensor) -> Tensor:
    """View a twin as [N·C/B, H·W, B], to pick pixels along axis 1."""
    return twin.reshape([-1, twin.count([2, 3]), twin.g.backend.block])


def numbered(*shape: int) -> Array:
    """Return the position of each element of a tensor of this shape."""
    return np.arange(math.prod(shape)).reshape(shape)


def pick(x: Tensor, positions: Array, axis: int) -> Tensor:
    """Gather along the axis, unless the positions leave it as it is."""
    if np.array_equal(positions.ravel(), np.arange(x.shape[axis])):
        return x
    return x.take(positions.ravel().astype(np.int32), axis)


def place(parts: Sequence[Tensor], positions: Array) -> Tensor:
    """Pick from the pixels of all parts, with −1 for zero. Where `positions` has several rows, sum their picks."""
    sources = list(parts)
    if (positions < 0).any():
        planes, _, block = parts[0].shape
        sources.append(parts[0].g.zeros([planes, 1, block]))
    joined = concat(sources, 1)
    return add_all([pick(joined, row, 1) for row in np.atleast_2d(positions)])

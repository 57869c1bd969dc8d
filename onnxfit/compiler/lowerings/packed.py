"""MatMulNBits: y = x·Wᵀ + bias, where W = (codes − zero) · scale, with a scale and a zero for each block of a row.

W is unpacked in the graph, each time that it is needed. It gets no gradient, and x gets that of a plain product.
"""

import math

import numpy as np

from onnxfit.compiler.lowerings.fused.forms import Covers, plus, required
from onnxfit.compiler.lowerings.registry import KeepAsIs, lowers_custom
from onnxfit.compiler.tensor import FLOAT, Mismatch, Tensor, stack
from onnxfit.compiler.versions import ModelNode
from onnxfit.model.packed import PACKED_PRODUCT
from onnxfit.model.slots import CONTRIB

_BYTE = 8
_COVERS = Covers(inputs=6, attributes="K N accuracy_level block_size", only={"bits": [2, 4, 8]})


@lowers_custom(CONTRIB, PACKED_PRODUCT, limit=_COVERS)
def packed_product(n: ModelNode) -> Tensor:
    if n.optional(4):
        raise KeepAsIs("onnxfit has no gradient for it with `g_idx`")
    inputs, outputs, block_size = (required(n, name) for name in ("K", "N", "block_size"))
    bits = n.attrs.get("bits", 4)
    if n.x.shape[-1:] != (inputs,) or block_size < _BYTE:
        raise Mismatch(f"it takes {inputs} features in blocks of {block_size}, and gets the shape {list(n.x.shape)}")
    blocks = math.ceil(inputs / block_size)
    in_a_byte = _BYTE // bits

    # Each byte's first codes come before all second ones. Sorting x to match is cheaper than interleaving them.
    codes = stack(_unpacked(n.g.unfolded(n[1]).reshape([outputs, blocks, block_size // in_a_byte]), bits), 1)
    scales = n.g.unfolded(n[2]).reshape([outputs, 1, blocks, 1])
    weight = ((codes - _zeros(n, bits, outputs, blocks)) * scales).reshape([outputs, -1])
    x = n.x.reshape([-1, inputs]).pad([0, 0], [0, blocks * block_size - inputs])
    x = x.reshape([x.shape[0], -1, in_a_byte]).swap(1, 2).reshape(x.shape)
    y = n.g.op("Gemm", x, weight, transB=1).reshape([*n.x.shape[:-1], outputs])
    return plus(y, n.optional(5))


def _unpacked(packed: Tensor, bits: int) -> list[Tensor]:
    """Return the codes in each byte as floats, the lowest bits first."""
    rest = packed.cast()
    codes = []
    for _ in range(_BYTE // bits - 1):
        higher = (rest * 2.0**-bits).apply("Floor")
        codes.append(rest - higher * 2.0**bits)
        rest = higher
    return [*codes, rest]


def _zeros(n: ModelNode, bits: int, outputs: int, blocks: int) -> Tensor:
    """They are floats, or packed as the codes are. Without them, zero is the middle code."""
    if n.optional(3) is None:
        return n.g.constant(np.float32(2 ** (bits - 1)))
    zeros = n.g.unfolded(n[3])
    if zeros.dtype != FLOAT:
        zeros = stack(_unpacked(zeros.reshape([outputs, -1]), bits), 2).reshape([outputs, -1]).narrow(1, 0, blocks)
    return zeros.reshape([outputs, 1, blocks, 1])

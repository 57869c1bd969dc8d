"""Gradients of products. For y = a·b, da = dy·bᵀ and db = aᵀ·dy."""

import numpy as np

from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor


@rule("MatMul")
def matmul(s: TapeEntry, dy: Tensor) -> Gradients:
    a = s[0].unsqueeze(0) if s[0].rank == 1 else s[0]
    b = s[1].unsqueeze(1) if s[1].rank == 1 else s[1]
    if not a.size:  # a sum of no terms
        return []
    if b.rank == 2:  # a dense layer: one product over all rows, instead of one for each and a sum
        a = a.reshape([-1, b.shape[0]])
        dy = dy.reshape([-1, b.shape[1]])
        da = s.g.op("Gemm", dy, b, transB=1).reshape(s[0].shape)
        db = s.g.op("Gemm", a, dy, transA=1).reshape(s[1].shape)
        return da, db
    dy = dy.reshape([*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]])
    return dy @ b.swap(-1, -2), a.swap(-1, -2) @ dy


@rule("Gemm")
def gemm(s: TapeEntry, dy: Tensor) -> Gradients:
    a, b = s.given[:2]
    flip_a = s.attrs["transA"]
    flip_b = s.attrs["transB"]

    def product(left: Tensor, flip_left: int, right: Tensor, flip_right: int) -> Tensor:
        return s.g.op("Gemm", left, right, transA=flip_left, transB=flip_right, alpha=s.attrs["alpha"])

    da = product(b, flip_b, dy, 1) if flip_a else product(dy, 0, b, 1 - flip_b)
    db = product(dy, 1, a, flip_a) if flip_b else product(a, 1 - flip_a, dy, 0)
    return da, db, dy * s.attrs["beta"]


@rule("Einsum")
def einsum(s: TapeEntry, dy: Tensor) -> Gradients:
    """An operand's gradient is the same sum with that operand and the result exchanged."""
    terms, result = s.attrs["equation"].split("->")
    operands = list(zip(terms.split(","), s.given, strict=True))
    gradients = []
    for i, (term, x) in enumerate(operands):
        others = [(result, dy), *operands[:i], *operands[i + 1 :]]
        gradients.append(_contract(others, term, x))
    return gradients


def _contract(factors: list[tuple[str, Tensor]], term: str, x: Tensor) -> Tensor:
    """Sum the product of the factors into the axes of x, and repeat it along those that no factor has."""
    scalars = [factor for letters, factor in factors if not letters]
    terms = [letters for letters, _ in factors if letters]
    tensors = [factor for letters, factor in factors if letters]
    shared = "".join(letter for letter in term if letter in "".join(terms))
    product = x.g.op("Einsum", *tensors, equation=f"{','.join(terms)}->{shared}") if tensors else scalars[0].like(1)
    for scalar in scalars:
        product *= scalar
    sizes = [size if letter in shared else 1 for letter, size in zip(term, x.shape, strict=True)]
    return product.reshape(sizes).broadcast_to(x.shape)

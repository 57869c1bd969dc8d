import numpy as np

from onnxfit.compiler.gradients.registry import rule
from onnxfit.compiler.tape import Gradients, TapeEntry
from onnxfit.compiler.tensor import Tensor


@rule("MatMul")
def matmul(s: TapeEntry, dy: Tensor) -> Gradients:
    a = s[0].unsqueeze(0) if s[0].rank == 1 else s[0]
    b = s[1].unsqueeze(1) if s[1].rank == 1 else s[1]
    if b.rank == 2:  # a dense layer: one product over all rows, instead of one for each and a sum
        a, dy = a.reshape([-1, b.shape[0]]), dy.reshape([-1, b.shape[1]])
        return s.g.op("Gemm", dy, b, transB=1).reshape(s[0].shape), s.g.op("Gemm", a, dy, transA=1).reshape(s[1].shape)
    dy = dy.reshape([*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]])
    return dy @ b.swap(-1, -2), a.swap(-1, -2) @ dy


@rule("Gemm")
def gemm(s: TapeEntry, dy: Tensor) -> Gradients:
    a, b, flip_a, flip_b = s[0], s[1], s.attrs["transA"], s.attrs["transB"]

    def product(left: Tensor, flip_left: int, right: Tensor, flip_right: int) -> Tensor:
        return s.g.op("Gemm", left, right, transA=flip_left, transB=flip_right, alpha=s.attrs["alpha"])

    da = product(b, flip_b, dy, 1) if flip_a else product(dy, 0, b, 1 - flip_b)
    db = product(dy, 1, a, flip_a) if flip_b else product(a, 1 - flip_a, dy, 0)
    return da, db, dy * s.attrs["beta"]


@rule("Einsum")
def einsum(s: TapeEntry, dy: Tensor) -> Gradients:
    """An operand's gradient is the same sum with that operand and the result exchanged."""
    operands, result = s.attrs["equation"].split("->")
    terms, gradients = operands.split(","), []
    for i, (term, x) in enumerate(zip(terms, s.given, strict=True)):
        others = [(result, dy), *(pair for j, pair in enumerate(zip(terms, s.given, strict=True)) if j != i)]
        scalars = [tensor for letters, tensor in others if not letters]
        others = [pair for pair in others if pair[0]]
        shared = "".join(letter for letter in term if any(letter in letters for letters, _ in others))
        equation = ",".join(letters for letters, _ in others) + "->" + shared
        dx = s.g.op("Einsum", *(tensor for _, tensor in others), equation=equation) if others else dy.like(1)
        for scalar in scalars:
            dx *= scalar
        sizes = [size if letter in shared else 1 for letter, size in zip(term, x.shape, strict=True)]
        gradients.append(dx.reshape(sizes).broadcast_to(x.shape))
    return gradients

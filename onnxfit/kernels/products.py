"""Matrix products on the CPU that read a transposed factor where it lies."""

from onnxfit.compiler.backend import AnyKernel, Backend, ForwardKernel
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import FLOAT, Tensor
from onnxfit.core.arrays import Shape


class _Swapped(dict[Tensor, Tensor]):
    """For a transposed tensor, the same with its last two axes exchanged, which is cheaper to make or there already."""


def product(a: Tensor, b: Tensor, shape: Shape, swap_a: bool = False, swap_b: bool = False) -> Tensor:
    """Multiply stacks of matrices, with their last two axes exchanged or not. `shape` is the result's."""
    return a.g.special("FusedMatMul", "com.microsoft", [a, b], [shape], transA=int(swap_a), transB=int(swap_b))[0]


def _is_cpu(backend: Backend) -> bool:
    return not backend.cuda


def _is_of_floats(s: TapeEntry) -> bool:
    return all(x.dtype == FLOAT and x.static_shape is not None and x.rank > 1 and x.size > 0 for x in s.given[:2])


def _moves_last_axis_by_one(s: TapeEntry) -> bool:
    return _is_of_floats(s) and "perm" in s.attrs and s.attrs["perm"][-2] == s.x.rank - 1


def _note_transpose(s: TapeEntry) -> Tensor:
    *others, second_last, last = s.attrs["perm"]
    swapped = s.g.notes(_Swapped)
    if s.x in swapped and others == list(range(s.x.rank - 2)):
        source = swapped[s.x]
        return Tensor(s.g, source.name, source.type, source.value)  # the tape needs a tensor of its own
    swapped[s.y] = s.x.transpose([*others, last, second_last])
    return s.y


def _has_swapped_factor(s: TapeEntry) -> bool:
    return _is_of_floats(s) and any(x in s.g.notes(_Swapped) for x in s.given[:2])


def _multiply(s: TapeEntry) -> Tensor:
    swapped = s.g.notes(_Swapped)
    a, b, *bias = s.given
    if s.op == "Gemm":
        flips = {name: s.attrs.get(name, 0) ^ (x in swapped) for name, x in (("transA", a), ("transB", b))}
        return s.g.op("Gemm", swapped.get(a, a), swapped.get(b, b), *bias, **s.attrs | flips)
    return product(swapped.get(a, a), swapped.get(b, b), s.y.shape, swap_a=a in swapped, swap_b=b in swapped)


KERNELS: list[AnyKernel] = [
    ForwardKernel(ops=["Transpose"], runs_on=_is_cpu, matches=_moves_last_axis_by_one, build=_note_transpose),
    ForwardKernel(ops=["Gemm", "MatMul"], runs_on=_is_cpu, matches=_has_swapped_factor, build=_multiply),
]

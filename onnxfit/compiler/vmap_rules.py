"""vmap's batching rules: how an operator runs on all groups of rows at once.

An operator without a rule still works, one group at a time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from onnxfit.compiler.builder import Unsupported
from onnxfit.compiler.lowerings.normalization import standardize
from onnxfit.compiler.lowerings.quantisation import FAKE_QUANTIZE, fake_quantize
from onnxfit.compiler.tape import Call, TapeEntry
from onnxfit.compiler.tensor import Tensor, as_list, stack
from onnxfit.compiler.versions import REDUCTIONS

Inputs = Sequence[Tensor | None]
Result = Tensor | Sequence[Tensor]

_ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Celu Cos Cosh Div Elu Equal Erf Exp Floor Greater
    GreaterOrEqual HardSigmoid IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow Reciprocal
    Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh ThresholdedRelu Where
    Xor""".split()
)
_ALONG_AXIS = ("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "TopK", "Split", "Gather")


@dataclass(eq=False)
class GroupedCall(Call):
    """An entry of the first trace, with the new inputs."""

    old: TapeEntry
    grouped: list[bool]
    """For each input, whether it has the leading axis of groups."""
    groups: int

    @property
    def shape(self) -> list[int]:
        """The shape of the new output."""
        return [self.groups, *self.old.y.shape]

    def emit(self, inputs: Inputs, **changes: Any) -> Result:
        """Add the operator with these inputs, and with some attributes changed."""
        attrs = self.attrs | changes
        if self.op == "Standardize" and inputs[0]:
            y, _ = standardize(inputs[0], attrs["axes"], attrs["epsilon"], *inputs[1:])
            return y
        if self.op == FAKE_QUANTIZE:
            x, scale, low, high = filter(None, inputs)
            return fake_quantize(x, scale, low, high, **attrs)
        if not onnx.defs.has(self.op) or self.op in ("If", "Loop", "Scan"):
            raise Unsupported("it cannot be repeated for more rows")
        return self.g.ops(self.op, inputs, attrs, len(self.old.outputs))

    def group_by_group(self, run: Callable[[Inputs], Result]) -> Result:
        """Run on each group, and stack the results. This is right for every operator, but slow."""
        columns: list[Inputs] = []
        for x, is_grouped in zip(self.inputs, self.grouped, strict=True):
            columns.append(x.unstack(0) if x and is_grouped else [x] * self.groups)
        results = [as_list(run(inputs)) for inputs in zip(*columns, strict=True)]
        return [stack(parts, 0) for parts in zip(*results, strict=True)]

    def with_groups(self, index: int) -> Tensor | None:
        """Return an input, repeated for each group if it lacks that axis."""
        x = self.inputs[index]
        if x is None or self.grouped[index]:
            return x
        return x.broadcast_to([self.groups, *x.shape])

    def aligned(self, index: int) -> Tensor:
        """Return an input, with ones after its axis of groups, so that it broadcasts against the output as before."""
        x = self[index]
        if not self.grouped[index]:
            return x
        ones = [1] * (len(self.shape) - x.rank)
        return x.reshape([self.groups, *ones, *x.shape[1:]])

    def shifted(self, axis: int) -> int:
        """Return where an axis of the old first input now lies."""
        return axis % self.old.x.rank + 1


def merge_groups(x: Tensor) -> Tensor:
    return x.reshape([x.shape[0] * x.shape[1], *x.shape[2:]])


def all_groups_at_once(s: GroupedCall) -> Result | None:
    """Add the operator for all groups, or return None if it has no rule for that."""
    if _broadcasts(s):
        return s.emit([s.aligned(i) for i in range(len(s.inputs))])
    match s.op:
        case "Concat" | "GatherElements" | "ScatterElements":
            return s.emit([s.with_groups(i) for i in range(len(s.inputs))], axis=s.shifted(s.attrs["axis"]))
        case "Gather" if not s.grouped[0]:
            axis = s.x.axis(s.attrs["axis"])
            return s.x.take(s[1], axis).transpose([axis, *range(axis), *range(axis + 1, len(s.shape))])
        case "MatMul" if s.grouped == [True, False] and s.old.x.rank == 1 and s[1].rank == 2:
            return s.emit(s.inputs)
        case "MatMul" if s.grouped == [False, True] and s.old[1].rank == 1 and s.x.rank == 2:
            return s[1] @ s.x.swap(0, 1)
        case "Einsum" if "z" not in s.attrs["equation"]:
            return _einsum(s)
    if any(s.grouped[1:]):
        return None
    return _with_only_x_grouped(s)


def _broadcasts(s: GroupedCall) -> bool:
    """Say whether the operator broadcasts its inputs against each other along leading axes."""
    if s.op == "PRelu":
        return s.grouped[0]  # only the slope is broadcast
    if s.op == "MatMul":
        return all(x.rank > 1 for x in s.old.given)
    return s.op in _ELEMENTWISE or s.op == FAKE_QUANTIZE


def _einsum(s: GroupedCall) -> Result:
    """The letter z stands for the axis of groups."""
    terms, result = s.attrs["equation"].split("->")
    marked = [f"z{term}" if is_grouped else term for term, is_grouped in zip(terms.split(","), s.grouped, strict=True)]
    return s.emit(s.inputs, equation=f"{','.join(marked)}->z{result}")


def _with_only_x_grouped(s: GroupedCall) -> Result | None:
    x = s.x
    match s.op:
        case "Clip" | "Trilu":
            return s.emit(s.inputs)
        case "Reshape":
            return x.reshape(s.shape)
        case "Expand":
            return s.aligned(0).broadcast_to(s.shape)
        case "Transpose":
            return x.transpose([0, *map(s.shifted, s.attrs["perm"])])
        case "Tile":
            return s.g.op("Tile", x, [1, *s[1].ints()])
        case "Pad":
            pads = s[1].ints()
            rank = s.old.x.rank
            return x.pad([0, *pads[:rank]], [0, *pads[rank:]], s.optional(2))
        case "Slice":
            axes = s[3].ints() if s.optional(3) else range(s[1].size)
            steps = s[4].ints() if s.optional(4) else None
            return s.g.op("Slice", x, s[1].ints(), s[2].ints(), [s.shifted(axis) for axis in axes], steps)
        case "Standardize":
            return s.emit(s.inputs, axes=[s.shifted(axis) for axis in s.attrs["axes"]])
        case "Conv" | "ConvTranspose" | "MaxPool":
            return _on_merged_groups(s)
        case "Gemm" if _is_dense_layer(s):
            return _on_merged_groups(s)
        case op if op in _ALONG_AXIS:
            return s.emit(s.inputs, axis=s.shifted(s.attrs["axis"]))
        case op if op in REDUCTIONS and s.optional(1) and s[1].size:
            return s.g.op(op, x, [s.shifted(axis) for axis in s[1].ints()], **s.attrs)
    return None


def _is_dense_layer(s: GroupedCall) -> bool:
    """Say whether a Gemm treats every row alike."""
    bias = s.optional(2)
    return not s.attrs["transA"] and (bias is None or bias.size == math.prod(bias.shape[-1:]))


def _on_merged_groups(s: GroupedCall) -> Result:
    """Run on all rows as one batch. MaxPool's indices then count from the start of their own group."""
    y, *indices = as_list(s.emit([merge_groups(s.x), *s.inputs[1:]]))
    return [y.reshape(s.shape), *(index.reshape(s.shape) % s.old.x.size for index in indices)]

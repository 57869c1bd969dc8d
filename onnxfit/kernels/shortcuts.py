"""Gives an operator its blocked form where it has one, as the builder adds it. The tape keeps the plain operator."""

from dataclasses import dataclass, field, replace

import numpy as np

from onnxfit.compiler.backend import Backend
from onnxfit.compiler.builder import Builder, Call
from onnxfit.compiler.tensor import FLOAT, Tensor, concat
from onnxfit.core.arrays import Shape
from onnxfit.kernels import blocked_conv, blocked_pool
from onnxfit.kernels.blocked import kernel, twin_of, widened, with_twin

# Each keeps finite what the extra channels hold.
_ELEMENTWISE = frozenset("Abs Add Clip Elu Erf HardSigmoid LeakyRelu Max Min Mul Neg Relu Sigmoid Sub Tanh".split())
_WITHOUT_EXTRA_CHANNELS = frozenset("Exp Softplus Sqrt".split())
_WINDOWED = ("Conv", "ConvTranspose", "MaxPool")
_LONGEST_SUM = 1024
"""The kernels add one number after another, which loses precision in the long run."""


@dataclass(frozen=True)
class _Affine:
    """x·gain + shift + plus, with a gain and a shift for each channel: a depthwise 1×1 convolution."""

    x: Tensor
    gain: Tensor | None = None
    shift: Tensor | None = None
    plus: Tensor | None = None

    def emit(self) -> Tensor:
        twin, vectors = twin_of(self.x), [self.gain, self.shift]
        rows = max(vector.shape[0] for vector in vectors if vector)
        channels = rows * twin.shape[1]  # with a vector for each row, the rows count as more channels
        gain, shift = (v and widened(v.broadcast_to([rows, v.shape[1]]), 1).reshape([-1]) for v in vectors)
        filters = (gain or twin.like(np.ones(channels))).reshape([channels, 1, 1, 1])
        shape = [twin.shape[0] // rows, channels, 1, twin.shape[3]]
        inputs = [twin.reshape(shape), filters, shift, self.plus and twin_of(self.plus).reshape(shape)]
        return with_twin(kernel("Conv", inputs, shape, group=channels).reshape(twin.shape), self.x.shape)


@dataclass
class BlockedForms:
    _affine: dict[Tensor, _Affine] = field(default_factory=dict)
    _factors: dict[Tensor, list[Tensor]] = field(default_factory=dict)
    _before_reshape: dict[Tensor, Tensor] = field(default_factory=dict)

    def __call__(self, call: Call, plain: list[Tensor]) -> list[Tensor] | None:
        y = plain[0]
        if y.dtype != FLOAT or any(t.static_shape is None or not t.size for t in (*call.given, *plain)) or y.rank < 3:
            return None
        if call.op == "Reshape":
            return [self._carry(call.x, y)]
        if call.op not in _WINDOWED and any(self._is_grouped(x) and x.rank == y.rank for x in call.given):
            return self._ungrouped(call, plain)
        return self._blocked(call, plain)

    def _carry(self, x: Tensor, y: Tensor) -> Tensor:
        """A twin holds through any reshapes that end with its rows and channels."""
        if y is not x and (source := x if x.twin else self._before_reshape.get(x)):
            self._before_reshape[y] = source
            y.twin = source.twin if y.shape[:2] == source.shape[:2] else None
        return y

    def _is_grouped(self, x: Tensor) -> bool:
        """Shaped [groups, rows, C, ...], as a rebatched model has it."""
        source = self._before_reshape.get(x)
        return bool(source and not x.twin and x.rank > 3 and (x.count([0, 1]), x.shape[2]) == source.shape[:2])

    def _ungrouped(self, call: Call, plain: list[Tensor]) -> list[Tensor] | None:
        rank, groups = plain[0].rank, plain[0].shape[:2]
        operands = [x for x in call.given if x.dtype == FLOAT]
        if any(((1,) * (rank - x.rank) + x.shape)[:2] not in (groups, (1, 1)) for x in (*operands, *plain)):
            return None

        def merged(x: Tensor) -> Tensor:
            return self._carry(x, x.reshape([-1, *x.shape[2:]])) if x.rank == rank and x.dtype == FLOAT else x

        attrs = call.attrs | ({"axis": call.attrs["axis"] % rank - 1} if "axis" in call.attrs else {})
        results = self._blocked(
            Call(call.g, call.op, [x and merged(x) for x in call.inputs], attrs), [*map(merged, plain)]
        )
        return results and [self._carry(y, y.reshape(old.shape)) for y, old in zip(results, plain, strict=True)]

    def _blocked(self, call: Call, plain: list[Tensor]) -> list[Tensor] | None:
        op, y = call.op, plain[0]
        if (
            op in ("Conv", "ConvTranspose")
            and "group" in call.attrs
            and blocked_conv.suits(call[1], call.attrs["group"])
        ):
            if op == "Conv":
                return [blocked_conv.convolve(call.x, call[1], call.optional(2), call.attrs, y.shape)]
            image = blocked_conv.spread(call.x, call[1], call.attrs, y.shape)
            return [_Affine(image, shift=call[2].reshape([1, -1])).emit() if call.optional(2) else image]
        if not any(x.twin for x in call.given):
            return None
        match op:
            case "MaxPool" if blocked_pool.suits(call.x, call.attrs):
                return [blocked_pool.max_pool(call.x, call.attrs, y.shape), *plain[1:]]
            case "ReduceSum" if y.shape[:2] == call.x.shape[:2] and y.count(range(2, y.rank)) == 1:
                return [self._sum_planes(call.x).reshape(y.shape)]
            case "Concat" if call.attrs["axis"] % y.rank == 1 and _whole_blocks(call.given[:-1]):
                return [with_twin(concat([twin_of(x) for x in call.given], 1), y.shape)]
            case "Split" if call.attrs["axis"] % y.rank == 1 and _whole_blocks(plain):
                parts = twin_of(call.x).split([part.shape[1] for part in plain], 1)
                return [with_twin(twin, part.shape) for twin, part in zip(parts, plain, strict=True)]
            case _ if op in _ELEMENTWISE or op == "Div" or (op in _WITHOUT_EXTRA_CHANNELS and _whole_blocks(plain)):
                result = self._by_channel(call, y.shape) or self._elementwise(call, y.shape)
                return [result] if result else None
        return None

    def _elementwise(self, call: Call, shape: Shape) -> Tensor | None:
        if not all(x.shape == shape or x.size == 1 for x in call.given):
            return None
        if call.op == "Div" and call[1].size > 1 and not _whole_blocks([call[1]]):
            return None
        inputs = [x and (x.reshape([]) if x.size == 1 else twin_of(x)) for x in call.inputs]
        y = with_twin(call.g.op(call.op, *inputs, **call.attrs), shape)
        if call.op == "Mul" and call[0].shape == call[1].shape:
            self._factors[y] = call.given
        return y

    def _by_channel(self, call: Call, shape: Shape) -> Tensor | None:
        """A product and the sums after it take one pass. A sum before a product stays apart, as it may cancel."""
        if call.op not in ("Add", "Sub", "Mul"):
            return None
        x, other = call.given if call.op == "Sub" or call.x.shape == shape else call.given[::-1]
        earlier = self._affine.get(x)
        if x.shape != shape or x.twin is None:
            return None
        if call.op == "Add" and earlier and not earlier.plus and other in self._affine and other.shape == shape:
            affine = replace(earlier, plus=other)
        elif (vector := _per_channel(other, shape)) is None:
            return None
        elif call.op == "Mul":
            affine = _Affine(x, gain=vector)
        else:
            base = earlier if earlier and not earlier.shift else _Affine(x)
            affine = replace(base, shift=-vector if call.op == "Sub" else vector)
        y = affine.emit()
        if affine.gain:
            self._affine[y] = affine
        return y

    def _sum_planes(self, x: Tensor) -> Tensor:
        """A sum of products is a depthwise convolution of one factor with the other."""
        (rows, channels, _, size), block = twin_of(x).shape, x.g.backend.block
        run = max(length for length in range(1, min(size, _LONGEST_SUM) + 1) if size % length == 0)
        run = run if run * block >= min(size, _LONGEST_SUM) else size
        count = rows * channels * size // run
        first, *second = (twin_of(factor).reshape([1, count, 1, run]) for factor in self._factors.get(x, [x]))
        if second:
            sums = kernel("Conv", [first, second[0].reshape([count, 1, 1, run])], [1, count, 1, 1], group=count)
        else:
            sums = kernel("GlobalAveragePool", [first], [1, count, 1, 1]) * run
        return sums.reshape([-1, size // run, block]).sum([1]).reshape([rows, channels]).narrow(1, 0, x.shape[1])


def builder_for(backend: Backend) -> Builder:
    g = Builder(backend)
    g.shortcut = BlockedForms() if backend.block else None
    return g


def _whole_blocks(tensors: list[Tensor]) -> bool:
    return all(x.shape[1] % x.g.backend.block == 0 for x in tensors)


def _per_channel(x: Tensor, shape: Shape) -> Tensor | None:
    """As [1, C] or [N, C], if that is all that it varies with."""
    dims = (1,) * (len(shape) - x.rank) + x.shape
    return x.reshape(dims[:2]) if dims[1] == shape[1] > 1 and x.size == dims[0] * dims[1] else None

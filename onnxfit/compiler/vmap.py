"""Runs a model on more rows than the batch size that its exporter baked into its constants.

The model is traced at its own size. That tape is then replayed with one more leading axis on whatever depends on the
data: one entry for each group of rows. No constant is guessed at, so this
works however the model uses its batch axis.

BatchNormalization must see all rows, and random nodes must draw for each, so those are lowered only in the replay.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from onnxfit.compiler.builder import Builder, Unsupported
from onnxfit.compiler.lowerings import LOWERINGS, Lowering
from onnxfit.compiler.lowerings.normalization import standardize
from onnxfit.compiler.noise import Noise
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor, stack
from onnxfit.compiler.versions import REDUCTIONS, ModelNode

DRAWS = ("Dropout", "Bernoulli", "RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
DEFERRED = ("BatchNormalization", *DRAWS)
_ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Celu Cos Cosh Div Elu Equal Erf Exp Floor Greater
    GreaterOrEqual HardSigmoid IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow PRelu
    Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh ThresholdedRelu Where
    Xor""".split()
)
_ALONG_AXIS = ("Softmax", "LogSoftmax", "Hardmax", "ArgMax", "ArgMin", "TopK", "Split", "Gather")

Result = Tensor | Sequence[Tensor]


def defer(n: ModelNode) -> Result:
    """The lowering of `DEFERRED` operators in the first trace: it gives the shapes, and keeps the node for later."""
    with n.g.off_tape():
        result = LOWERINGS[n.op](replace(n, outputs=2))
    outputs = [result] if isinstance(result, Tensor) else list(result)
    outputs = [n.g.input(n.g.fresh_name(), tensor.dtype, tensor.shape) for tensor in outputs]
    n.g.record(n.op, n.inputs, outputs, {"source": n})
    return outputs


@dataclass
class Vmap:
    g: Builder
    rows: int
    baked_rows: int
    overrides: Mapping[str, Lowering]
    noise: Noise
    _new: dict[Tensor, Tensor] = field(default_factory=dict)
    _grouped: set[Tensor] = field(default_factory=set)
    """The old tensors whose new ones have the axis of groups."""

    @property
    def groups(self) -> int:
        return math.ceil(self.rows / self.baked_rows)

    def bind(self, new_by_old: Mapping[Tensor, Tensor], grouped: bool = False) -> None:
        self._new.update(new_by_old)
        self._grouped.update(new_by_old if grouped else ())

    def bind_batch(self, old: Tensor, new: Tensor) -> None:
        self.bind({old: self._split_rows(new)}, grouped=True)

    def replay(self, tape: Sequence[TapeEntry], outputs: Sequence[Tensor]) -> None:
        needed, steps = set(outputs), []
        for step in reversed(tape):
            if needed.intersection(step.outputs):
                steps.append(step)
                needed.update(step.given)
        for step in reversed(steps):
            self.g.origin = step.origin
            grouped = [tensor in self._grouped for tensor in step.inputs]
            moved = replace(step, g=self.g, inputs=[tensor and self._lookup(tensor) for tensor in step.inputs])
            if step.op in DEFERRED:
                result = self._lower(step, moved, grouped)
            elif any(grouped):
                result = self._shifted(step, moved, grouped) or self._group_by_group(moved, grouped)
            else:
                result = _emit(moved, moved.inputs)
            self._new.update(zip(step.outputs, _listed(result), strict=False))
            self._grouped.update(step.outputs if any(grouped) or step.op in DRAWS else [])

    def result(self, old: Tensor) -> Tensor | None:
        """The tensor for all rows, if it was replayed."""
        new = self._new.get(old)
        if new is None or old not in self._grouped:
            return new or (None if old.value is None else self._lookup(old))
        return self._join_rows(new) if old.shape[:1] == (self.baked_rows,) else new

    def _lookup(self, old: Tensor) -> Tensor:
        if old not in self._new:
            self._new[old] = self.g.constant(old.known)
        return self._new[old]

    def _split_rows(self, x: Tensor) -> Tensor:
        """The last group is filled up with repeated rows, which `_join_rows` drops again."""
        if self.rows % self.baked_rows:
            x = x.take(np.arange(self.groups * self.baked_rows) % self.rows, 0)
        return x.reshape([self.groups, self.baked_rows, *x.shape[1:]])

    def _join_rows(self, x: Tensor) -> Tensor:
        return _merged(x).narrow(0, 0, self.rows)

    def _lower(self, old: TapeEntry, s: TapeEntry, grouped: list[bool]) -> Result:
        source = replace(old.attrs["source"], g=self.g, inputs=s.inputs, noise=self.noise)
        lowering = self.overrides.get(old.origin.name) or LOWERINGS[old.op]
        if old.op in DRAWS:
            source.attrs = source.attrs | ({"shape": [self.groups, *old.y.shape]} if "Random" in old.op else {})
            source.inputs = [*self._everywhere(s.inputs[:1], grouped), *s.inputs[1:]]
            source.outputs = 2
            return lowering(source)
        if not any(grouped):
            return lowering(source)
        if any(grouped[1:]):  # statistics that are computed from the data
            return self._group_by_group(s, grouped, lambda inputs: lowering(replace(source, inputs=inputs)))
        by_row = old.x.shape[0] == self.baked_rows
        if not by_row and self.rows % self.baked_rows:
            raise Unsupported(
                f"it mixes rows with another axis, so `batch_size` must be a multiple of {self.baked_rows}"
            )
        source.inputs = [self._join_rows(s.x) if by_row else _merged(s.x), *s.inputs[1:]]
        (y,) = _listed(lowering(source))
        return self._split_rows(y) if by_row else y.reshape(s.x.shape)

    def _everywhere(self, inputs: Sequence[Tensor | None], grouped: list[bool]) -> list[Tensor | None]:
        pairs = zip(inputs, grouped, strict=False)
        return [x if x is None or has else x.broadcast_to([self.groups, *x.shape]) for x, has in pairs]

    def _group_by_group(
        self, s: TapeEntry, grouped: list[bool], run: Callable[[list[Tensor | None]], Result] | None = None
    ) -> Result:
        """Right for every operator, but slow."""
        columns = [x.unstack(0) if x and has else [x] * self.groups for x, has in zip(s.inputs, grouped, strict=True)]
        results = [_listed(run(list(row)) if run else _emit(s, row)) for row in zip(*columns, strict=True)]
        return [stack(parts, 0) for parts in zip(*results, strict=True)]

    def _shifted(self, old: TapeEntry, s: TapeEntry, grouped: list[bool]) -> Result | None:
        """The step as one operation on all groups, where that is simple."""
        op, x, shape, only_x = s.op, s.x, [self.groups, *old.y.shape], not any(grouped[1:])

        def aligned() -> list[Tensor | None]:
            pairs = zip(s.inputs, grouped, strict=True)
            return [
                t.reshape([self.groups, *[1] * (len(shape) - t.rank), *t.shape[1:]]) if t and has else t
                for t, has in pairs
            ]

        def later(axes: Sequence[int]) -> list[int]:
            return [axis % old.x.rank + 1 for axis in axes]

        if (op in _ELEMENTWISE and (grouped[0] or op != "PRelu")) or (
            op == "MatMul" and min(t.rank for t in old.given) > 1
        ):
            return _emit(s, aligned())
        if op in ("Concat", "GatherElements", "ScatterElements"):
            return _emit(s, self._everywhere(s.inputs, grouped), axis=later([s.attrs["axis"]])[0])
        if op == "Gather" and not grouped[0]:
            axis = s.attrs["axis"] % x.rank
            return x.take(s[1], axis).transpose([axis, *range(axis), *range(axis + 1, len(shape))])
        if op == "Einsum" and "z" not in s.attrs["equation"]:
            terms, result = s.attrs["equation"].split("->")
            marked = ("z" * has + term for term, has in zip(terms.split(","), grouped, strict=True))
            return _emit(s, s.inputs, equation=f"{','.join(marked)}->z{result}")
        if not only_x:
            return None
        match op:
            case "Clip" | "Trilu":
                return _emit(s, s.inputs)
            case "Reshape":
                return x.reshape(shape)
            case "Expand":
                return aligned()[0].broadcast_to(shape)  # type: ignore[union-attr]
            case "Transpose":
                return x.transpose([0, *later(s.attrs["perm"])])
            case "Tile":
                return self.g.op("Tile", x, [1, *s[1].ints()])
            case "Pad":
                return x.pad([0, *s[1].ints()[: old.x.rank]], [0, *s[1].ints()[old.x.rank :]], s.optional(2))
            case "Slice":
                axes = later(s[3].ints() if s.optional(3) else range(s[1].size))
                return self.g.op("Slice", x, s[1].ints(), s[2].ints(), axes, s[4].ints() if s.optional(4) else None)
            case "Standardize":
                return _emit(s, s.inputs, axes=later(s.attrs["axes"]))
            case "Conv" | "ConvTranspose" | "MaxPool":
                y, *indices = _listed(_emit(s, [_merged(x), *s.inputs[1:]]))
                return [y.reshape(shape), *(index.reshape(shape) % old.x.size for index in indices)]
            case "Gemm" if not s.attrs["transA"] and (not s.optional(2) or s[2].size == math.prod(s[2].shape[-1:])):
                return _listed(_emit(s, [_merged(x), *s.inputs[1:]]))[0].reshape(shape)
            case _ if op in _ALONG_AXIS:
                return _emit(s, s.inputs, axis=later([s.attrs["axis"]])[0])
            case _ if op in REDUCTIONS and s.optional(1) and s[1].size:
                return self.g.op(op, x, later(s[1].ints()), **s.attrs)
        return None


def _merged(x: Tensor) -> Tensor:
    return x.reshape([x.shape[0] * x.shape[1], *x.shape[2:]])


def _listed(result: Result) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def _emit(s: TapeEntry, inputs: Sequence[Tensor | None], **changes: Any) -> Result:
    attrs = s.attrs | changes
    if s.op == "Standardize" and inputs[0]:
        return standardize(inputs[0], attrs["axes"], attrs["epsilon"], *inputs[1:])[0]
    if not onnx.defs.has(s.op) or s.op in ("If", "Loop", "Scan"):
        raise Unsupported("it cannot be repeated for more rows")
    return s.g.ops(s.op, inputs, attrs, len(s.outputs))

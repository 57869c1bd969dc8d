"""vmap: runs a model on more rows than the batch size that its exporter baked into its constants.

The model is traced at its own size. That tape is then replayed with one more leading axis on whatever depends on the
data, with one entry for each group of rows. No constant is guessed at, so this works however the model uses its batch
axis. Tensors of the first trace are called old, and those of the replay new.

BatchNormalization must see all rows, and random nodes must draw for each, so those are lowered only in the replay.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.lowerings import LOWERINGS, Lowering
from onnxfit.compiler.noise import Noise
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor, as_list
from onnxfit.compiler.versions import ModelNode
from onnxfit.compiler.vmap_rules import GroupedCall, Inputs, Result, all_groups_at_once, merge_groups
from onnxfit.core.errors import Refusal, Remedy

DRAWS = ("Dropout", "Bernoulli", "RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
DEFERRED = ("BatchNormalization", *DRAWS)


def defer(n: ModelNode) -> list[Tensor]:
    """The lowering of `DEFERRED` operators in the first trace. It gives the shapes, and keeps the node for later."""
    with n.g.off_tape():
        lowered = as_list(LOWERINGS[n.op](replace(n, outputs=2)))
    outputs = [n.g.input(n.g.fresh_name(), y.dtype, y.shape) for y in lowered]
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
        if grouped:
            self._grouped.update(new_by_old)

    def bind_batch(self, old: Tensor, new: Tensor) -> None:
        self.bind({old: self._split_rows(new)}, grouped=True)

    def replay(self, tape: Sequence[TapeEntry], outputs: Sequence[Tensor]) -> None:
        for old in _needed_for(tape, outputs):
            self.g.origin = old.origin
            inputs = [None if x is None else self._lookup(x) for x in old.inputs]
            grouped = [x in self._grouped for x in old.inputs]
            call = GroupedCall(self.g, old.op, inputs, old.attrs, old, grouped, self.groups)
            results = as_list(self._replay_call(call))
            self.bind(dict(zip(old.outputs, results, strict=False)), grouped=any(grouped) or old.op in DRAWS)

    def result(self, old: Tensor) -> Tensor | None:
        """Return the tensor for all rows, or None if it was not replayed."""
        if old not in self._new and old.value is None:
            return None
        new = self._lookup(old)
        if old in self._grouped and old.shape[:1] == (self.baked_rows,):
            return self._join_rows(new)
        return new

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
        return merge_groups(x).narrow(0, 0, self.rows)

    def _replay_call(self, call: GroupedCall) -> Result:
        if call.op in DRAWS:
            return self._draw(call)
        if call.op in DEFERRED:
            return self._batch_norm(call)
        if not any(call.grouped):
            return call.emit(call.inputs)
        return all_groups_at_once(call) or call.group_by_group(call.emit)

    def _lower(self, call: GroupedCall, inputs: Inputs, **changes: Any) -> Result:
        """Lower the node that `defer` kept."""
        lowering = self.overrides.get(call.old.origin.name) or LOWERINGS[call.op]
        return lowering(replace(call.attrs["source"], g=self.g, inputs=list(inputs), noise=self.noise, **changes))

    def _draw(self, call: GroupedCall) -> Result:
        attrs = dict(call.attrs["source"].attrs)
        if call.op.startswith("Random"):
            attrs["shape"] = call.shape
        inputs = list(call.inputs)
        if inputs:
            inputs[0] = call.with_groups(0)
        return self._lower(call, inputs, attrs=attrs, outputs=2)

    def _batch_norm(self, call: GroupedCall) -> Result:
        if not any(call.grouped):
            return self._lower(call, call.inputs)
        if any(call.grouped[1:]):  # its statistics are computed from the data
            return call.group_by_group(partial(self._lower, call))
        if call.old.x.shape[0] == self.baked_rows:
            (y,) = as_list(self._lower(call, [self._join_rows(call.x), *call.inputs[1:]]))
            return self._split_rows(y)
        if self.rows % self.baked_rows:
            raise self._needs_whole_groups()
        (y,) = as_list(self._lower(call, [merge_groups(call.x), *call.inputs[1:]]))
        return y.reshape(call.x.shape)

    def _needs_whole_groups(self) -> Refusal:
        """The rows that fill up the last group would count in the statistics."""
        size = max(1, self.rows // self.baked_rows) * self.baked_rows  # there may be no rows for a larger batch
        detail = (
            f"Node {self.g.origin.name!r} cannot be rebatched: it mixes rows with another axis, "
            f"so `batch_size` must be a multiple of {self.baked_rows}."
        )
        remedy = Remedy(f"Use batches of {size}", {"batch_size": size, "micro_batch_size": None})
        return Refusal("unsupported_operator", detail, remedies=[remedy], setting="batch_size")


def _needed_for(tape: Sequence[TapeEntry], outputs: Sequence[Tensor]) -> list[TapeEntry]:
    """Return the entries that the outputs depend on, in order."""
    needed = set(outputs)
    entries = []
    for entry in reversed(tape):
        if needed.intersection(entry.outputs):
            entries.append(entry)
            needed.update(entry.given)
    return entries[::-1]

"""Runs a loop a second time, where its result would otherwise wait in memory for the backward pass.

That is done only if the loop's large inputs wait there anyway. An activation's gradient reads the activation's input,
for one, so the next layer's gradient can get the output back from that.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from onnxfit.kernels.fused.tensors import Tensors
from onnxfit.kernels.native.calls import OPERATOR

LEAST_PEAK = 2**25
"""In elements. A pass that keeps fewer is not worth any time."""
_LIGHT = 1 / 8
"""An input that is this much smaller than the result may be kept for longer."""
_SUFFIX = "/again"


class _Lifetimes:
    """Where each memory is written and read, by the positions of the nodes."""

    def __init__(self, nodes: Sequence[onnx.NodeProto], tensors: Tensors) -> None:
        self.views: dict[str, onnx.NodeProto] = {}
        self.written: dict[str, int] = {}
        self.read: dict[str, list[int]] = defaultdict(list)
        for position, node in enumerate(nodes):
            if node.op_type == "Reshape":
                self.views[node.output[0]] = node
                continue
            for name in node.input:
                self.read[self.memory(name)].append(position)
            self.written |= dict.fromkeys(filter(None, node.output), position)
        self.sizes = {name: tensors.size(name) if tensors.are_known(name) else 0 for name in self.written}
        self._length = len(nodes)

    def memory(self, name: str) -> str:
        while name in self.views:
            name = self.views[name].input[0]
        return name

    def last_read(self, memory: str) -> int:
        return max(self.read[memory], default=self.written[memory])

    def elements_in_use(self) -> np.ndarray:
        changes = np.zeros(self._length + 1, np.int64)
        for memory, size in self.sizes.items():
            changes[self.written[memory]] += size
            changes[self.last_read(memory) + 1] -= size
        return changes.cumsum()


def with_recomputation(
    nodes: Sequence[onnx.NodeProto], tensors: Tensors, returned: Sequence[str]
) -> list[onnx.NodeProto]:
    """Return the nodes with the second runs among them. `tensors` learns the shapes of their outputs."""
    lifetimes = _Lifetimes(nodes, tensors)
    in_use = lifetimes.elements_in_use()
    if in_use.max() < LEAST_PEAK:
        return list(nodes)
    needed_at = _choose(nodes, lifetimes, int(in_use.argmax()), set(map(lifetimes.memory, returned)))

    result: list[onnx.NodeProto] = []
    repeated: set[str] = set()

    def again(name: str) -> str:
        if name not in repeated:
            is_view = name in lifetimes.views
            node = _renamed_copy(lifetimes.views[name] if is_view else nodes[lifetimes.written[name]], tensors)
            if is_view:
                node.input[0] = again(node.input[0])
            repeated.update(output.removesuffix(_SUFFIX) for output in node.output)
            result.append(node)
        return name + _SUFFIX

    for position, node in enumerate(nodes):
        if node.op_type != "Reshape":
            late = {x for x in node.input if needed_at.get(lifetimes.memory(x), len(nodes)) <= position}
            node.input[:] = [again(name) if name in late else name for name in node.input]
        result.append(node)
    return _without_unread_views(result, returned)


def _choose(nodes: Sequence[onnx.NodeProto], lifetimes: _Lifetimes, peak: int, returned: set[str]) -> Mapping[str, int]:
    """Return the memories to let go of during the peak, each with the position at which it is needed again."""
    needed_at: dict[str, int] = {}

    def waits_anyway(memory: str, size: int, until: int) -> bool:
        if lifetimes.sizes.get(memory, 0) <= size * _LIGHT:
            return True
        # The backward pass may read it for the last time a little earlier.
        return memory not in needed_at and lifetimes.last_read(memory) >= until - (until - peak) // 4

    for node in nodes[:peak]:
        if node.op_type != OPERATOR:
            continue
        inputs = [lifetimes.memory(name) for name in node.input]
        for output in node.output:
            reads = lifetimes.read[output]
            later = reads[bisect_right(reads, peak) :]
            size = lifetimes.sizes[output]
            if not later or output in returned or size < max(lifetimes.sizes[name] for name in node.output):
                continue
            if all(waits_anyway(memory, size, later[0]) for memory in inputs) and _is_large(size, inputs, lifetimes):
                needed_at[output] = later[0]
    return needed_at


def _is_large(size: int, inputs: Sequence[str], lifetimes: _Lifetimes) -> bool:
    """A sum is much smaller than what it reads, so keeping it costs little and computing it much."""
    return all(size > lifetimes.sizes.get(memory, 0) * _LIGHT for memory in inputs) and size >= LEAST_PEAK >> 10


def _renamed_copy(node: onnx.NodeProto, tensors: Tensors) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    copy.name = node.name and _SUFFIX + node.name
    copy.output[:] = [name + _SUFFIX for name in node.output]
    tensors.shapes |= {name + _SUFFIX: tensors.shapes[name] for name in node.output if tensors.are_known(name)}
    return copy


def _without_unread_views(nodes: Sequence[onnx.NodeProto], returned: Sequence[str]) -> list[onnx.NodeProto]:
    """A view that nothing reads any more would still keep its memory."""
    read = set(returned)
    kept = []
    for node in reversed(nodes):
        if node.op_type != "Reshape" or node.output[0] in read:
            read.update(node.input)
            kept.append(node)
    return kept[::-1]

"""Orders a graph's steps, and joins statements that share their data into chains. Each chain becomes one loop."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from onnxfit.kernels.fused.access import Access
from onnxfit.kernels.fused.dataflow import Dataflow, Plain, Statement
from onnxfit.kernels.fused.formulas import Formula
from onnxfit.kernels.fused.nest import Nest

_LIGHT = 16_384
"""A step on so few elements runs as early as it can, so that no long loop has to end and wait for it."""
_FARTHEST_STEP = 128
"""A chain takes no later step. That may belong to the backward pass, and its result would wait in memory."""
_MOST_FORMULAS = 96
_MOST_READS = 24

Step = Statement | Plain


@dataclass(frozen=True)
class Chain:
    nest: Nest
    formulas: list[Formula]
    reads: list[Access]
    """Of tensors that it does not compute."""
    outputs: list[Formula] = field(default_factory=list)
    """Those whose results are needed outside it."""


class Scheduler:
    """It takes the first step that is ready. If that is a statement, all that are ready and fit it come along."""

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._steps = flow.steps()
        self._positions = {step: position for position, step in enumerate(self._steps)}
        self._readers: dict[str, list[Step]] = defaultdict(list)
        self._missing: dict[Step, int] = {}
        self._ready: list[tuple[bool, int]] = []
        self._done: set[Step] = set()

        made = {name for step in self._steps for name in _writes(step)}
        for step in self._steps:
            names = dict.fromkeys(self._reads(step))
            for name in names:
                self._readers[name].append(step)
            self._missing[step] = len(made.intersection(names))
            self._queue_if_ready(step)

    def __iter__(self) -> Iterator[Chain | Plain]:
        while self._ready:
            step = self._steps[heapq.heappop(self._ready)[1]]
            if step not in self._done:
                self._take(step)
                yield step if isinstance(step, Plain) else self._chain_from(step)

    def _reads(self, step: Step) -> list[str]:
        if isinstance(step, Plain):
            return [self._flow.tensors.memory(name) for name in step.node.input if name]
        return [access.tensor for access in step.reads]

    def _queue_if_ready(self, step: Step) -> None:
        if not self._missing[step]:
            heapq.heappush(self._ready, (self._flow.largest_tensor(step) > _LIGHT, self._positions[step]))

    def _take(self, step: Step) -> None:
        self._done.add(step)
        for name in _writes(step):
            for reader in self._readers[name]:
                self._missing[reader] -= 1
                self._queue_if_ready(reader)

    def _chain_from(self, first: Statement) -> Chain:
        chain = self._joined(None, first)
        assert chain is not None
        members = [first]
        for member in members:  # it grows meanwhile
            shared = [member.result.output, *(access.tensor for access in member.reads if not access.repeats)]
            for step in [reader for name in shared for reader in self._readers[name]]:
                if (
                    isinstance(step, Statement)
                    and self._may_join(first, step)
                    and (longer := self._joined(chain, step))
                ):
                    chain = longer
                    members.append(step)
                    self._take(step)
        for member in members:
            name = member.result.output
            if name in self._flow.views or any(reader not in members for reader in self._readers[name]):
                chain.outputs.append(member.result)
        return chain

    def _may_join(self, first: Statement, step: Statement) -> bool:
        is_ready = step not in self._done and not self._missing[step]
        is_near = self._positions[step] - self._positions[first] <= _FARTHEST_STEP
        return is_ready and is_near and step.result.size == first.result.size

    def _joined(self, chain: Chain | None, step: Statement) -> Chain | None:
        size = step.result.size
        earlier = chain.formulas if chain else []
        own = {formula.output for formula in earlier}
        if not all(self._flow.is_in_step(access, size) for access in step.reads if access.tensor in own):
            return None
        formulas = list(dict.fromkeys([*earlier, *step.formulas]))
        reads = list(dict.fromkeys(x for x in (*(chain.reads if chain else ()), *step.reads) if x.tensor not in own))
        if chain and (len(formulas) > _MOST_FORMULAS or len(reads) > _MOST_READS):
            return None
        nest = Nest.of(size, reads, [formula.total for formula in formulas if formula.total])
        return Chain(nest, formulas, reads) if nest else None


def _writes(step: Step) -> list[str]:
    return [name for name in step.node.output if name] if isinstance(step, Plain) else [step.result.output]

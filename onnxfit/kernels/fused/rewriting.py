"""Writes the nodes of a graph whose chains are loops."""

from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from onnxfit.compiler.tensor import BOOL
from onnxfit.kernels.fused.access import Access
from onnxfit.kernels.fused.chains import Chain, Scheduler
from onnxfit.kernels.fused.dataflow import Dataflow, Plain
from onnxfit.kernels.fused.formulas import Formula
from onnxfit.kernels.fused.nest import Nest, Walk
from onnxfit.kernels.fused.source import loop_body
from onnxfit.kernels.native.calls import OPERATOR, Stream, TiledCall


class Rewriting:
    def __init__(self, graph: onnx.GraphProto, flow: Dataflow) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.calls: list[onnx.NodeProto] = []
        """Those of the nodes that call a loop. They have no domain yet."""
        self.bodies: dict[str, int] = {}
        """The source of each loop, with its number."""
        self._flow = flow
        self._tensors = flow.tensors
        self._holders: dict[str, str] = {}
        """The name under which a loop has written a memory."""
        self._views: set[str] = set()

        returned: dict[str, list[str]] = {}
        for output in graph.output:
            returned.setdefault(self._tensors.memory(output.name), []).append(output.name)
        for step in Scheduler(flow):
            for memory in self._add_plain(step) if isinstance(step, Plain) else self._add_chain(step):
                self._provide(*returned.pop(memory, ()))  # at once, which frees the memory
        for names in returned.values():
            self._provide(*names)

    def _holder(self, memory: str) -> str:
        return self._holders.get(memory, memory)

    def _provide(self, *names: str) -> None:
        """Add the Reshape that gives a memory this name."""
        for name in names:
            holder = self._holder(self._tensors.memory(name))
            if name != holder and name not in self._views:
                self._views.add(name)
                shape = self._tensors.constant(np.array(self._tensors.shapes[name], np.int64))
                self.nodes.append(helper.make_node("Reshape", [holder, shape], [name]))

    def _add_plain(self, step: Plain) -> list[str]:
        self._provide(*step.node.input)
        self.nodes.append(step.node)
        return list(step.node.output)

    def _add_chain(self, chain: Chain) -> list[str]:
        nest = chain.nest
        reads = [access for read in chain.reads for access in (read, read.lookup) if access]
        inputs = list(dict.fromkeys(access.tensor for access in reads))
        outputs = [formula.output for formula in chain.outputs]
        bools = {x for x in inputs if self._tensors.types[x] == BOOL and not self._flow.is_computed_here(x)}
        node = helper.make_node(OPERATOR, [self._holder(name) for name in inputs], [])
        self.nodes.append(node)
        node.name = f"{chain.formulas[0].origin}/Fused~{len(self.calls)}"  # the builder numbers its own calls
        self.calls.append(node)
        unfinished: list[Formula] = []
        walks = [*map(nest.walk, reads), *(self._add_output(node, nest, x, unfinished) for x in chain.outputs)]

        positions = {name: position for position, name in enumerate([*inputs, *outputs])}
        call = TiledCall(
            loop=self.bodies.setdefault(loop_body(chain, bools), len(self.bodies)),
            grid=nest.grid,
            streams=[
                Stream(positions[x.tensor], x.grid_strides, x.offset, 1 if x.tensor in bools else 4) for x in walks
            ],
            numbers=[nest.shape[-2], nest.tile[0], nest.shape[-1], nest.tile[1], *(x.row_stride for x in walks)],
            tiles_in_task=nest.tiles_in_task,
        )
        shapes = self._tensors.shapes
        node.attribute.append(call.attribute([shapes[x] for x in inputs], [shapes[y] for y in node.output]))
        for formula in unfinished:
            self._finish_sum(formula)
        return outputs

    def _add_output(self, node: onnx.NodeProto, nest: Nest, formula: Formula, unfinished: list[Formula]) -> Walk:
        memory = formula.output
        partial = nest.partial_sums(formula.total) if formula.total else None
        if partial and partial.open_axes:
            name = self._tensors.new(partial.shape)
            size = self._tensors.size(name)
            kept = tuple(1 if axis in partial.open_axes else length for axis, length in enumerate(partial.shape))
            total = Access.broadcast(memory, kept, partial.shape)
            whole = Access.strided(name, [size], [1])
            unfinished.append(replace(formula, size=size, expression="{0}", operands=(whole,), total=total))
        else:
            name = self._holders[memory] = self._flow.views.get(memory, memory)
        node.output.append(name)
        return partial.walk if partial else nest.walk(Access.strided(memory, [formula.size], [1]))

    def _finish_sum(self, formula: Formula) -> None:
        """The runtime's own sum would add in one long run, and in an order that depends on its threads."""
        assert formula.total is not None
        nest = Nest.of(formula.size, formula.operands, [formula.total])
        assert nest is not None  # summed and kept axes take turns, so one of the last two is summed
        self._add_chain(Chain(nest, [formula], list(formula.operands), [formula]))

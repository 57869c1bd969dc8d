"""Decides which values are kept in memory, and which each loop computes again for itself.

A value that comes from one full tensor, and otherwise only from broadcast ones, costs no more reads than a copy of it
would. So it is never written. That spares a gradient all that lies between a layer's output and its activation.
"""

import math
from dataclasses import dataclass

import onnx

from onnxfit.compiler.tensor import FLOAT
from onnxfit.kernels.fused.access import Access
from onnxfit.kernels.fused.formulas import Formula, formulas_of
from onnxfit.kernels.fused.nest import Nest
from onnxfit.kernels.fused.tensors import Tensors

_MOST_REPEATED_FORMULAS = 24


@dataclass(frozen=True, eq=False)
class Statement:
    """A formula, behind those that it computes again."""

    formulas: list[Formula]
    reads: list[Access]

    @property
    def result(self) -> Formula:
        return self.formulas[-1]


@dataclass(frozen=True, eq=False)
class Plain:
    """A node that the runtime computes."""

    node: onnx.NodeProto


class Dataflow:
    def __init__(self, graph: onnx.GraphProto, block: int) -> None:
        self.tensors = Tensors(graph)
        self.views: dict[str, str] = {}
        """For each memory that a plain node reads or the graph returns, one of the names under which it does."""
        self._order = self._restated(graph, block)
        self._formulas = {step.output: step for step in self._order if isinstance(step, Formula)}
        self._repeated: dict[str, Statement] = {}

    @property
    def elements(self) -> int:
        """What the nodes that loops can replace compute in one run."""
        return sum(formula.size for formula in self._formulas.values())

    def is_computed_here(self, tensor: str) -> bool:
        return tensor in self._formulas

    def is_in_step(self, access: Access, size: int) -> bool:
        """Tell whether a loop of this size reads each element just where its formula has computed it."""
        source = self._formulas.get(access.tensor)
        return source is not None and source.total is None and source.size == size and access.is_contiguous

    def steps(self) -> list[Statement | Plain]:
        """Return what has to run, in the order of the graph."""
        self._choose_repeated()
        chosen, self._repeated = self._repeated, {}
        steps: list[Statement | Plain] = []
        for step in self._order:
            if isinstance(step, Plain):
                steps.append(step)
            elif step.output in chosen:
                self._repeated[step.output] = self._statement(step)
            else:
                steps.append(self._statement(step))
        return steps

    def _restated(self, graph: onnx.GraphProto, block: int) -> list[Formula | Plain]:
        tensors = self.tensors
        self.views = {tensors.memory(output.name): output.name for output in graph.output}
        order: list[Formula | Plain] = []
        for node in reversed(graph.node):
            if node.op_type == "Reshape" and tensors.memory(node.output[0]) != node.output[0]:
                continue
            formulas = formulas_of(node, tensors, block)
            if formulas and all(map(self._can_run, formulas)):
                order += reversed(formulas)
                continue
            order.append(Plain(node))
            for name in filter(None, node.input):
                self.views.setdefault(tensors.memory(name), name)
        return order[::-1]

    def _can_run(self, formula: Formula) -> bool:
        """Loops write only floats."""
        if formula.output in self.views and self.tensors.types[formula.output] != FLOAT:
            return False
        return formula.total is None or Nest.of(formula.size, formula.operands, [formula.total]) is not None

    def _choose_repeated(self) -> None:
        stored = set(self.views)
        for formula in self._formulas.values():
            stored.update(x.tensor for x in formula.operands if not self.is_in_step(x, formula.size))
        for formula in (step for step in self._order if isinstance(step, Formula)):
            statement = self._statement(formula)
            if Nest.of(formula.size, statement.reads, [formula.total] if formula.total else []) is None:
                for operand in formula.operands:
                    self._repeated.pop(operand.tensor, None)
                statement = self._statement(formula)
            if formula.output not in stored and _is_cheap(statement):
                self._repeated[formula.output] = statement

    def _statement(self, formula: Formula) -> Statement:
        formulas: dict[Formula, None] = {}
        reads: dict[Access, None] = {}
        for operand in formula.operands:
            source = self._repeated.get(operand.tensor)
            formulas |= dict.fromkeys(source.formulas if source else ())
            reads |= dict.fromkeys(source.reads if source else [operand])
        return Statement([*formulas, formula], list(reads))

    def largest_tensor(self, step: Statement | Plain) -> float:
        if isinstance(step, Statement):
            return step.result.size
        names = [name for name in (*step.node.input, *step.node.output) if name]
        return max(map(self.tensors.size, names)) if self.tensors.are_known(*names) else math.inf


def _is_cheap(statement: Statement) -> bool:
    full_reads = sum(not access.repeats for access in statement.reads)
    return full_reads <= 1 and len(statement.formulas) <= _MOST_REPEATED_FORMULAS

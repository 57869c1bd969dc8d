"""A training step as the engines take it. It is split at the gradients: passes add to them, and an update uses them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import onnx

from onnxfit.compiler import noise
from onnxfit.compiler.arrangement import Arrangements
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.optimizers import Optimizer, clipped
from onnxfit.compiler.tensor import FLOAT, Tensor
from onnxfit.core.arrays import Arrays, Shape, as_training_array
from onnxfit.engines.buffers import in_place_graph
from onnxfit.engines.state import State, slot_name
from onnxfit.kernels.fused.fusion import is_worth_fusing

LOSS = "onnxfit/loss"
WEIGHT = "onnxfit/weight"
FACTORS = "onnxfit/factors"
_NODES_IN_ADAMW = 13
LEAST_WEIGHT = 1e-30
"""A batch in which every label is ignored has no weight, and then no gradient either."""


@dataclass(frozen=True)
class Updated:
    """A parameter, or several that lie end to end. Its gradient and its slots are named after it."""

    name: str
    shape: Shape
    is_head: bool


@dataclass(frozen=True)
class Program:
    batch: list[Tensor]
    frozen: list[Tensor]
    """The stored tensors that a pass reads and nothing changes."""
    loss: Tensor
    """The sum of one pass's losses. A step's loss is the total of these over the total of the weights."""
    weight: Tensor
    gradients: dict[Tensor, Tensor]
    """Of `loss`, by trained parameter."""
    updates: dict[Tensor, Tensor]
    """The next value of each tensor that a pass changes by itself, such as a running statistic."""
    accumulates: bool
    """Whether a step has several passes. If not, `loss` is the step's own and `weight` is 1."""
    optimizer: Optimizer
    clip_grad_norm: float | None
    least_weight: float = LEAST_WEIGHT
    """What a step of several passes is divided by, if their weights come to less."""
    head: Collection[str] = ()
    """The trained parameters that have a learning rate of their own."""
    arranged: Arrangements = field(default_factory=dict)
    """The weights that a pass takes in the order of its kernels, and whose gradients it gives in that order."""
    other_shapes: Sequence["Program"] = ()
    """The same pass for smaller batches. Only some engines take them. None accumulates unless this one does."""

    def takes(self, batch: Arrays) -> bool:
        return all(x.name in batch and batch[x.name].shape == x.shape for x in self.batch)

    def factors(self, rate: float, head_rate: float, step: int) -> list[float]:
        """Return the optimizer's factors, and then those for the head, if there is one."""
        rates = [rate, head_rate] if self.head else [rate]
        return [factor for each in rates for factor in self.optimizer.factors(each, step)]

    @property
    def updated(self) -> list[Updated]:
        return [Updated(x.name, x.shape, x.name in self.head) for x in self.gradients]

    @property
    def slot_shapes(self) -> dict[str, Shape]:
        slots = self.optimizer.slots
        return {slot_name(slot, parameter.name): parameter.shape for parameter in self.gradients for slot in slots}

    @property
    def arranged_state(self) -> Arrangements:
        """A parameter's slots are in its order."""
        parameters = {x.name: self.arranged[x.name] for x in self.gradients if x.name in self.arranged}
        slots = self.optimizer.slots
        return parameters | {slot_name(slot, name): order for name, order in parameters.items() for slot in slots}

    @cached_property
    def state_shapes(self) -> dict[str, Shape]:
        return {x.name: x.shape for x in (*self.gradients, *self.updates)} | self.slot_shapes

    def initial_state(self, tensors: Arrays, seed: int, learning_rate: float = 0) -> State:
        """Return a state with its own copies of the tensors that change."""
        starts = tensors | {noise.STATE_NAME: noise.initial_state(seed)}
        trained = {x.name: np.array(as_training_array(starts[x.name])) for x in self.gradients}
        untrained = {x.name: np.array(as_training_array(starts[x.name])) for x in self.updates}
        untrained |= {name: np.zeros(shape, np.float32) for name, shape in self.slot_shapes.items()}
        return State(trained, untrained, learning_rate=learning_rate)


def gradient_name(parameter: str) -> str:
    return f"{parameter}_grad.accumulation.buffer"  # as the on-device API expects it


def update_graph(program: Program, updated: Sequence[Updated] = ()) -> onnx.ModelProto:
    """Return the graph that divides, clips and updates. It takes the program's factors, and then the weight.

    It updates the parameters one by one, unless it is given the flat buffers that hold them.
    """
    updated = updated or program.updated
    head = {x.name for x in updated if x.is_head}
    backend = program.loss.g.backend
    is_fused = not backend.cuda and is_worth_fusing(_NODES_IN_ADAMW * sum(x.size for x in program.gradients))
    g = Builder() if is_fused else Builder(backend)  # a loop uses all threads, and the runtime's AdamW only one
    optimizer = program.optimizer
    numbers = g.input(FACTORS, FLOAT, [len(program.factors(1, 1, 1)) + 1])
    *all_factors, weight = numbers.unstack(0)
    count = len(optimizer.factors(1, 1))

    parameters = [g.input(x.name, FLOAT, x.shape) for x in updated]
    totals = {x: g.input(gradient_name(x.name), FLOAT, x.shape) for x in parameters}
    gradients = {x: total / weight for x, total in totals.items()} if program.accumulates else totals

    updates: dict[Tensor, Tensor] = {}
    for parameter, gradient in clipped(gradients, program.clip_grad_norm).items():
        slots = [g.input(slot_name(slot, parameter.name), FLOAT, parameter.shape) for slot in optimizer.slots]
        factors = all_factors[count:] if parameter.name in head else all_factors[:count]
        updates |= zip([parameter, *slots], optimizer.update(parameter, gradient, slots, factors), strict=True)
    return in_place_graph(g, [numbers, *totals.values()], {}, updates)

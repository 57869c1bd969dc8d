"""What every engine does. They differ in how a pass runs, and in who owns the parameters and their gradients."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np
import onnx

from onnxfit.compiler.arrangement import in_order
from onnxfit.core.arrays import Arrays
from onnxfit.engines.buffers import Buffer
from onnxfit.engines.program import FACTORS, Program, Updated, gradient_name, update_graph
from onnxfit.engines.replay import bound_run
from onnxfit.engines.state import State
from onnxfit.runtime.memory import trim_heap
from onnxfit.runtime.sessions import Device


class Engine(ABC):
    has_training_ops: ClassVar[bool] = False
    """Whether its graphs may use the operators that only onnxruntime-training has."""
    takes_several_shapes: ClassVar[bool] = False

    def __init__(self, program: Program, state: State, tensors: Arrays, device: Device, folder: Path) -> None:
        """The engine takes `state` over and changes its arrays. It only reads the frozen ones among `tensors`."""
        self._program = program
        self._device = device
        self._trained = list(state.trained)
        self._untrained = list(state.untrained)
        self.steps_taken = state.step
        self._learning_rate = state.learning_rate
        self._passes: list[tuple[float, float]] = []

        self._programs = [program, *program.other_shapes]
        frozen = dict.fromkeys(x.name for each in self._programs for x in each.frozen)
        self._buffers = {name: Buffer.of(in_order(name, tensors[name], program.arranged), device) for name in frozen}
        self._is_arranged = False
        self._buffers[FACTORS] = Buffer.of(self._factors(0, 0, 1, 1), device)
        self._batches = list(map(self._batch_buffers, self._programs))
        self._buffers |= self._batches[0]
        updated = self._open(state, folder)
        self._update = bound_run(update_graph(program, updated), self._buffers, device)
        trim_heap()  # The graphs were there, in several forms.

    @staticmethod
    @abstractmethod
    def pass_graph(program: Program) -> onnx.ModelProto: ...

    @abstractmethod
    def _open(self, state: State, folder: Path) -> list[Updated]:
        """Add the buffers of the state and of the gradients. Return those that the optimizer is to update."""

    @abstractmethod
    def _run_pass(self, shape: int, is_first: bool) -> tuple[float, float]:
        """Return the loss and the weight of the batch in the buffers. A step's first pass resets the gradients.

        `shape` is the position of the batch's own program.
        """

    def backward(self, batch: Arrays) -> None:
        """Add this pass's gradients to those of the step."""
        self._arrange(True)
        shape = next(index for index, program in enumerate(self._programs) if program.takes(batch))
        for name, buffer in self._batches[shape].items():
            buffer.write(batch[name])
        self._passes.append(self._run_pass(shape, is_first=not self._passes))

    def step(self, learning_rate: float, head_rate: float | None = None) -> float:
        """Update the parameters from the passes since the last step, and return their loss."""
        loss = sum(loss for loss, _ in self._passes)
        weight = max(sum(weight for _, weight in self._passes), self._program.least_weight)
        self._passes.clear()
        self._arrange(True)
        self.steps_taken += 1
        self._learning_rate = learning_rate
        head_rate = learning_rate if head_rate is None else head_rate
        self._buffers[FACTORS].write(self._factors(learning_rate, head_rate, self.steps_taken, weight))
        self._update()
        return loss / weight

    def state(self) -> State:
        """Return the state on the host. On the CPU it is no copy, so it is valid only until the engine's next use."""
        self._arrange(False)
        trained = {name: self._buffers[name].read() for name in self._trained}
        untrained = {name: self._buffers[name].read() for name in self._untrained}
        return State(trained, untrained, self.steps_taken, self._learning_rate)

    def arranged_buffers(self) -> Mapping[str, Buffer]:
        """Return every tensor on the device, as the program takes it. Another session there may read them."""
        self._arrange(True)
        return self._buffers

    def restart(self, state: State) -> None:
        """Go on from another state of the same program, which is quicker than opening a new engine."""
        for name, array in state.tensors.items():
            self._buffers[name].write(array)
        self._is_arranged = False
        for name, array in state.trained.items():
            self._buffers[gradient_name(name)].write(np.zeros_like(array))  # a pass cannot forget a NaN
        self.steps_taken = state.step
        self._learning_rate = state.learning_rate

    def _arrange(self, for_kernels: bool) -> None:
        """Bring the state into the kernels' order, or into the model's. In place, so that it needs no second copy."""
        if for_kernels == self._is_arranged:
            return
        for name, order in self._program.arranged_state.items():
            buffer = self._buffers[name]
            buffer.write(order.applied(buffer.read()) if for_kernels else order.undone(buffer.read()))
        self._is_arranged = for_kernels

    def _batch_buffers(self, program: Program) -> dict[str, Buffer]:
        dtype_of = onnx.helper.tensor_dtype_to_np_dtype
        return {x.name: Buffer.zeros(x.shape, self._device, dtype_of(x.dtype)) for x in program.batch}

    def _factors(self, rate: float, head_rate: float, step: int, weight: float) -> np.ndarray:
        return np.array([*self._program.factors(rate, head_rate, step), weight], np.float32)

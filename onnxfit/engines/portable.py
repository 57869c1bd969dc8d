"""Forward, backward and the optimizer as one graph in an ordinary InferenceSession.

The state stays on the device in two sets of buffers. A step reads one and writes the other, and they swap.
"""

from typing import Any

import numpy as np
from onnxruntime import OrtValue

from onnxfit.arrays import Arrays
from onnxfit.engines.portable_graph import FACTORS, LOSS, moment_names, step_graph
from onnxfit.engines.runtime import Device, open_session
from onnxfit.training import optimizers
from onnxfit.training.program import Program
from onnxfit.training.state import State


class PortableEngine:
    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device
        self._session = open_session(step_graph(program), device)
        self._eval_session = open_session(program.evaluation, device)
        self._moving = [output.name.removeprefix("next/") for output in self._session.get_outputs()[1:]]

    def load_state(self, state: State) -> None:
        arrays = state.tensors
        for name, pair in state.moments.items():
            arrays |= zip(moment_names(name), pair, strict=True)
        names = [item.name for item in self._session.get_inputs() if item.name in arrays]
        first = {name: self._on_device(arrays[name]) for name in names}
        second = first | {name: self._on_device(arrays[name]) for name in self._moving}
        self._loss = OrtValue.ortvalue_from_numpy(np.zeros((), np.float32))
        self._sides = [(first, self._bind(first, second)), (second, self._bind(second, first))]
        self._loaded, self._step, self._learning_rate = state, state.step, state.learning_rate

    def _on_device(self, array: Any) -> OrtValue:
        # On the CPU the value uses the array's own memory, hence the copy.
        return OrtValue.ortvalue_from_numpy(np.array(array, order="C"), self._device.kind, self._device.index)

    def _bind(self, source: dict[str, OrtValue], destination: dict[str, OrtValue]) -> Any:
        binding = self._session.io_binding()
        for name, value in source.items():
            binding.bind_ortvalue_input(name, value)
        binding.bind_ortvalue_output(LOSS, self._loss)
        for name in self._moving:
            binding.bind_ortvalue_output(f"next/{name}", destination[name])
        return binding

    def train_step(self, batch: Arrays, learning_rate: float) -> float:
        self._step, self._learning_rate = self._step + 1, learning_rate
        optimizer, (_, binding) = self._program.optimizer, self._sides[0]
        adamw = optimizer.name == "adamw"
        factors = optimizers.adamw_factors(optimizer, learning_rate, self._step) if adamw else [learning_rate]
        feeds = batch | {FACTORS: np.array(factors, np.float32)}
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        self._session.run_with_iobinding(binding)
        self._sides.reverse()
        return float(self._loss.numpy())

    def eval_step(self, batch: Arrays) -> Arrays:
        current, names = self._sides[0][0], [output.name for output in self._eval_session.get_outputs()]
        state = {tensor.name: current[tensor.name] for tensor in self._program.state}
        return dict(zip(names, self._eval_session.run(None, batch | state), strict=True))

    def read_state(self) -> State:
        moved = {name: np.array(self._sides[0][0][name].numpy()) for name in self._moving}
        old = self._loaded
        return State(
            trained={name: moved[name] for name in old.trained},
            untrained={name: moved.get(name, array) for name, array in old.untrained.items()},
            moments={name: (moved[moment_names(name)[0]], moved[moment_names(name)[1]]) for name in old.moments},
            step=self._step,
            learning_rate=self._learning_rate,
        )

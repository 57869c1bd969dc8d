"""Forward, backward and the optimizer as one graph in an ordinary InferenceSession.

The state stays on the device in two sets of buffers. A step reads one and writes the other, and they swap. Each set
has its own batch and loss, so on a GPU the next batch goes up, and the last loss comes down, while a step runs.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnxruntime import OrtValue, RunOptions
from onnxruntime.capi import _pybind_state as native

from onnxfit.core.arrays import Array, Arrays
from onnxfit.engines import optimizers
from onnxfit.engines.portable_graph import FACTORS, LOSS, moment_names, step_graph
from onnxfit.engines.program import Program
from onnxfit.engines.state import State
from onnxfit.runtime.sessions import Device, Session, open_session


@dataclass
class PendingLoss:
    buffer: OrtValue
    wait: Callable[[], None]
    value: float | None = None

    def collect(self) -> float:
        """Once its step has finished, and before the buffer is used again."""
        if self.value is None:
            self.value = float(self.buffer.numpy())
        return self.value

    def __float__(self) -> float:
        if self.value is None:
            self.wait()
        return self.collect()


class _Side:
    """The buffers of every second step.

    They are not in an IOBinding: if a node on the CPU reads an input, that copies it once, and never again.
    """

    def __init__(self, inputs: dict[str, OrtValue], outputs: dict[str, OrtValue], device: Device) -> None:
        self.inputs, self.loss = inputs, outputs[LOSS]
        places = [device.native] * len(outputs)
        self.arguments = (list(inputs), _vector(inputs.values()), list(outputs), _vector(outputs.values()), places)


def _vector(values: Iterable[OrtValue]) -> Any:
    vector = native.OrtValueVector()
    for value in values:
        vector.push_back(value._get_c_value())
    return vector


def _wait_for_device(session: Session) -> None:
    """For all of its streams. An empty binding is the runtime's only way to ask."""
    session.io_binding().synchronize_outputs()


class PortableEngine:
    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device
        self._session = open_session(step_graph(program), device)
        self._eval_session = open_session(program.evaluation, device)
        self._moving = [output.name.removeprefix("next/") for output in self._session.get_outputs()[1:]]
        self._dtypes = {x.name: onnx.helper.tensor_dtype_to_np_dtype(x.dtype) for x in program.batch}
        self._without_waiting = RunOptions()
        self._without_waiting.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._wait = partial(_wait_for_device, self._session)
        self._last: PendingLoss | None = None

    def load_state(self, state: State) -> None:
        self._wait()
        arrays = state.tensors
        for name, pair in state.moments.items():
            arrays |= zip(moment_names(name), pair, strict=True)
        names = [item.name for item in self._session.get_inputs() if item.name in arrays]
        first = {name: self._on_device(arrays[name]) for name in names}
        second = first | {name: self._on_device(arrays[name]) for name in self._moving}
        self._sides = [self._side(first, second), self._side(second, first)]
        self._loaded, self._step, self._learning_rate = state, state.step, state.learning_rate

    def _on_device(self, array: Any) -> OrtValue:
        # On the CPU the value uses the array's own memory, hence the copy.
        return OrtValue.ortvalue_from_numpy(np.array(array, order="C"), self._device.kind, self._device.index)

    def _side(self, source: dict[str, OrtValue], destination: dict[str, OrtValue]) -> _Side:
        blanks = {x.name: np.zeros(x.shape, self._dtypes[x.name]) for x in self._program.batch}
        fed = {name: self._on_device(array) for name, array in (blanks | {FACTORS: self._factors(0, 1)}).items()}
        outputs = {LOSS: self._on_device(np.float32(0))} | {f"next/{name}": destination[name] for name in self._moving}
        return _Side(fed | source, outputs, self._device)

    def _factors(self, learning_rate: float, step: int) -> Array:
        optimizer = self._program.optimizer
        adamw = optimizer.name == "adamw"
        return np.array(optimizers.adamw_factors(optimizer, learning_rate, step) if adamw else [learning_rate], "f4")

    def train_step(self, batch: Arrays, learning_rate: float) -> PendingLoss:
        self._step, self._learning_rate = self._step + 1, learning_rate
        side = self._sides[0]
        for name, dtype in self._dtypes.items():
            side.inputs[name].update_inplace(np.ascontiguousarray(batch[name], dtype))
        side.inputs[FACTORS].update_inplace(self._factors(learning_rate, self._step))
        self._wait()  # those copies are not on the session's stream, so nothing else orders them before the step
        self._session.run_with_ortvaluevector(self._without_waiting, *side.arguments)
        self._sides.reverse()
        if self._last:
            self._last.collect()
        self._last = PendingLoss(side.loss, self._wait)
        return self._last

    def eval_step(self, batch: Arrays) -> Arrays:
        self._wait()
        current, names = self._sides[0].inputs, [output.name for output in self._eval_session.get_outputs()]
        state = {tensor.name: current[tensor.name] for tensor in self._program.state}
        return dict(zip(names, self._eval_session.run(None, batch | state), strict=True))

    def read_state(self) -> State:
        self._wait()
        moved = {name: np.array(self._sides[0].inputs[name].numpy()) for name in self._moving}
        old = self._loaded
        return State(
            trained={name: moved[name] for name in old.trained},
            untrained={name: moved.get(name, array) for name, array in old.untrained.items()},
            moments={name: (moved[moment_names(name)[0]], moved[moment_names(name)[1]]) for name in old.moments},
            step=self._step,
            learning_rate=self._learning_rate,
        )

"""ONNX Runtime's on-device training API: Module, Optimizer and CheckpointState.

They come from the native binding, because `onnxruntime.training` imports PyTorch.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime.capi import _pybind_state as native

from onnxfit.arrays import Arrays
from onnxfit.engines.ondevice_graphs import ondevice_graphs
from onnxfit.engines.runtime import Device, session_options
from onnxfit.training.checkpoint import read_checkpoint, write_checkpoint
from onnxfit.training.program import Program
from onnxfit.training.state import State


class OnDeviceEngine:
    def __init__(self, program: Program, device: Device, folder: Path) -> None:
        self._program, self._device, self._folder = program, device, folder
        for name, model in ondevice_graphs(program).items():
            (folder / name).write_bytes(model.SerializeToString())
        self._exchange = folder / "engine.checkpoint"  # the only way to the optimizer's moments

    def load_state(self, state: State) -> None:
        """One CheckpointState serves one Module, so a new state means a new Module."""
        read = {tensor.name for tensor in self._program.state}
        self._idle = {name: array for name, array in state.untrained.items() if name not in read}
        untrained = {name: array for name, array in state.untrained.items() if name in read}
        write_checkpoint(replace(state, untrained=untrained), self._exchange)
        self._module: Any = None  # these two point into the old state
        self._optimizer: Any = None
        self._state = native.load_checkpoint(str(self._exchange))
        self._exchange.unlink()

        kind = native.OrtDevice.cuda() if self._device.kind == "cuda" else native.OrtDevice.cpu()
        device = native.OrtDevice(kind, native.OrtDevice.default_memory(), self._device.index)
        options = session_options(self._device.threads)
        training, evaluation, optimizer = (
            str(self._folder / f"{x}_model.onnx") for x in ("training", "eval", "optimizer")
        )
        self._module = native.Module(training, self._state, evaluation, device, options)
        self._optimizer = native.Optimizer(optimizer, self._state, device, options)
        self._step, self._learning_rate = state.step, state.learning_rate

    def train_step(self, batch: Arrays, learning_rate: float) -> float:
        results = native.OrtValueVector()
        self._module.lazy_reset_grad()
        self._module.train_step([batch[tensor.name] for tensor in self._program.batch], results)
        self._optimizer.set_learning_rate(learning_rate)
        self._optimizer.optimizer_step()
        self._step, self._learning_rate = self._step + 1, learning_rate
        return float(results[0].numpy())

    def eval_step(self, batch: Arrays) -> Arrays:
        results = native.OrtValueVector()
        self._module.eval_step([batch[tensor.name] for tensor in self._program.batch], results)
        outputs = self._program.evaluation.graph.output
        return {output.name: np.array(results[i].numpy()) for i, output in enumerate(outputs)}

    def read_state(self) -> State:
        native.save_checkpoint(self._state, str(self._exchange), True)
        state = read_checkpoint(self._exchange)
        self._exchange.unlink()
        trained = {parameter.name: state.trained[parameter.name] for parameter in self._program.directions}
        return State(trained, state.untrained | self._idle, state.moments, self._step, self._learning_rate)

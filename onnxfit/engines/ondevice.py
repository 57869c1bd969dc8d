"""ONNX Runtime's on-device training API: Module, Optimizer and CheckpointState.

They come from the native binding, because `onnxruntime.training` imports PyTorch.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime.capi import _pybind_state as native

from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import listing
from onnxfit.engines.checkpoint import read_checkpoint, write_checkpoint
from onnxfit.engines.ondevice_graphs import ondevice_graphs
from onnxfit.engines.program import Program
from onnxfit.engines.state import State
from onnxfit.runtime import cuda
from onnxfit.runtime.sessions import Device, session_options


class OnDeviceEngine:
    def __init__(self, program: Program, device: Device, folder: Path) -> None:
        self._program, self._device, self._folder = program, device, folder
        if device.kind == "cuda":
            cuda.prepare(device.index, device.tf32)
        for name, model in ondevice_graphs(program).items():
            (folder / name).write_bytes(model.SerializeToString())
        self._exchange = folder / "engine.checkpoint"  # the only way to the optimizer's moments

    def load_state(self, state: State) -> None:
        self._open(state)
        if self._device.kind == "cuda" and (strays := self._left_on_host()):
            read_through_identity(self._folder / "training_model.onnx", strays)
            self._open(state)
            if strays := self._left_on_host():
                cause = f'The on-device API keeps {listing(sorted(strays))} on the host. Set `engine` to "portable".'
                raise cuda.unusable(self._device.index, cause)

    def _left_on_host(self) -> set[str]:
        """Module puts a tensor on the host if a node on the CPU reads it. The GPU would then update only a copy."""
        moving = (tensor.name for tensor in (*self._program.directions, *self._program.updates))
        return {name for name in moving if self._state.get_parameter(name).data.device_name().lower() == "cpu"}

    def _open(self, state: State) -> None:
        """One CheckpointState serves one Module, so a new state means a new Module."""
        read = {tensor.name for tensor in self._program.state}
        self._idle = {name: array for name, array in state.untrained.items() if name not in read}
        untrained = {name: array for name, array in state.untrained.items() if name in read}
        write_checkpoint(replace(state, untrained=untrained), self._exchange)
        self._module: Any = None  # these two point into the old state
        self._optimizer: Any = None
        self._state = native.load_checkpoint(str(self._exchange))
        self._exchange.unlink()

        device, options = self._device.native, session_options(self._device.threads)
        training, evaluation, optimizer = (
            str(self._folder / f"{x}_model.onnx") for x in ("training", "eval", "optimizer")
        )
        self._module = native.Module(training, self._state, evaluation, device, options)
        self._optimizer = native.Optimizer(optimizer, self._state, device, options)
        self._step, self._learning_rate = state.step, state.learning_rate

    def train_step(self, batch: Arrays, learning_rate: float) -> float:
        """This API takes no run options, so each of its calls waits for the device."""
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


def read_through_identity(path: Path, names: set[str]) -> None:
    """Identity runs on the GPU, so these tensors stay there, and the CPU gets a copy at each step."""
    model = onnx.load(path)
    for node in model.graph.node:
        first = int(node.op_type == "InPlaceAccumulatorV2")  # which overwrites the tensor itself
        node.input[first:] = [f"onnxfit/read/{name}" if name in names else name for name in node.input[first:]]
    for name in sorted(names):
        model.graph.node.insert(0, onnx.helper.make_node("Identity", [name], [f"onnxfit/read/{name}"]))
    onnx.save(model, path)

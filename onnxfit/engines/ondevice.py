"""Runs a pass through ONNX Runtime's on-device training API: a Module on a CheckpointState.

They come from the native binding, because `onnxruntime.training` imports PyTorch. The API's Optimizer is left out. It
can neither divide nor clip, and it gives up its moments only in a checkpoint that it builds whole in memory.
"""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnxruntime import OrtValue
from onnxruntime.capi import _pybind_state as native

from onnxfit.compiler.tensor import BOOL, FLOAT, Tensor
from onnxfit.core.errors import listing
from onnxfit.engines.buffers import Buffer, value_vector
from onnxfit.engines.checkpoint import write_checkpoint
from onnxfit.engines.engine import Engine
from onnxfit.engines.program import LOSS, WEIGHT, Program, Updated, gradient_name
from onnxfit.engines.state import State
from onnxfit.kernels.fused.fusion import fuse
from onnxfit.runtime import cuda
from onnxfit.runtime.native import register_operators
from onnxfit.runtime.sessions import session_options

DOMAIN = "com.microsoft"
_ACCUMULATOR = "InPlaceAccumulatorV2"
_RESET = "lazy_reset_grad"


class OnDeviceEngine(Engine):
    has_training_ops = True

    @staticmethod
    def pass_graph(program: Program) -> onnx.ModelProto:
        """The frozen tensors are fed with the batch, so that the Module makes no copy of them."""
        outputs = {LOSS: program.loss, WEIGHT: program.weight}
        inputs = [*program.batch, *program.frozen]
        return module_graph(inputs, outputs, program.gradients, program.updates, shapes=True)

    def _open(self, state: State, folder: Path) -> list[Updated]:
        program = self._program
        graph, checkpoint = folder / "training_model.onnx", folder / "engine.checkpoint"
        self._options = self._write_graph(graph)
        write_checkpoint(State(state.trained, {x.name: state.untrained[x.name] for x in program.updates}), checkpoint)
        state.trained.clear()  # the Module makes its own copy
        self._load(graph, checkpoint)
        if strays := self._left_on_host():
            read_through_identity(graph, strays)
            self._load(graph, checkpoint)
        if strays := self._left_on_host():
            cause = f'The on-device API keeps {listing(sorted(strays))} on the host. Set `engine` to "portable".'
            raise cuda.unusable(self._device.index, cause)
        checkpoint.unlink()

        for x in (*program.gradients, *program.updates):
            self._buffers[x.name] = Buffer(OrtValue(self._state.get_parameter(x.name).data))
        for x in program.gradients:
            self._buffers[gradient_name(x.name)] = Buffer(OrtValue(self._state.get_parameter(x.name).grad))
        self._buffers |= {name: Buffer.of(state.untrained[name], self._device) for name in program.slot_shapes}
        self._feeds = value_vector(self._buffers[x.name] for x in (*program.batch, *program.frozen))
        return program.updated

    def _write_graph(self, path: Path) -> Any:
        """Return the options of its session."""
        model = self.pass_graph(self._program)
        fuse(model, self._device)
        _place_accumulators(model.graph)  # fusion has moved them
        onnx.save(model, path)
        options = session_options(self._device.threads)
        register_operators(options, model)
        return options

    def _load(self, graph: Path, checkpoint: Path) -> None:
        """One CheckpointState serves one Module, and must outlive it."""
        if self._device.kind == "cuda":
            cuda.prepare(self._device.index, self._device.tf32)
        self._module: Any = None
        self._state = native.load_checkpoint(str(checkpoint))
        self._module = native.Module(str(graph), self._state, None, self._device.native, self._options)

    def _left_on_host(self) -> set[str]:
        """Module puts a tensor on the host if a node on the CPU reads it. The GPU would then update only a copy."""
        if self._device.kind == "cpu":
            return set()
        moving = (x.name for x in (*self._program.gradients, *self._program.updates))
        return {name for name in moving if self._state.get_parameter(name).data.device_name().lower() == "cpu"}

    def _run_pass(self, shape: int, is_first: bool) -> tuple[float, float]:
        if is_first:
            self._module.lazy_reset_grad()
        results = native.OrtValueVector()
        self._module.train_step_with_ort_values(self._feeds, results)
        return float(results[0].numpy()), float(results[1].numpy())


def module_graph(
    inputs: Sequence[Tensor],
    outputs: Mapping[str, Tensor],
    gradients: Mapping[Tensor, Tensor],
    updates: Mapping[Tensor, Tensor],
    shapes: bool = False,
) -> onnx.ModelProto:
    """Return a training graph for `Module`, which knows its inputs and outputs by their names.

    It has no state but parameters and gradients. So each of `updates` is a frozen parameter, which an accumulator
    overwrites in place.
    """
    g = inputs[0].g
    g.domains.setdefault(DOMAIN, 1)
    reset = g.input(_RESET, BOOL, [1])
    overwrite = g.constant(np.array([True]))
    totals = {x: g.input(gradient_name(x.name), FLOAT, x.shape) for x in gradients}
    writes = {x: (totals[x], gradient, reset) for x, gradient in gradients.items()}
    writes |= {x: (x, value, overwrite) for x, value in updates.items()}

    results = dict(outputs)
    for x, operands in writes.items():
        node = helper.make_node(_ACCUMULATOR, [], [], domain=DOMAIN)
        (results[f"{x.name}_grad.accumulation.out"],) = g.append(node, operands, [reset.type])
    model = g.model([*inputs, *gradients, *updates, *totals.values(), reset], results, shapes)
    _place_accumulators(model.graph)
    return model


def _place_accumulators(graph: onnx.GraphProto) -> None:
    """Move a gradient's right behind the gradient, whose memory the next one can then use.

    One that overwrites a tensor comes last, when nothing reads the old value any more.
    """
    made_at = {name: position for position, node in enumerate(graph.node) for name in node.output}

    def place(node: onnx.NodeProto) -> float:
        if node.op_type != _ACCUMULATOR:
            return max(made_at[name] for name in node.output if name)
        return made_at.get(node.input[1], 0) + 0.5 if node.input[2] == _RESET else math.inf

    graph.node.sort(key=place)


def read_through_identity(path: Path, names: set[str]) -> None:
    """Identity runs on the GPU, so these tensors stay there, and the CPU gets a copy at each step."""
    model = onnx.load(path)
    for node in model.graph.node:
        first = 1 if node.op_type == _ACCUMULATOR else 0  # an accumulator overwrites the tensor itself
        node.input[first:] = [f"onnxfit/read/{name}" if name in names else name for name in node.input[first:]]
    for name in sorted(names):
        model.graph.node.insert(0, helper.make_node("Identity", [name], [f"onnxfit/read/{name}"]))
    onnx.save(model, path)

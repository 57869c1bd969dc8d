"""Runs a pass in an ordinary InferenceSession, which every ONNX Runtime package has."""

from pathlib import Path

import numpy as np
import onnx

from onnxfit.compiler.tensor import FLOAT
from onnxfit.engines.buffers import Buffer, in_place_graph
from onnxfit.engines.engine import Engine
from onnxfit.engines.flat import flat_buffers
from onnxfit.engines.program import LOSS, WEIGHT, Program, Updated, gradient_name
from onnxfit.engines.replay import bound_run
from onnxfit.engines.state import State

_KEEP = "onnxfit/keep"
"""0 in a step's first pass, which so forgets the last step's gradients, and 1 in the others."""


class PortableEngine(Engine):
    takes_several_shapes = True

    @staticmethod
    def pass_graph(program: Program) -> onnx.ModelProto:
        g = program.loss.g
        inputs = [*program.batch, *program.frozen, *program.gradients]
        outputs = {LOSS: program.loss, WEIGHT: program.weight}
        updates = dict(program.updates)
        if program.accumulates:
            inputs.append(keep := g.input(_KEEP, FLOAT, []))
            for parameter, gradient in program.gradients.items():
                total = g.input(gradient_name(parameter.name), FLOAT, parameter.shape)
                updates[total] = total * keep + gradient
        else:
            outputs |= {gradient_name(parameter.name): gradient for parameter, gradient in program.gradients.items()}
        return in_place_graph(g, inputs, outputs, updates)

    def _open(self, state: State, folder: Path) -> list[Updated]:
        program, tensors = self._program, state.tensors
        if program.loss.g.backend.cuda:
            buffers, updated = flat_buffers(program, tensors, self._device)
        else:
            buffers = {gradient_name(x.name): Buffer.zeros(x.shape, self._device) for x in program.gradients}
            updated = program.updated
        self._buffers |= buffers
        for name in program.state_shapes.keys() - buffers.keys():
            self._buffers[name] = Buffer.of(tensors[name], self._device)
        for name in (LOSS, WEIGHT, _KEEP):
            self._buffers[name] = Buffer.zeros([], self._device)
        self._runs = [
            bound_run(self.pass_graph(each), self._buffers | batch, self._device, bool(program.other_shapes))
            for each, batch in zip(self._programs, self._batches, strict=True)
        ]
        return updated

    def _run_pass(self, shape: int, is_first: bool) -> tuple[float, float]:
        if self._program.accumulates:
            self._buffers[_KEEP].write(np.array(not is_first, np.float32))
        self._runs[shape]()
        return float(self._buffers[LOSS].read()), float(self._buffers[WEIGHT].read())

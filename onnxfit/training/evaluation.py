"""Measures a model as it is compiled, on every row of some examples."""

from collections.abc import Callable, Mapping

import onnx

from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.core.arrays import Arrays
from onnxfit.data.examples import Examples
from onnxfit.engines.buffers import Buffer
from onnxfit.engines.program import LOSS
from onnxfit.objectives.metrics import Evaluation
from onnxfit.runtime.sessions import Device, open_session, run_session
from onnxfit.training.setup import Setup

UNVALIDATED_ROWS = 1024
"""Without validation data, the metrics before and after are taken on this many training rows."""


def evaluation_graph(setup: Setup, backend: Backend = PLAIN) -> onnx.ModelProto:
    """Return the graph that gives a batch's loss, and then what the objective's meter reads."""
    forward = setup.forward(setup.network.inference_model, backend)
    batch = forward.inputs_like(setup.training.first(1), setup.config.rows_a_pass)
    loss = setup.objective.loss(forward, batch)
    return forward.graph(batch, {LOSS: loss.mean} | loss.observed)


class Evaluator:
    def __init__(self, setup: Setup, backend: Backend, device: Device, on_batch: Callable[[], None]) -> None:
        self._setup = setup
        self._device = device
        self._on_batch = on_batch
        self._session = open_session(evaluation_graph(setup, backend), device)
        self._weights = [item.name for item in self._session.get_inputs() if item.name in setup.tensors]
        self.examples: Examples = setup.validation or setup.training.sample(UNVALIDATED_ROWS, setup.config.seed)

    def of_tensors(self, tensors: Arrays) -> Evaluation:
        """Evaluate with these tensors in place of the starting ones."""
        return self.of_buffers(
            {name: Buffer.of(tensors[name], self._device) for name in self._weights if name in tensors}
        )

    def of_buffers(self, buffers: Mapping[str, Buffer]) -> Evaluation:
        """Evaluate with tensors that are on the device already, as an engine's are."""
        setup = self._setup
        weights = {name: buffers.get(name) or Buffer.of(setup.tensors[name], self._device) for name in self._weights}
        feeds = {name: buffer.value for name, buffer in weights.items()}
        meter = setup.objective.meter()
        for batch, rows in self.examples.filled_batches(setup.config.rows_a_pass):
            self._on_batch()
            meter.add(run_session(self._session, batch | feeds), batch, rows)
        return meter.result()

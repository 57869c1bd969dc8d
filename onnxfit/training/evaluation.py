"""Measures a model as it is compiled, on every row of some examples."""

from collections.abc import Callable, Mapping

import onnx

from onnxfit.compiler.arrangement import in_order
from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.core.arrays import Array, Arrays, Shape
from onnxfit.core.errors import Refusal
from onnxfit.core.rows import rows_of
from onnxfit.data.examples import Examples
from onnxfit.engines.buffers import Buffer
from onnxfit.engines.program import LOSS
from onnxfit.objectives.metrics import Evaluation
from onnxfit.objectives.padding import measured_batches
from onnxfit.runtime.sessions import Device, Session, open_session, run_session, session_options
from onnxfit.training.setup import Setup

UNVALIDATED_ROWS = 1024
"""Without validation data, the metrics before and after are taken on this many training rows."""

Observer = Callable[[Arrays], Arrays]
"""From a batch to what the objective's meter reads."""
Watcher = Callable[[Arrays, Arrays, int], None]
"""Is given all that the meter is."""


def evaluation_graph(setup: Setup, backend: Backend = PLAIN, like: Arrays | None = None) -> onnx.ModelProto:
    """Return the graph that gives a batch's loss, and then what the objective's meter reads.

    It takes batches of the shapes of `like`, or else those of the largest pass, and the weights as an engine of
    this backend keeps them.
    """
    forward = setup.forward(setup.network.inference_model, backend, arranged=setup.arranged(backend))
    example = like or setup.training.one_of_each_shape()[0]
    batch = forward.inputs_like(example, rows_of(like) if like else setup.rows_a_pass(example))
    loss = setup.objective.loss(forward, batch)
    return forward.graph(batch, {LOSS: loss.mean} | loss.observed)


def measured_examples(setup: Setup) -> Examples:
    return setup.validation or setup.training.sample(UNVALIDATED_ROWS, setup.config.seed)


class Evaluator:
    def __init__(self, setup: Setup, backend: Backend, device: Device, on_batch: Callable[[], None]) -> None:
        self._setup = setup
        self._device = device
        self._on_batch = on_batch
        self._backend = backend
        self._arranged = setup.arranged(backend)
        self._sessions: dict[tuple[Shape, ...], Session] = {}
        self._shares_memory = len(setup.training.one_of_each_shape()) > 1
        self.examples = measured_examples(setup)
        first, _ = next(self.examples.in_quickest_order().filled_batches(setup.config.rows_a_pass))
        self._weights = [item.name for item in self._session_for(first).get_inputs() if item.name in setup.tensors]

    def of_tensors(self, tensors: Arrays, examples: Examples | None = None, watch: Watcher | None = None) -> Evaluation:
        """Evaluate with these tensors in place of the starting ones."""
        return self._measure(self.observer(tensors), examples or self.examples, watch)

    def of_buffers(self, buffers: Mapping[str, Buffer], instead: Arrays | None = None) -> Evaluation:
        """Evaluate with tensors that are on the device already, as an engine's are."""
        return self._measure(self._observer({**buffers, **self._on_device(instead or {})}), self.examples)

    def observer(self, tensors: Arrays) -> Observer:
        return self._observer(self._on_device(tensors))

    def _session_for(self, batch: Arrays) -> Session:
        shapes = tuple(column.shape for column in batch.values())
        if shapes not in self._sessions:
            graph = evaluation_graph(self._setup, self._backend, batch)
            options = session_options(self._device.threads, self._shares_memory)
            self._sessions[shapes] = open_session(graph, self._device, options=options)
        return self._sessions[shapes]

    def _on_device(self, tensors: Arrays) -> dict[str, Buffer]:
        return {name: self._buffer(name, tensors[name]) for name in self._weights if name in tensors}

    def _buffer(self, name: str, plain: Array) -> Buffer:
        return Buffer.of(in_order(name, plain, self._arranged), self._device)

    def _observer(self, buffers: Mapping[str, Buffer]) -> Observer:
        starts = self._setup.tensors
        weights = {name: buffers.get(name) or self._buffer(name, starts[name]) for name in self._weights}

        def observe(batch: Arrays) -> Arrays:
            self._on_batch()
            session = self._session_for(batch)
            return run_session(session, batch | {name: buffer.value for name, buffer in weights.items()})

        return observe

    def _measure(self, observe: Observer, examples: Examples, watch: Watcher | None = None) -> Evaluation:
        setup = self._setup
        size = setup.config.rows_a_pass
        meter = setup.objective.meter()
        for batch, rows in measured_batches(setup.objective, examples.in_quickest_order(), size, setup.batching):
            try:
                observed = observe(batch)
            except Refusal:
                if setup.objective.takes_padding() or rows == size or len(examples) < size:
                    raise
                continue  # a loss may need more rows than the last batch has, as the hardest k of them do
            meter.add(observed, batch, rows)
            if watch:
                watch(observed, batch, rows)
        return meter.result()

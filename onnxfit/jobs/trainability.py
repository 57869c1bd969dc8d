"""Whether a job can train a model, found without a dataset: by the job's own steps, on guessed shapes.

The model is adapted, traced and differentiated as for a job. Nothing is run, so no weight is read.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from onnxfit.adapters.adapter import Adapted
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.gradients.walk import Blocked, gradients
from onnxfit.compiler.sequences import as_tensor
from onnxfit.compiler.support import Blocker, blockers_of, own_reason, scan_for_blockers
from onnxfit.compiler.tensor import FLOAT, INT64, Tensor, add_all
from onnxfit.compiler.tracer import Tracer
from onnxfit.compiler.versions import training_type
from onnxfit.config.job import Config
from onnxfit.core.arrays import Shape, as_training_array
from onnxfit.core.errors import Refusal, listing
from onnxfit.core.ports import Port
from onnxfit.jobs.preparing import adapted_for_training
from onnxfit.jobs.quantised import with_float_weights
from onnxfit.model.class_outputs import class_outputs
from onnxfit.model.detector.head import find_head
from onnxfit.model.detector.kinds import other_kind
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.export import stored_tensors
from onnxfit.model.flow import data_inputs, inputs_needed_for
from onnxfit.model.inputs import read_input
from onnxfit.model.network import Network
from onnxfit.objectives.supervised.sites import find_sites
from onnxfit.runtime.errors import runtime_errors_refused
from onnxfit.runtime.sessions import Device, open_session
from onnxfit.training.obstacles import Attempted

_LENGTHS = (64, 224)
_ROWS = (2, 1)
_MAX_TENSORS = 60_000  # some seconds of tracing
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    refusal: Refusal | None = None
    """What a job with the default config is told. None if it trains."""
    blockers: list[Blocker] = field(default_factory=list)


def judge_trainability(network: Network) -> Verdict:
    config = Config()
    try:
        adapted = adapted_for_training(network, config)
    except Refusal as refusal:
        model = network.model
        scores = [found.scores for found in class_outputs(model)]
        tensors = [value for value in model.graph.outputs if Port.of(value).dtype is not None]
        return Verdict(refusal, scan_for_blockers(model, data_inputs(model.graph), [*tensors, *scores]))
    outputs = _loss_values(adapted.network.inference_model)
    trained = list(adapted.network.parameters)
    if not trained:
        return Verdict(Refusal("nothing_to_train", "The model has no float weights, so there is nothing to train."))
    trial = _Trial(with_float_weights(adapted, trained), config, trained, outputs)
    try:
        return trial.on_guessed_shapes() or trial.by_reading()
    except _TooLong:
        return trial.by_reading()
    except Exception:  # a fault of the compiler must not cost the report, which evaluating and predicting need too
        _log.exception("The model could not be traced for its report.")
        return trial.by_reading()


def _loss_values(model: ir.Model) -> dict[str, str]:
    head = find_head(model)
    if head and other_kind(model, head) is None:
        return {name: name for name in head.outputs}
    sites = find_sites(model)
    return {name: sites.by_output[name].value for name in sites.usual(are_classes=False)}


class _TooLong(Exception):
    """A long loop or sequence is unrolled only for a job."""


class _LimitedBuilder(Builder):
    def fresh_name(self) -> str:
        if self._count > _MAX_TENSORS:
            raise _TooLong
        return super().fresh_name()


@dataclass(frozen=True)
class _Trial:
    adapted: Adapted
    config: Config
    trained: list[str]
    outputs: dict[str, str]
    """For each output that can take a loss, the value that the loss reads."""

    @property
    def model(self) -> ir.Model:
        return self.adapted.network.inference_model

    @property
    def values(self) -> list[ir.Value]:
        values = values_by_name(self.model)
        return [values[name] for name in self.outputs.values()]

    def on_guessed_shapes(self) -> Verdict | None:
        """Return None if the model takes none of the guesses, which a dataset's shapes may still fit."""
        if not self.outputs:
            return Verdict(Refusal("unknown_output", "The model has no float output to attach a loss to."))
        inputs = inputs_needed_for(self.model.graph, self.values)
        if not inputs:
            return Verdict(Refusal("unsupported_input", f"The outputs {listing(self.outputs)} depend on no input."))
        ports = [Port.of(value) for value in inputs]
        shapes = [read_input(self.model, value).shape for value in inputs]
        if other := next((port for port in ports if port.dtype is None), None):
            return Verdict(Refusal("unsupported_input", f"Input {other.name!r} is not a tensor."))
        declared = [shape for shape in shapes if shape is not None]
        if len(declared) < len(shapes):
            return None

        failures = []
        for guess in dict.fromkeys(_guesses(declared)):
            g = _LimitedBuilder()
            try:
                variables, results = self._trace(g, dict(zip(inputs, guess, strict=True)))
            except Refusal as refusal:
                failures.append(Verdict(refusal, self._stopped_at(g, refusal)))
            else:
                return self._differentiate(variables, results)
        is_guessed = any(not shape or not all(isinstance(dim, int) for dim in shape[1:]) for shape in declared)
        shapes_may_be_wrong = any(verdict.refusal.code == "shape_mismatch" for verdict in failures if verdict.refusal)
        return None if is_guessed and shapes_may_be_wrong else failures[0]

    def by_reading(self) -> Verdict:
        """Look for the operators that never pass a gradient, between the weights and the outputs."""
        weights = [value for name, value in values_by_name(self.model).items() if name in self.trained]
        blockers = scan_for_blockers(self.model, weights, self.values)
        if not blockers:
            return Verdict()
        detail = f"No gradient passes node {listing(node.name for node in blockers)}."
        return Verdict(Refusal("no_gradient", detail), blockers)

    def _trace(self, g: Builder, shapes: dict[ir.Value, Shape]) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Return the variables and the outputs."""
        stored = stored_tensors(self.model, self.adapted.network.weights)
        weights = {name: g.input(name, FLOAT, array.shape) for name, array in stored.items()}
        inputs = {value: _input(g, value, shape) for value, shape in shapes.items()}
        tracer = Tracer(g, self.model.opset_imports, weights, values=dict(inputs))
        results = tracer.trace(self.model.graph, self.values)
        outputs = {name: as_tensor(g, result) for name, result in zip(self.outputs, results, strict=True)}
        fed = [x for x in (*inputs.values(), *weights.values()) if x.value is None]
        with runtime_errors_refused("ONNX Runtime cannot load the model"):
            open_session(g.model(fed, outputs), Device(threads=1))
        return [weights[name] for name in self.trained if name in weights], outputs

    def _stopped_at(self, g: Builder, refusal: Refusal) -> list[Blocker]:
        if refusal.code != "unsupported_operator":
            return []
        node = next(node for node in self.model.graph.all_nodes() if node.name == g.origin.name)
        return [Blocker(name_of(node), g.origin.op, own_reason(node) or "it cannot be compiled")]

    def _differentiate(self, variables: list[Tensor], outputs: dict[str, Tensor]) -> Verdict:
        """No target fits an output whose shape depends on the data, so such a one counts only if there is no other."""
        outputs = {name: y for name, y in outputs.items() if y.static_shape is not None} or outputs
        attempted = Attempted(self.adapted, self.config, variables, self.adapted.network.running_layers)
        loss = add_all([_total(y) for y in outputs.values()])
        try:
            return Verdict(None if gradients(loss, variables) else attempted.without_effect(loss))
        except Blocked as blocked:
            refusal = attempted.blocked(blocked)
            if len(outputs) > 1 and (clear := [name for name, y in outputs.items() if _trains(y, variables)]):
                refusal = refusal.reworded(f"{refusal.detail} A loss on {listing(clear)} alone can be trained.")
            return Verdict(refusal, blockers_of(blocked, self.model))


def _guesses(declared: Sequence[Sequence[int | str | None]]) -> Iterator[tuple[Shape, ...]]:
    """Yield shapes for all inputs. A free axis is taken for the batch if it comes first, here or in another input."""
    batch_names = {shape[0] for shape in declared if shape and isinstance(shape[0], str)}

    def size(axis: int, dim: int | str | None, rows: int, length: int) -> int:
        if isinstance(dim, int):
            return dim
        return rows if axis == 0 or dim in batch_names else length

    for length in _LENGTHS:
        for rows in _ROWS:
            yield tuple(tuple(size(axis, dim, rows, length) for axis, dim in enumerate(shape)) for shape in declared)


def _input(g: Builder, value: ir.Value, shape: Shape) -> Tensor:
    """A scalar is a constant, as in a job, where it is the same in every row. Text is fed as numbers."""
    assert value.dtype is not None
    if value.dtype == ir.DataType.STRING:
        return g.input(name_of(value), INT64, shape)
    if not shape:
        return g.constant(as_training_array(np.ones((), value.dtype.numpy())))
    return g.input(name_of(value), training_type(value.dtype), shape)


def _total(y: Tensor) -> Tensor:
    if y.static_shape is None:  # the reverse walk then names the node that is to blame
        return y.g.op("ReduceSum", y.cast(), keepdims=0)
    return y.cast().sum().reshape([])


def _trains(output: Tensor, variables: Sequence[Tensor]) -> bool:
    try:
        return bool(gradients(_total(output), variables))
    except Blocked:
        return False

"""A model's forward pass for one concrete batch shape, and the choice of how to reach the wanted batch size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.compiler.builder import Builder, Unsupported
from onnxfit.compiler.lowerings import Lowering
from onnxfit.compiler.noise import STATE_NAME, Noise
from onnxfit.compiler.sequences import as_tensor
from onnxfit.compiler.tensor import FLOAT, DependsOnData, Tensor
from onnxfit.compiler.tracer import Tracer
from onnxfit.compiler.vmap import DEFERRED, Vmap, defer
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal, one_line
from onnxfit.core.ports import Port
from onnxfit.data.examples import Examples
from onnxfit.model.edit import name_of, nodes_of, values_by_name
from onnxfit.model.flow import data_inputs
from onnxfit.model.reference import confirm, relative_error
from onnxfit.runtime.sessions import CPU, Device, open_session, run_session

_PROBE_ROWS = 3
_ROW_BY_ROW_TOLERANCE = 1e-4  # both sides run the same kernels


@dataclass
class Trace:
    g: Builder
    inputs: dict[str, Tensor]
    state: dict[str, Tensor]
    outputs: dict[str, Tensor]
    values: dict[ir.Value, Tensor]
    noise: Noise

    def runner(self, outputs: Mapping[str, Tensor], state: Arrays, device: Device = CPU) -> Callable[[Arrays], Arrays]:
        """A function from a batch to the outputs."""
        _, needed = self.g.needed_for(outputs.values())
        read = {name: state[name] for name in self.state if name in needed}
        session = open_session(
            self.g.model([*self.inputs.values(), *map(self.state.__getitem__, read)], outputs), device
        )
        return lambda batch: run_session(session, batch | read)


@dataclass(frozen=True)
class Forward:
    example: Arrays
    """Any batch of inputs; it gives their types and the shapes of their rows."""
    outputs: list[str]
    baked_rows: int | None = None
    """The batch size in the model's constants, if it must be rebatched for another."""
    only_rows: int | None = None
    """The one batch size that the model takes, if it cannot be rebatched."""
    probed: Arrays = field(default_factory=dict)
    """The outputs on the first rows of the data."""

    def trace(
        self,
        model: ir.Model,
        rows: int,
        state: Arrays,
        overrides: Mapping[str, Lowering] | None = None,
        backend: Backend = PLAIN,
    ) -> Trace:
        """`state` holds the stored tensors that become inputs; only their shapes are read."""
        g, values = Builder(backend), values_by_name(model)
        inputs = {
            name: g.input(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), [rows, *array.shape[1:]])
            for name, array in self.example.items()
        }
        variables = {name: g.input(name, FLOAT, array.shape) for name, array in state.items()}
        noise = Noise(variables.setdefault(STATE_NAME, g.input(STATE_NAME, FLOAT, [2])))
        if self.baked_rows and self.baked_rows != rows:
            rebatcher = Vmap(g, rows, self.baked_rows, overrides or {}, noise)
            return self._rebatched(model, Trace(g, inputs, variables, {}, {}, noise), rebatcher, state)
        tracer = Tracer(g, model.opset_imports, inputs | variables, overrides or {}, noise)
        tracer.values.update({values[name]: tensor for name, tensor in inputs.items()})
        tracer.given = set(tracer.values)
        results = tracer.trace(model.graph, [values[name] for name in self.outputs])
        outputs = {name: as_tensor(g, result) for name, result in zip(self.outputs, results, strict=True)}
        tensors = {value: tensor for value, tensor in tracer.values.items() if isinstance(tensor, Tensor)}
        return Trace(g, inputs, variables, outputs, tensors, noise)

    def _rebatched(self, model: ir.Model, new: Trace, rebatcher: Vmap, state: Arrays) -> Trace:
        deferred = {name_of(node): defer for node in nodes_of(model, *DEFERRED)}
        old = replace(self, baked_rows=None).trace(model, rebatcher.baked_rows, state, deferred)
        for name, tensor in old.inputs.items():
            rebatcher.bind_batch(tensor, new.inputs[name])
        rebatcher.bind({tensor: new.state[name] for name, tensor in old.state.items()})
        try:
            rebatcher.replay(old.g.tape, list(old.outputs.values()))
            outputs = {name: rebatcher.result(tensor) for name, tensor in old.outputs.items()}
            tensors = {value: rebatcher.result(t) for value, t in old.values.items() if t.value is None}
        except (Unsupported, DependsOnData) as error:
            raise Refusal(
                "unsupported_operator", f"Node {new.g.origin.name!r} cannot be rebatched: {error}."
            ) from error
        new.outputs = {name: tensor for name, tensor in outputs.items() if tensor}
        new.values = {value: tensor for value, tensor in tensors.items() if tensor}
        return new

    def predict(self, model: ir.Model, state: Arrays, feeds: Arrays, rows: int | None = None) -> Arrays:
        """The outputs for the feeds, computed `rows` at a time."""
        total = len(next(iter(feeds.values())))
        rows = rows or total
        trace = self.trace(model, rows, state)
        try:
            run = trace.runner(trace.outputs, state)
            parts = [run({k: v[i : i + rows] for k, v in feeds.items()}) for i in range(0, total, rows)]
        except Exception as error:  # the runtime's errors share no base class
            raise Refusal("model_does_not_run", f"The model does not run on this data: {one_line(error)}") from error
        return {name: _joined([part[name] for part in parts]) for name in self.outputs}


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(part) for part in parts])


def fit_batch(
    model: ir.Model, outputs: list[str], state: Arrays, data: Examples, rows: int, draws: bool = False
) -> tuple[Forward, list[Notice]]:
    """Find a way to run `rows` rows at once, and check it against the model on the first rows of the data.

    `draws` says that training has random nodes whose shape is a constant, which inference does not show.
    """
    sample = data.first
    plain = Forward(sample(1), outputs)
    ports = [Port.of(value) for value in data_inputs(model.graph) if name_of(value) in plain.example]
    fixed = next((port.fixed_batch for port in ports if port.fixed_batch), None)
    free_error = None
    if fixed is None:
        feeds = sample(min(rows, _PROBE_ROWS))
        try:
            results = plain.predict(model, state, feeds)
            if all(result.size == 1 or len(result) != 1 or rows == 1 for result in results.values()):
                return replace(plain, probed=results), confirm(model, feeds, results, "The compiled graph")
        except Refusal as error:
            if error.code == "probe_mismatch":
                raise
            free_error = error

    own = fixed or 1  # a batch that is declared free is often baked in as 1 all the same
    try:
        results = plain.predict(model, state, sample(own))
    except Refusal as error:
        raise free_error or error from None
    notices = confirm(model, sample(own), results, "The compiled graph")
    feeds = sample(own * _PROBE_ROWS)
    expected = plain.predict(model, state, feeds, own)
    plain = replace(plain, probed=expected)
    rebatched = replace(plain, baked_rows=own)
    for candidate in (rebatched, plain) if draws else (plain, rebatched):
        try:
            results = candidate.predict(model, state, feeds)
        except Refusal:
            continue
        if all(_same_rows(results[name], expected[name], len(feeds[ports[0].name])) for name in outputs):
            return candidate, notices
    if own != rows:
        detail = f"The model works only on batches of {own}, so it runs at that size instead of {rows}."
        notices.append(Notice("fixed_batch", f"{detail} Export it with a free batch axis to lift this."))
    return replace(plain, only_rows=own), notices


def _same_rows(actual: Array, expected: Array, rows: int) -> bool:
    return actual.shape[:1] == (rows,) and relative_error(actual.ravel(), expected.ravel()) <= _ROW_BY_ROW_TOLERANCE

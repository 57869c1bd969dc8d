"""A model as a function from input tensors to output tensors, in a graph under construction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.compiler.arrangement import Arrangements
from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.compiler.builder import Builder, Unsupported
from onnxfit.compiler.lowerings import Lowering
from onnxfit.compiler.noise import STATE_NAME, Noise
from onnxfit.compiler.sequences import as_tensor
from onnxfit.compiler.tensor import FLOAT, DependsOnData, Tensor
from onnxfit.compiler.tracer import Tracer
from onnxfit.compiler.vmap import DEFERRED, Vmap, defer
from onnxfit.core.arrays import Arrays, as_training_array
from onnxfit.core.errors import Refusal
from onnxfit.core.rows import ROWS_FIRST, RowLayout, rows_of
from onnxfit.model.edit import name_of, nodes_of, values_by_name
from onnxfit.runtime.sessions import CPU, Device, open_session, run_session

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Batching:
    """How a model is brought to the wanted number of rows."""

    baked_rows: int | None = None
    """The batch size in the model's constants, if it must be rebatched for another."""
    only_rows: int | None = None
    """The one batch size that the model takes, if it cannot be rebatched."""
    declared_rows: int | None = None
    """The batch size that the inputs declare, although the nodes take any. A runtime insists on it."""
    layout: RowLayout = ROWS_FIRST

    @property
    def own_rows(self) -> int | None:
        """The rows that the model itself takes at a time, unless it takes any number."""
        return self.only_rows or self.baked_rows or self.declared_rows


FREE_BATCH = Batching()


class Forward:
    """Each call traces the model again into the same graph, with the same weights."""

    def __init__(
        self,
        model: ir.Model,
        outputs: Sequence[str],
        tensors: Arrays,
        batching: Batching = FREE_BATCH,
        backend: Backend = PLAIN,
        overrides: Mapping[str, Lowering] | None = None,
        arranged: Arrangements | None = None,
    ) -> None:
        """`tensors` are the stored tensors that become inputs of the graph. Only `runner` reads their values.

        The graph takes those that are `arranged` in that order.
        """
        self.g = Builder(backend)
        self.weights = {name: self._input(name, array.dtype, array.shape) for name, array in tensors.items()}
        self.g.recipes.weights.update(self.weights)
        self.noise_state = self.g.input(STATE_NAME, FLOAT, [2])
        self.noise = Noise(self.noise_state)
        self.values: dict[ir.Value, Tensor] = {}
        """What the latest call computed for each value of the model."""
        self._model = model
        self._outputs = outputs
        self._tensors = tensors
        self._arranged = arranged or {}
        self._baked_rows = batching.baked_rows
        self._layout = batching.layout
        self._overrides = overrides or {}
        plain = self.weights | {name: order.read(self.weights[name]) for name, order in self._arranged.items()}
        repeated = batching.layout.repeated_weights
        self._read = {name: _tied(x, repeated[name]) if name in repeated else x for name, x in plain.items()}
        self._widened = _Widened(self._read)

    def inputs_like(self, batch: Arrays, rows: int) -> Tensors:
        """Return new inputs of the graph, for this many rows like those of the batch."""
        return {name: self._input(name, array.dtype, [rows, *array.shape[1:]]) for name, array in batch.items()}

    def __call__(self, inputs: Tensors) -> Tensors:
        """`inputs` may also hold values from inside the model. What computes those is then left out.

        The inputs and the outputs have their rows first, wherever the model has them.
        """
        layout = self._layout
        values = values_by_name(self._model)
        inputs = {name: tensor for name, tensor in inputs.items() if name in values}
        rows = rows_of(inputs)
        if self._baked_rows and self._baked_rows != rows:
            return self._rebatched(inputs, Vmap(self.g, rows, self._baked_rows, self._overrides, self.noise))

        tracer = Tracer(self.g, self._model.opset_imports, self._widened, self._overrides, self.noise)
        tracer.values.update({values[name]: layout.as_in_model(name, tensor) for name, tensor in inputs.items()})
        for name, constant in layout.constants.items():
            if name in values:
                tracer.values[values[name]] = self.g.constant(as_training_array(constant.for_rows(rows)))
        tracer.given = set(tracer.values)
        results = tracer.trace(self._model.graph, [values[name] for name in self._outputs])
        self.values = {value: tensor for value, tensor in tracer.values.items() if isinstance(tensor, Tensor)}
        outputs = {name: as_tensor(self.g, result) for name, result in zip(self._outputs, results, strict=True)}
        return {name: layout.rows_first(name, tensor, rows) for name, tensor in outputs.items()}

    def graph(self, inputs: Tensors, outputs: Tensors) -> onnx.ModelProto:
        """Return the graph that takes the inputs, and then those of the weights that it reads."""
        _, needed = self.g.needed_for(outputs.values())
        return self.g.model([*inputs.values(), *(x for name, x in self.weights.items() if name in needed)], outputs)

    def runner(
        self, inputs: Tensors, outputs: Tensors, device: Device = CPU, options: Any = None
    ) -> Callable[[Arrays], Arrays]:
        """Return a function from a batch to the outputs.

        The weights are fed, as the runtime copies a constant. So a batch may bring other values for some.
        """
        assert not self._arranged, "the weights are fed in the model's order"
        graph = self.graph(inputs, outputs)
        weights = {item.name: self._tensors[item.name] for item in graph.graph.input[len(inputs) :]}
        session = open_session(graph, device, options=options)
        names = [*inputs, *weights]
        return lambda batch: run_session(session, weights | {name: batch[name] for name in names if name in batch})

    def _input(self, name: str, dtype: np.dtype, shape: Sequence[int]) -> Tensor:
        return self.g.input(name, onnx.helper.np_dtype_to_tensor_dtype(dtype), shape)

    def _rebatched(self, inputs: Tensors, vmap: Vmap) -> Tensors:
        deferred = {name_of(node): defer for node in nodes_of(self._model, *DEFERRED)}
        batching = Batching(layout=replace(self._layout, repeated_weights={}))
        baked = Forward(self._model, self._outputs, self._tensors, batching, overrides=deferred)
        baked_inputs = {
            name: baked.g.input(name, x.dtype, [vmap.baked_rows, *x.shape[1:]]) for name, x in inputs.items()
        }
        baked_outputs = baked(baked_inputs)
        for name, tensor in baked_inputs.items():
            vmap.bind_batch(tensor, inputs[name])
        vmap.bind({tensor: self._read[name] for name, tensor in baked.weights.items()})
        try:
            vmap.replay(baked.g.tape, list(baked_outputs.values()))
            outputs = {name: vmap.result(tensor) for name, tensor in baked_outputs.items()}
            values = {value: vmap.result(x) for value, x in baked.values.items() if x.value is None}
        except (Unsupported, DependsOnData) as error:
            detail = f"Node {self.g.origin.name!r} cannot be rebatched: {error}."
            raise Refusal("unsupported_operator", detail, upload="model") from error
        self.values = {value: tensor for value, tensor in values.items() if tensor}
        return {name: tensor for name, tensor in outputs.items() if tensor}


def _tied(weight: Tensor, axis: int) -> Tensor:
    """Return the weight, such that each of its copies along the axis gets the gradient of all. So they stay equal."""
    with weight.g.off_tape():
        same = weight.apply("Identity")
    weight.g.record("Identity", [weight], [same], rule=lambda _, dy: dy.sum([axis]).broadcast_to(dy.shape))
    return same


class _Widened(Mapping[str, Tensor]):
    """The weights in float32. One of another type is cast where it is first read, so that few copies live at once."""

    def __init__(self, weights: Tensors) -> None:
        self._weights = weights
        self._cast: Tensors = {}

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._cast:
            self._cast[name] = self._weights[name].cast(FLOAT)
        return self._cast[name]

    def __contains__(self, name: object) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def __len__(self) -> int:
        return len(self._weights)

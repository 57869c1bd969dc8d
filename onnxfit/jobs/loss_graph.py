"""An objective's loss behind a model that runs elsewhere, as it is deployed."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import helper

from onnxfit.compiler.builder import Builder
from onnxfit.compiler.forward import Tensors
from onnxfit.compiler.tensor import FLOAT
from onnxfit.core.arrays import Arrays, Shape
from onnxfit.objectives.objective import Objective
from onnxfit.runtime.sessions import open_session, run_session

Model = Callable[[Arrays], Arrays]


class DeployedLoss:
    def __init__(
        self, objective: Objective, model: Model, outputs: Mapping[str, Shape | None], only: Collection[str] = ()
    ) -> None:
        """An output without a shape keeps the one that the model gives it. `only` narrows what is observed."""
        self._only = only
        self._objective = objective
        self._model = model
        self._outputs = outputs
        self._graphs: dict[tuple[Shape, ...], _Graph] = {}

    def observe(self, batch: Arrays) -> tuple[Arrays, Arrays]:
        """Return what the objective's meter reads, and the results of the model's first call."""
        shapes = tuple(column.shape for column in batch.values())
        if shapes in self._graphs:
            results = [self._call(call.columns, batch) for call in self._graphs[shapes].calls]
        else:
            self._graphs[shapes], results = self._build(batch)
        return self._graphs[shapes].run(batch, results), results[0]

    def _call(self, columns: dict[str, str], batch: Arrays) -> Arrays:
        return self._model({name: batch[column] for name, column in columns.items()})

    def _build(self, batch: Arrays) -> tuple["_Graph", list[Arrays]]:
        g = Builder()
        calls: list[_Call] = []
        results: list[Arrays] = []

        def forward(inputs: Tensors) -> Tensors:
            columns = {name: column.name for name, column in inputs.items()}
            results.append(self._call(columns, batch))
            shapes = {name: results[-1][name].shape if x is None else x for name, x in self._outputs.items()}
            outputs = {name: g.input(g.fresh_name(), FLOAT, shape) for name, shape in shapes.items()}
            calls.append(_Call(columns, outputs))
            return outputs

        inputs = {name: g.input(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in batch.items()}
        observed = self._objective.loss(forward, inputs).observed
        observed = {name: observed[name] for name in self._only or observed}
        _, needed = g.needed_for(observed.values())
        read = [x for name, x in inputs.items() if name in needed]
        session = open_session(g.model([*read, *(x for call in calls for x in call.outputs.values())], observed))
        return _Graph(calls, [x.name for x in read], lambda feeds: run_session(session, feeds)), results


@dataclass(frozen=True)
class _Call:
    columns: dict[str, str]
    """The batch's column for each of the model's inputs."""
    outputs: Tensors
    """Inputs of the loss's graph, which stand for the model's outputs."""


@dataclass(frozen=True)
class _Graph:
    calls: list[_Call]
    columns: list[str]
    session: Model

    def run(self, batch: Arrays, results: list[Arrays]) -> Arrays:
        feeds = {name: batch[name] for name in self.columns}
        for call, outputs in zip(self.calls, results, strict=True):
            feeds |= {
                x.name: np.asarray(outputs[name], np.float32).reshape(x.shape) for name, x in call.outputs.items()
            }
        return self.session(feeds)

"""What a model shows when it runs on the first rows of the data: its batch sizes, and what its outputs are."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from onnxfit.compiler.forward import Batching, Forward
from onnxfit.compiler.probe import Compiled, fit_batch
from onnxfit.core.arrays import Arrays, Shape
from onnxfit.core.errors import Notice
from onnxfit.data.examples import Examples
from onnxfit.model.edit import name_of, nodes_of
from onnxfit.model.export import frozen_tensors
from onnxfit.model.network import Network
from onnxfit.objectives.logits import Ending


@dataclass(frozen=True)
class OutputForm:
    shape: Shape | None
    """With the batch axis. None if it depends on the data."""
    ending: str = ""
    """The last operator that does more than rearrange."""
    softmax_axis: int | None = None
    is_dense: bool = False
    """It comes straight from a dense layer, which writes its units last."""
    stays_within_unit: bool = False
    """Its values were seen to lie from 0 to 1 on many rows, and do not come straight from a layer."""

    @property
    def is_a_chance(self) -> bool:
        return self.ending == "Sigmoid" or self.stays_within_unit

    @property
    def threshold(self) -> float:
        """The value above which a lone score means yes."""
        return 0.5 if self.is_a_chance else 0


@dataclass(frozen=True)
class Probe:
    rows: int
    """The rows of one pass: as many as were asked for, unless the model takes only its own number."""
    batching: Batching
    forms: dict[str, OutputForm]
    results: Arrays
    """The outputs on the first rows."""
    shapes: dict[str, Shape] = field(default_factory=dict)
    """Of the values inside the model."""
    notices: list[Notice] = field(default_factory=list)


Prober = Callable[[Network, Sequence[str], Examples, int], Probe]
"""From a model, its wanted outputs, its inputs and the wanted rows."""


def probe_compiled(network: Network, outputs: Sequence[str], inputs: Examples, rows: int) -> Probe:
    """Probe the model as the compiler restates it for training."""
    model = network.inference_model
    tensors = frozen_tensors(model, [*network.parameters, *network.statistics])
    draws = bool(nodes_of(network.model, "RandomUniform", "RandomNormal"))
    fit = fit_batch(Compiled(model, outputs, tensors), inputs.first, rows, draws)

    rows = fit.batching.only_rows or rows
    forward = Forward(model, outputs, tensors, fit.batching)
    traced = forward(forward.inputs_like(inputs.first(1), rows))
    forms = {name: _form_of(Ending.of(tensor)) for name, tensor in traced.items()}
    shapes = {name_of(value): x.shape for value, x in forward.values.items() if x.static_shape}
    return Probe(rows, fit.batching, forms, fit.results, shapes, fit.notices)


def _form_of(ending: Ending) -> OutputForm:
    if ending.output.static_shape is None:
        return OutputForm(None)
    is_dense = ending.op in ("MatMul", "Add") and not ending.rearranging
    return OutputForm(ending.output.shape, ending.op, ending.softmax_axis, is_dense)

"""Cross-entropy on the positions that have a target. A batch's loss is the mean over those, in whichever row."""

from dataclasses import dataclass

from onnxfit.compiler.forward import Tensors
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Arrays
from onnxfit.objectives.probing import Probe
from onnxfit.objectives.supervised.losses import row_losses
from onnxfit.objectives.supervised.terms import Term
from onnxfit.objectives.text.job import TextJob

VALUES, WEIGHTS = "loss_values", "loss_weights"


def token_term(job: TextJob, probe: Probe, output: str) -> Term:
    """Return the term of one position."""
    form = probe.forms[output]
    assert form.shape is not None
    settings = job.loss.model_copy(update={"name": "cross_entropy"})
    is_probable = form.ending == "Softmax"
    return Term(
        output=output, settings=settings, shape=form.shape[2:], has_indices=True, gives_probabilities=is_probable
    )


def token_losses(term: Term, output: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensors]:
    """Return each row's sum of losses and of weights, and both again as what a meter reads."""
    of_a_row = term.model_copy(update={"shape": output.shape[1:], "class_axis": 2})
    values, weights = row_losses(of_a_row, output, targets, output.shape[0])
    values *= term.settings.weight
    return values, weights, {VALUES: values, WEIGHTS: weights}


@dataclass
class LossSums:
    rows: int = 0
    values: float = 0
    weights: float = 0

    def add(self, observed: Arrays, rows: int) -> None:
        self.rows += rows
        self.values += float(observed[VALUES][:rows].sum(dtype=float))
        self.weights += float(observed[WEIGHTS][:rows].sum(dtype=float))

    @property
    def mean(self) -> float:
        return self.values / max(self.weights, 1e-30)

"""The remedy that gives a job on text another loss."""

from onnxfit.config.loss import LossName
from onnxfit.core.errors import Remedy
from onnxfit.objectives.supervised.advice import fitted_to, loss_remedy
from onnxfit.objectives.text.job import TextJob


def text_loss_remedy(label: str, job: TextJob, name: LossName) -> Remedy:
    """The config's `loss` keeps its form, and so its output and its target."""
    output = job.model.output
    return fitted_to(loss_remedy(label, output, name), job.model.config.loss, [output])

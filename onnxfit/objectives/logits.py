"""Looks behind a model's last Softmax, LogSoftmax or Sigmoid, so that a cross-entropy can start from the logits."""

from collections.abc import Callable
from dataclasses import dataclass

from onnxfit.compiler.lowerings.quantisation import FAKE_QUANTIZE
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor

_SQUASHING = ("Softmax", "LogSoftmax", "Sigmoid")
_REARRANGING = ("Reshape", "Transpose")
_EPSILON = 2.0**-24
"""How far float32 can lie below 1."""


@dataclass(frozen=True)
class Ending:
    output: Tensor
    last: TapeEntry | None
    """The last step that does more than rearrange."""
    rearranging: list[TapeEntry]

    @classmethod
    def of(cls, output: Tensor) -> "Ending":
        producers = {y: step for step in output.g.tape for y in step.outputs}
        rearranging: list[TapeEntry] = []
        step = producers.get(output)
        while step and step.op in (*_REARRANGING, FAKE_QUANTIZE):
            if step.op != FAKE_QUANTIZE:  # quantised probabilities are still probabilities
                rearranging.insert(0, step)
            step = producers.get(step.x)
        if step and step.op == "Clip" and (clipped := producers.get(step.x)) and clipped.op == "Sigmoid":
            step = clipped  # the clip only keeps a later logarithm finite
        return cls(output, step, rearranging)

    @property
    def op(self) -> str:
        return self.last.op if self.last else ""

    @property
    def softmax_axis(self) -> int | None:
        """The output's axis that a final Softmax normalises, if the rearranging keeps it whole."""
        if self.last is None or "Softmax" not in self.op:
            return None
        axis: int = self.last.attrs["axis"]
        for step in self.rearranging:
            if step.op == "Transpose":
                axis = step.attrs["perm"].index(axis)
                continue
            place = (step.x.count(range(axis)), step.x.shape[axis])
            found = [i for i, size in enumerate(step.y.shape) if (step.y.count(range(i)), size) == place]
            if not found:
                return None
            axis = found[0]
        return axis

    def logits(self, from_probabilities: bool = False) -> Tensor:
        if self.op in _SQUASHING:
            return self._replay(lambda last: last.x)
        if from_probabilities:
            return _floored_log(self.output) - _floored_log(1 - self.output, _EPSILON)
        return self.output

    def log_probabilities(self, axis: int, from_probabilities: bool) -> Tensor:
        if "Softmax" in self.op:
            return self._replay(lambda last: last.x.apply("LogSoftmax", axis=last.attrs["axis"]))
        if from_probabilities:
            return _floored_log(self.output).apply("LogSoftmax", axis=axis)
        return self.logits().apply("LogSoftmax", axis=axis)

    def _replay(self, instead: Callable[[TapeEntry], Tensor]) -> Tensor:
        """Return the output as it would be with something else in place of the last step."""
        assert self.last is not None
        x = instead(self.last)
        for step in self.rearranging:
            x = x.reshape(step.y.shape) if step.op == "Reshape" else x.transpose(step.attrs["perm"])
        return x


def _floored_log(x: Tensor, floor: float = 1e-30) -> Tensor:
    return x.g.op("Max", x, x.like(floor)).apply("Log")

"""Looks behind a model's last Softmax, LogSoftmax or Sigmoid, so that a cross-entropy can start from the logits."""

from collections.abc import Callable
from dataclasses import dataclass

from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor

_SQUASHING = ("Softmax", "LogSoftmax", "Sigmoid")
_REARRANGING = ("Reshape", "Transpose")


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
        while step and step.op in _REARRANGING:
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

    def logits(self) -> Tensor:
        return self._replay(lambda last: last.x) if self.op in _SQUASHING else self.output

    def log_probabilities(self, axis: int, from_probabilities: bool) -> Tensor:
        if "Softmax" in self.op:
            return self._replay(lambda last: last.x.apply("LogSoftmax", axis=last.attrs["axis"]))
        if from_probabilities:
            floored = self.output.g.op("Max", self.output, self.output.like(1e-30))
            return floored.apply("Log").apply("LogSoftmax", axis=axis)
        return self.logits().apply("LogSoftmax", axis=axis)

    def _replay(self, instead: Callable[[TapeEntry], Tensor]) -> Tensor:
        assert self.last is not None
        x = instead(self.last)
        for step in self.rearranging:
            x = x.reshape(step.y.shape) if step.op == "Reshape" else x.transpose(step.attrs["perm"])
        return x

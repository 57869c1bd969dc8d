"""Looks behind a model's last Softmax, LogSoftmax or Sigmoid, so that a cross-entropy can start from the logits.

In float32, a chance rounds to 1 from a logit of 17 on, and a row that is that sure and wrong would get no gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from onnxfit.compiler.lowerings.quantisation import FAKE_QUANTIZE
from onnxfit.compiler.tape import TapeEntry
from onnxfit.compiler.tensor import Tensor

Producers = dict[Tensor, TapeEntry]

_SQUASHING = ("Softmax", "LogSoftmax", "Sigmoid")
_REARRANGING = ("Reshape", "Transpose")
_PICKING = ("Gather", "GatherElements", "Slice", "Split")
_EPSILON = 2.0**-24
"""How far float32 can lie below 1."""
_FAR_BELOW = -1e30


@dataclass(frozen=True)
class Ending:
    output: Tensor
    last: TapeEntry | None
    """The last step that does more than rearrange. A spelled-out softmax is given as the operator."""
    rearranging: list[TapeEntry]

    @classmethod
    def of(cls, output: Tensor) -> "Ending":
        producers = _producers(output)
        rearranging: list[TapeEntry] = []
        step = producers.get(output)
        while step and step.op in (*_REARRANGING, FAKE_QUANTIZE):
            if step.op != FAKE_QUANTIZE:  # quantised probabilities are still probabilities
                rearranging.insert(0, step)
            step = producers.get(step.x)
        if step and step.op == "Clip" and (clipped := producers.get(step.x)) and clipped.op == "Sigmoid":
            step = clipped  # the clip only keeps a later logarithm finite
        return cls(output, step and _as_softmax(step, producers), rearranging)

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
        if from_probabilities and self.op != "Sigmoid":
            yes, no = _log_chances(self.output, _producers(self.output))
            return yes - no
        return self._replay(lambda last: last.x) if self.op in _SQUASHING else self.output

    def log_probabilities(self, axis: int, from_probabilities: bool) -> Tensor:
        if "Softmax" in self.op:
            return self._replay(lambda last: last.x.apply("LogSoftmax", axis=last.attrs["axis"]))
        if from_probabilities:
            yes, _ = _log_chances(self.output, _producers(self.output))
            return yes.apply("LogSoftmax", axis=axis)
        return self.logits().apply("LogSoftmax", axis=axis)

    def _replay(self, instead: Callable[[TapeEntry], Tensor]) -> Tensor:
        """Return the output as it would be with something else in place of the last step."""
        assert self.last is not None
        x = instead(self.last)
        for step in self.rearranging:
            x = x.reshape(step.y.shape) if step.op == "Reshape" else x.transpose(step.attrs["perm"])
        return x


def logits_of_logarithms(log_chance: Tensor) -> Tensor:
    return log_chance - _floored_log(1 - log_chance.apply("Exp"), _EPSILON)


def _producers(output: Tensor) -> Producers:
    return {y: step for step in output.g.tape for y in step.outputs}


def _log_chances(p: Tensor, producers: Producers) -> tuple[Tensor, Tensor]:
    """Return log p and log(1 - p). They come from the logits wherever p is only picked, joined or taken from 1."""
    step = producers.get(p)
    if step is not None:
        step = _as_softmax(step, producers)
        if step.op == "Sigmoid":
            return -(-step.x).apply("Softplus"), -step.x.apply("Softplus")
        if step.op == "Softmax":
            return _log_softmax_and_rest(step.x, step.attrs["axis"])
        if step.op == FAKE_QUANTIZE:
            return _log_chances(step.x, producers)
        if step.op == "Sub" and _is_one(step.x) and step[1].shape == p.shape:
            yes, no = _log_chances(step[1], producers)
            return no, yes
        if step.op in (*_REARRANGING, *_PICKING, "Concat"):
            parts = [_log_chances(x, producers) for x in (step.given if step.op == "Concat" else [step.x])]
            return _again(step, [yes for yes, _ in parts], p), _again(step, [no for _, no in parts], p)
    return _floored_log(p), _floored_log(1 - p, _EPSILON)


def _log_softmax_and_rest(z: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Only the highest chance can round to 1. The others add up to what it lacks."""
    yes = z.apply("LogSoftmax", axis=axis)
    is_highest = z.apply("Hardmax", axis=axis) > 0
    others = is_highest.where(_FAR_BELOW, yes)
    rest = z.g.op("ReduceLogSumExp", others, [axis])
    return yes, is_highest.where(rest, (1 - others.apply("Exp")).apply("Log"))


def _again(step: TapeEntry, inputs: list[Tensor], y: Tensor) -> Tensor:
    """Return what the step gives in place of `y`, with these in place of its first inputs."""
    outputs = step.g.ops(step.op, [*inputs, *step.inputs[len(inputs) :]], step.attrs, len(step.outputs))
    return outputs[step.outputs.index(y)]


def _is_one(x: Tensor) -> bool:
    return x.value is not None and bool((x.value == 1).all())


def _as_softmax(step: TapeEntry, producers: Producers) -> TapeEntry:
    """Return a Softmax for exp(z) / Σ exp(z) along one axis, and any other step as it is."""
    if step.op != "Div" or step.y.static_shape is None:
        return step
    exp = producers.get(step.x)
    total = producers.get(step[1])
    spread = step[1]
    while total and total.op in ("Reshape", "Expand"):
        spread = total.x if total.op == "Expand" else spread
        total = producers.get(total.x)
    if exp is None or exp.op != "Exp" or total is None or total.op != "ReduceSum" or total.x is not step.x:
        return step
    axes = [axis for axis, size in enumerate(total.y.shape) if size != step.x.shape[axis]]
    if len(axes) != 1 or spread.shape != total.y.shape:
        return step
    return replace(step, op="Softmax", inputs=[exp.x], attrs={"axis": axes[0]})


def _floored_log(x: Tensor, floor: float = 1e-30) -> Tensor:
    return x.g.op("Max", x, x.like(floor)).apply("Log")

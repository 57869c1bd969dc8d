"""RNN, GRU and LSTM, unrolled over the sequence. The input's share of every gate is one product for all steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx

from onnxfit.compiler.builder import default_attributes, schema_of
from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.tensor import Tensor, stack
from onnxfit.compiler.versions import ModelNode

Activation = Callable[[Tensor], Tensor]
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_OPERATORS = {
    op.lower(): op for op in "Relu Tanh Sigmoid LeakyRelu ThresholdedRelu HardSigmoid Elu Softsign Softplus".split()
}


@dataclass(frozen=True)
class _Cell:
    """One direction's recurrent weights. Each step maps the input's share of the gates and the state to a new state."""

    attrs: dict[str, Any]
    recurrence: Tensor
    bias: Tensor
    peepholes: Tensor | None
    activations: list[Activation]

    def gate(self, index: int, x: Tensor) -> Tensor:
        if limit := self.attrs.get("clip"):
            x = x.g.op("Clip", x, x.like(-limit), x.like(limit))
        return self.activations[index](x)

    def recur(self, h: Tensor) -> Tensor:
        return h.g.op("Gemm", h, self.recurrence, self.bias, transB=1)

    def rnn(self, fed: Tensor, h: Tensor) -> list[Tensor]:
        return [self.gate(0, fed + self.recur(h))]

    def gru(self, fed: Tensor, h: Tensor) -> list[Tensor]:
        thirds = [h.shape[1]] * 3
        (xz, xr, xh), (hz, hr, hh) = fed.split(thirds, 1), self.recur(h).split(thirds, 1)
        update, reset = self.gate(0, xz + hz), self.gate(0, xr + hr)
        hh = reset * hh if self.attrs["linear_before_reset"] else self.recur(reset * h).split(thirds, 1)[2]
        return [(1 - update) * self.gate(1, xh + hh) + update * h]

    def lstm(self, fed: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        i, o, f, candidate = (fed + self.recur(h)).split([h.shape[1]] * 4, 1)
        peep = self.peepholes.split([h.shape[1]] * 3, 0) if self.peepholes else None
        i = self.gate(0, i + peep[0] * c if peep else i)
        f = 1 - i if self.attrs["input_forget"] else self.gate(0, f + peep[2] * c if peep else f)
        c = f * c + i * self.gate(1, candidate)
        o = self.gate(0, o + peep[1] * c if peep else o)
        return [o * self.activations[2](c), c]


@lowers("RNN", "GRU", "LSTM")
def recurrent(n: ModelNode) -> list[Tensor]:
    batch_first = n.attrs.get("layout", 0)

    def oriented(tensor: Tensor) -> Tensor:
        return tensor.swap(0, 1) if batch_first else tensor

    x, (directions, width, hidden) = oriented(n.x), n[2].shape
    steps, rows, features = x.shape
    biases = n.optional(3) or n.g.zeros([directions, 2 * width])
    starts = [oriented(n[i]) if n.optional(i) else n.g.zeros([1, 1, 1]) for i in ((5, 6) if n.op == "LSTM" else (5,))]
    activations, each = _activations(n, directions), len(_DEFAULT_ACTIVATIONS[n.op])
    lengths = n[4].reshape([-1, 1]) if n.optional(4) else None

    sequences, finals = [], []
    for d in range(directions):
        input_bias, recurrent_bias = biases.unstack(0)[d].split([width, width], 0)
        peepholes = n[7].unstack(0)[d] if n.optional(7) else None
        cell = _Cell(n.attrs, n[2].unstack(0)[d], recurrent_bias, peepholes, activations[d * each :])
        fed = n.g.op("Gemm", x.reshape([-1, features]), n[1].unstack(0)[d], input_bias, transB=1)
        state = [start.broadcast_to([directions, rows, hidden]).unstack(0)[d] for start in starts]
        backwards = d == 1 or n.attrs["direction"] == "reverse"
        outputs, state = _run(getattr(cell, n.op.lower()), fed.split([rows] * steps, 0), state, lengths, backwards)
        sequences.append(stack(outputs, 0))
        finals.append(state)

    y = stack(sequences, 1)
    y = y.transpose([2, 0, 1, 3]) if batch_first else y
    return [y, *(oriented(stack(states, 0)) for states in zip(*finals, strict=True))]


def _run(
    step: Callable[..., list[Tensor]], fed: list[Tensor], state: list[Tensor], lengths: Tensor | None, backwards: bool
) -> tuple[list[Tensor], list[Tensor]]:
    outputs = {}
    for t in reversed(range(len(fed))) if backwards else range(len(fed)):
        new = step(fed[t], *state)
        running = lengths > t if lengths else None
        if running is None or (running.value is not None and running.value.all()):
            outputs[t], state = new[0], new
        else:
            outputs[t] = running.where(new[0], 0)
            state = [running.where(now, before) for now, before in zip(new, state, strict=True)]
    return [outputs[t] for t in range(len(fed))], state


def _activations(n: ModelNode, directions: int) -> list[Activation]:
    """Each function takes as many of the listed alphas and betas as it has, in order."""
    names = n.attrs.get("activations") or _DEFAULT_ACTIVATIONS[n.op] * directions
    settings = {name: list(n.attrs.get(f"activation_{name}", [])) for name in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in (text.decode() if isinstance(text, bytes) else text for text in names):
        op = _OPERATORS.get(name.lower(), name.lower())
        takes = [key for key in settings if not onnx.defs.has(op) or key in schema_of(op).attributes]
        defaults = default_attributes(op) if onnx.defs.has(op) else {"alpha": 1.0, "beta": 0.0}
        values = {key: settings[key].pop(0) if settings[key] else defaults[key] for key in takes}
        functions.append(partial(_activate, op, values))
    return functions


def _activate(op: str, values: dict[str, float], x: Tensor) -> Tensor:
    if op == "affine":
        return x * values["alpha"] + values["beta"]
    if op == "scaledtanh":
        return (x * values["beta"]).apply("Tanh") * values["alpha"]
    return x.apply(op, **values)

"""RNN, GRU and LSTM, unrolled over the sequence. The input's share of every gate is one product for all steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from onnxfit.compiler.lowerings.registry import lowers
from onnxfit.compiler.schemas import default_attributes
from onnxfit.compiler.tensor import Mismatch, Tensor, stack
from onnxfit.compiler.versions import ModelNode

Activation = Callable[[Tensor], Tensor]
State = list[Tensor]
"""The hidden state, and for an LSTM the cell state after it."""

_WEIGHT, _RECURRENCE, _BIAS, _LENGTHS, _HIDDEN_START, _CELL_START, _PEEPHOLES = range(1, 8)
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

    def rnn(self, fed: Tensor, h: Tensor) -> State:
        return [self.gate(0, fed + self.recur(h))]

    def gru(self, fed: Tensor, h: Tensor) -> State:
        thirds = [h.shape[1]] * 3
        xz, xr, xh = fed.split(thirds, 1)
        hz, hr, hh = self.recur(h).split(thirds, 1)
        update = self.gate(0, xz + hz)
        reset = self.gate(0, xr + hr)
        hh = reset * hh if self.attrs["linear_before_reset"] else self.recur(reset * h).split(thirds, 1)[2]
        return [(1 - update) * self.gate(1, xh + hh) + update * h]

    def lstm(self, fed: Tensor, h: Tensor, c: Tensor) -> State:
        i, o, f, candidate = (fed + self.recur(h)).split([h.shape[1]] * 4, 1)
        peepholes = self.peepholes.split([h.shape[1]] * 3, 0) if self.peepholes else None

        def peeping(index: int, x: Tensor, cell: Tensor) -> Tensor:
            return self.gate(0, x + peepholes[index] * cell if peepholes else x)

        i = peeping(0, i, c)
        f = 1 - i if self.attrs["input_forget"] else peeping(2, f, c)
        c = f * c + i * self.gate(1, candidate)
        o = peeping(1, o, c)
        return [o * self.activations[2](c), c]


@lowers("RNN", "GRU", "LSTM")
def recurrent(n: ModelNode) -> list[Tensor]:
    batch_first = n.attrs.get("layout", 0)

    def oriented(tensor: Tensor) -> Tensor:
        return tensor.swap(0, 1) if batch_first else tensor

    _check_shapes(n)
    x = oriented(n.x)
    steps, rows, features = x.shape
    directions, width, hidden = n[_RECURRENCE].shape
    biases = n.optional(_BIAS) or n.g.zeros([directions, 2 * width])
    start_inputs = [_HIDDEN_START, _CELL_START] if n.op == "LSTM" else [_HIDDEN_START]
    starts = [oriented(n[i]) if n.optional(i) else n.g.zeros([1, 1, 1]) for i in start_inputs]
    activations = _activations(n, directions)
    lengths = n[_LENGTHS].reshape([-1, 1]) if n.optional(_LENGTHS) else None

    sequences = []
    finals = []
    for d in range(directions):
        input_bias, recurrent_bias = biases.unstack(0)[d].split([width, width], 0)
        peepholes = n[_PEEPHOLES].unstack(0)[d] if n.optional(_PEEPHOLES) else None
        cell = _Cell(n.attrs, n[_RECURRENCE].unstack(0)[d], recurrent_bias, peepholes, activations[d])
        fed = n.g.op("Gemm", x.reshape([-1, features]), n[_WEIGHT].unstack(0)[d], input_bias, transB=1)
        state = [start.broadcast_to([directions, rows, hidden]).unstack(0)[d] for start in starts]
        backwards = d == 1 or n.attrs["direction"] == "reverse"
        outputs, state = _unroll(getattr(cell, n.op.lower()), fed.split([rows] * steps, 0), state, lengths, backwards)
        sequences.append(stack(outputs, 0))
        finals.append(state)

    y = stack(sequences, 1)
    if batch_first:
        y = y.transpose([2, 0, 1, 3])
    return [y, *(oriented(stack(states, 0)) for states in zip(*finals, strict=True))]


def _check_shapes(n: ModelNode) -> None:
    directions = 2 if n.attrs["direction"] == "bidirectional" else 1
    for index, rank in {_WEIGHT: 3, _RECURRENCE: 3, _BIAS: 2, _PEEPHOLES: 2}.items():
        tensor = n.optional(index)
        if tensor is not None and (tensor.rank != rank or tensor.shape[0] != directions):
            raise Mismatch(f"input {index} has shape {list(tensor.shape)}, not {rank} axes with {directions} first")


def _unroll(
    step: Callable[..., State], fed: list[Tensor], state: State, lengths: Tensor | None, backwards: bool
) -> tuple[list[Tensor], State]:
    """Return each step's output, and the last state. Past its length, a row gives zeros and keeps its state."""
    times = range(len(fed))
    order = reversed(times) if backwards else times
    outputs = {}
    for t in order:
        new = step(fed[t], *state)
        running = lengths > t if lengths else None
        if running is None or (running.value is not None and running.value.all()):
            outputs[t] = new[0]
            state = new
        else:
            outputs[t] = running.where(new[0], 0)
            state = [running.where(now, before) for now, before in zip(new, state, strict=True)]
    return [outputs[t] for t in times], state


def _activations(n: ModelNode, directions: int) -> list[list[Activation]]:
    """Return each direction's functions. Each takes as many of the listed alphas and betas as it has, in order."""
    each = len(_DEFAULT_ACTIVATIONS[n.op])
    names = n.attrs.get("activations") or _DEFAULT_ACTIVATIONS[n.op] * directions
    if len(names) < each * directions:
        raise Mismatch(f"it needs {each * directions} activations, and lists {len(names)}")
    listed = {key: list(n.attrs.get(f"activation_{key}", [])) for key in ("alpha", "beta")}
    functions: list[Activation] = []
    for name in names:
        function, defaults = _activation(name.decode() if isinstance(name, bytes) else name)
        settings = {key: listed[key].pop(0) if listed[key] else default for key, default in defaults.items()}
        functions.append(partial(function, **settings))
    return [functions[d * each : (d + 1) * each] for d in range(directions)]


def _activation(name: str) -> tuple[Callable[..., Tensor], dict[str, float]]:
    """Return the function of this name, and the defaults of its settings."""
    match name.lower():
        case "affine":
            return _affine, {"alpha": 1.0, "beta": 0.0}
        case "scaledtanh":
            return _scaled_tanh, {"alpha": 1.0, "beta": 0.0}
        case key if key in _OPERATORS:
            return partial(Tensor.apply, op=_OPERATORS[key]), dict(default_attributes(_OPERATORS[key]))
    raise Mismatch(f"there is no activation {name!r}")


def _affine(x: Tensor, alpha: float, beta: float) -> Tensor:
    return x * alpha + beta


def _scaled_tanh(x: Tensor, alpha: float, beta: float) -> Tensor:
    return (x * beta).apply("Tanh") * alpha

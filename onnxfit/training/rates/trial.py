"""Tries rates on a small job: short, seeded runs of the job itself, judged on training rows that they leave out.

A rule cannot see how the features and the targets are scaled, on which a small model without normalisation depends.
The cost of a step is counted from the graph and never timed, so that the same job always gets the same rates.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from onnxfit.compiler.backend import PLAIN
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Arrays
from onnxfit.core.progress import Silent
from onnxfit.data.examples import Examples
from onnxfit.engines.portable import PortableEngine
from onnxfit.engines.program import Program
from onnxfit.runtime.sessions import Device
from onnxfit.training.batches import batch_maker, passes
from onnxfit.training.evaluation import Evaluator
from onnxfit.training.recalibration import Recalibration
from onnxfit.training.scaffolds import start_scaffolds
from onnxfit.training.schedule import learning_rates, with_rates
from onnxfit.training.setup import Setup

Rates = tuple[float, float]
"""Of the body and of the head."""

_ONE_THREAD = Device(threads=1)
_RUN_SECONDS = 0.1
_FEWEST_STEPS, _MOST_STEPS = 30, 300
_FEWEST_JUDGED, _MOST_JUDGED = 8, 512
_NEAR = 5
_BLOW_UP = 30
"""A run is given up where a step's loss is this many times the highest that the untouched model has."""

# Seconds, on one core of a recent CPU.
_A_PASS = 1e-4
_A_NODE = 1.5e-6
_A_VALUE_READ = 2e-10
_A_VALUE_FED = 1e-9
_A_WEIGHT_UPDATED = 3e-9
_A_MULTIPLICATION = 3e-11
_OF_UNKNOWN_COST = ("Loop", "Scan", "If", "LSTM", "GRU", "RNN")


class Trial:
    def __init__(self, setup: Setup, program: Program, steps: int) -> None:
        """`program` is the job's, for the plain backend."""
        self.steps = steps
        training, judged = _split(setup)
        self.holds_rows_out = training is not judged
        self._judged = [batch for batch, _ in judged.filled_batches(setup.config.batch_size)]
        self._standard_error = 0.5 / math.sqrt(len(judged))
        warmup = min(setup.config.schedule.warmup_steps, setup.steps) * steps // setup.steps
        schedule = setup.config.schedule.model_copy(update={"warmup_steps": warmup})
        config = setup.config.model_copy(update={"schedule": schedule, "shuffle": True})
        started = start_scaffolds(Recalibration(setup, _ONE_THREAD, PLAIN, Silent()))
        self._setup = replace(setup, config=config, training=training, tensors=setup.tensors | started)

        self._start = program.initial_state(self._setup.tensors, config.seed)
        own_state = program.initial_state(self._setup.tensors, config.seed)
        self._engine = PortableEngine(program, own_state, self._setup.tensors, _ONE_THREAD, Path())
        self._evaluator = Evaluator(replace(self._setup, validation=judged), PLAIN, _ONE_THREAD, lambda: None)
        self._limit = _BLOW_UP * max(map(abs, self._training_losses((0, 0))))
        self.losses: dict[Rates, float] = {}
        """Of each run so far, on the judged rows."""
        self._accuracies: dict[Rates, float] = {}

    def loss(self, rates: Rates) -> float:
        """Return the loss on the judged rows after a run at these rates. It is infinite if the run blew up."""
        if rates not in self.losses:
            self.losses[rates] = self._run(rates)
        return self.losses[rates]

    def most_accurate(self, rates: Rates) -> Rates:
        """Return the rates of the most accurate run, or these, unless that is ahead by more than chance.

        On unscaled features, the rate that gets the most rows right also makes the model too sure of the others.
        """
        if rates not in self._accuracies:
            return rates
        best = max(self._accuracies, key=self._accuracies.__getitem__)
        return best if self._is_more_accurate(best, rates) else rates

    def gentlest_like(self, rates: Rates, least: Rates) -> Rates:
        """Return the lowest rates that were tried, down to `least`, which `rates` do not beat by more than chance.

        A short run may get away with a rate that wrecks a trained model in the job itself.
        """
        between = [
            tried
            for tried, loss in self.losses.items()
            if loss < math.inf and all(low <= x <= high for low, x, high in zip(least, tried, rates, strict=True))
        ]
        return min((tried for tried in between if not self._is_clearly_better(rates, tried)), default=rates)

    def _is_clearly_better(self, rates: Rates, other: Rates) -> bool:
        gain = self.losses[other] - self.losses[rates]
        if rates not in self._accuracies:
            return gain > 2 * self._standard_error * self.losses[other]
        # This loss falls by any share, as a model grows surer of the rows that it had right. So the amount counts.
        return gain > self._standard_error or self._is_more_accurate(rates, other)

    def _is_more_accurate(self, rates: Rates, other: Rates) -> bool:
        return self._accuracies[rates] > self._accuracies[other] + self._standard_error

    def is_on_the_edge(self, rates: Rates) -> bool:
        """Return whether a run blew up at a rate that is less than `_NEAR` times as high."""
        blown = [tried for tried, loss in self.losses.items() if loss == math.inf]
        return any(all(high < _NEAR * rate for high, rate in zip(tried, rates, strict=True)) for tried in blown)

    def _run(self, rates: Rates) -> float:
        if not all(loss <= self._limit for loss in self._training_losses(rates)):
            return math.inf
        accuracy = self._accuracy()
        # Steps at a rate of 0 measure as training does, so running statistics that still lag do not count.
        loss = fmean(self._step(batch, (0, 0)) for batch in self._judged)
        if not math.isfinite(loss):
            return math.inf
        if accuracy is not None:
            self._accuracies[rates] = accuracy
        return loss

    def _accuracy(self) -> float | None:
        """Return the objective's leading share of right answers, if it has one."""
        shares = [m for m in self._setup.objective.metrics() if m.format == "percent" and m.better == "higher"]
        if not shares:
            return None
        return next(iter(self._evaluator.of_buffers(self._engine.arranged_buffers()).headline(shares).values()), None)

    def _training_losses(self, rates: Rates) -> Iterator[float]:
        config = with_rates(self._setup.config, *rates)
        batch_at = batch_maker(self._setup)
        self._engine.restart(self._start)
        for step in range(self.steps):
            yield self._step(batch_at(step), learning_rates(config, step, self.steps))

    def _step(self, batch: Arrays, rates: Rates) -> float:
        for rows in passes(self._setup, batch):
            self._engine.backward(rows)
        return self._engine.step(*rates)


def affordable_steps(setup: Setup, program: Program) -> int:
    """Return the steps of one run, or 0 if the job is too large for a trial.

    A run may be longer than the job. A few steps would favour a rate that gets them by luck, and blows up in more.
    """
    affordable = int(_RUN_SECONDS / _step_seconds(setup, program))
    return min(max(setup.steps, _FEWEST_STEPS), _MOST_STEPS, affordable) if affordable >= _FEWEST_STEPS else 0


def _split(setup: Setup) -> tuple[Examples, Examples]:
    """Return the rows to train on, and those to judge by. The validation rows must have no say in the choice."""
    examples, batch_size = setup.training, setup.config.batch_size
    count = min(len(examples) // 5, _MOST_JUDGED, batch_size * _FEWEST_STEPS)
    if count < _FEWEST_JUDGED:
        return examples, examples
    rest, judged = examples.split(count / len(examples), setup.config.seed)
    assert judged is not None
    return rest.subset(np.arange(max(len(rest), batch_size)) % len(rest)), judged


def _step_seconds(setup: Setup, program: Program) -> float:
    nodes, tensors = program.loss.g.needed_for([program.loss, *program.gradients.values()])
    if any(node.op_type in _OF_UNKNOWN_COST for node in nodes) or any(x.static_shape is None for x in tensors.values()):
        return math.inf
    a_pass = _A_PASS + _A_VALUE_FED * sum(x.size for x in program.batch)
    for node in nodes:
        inputs = [tensors[name] for name in node.input if name]
        a_pass += _A_NODE
        if node.op_type != "Reshape":
            a_pass += _A_VALUE_READ * sum(x.size for x in inputs)
        a_pass += _A_MULTIPLICATION * _multiplications(node.op_type, inputs, tensors.get(node.output[0]))
    return setup.passes_per_step * a_pass + _A_WEIGHT_UPDATED * sum(x.size for x in program.gradients)


def _multiplications(op: str, inputs: list[Tensor], output: Tensor | None) -> float:
    if output is None:
        return 0
    if op == "MatMul":
        return output.size * inputs[0].shape[-1]
    if op in ("Gemm", "Einsum"):  # √(mk · kn · mn), whichever side is transposed
        return math.sqrt(math.prod(x.size for x in inputs[:2]) * output.size)
    if op in ("Conv", "ConvTranspose"):
        positions = output if op == "Conv" else inputs[0]
        return positions.size * math.prod(inputs[1].shape[1:])
    return 0

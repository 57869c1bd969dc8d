"""Settles a job's two rates when it is planned, and says why."""

import math
from dataclasses import dataclass, field, replace

from onnxfit.adapters.lora.adapter import Lora, lora_of
from onnxfit.config.job import Config
from onnxfit.config.optimizer import USUAL_BETAS
from onnxfit.core.errors import Notice
from onnxfit.engines.program import Program
from onnxfit.runtime.errors import RUNTIME_ERRORS
from onnxfit.training.rates import rule
from onnxfit.training.rates.head import Head, find_head
from onnxfit.training.rates.search import best_factor
from onnxfit.training.rates.traits import Body, adapted_body, body_of, features_of, is_untrained
from onnxfit.training.rates.trial import Rates, Trial, affordable_steps
from onnxfit.training.schedule import with_rates
from onnxfit.training.setup import Setup

RATE_CHOSEN = "rate_chosen"
"""The key of the explanation in a job's `data`. Nearly every job has one, so it is no warning."""

_LEARNED_HEAD_SHARE = 0.3
"""Of a new head's rate, for one that has learned already and is trained alone."""


@dataclass(frozen=True)
class ChosenRates:
    config: Config
    """With the rates."""
    head: list[str]
    """The tensors that follow `head_lr`. There are none if it equals `lr`."""
    data: dict[str, str] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class _Guess:
    rate: float
    head_rate: float | None
    """None if the head follows the rest."""
    reasons: list[str]
    betas: tuple[float, float] = USUAL_BETAS


def choose_rates(setup: Setup, program: Program) -> ChosenRates:
    """Rates that the config names stay as they are."""
    given = setup.config.optimizer
    if given.lr is not None and given.head_lr is None:
        return ChosenRates(with_rates(setup.config, given.lr, given.lr if setup.config.replace_head else None), [])

    trained = [x.name for x in program.gradients]
    head = _trained_head(setup, trained)
    notices = []
    if given.head_lr is not None and not head.parameters:
        detail = "`optimizer.head_lr` has no effect: no last layer with weights of its own is trained."
        notices.append(Notice("head_lr_unused", detail))
    if given.lr is not None:
        return ChosenRates(setup.config, head.parameters if given.head_lr != given.lr else [], notices=notices)

    guess = _by_rule(setup, head, is_alone=len(head.parameters) == len(trained))
    if steps := affordable_steps(setup, program):
        guess = _by_trial(guess, setup, replace(program, head=head.parameters), steps)
    rate = _rounded(guess.rate)
    head_rate = _head_rate(setup.config, guess.head_rate)
    if head_rate is None and setup.config.replace_head:
        head_rate = rate
    has_own_rate = head_rate not in (None, rate)
    for_head = f", and {head_rate:g} for the head" if has_own_rate and given.head_lr is None else ""
    detail = " ".join([f"Chose a learning rate of {rate:g}{for_head}.", *guess.reasons])
    config = with_rates(setup.config, rate, head_rate)
    if given.betas is None and config.optimizer.betas not in (None, guess.betas):
        config = config.model_copy(update={"optimizer": config.optimizer.model_copy(update={"betas": guess.betas})})
        detail += f" So short a job gets a first beta of {guess.betas[0]:g}."
    return ChosenRates(config, head.parameters if has_own_rate else [], {RATE_CHOSEN: detail}, notices)


def _trained_head(setup: Setup, trained: list[str]) -> Head:
    """With `replace_head`, it is the new layer alone, and not the last layers of other outputs."""
    head = find_head(setup.network, setup.outputs)
    names = [name for name in head.parameters if name in trained and name not in _lora_tensors(setup)]
    new = [name for name in trained if name in _new_tensors(setup)]
    # The features are measured without Dropout, where they have other names.
    features = find_head(setup.network.with_model(setup.network.inference_model), setup.outputs).features
    return Head(new if setup.config.replace_head else names, features)


def _new_tensors(setup: Setup) -> set[str]:
    temporary = {name for scaffold in setup.adapted.scaffolds for name in scaffold.own_tensors}
    return set(setup.adapted.added) - temporary - _lora_tensors(setup)


def _lora_tensors(setup: Setup) -> set[str]:
    lora = lora_of(setup.adapted)
    return set(lora.tensors if lora else ())


def _by_rule(setup: Setup, head: Head, is_alone: bool) -> _Guess:
    config = setup.config
    if lora := lora_of(setup.adapted):
        return _by_lora_rule(setup, lora, head)
    body = body_of(setup, head)
    is_new = config.replace_head or is_untrained(setup, head)
    rate = rule.body_rate(config, body, setup.steps, setup.objective.rate_factor(is_new))
    reasons = [f"It suits {config.optimizer.name} for {setup.steps:,} steps on {_described(body)}."]
    needs_own_rate = is_alone or (is_new and body.is_pretrained and head.parameters)
    features = features_of(setup, head) if needs_own_rate else None
    if features is None:
        return _Guess(rate, None, reasons)

    head_rate = rule.head_rate(config, features, setup.steps, is_alone)
    reads = f"reads {features.count:,} features with a norm of {features.norm:.3g}"
    if is_alone:
        rate = head_rate if is_new else head_rate * _LEARNED_HEAD_SHARE
        return _Guess(rate, None, [f"Only the last layer is trained, for {setup.steps:,} steps, and it {reads}."])
    reasons.append(f"The head is untrained, and {reads}.")
    return _Guess(rate, max(head_rate, rate), reasons, rule.betas_under_a_new_head(body, setup.steps))


def _by_lora_rule(setup: Setup, lora: Lora, head: Head) -> _Guess:
    """The rate of low-rank updates is no measure for a head, so that has its own even if it has learned already."""
    config = setup.config
    body = adapted_body(setup, lora)
    rate = rule.lora_rate(config, lora, body, setup.steps)
    reasons = [
        f"It suits {config.optimizer.name} for {setup.steps:,} steps of LoRA on {len(lora.updates)} layers with "
        f"{body.weights:,} weights."
    ]
    features = features_of(setup, head) if head.parameters else None
    if features is None:
        return _Guess(rate, None, reasons)
    head_rate = rule.head_rate(config, features, setup.steps, is_alone=False)
    if not (config.replace_head or is_untrained(setup, head)):
        head_rate = min(head_rate * _LEARNED_HEAD_SHARE, rate)
    reads = f"The head reads {features.count:,} features with a norm of {features.norm:.3g}."
    return _Guess(rate, head_rate, [*reasons, reads])


def _described(body: Body) -> str:
    state = "that look pretrained" if body.is_pretrained else "that look untrained"
    if not body.weights:
        return "biases, scales or tables alone"
    if not body.is_convolutional:
        return f"dense layers {state}, with {body.weights:,} weights"
    normalised = "normalised" if body.is_normalised else "unnormalised"
    return f"{normalised} convolutions {state}, with weights of about {body.typical_weight:.2g}"


def _by_trial(guess: _Guess, setup: Setup, program: Program, steps: int) -> _Guess:
    """Scale both rates together, and then the head's alone. Return the guess itself if the trial shows nothing."""

    def scaled(factor: float, head_factor: float = 1) -> Rates:
        rate = _rounded(guess.rate * factor)
        head_rate = _head_rate(setup.config, guess.head_rate and guess.head_rate * factor * head_factor)
        return rate, rate if head_rate is None else head_rate

    try:
        trial = Trial(setup, program, steps)
        # The rows that a run trains on show that a rate is too high. They cannot tell learning from memorising.
        most = math.inf if trial.holds_rows_out else 1
        both = best_factor(lambda factor: trial.loss(scaled(min(factor, most))))
        if both is None:
            return guess
        head_factor = best_factor(lambda factor: trial.loss(scaled(both, min(factor, most)))) or 1
    except RUNTIME_ERRORS:  # a row that stops the trial stops the job too, which then names the node
        return guess

    best = trial.most_accurate(scaled(both, head_factor))
    rate, head_rate = best = trial.gentlest_like(best, least=scaled(1))
    reasons = [f"It comes from {len(trial.losses)} trial runs of {steps} steps on the training rows."]
    if not trial.holds_rows_out:
        reasons = [*guess.reasons, "With so few rows, trial runs may lower the rule's rate, but not raise it."]
    caution = 1.0
    if steps < setup.steps:
        caution = max(steps / setup.steps, 0.01) ** 0.25
        reasons.append(f"Their best was lowered, as the job takes {setup.steps:,} steps.")
    if trial.is_on_the_edge(best):
        caution /= 2
        reasons.append("It was halved, as the next higher rate blew up.")
    return _Guess(rate * caution, guess.head_rate and head_rate * caution, reasons)


def _head_rate(config: Config, guessed: float | None) -> float | None:
    if config.optimizer.head_lr is not None:
        return config.optimizer.head_lr
    return guessed and _rounded(guessed)


def _rounded(rate: float) -> float:
    return float(f"{rate:.0e}")

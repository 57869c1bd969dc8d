"""Gives a refusal about targets only advice that works.

Whoever refuses states the cause, and proposes remedies. Each one that changes the loss, the head or the classes is
tried here, and those that get through are put into words.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onnxfit.config.job import Config, parse_config
from onnxfit.config.loss import (
    ABOUT_THE_TARGET,
    ACTIVATIONS,
    EITHER_ACTIVATION,
    AnyLoss,
    LossConfig,
    LossName,
    OutputLoss,
    is_plain,
    terms_of,
)
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.objectives.request import Request

_MOST_TRIALS = 8
_MOST_SENTENCES = 3
_LONGEST_SETTING = 200
_ABOUT_THE_INPUTS = ("data.divide_by", "data.layout", "data.size", "data.channel_order")


def loss_remedy(label: str, output: str, name: LossName, **settings: Any) -> Remedy:
    """Return the remedy that gives one output this loss."""
    return Remedy(label, {"loss": {output: {"name": name, **settings} if settings else name}})


def with_working_advice(
    refusal: Refusal, request: Request, outputs: list[str], bind: Callable[[Request], object]
) -> Refusal:
    """`outputs` are those with a loss, if that is settled. `bind` refuses a request that does not work."""
    proposed = [remedy for remedy in refusal.remedies if _is_about_targets(remedy)]
    others = [remedy for remedy in refusal.remedies if remedy not in proposed]
    if not request.needs_labels:  # the job goes on without them
        proposed = []
    fitted = [fitted_to(remedy, request.spec.config.loss, outputs) for remedy in proposed[:_MOST_TRIALS]]
    working = [remedy for remedy in fitted if _works(remedy, request, bind)]
    advised = refusal.reworded(" ".join([refusal.detail, *map(_sentence, working[:_MOST_SENTENCES])]))
    advised.remedies = [*working, *others]
    return advised


def without_new_head(refusal: Refusal) -> Refusal:
    refusal.remedies = [remedy for remedy in refusal.remedies if remedy != NEW_HEAD]
    return refusal


def _is_about_targets(remedy: Remedy) -> bool:
    return "loss" in remedy.config or remedy == NEW_HEAD or "classes" in remedy.config.get("data", ())


def fitted_to(remedy: Remedy, given: AnyLoss, outputs: list[str]) -> Remedy:
    """Return a remedy for one output as the config's whole `loss`, in its form and with its other settings."""
    if "loss" not in remedy.config:
        return remedy
    ((output, change),) = remedy.config["loss"].items()
    settings = {"name": change} if isinstance(change, str) else change
    by_output = {name: _as_given(item) for name, item in given.items()} if isinstance(given, dict) else {}
    terms = terms_of(given, output)
    if isinstance(given, list) or isinstance(by_output.get(output), list) or not is_plain(terms):
        changed = _changed_terms(terms, settings)
        others = by_output or {name: given if isinstance(given, str) else _as_given(terms) for name in outputs}
        loss = changed if len(outputs) == 1 and not by_output else others | {output: changed}
    elif isinstance(given, dict):
        loss = _merged(by_output, {output: settings})
    elif isinstance(given, LossConfig):
        loss = given.model_dump(mode="json", exclude_unset=True) | settings
    elif len(outputs) == 1:
        loss = change
    else:
        loss = dict.fromkeys(outputs, given) | {output: change}
    return Remedy(remedy.label, {"loss": loss})


def _changed_terms(terms: list[LossConfig], change: dict[str, Any]) -> list[dict[str, Any]]:
    """A change about labels keeps `dice` and `focal`. It is a list, so that it replaces the old terms whole."""
    name = change["name"]
    if name not in ("auto", *ACTIVATIONS):
        return [terms[0].model_dump(include=set(ABOUT_THE_TARGET), exclude_defaults=True) | change]
    changed = []
    for term in terms:
        new = _as_given(term) | change
        if term.name in EITHER_ACTIVATION:
            new |= {"name": term.name} | (
                {"activation": ACTIVATIONS[name]} if term.activation and name != "auto" else {}
            )
        elif name == "auto":
            new["name"] = term.name
        changed.append(new)
    return changed


def _as_given(loss: OutputLoss) -> Any:
    return list(map(_as_given, loss)) if isinstance(loss, list) else loss.model_dump(mode="json", exclude_unset=True)


def _works(remedy: Remedy, request: Request, bind: Callable[[Request], object]) -> bool:
    """A question about the inputs that comes next is another matter, with remedies of its own."""
    if remedy == NEW_HEAD and not request.trains:
        return False
    try:
        config = _applied(remedy, request.spec.config)
        if config == request.spec.config:
            return False
        bind(replace(request, spec=replace(request.spec, config=config)))
    except Refusal as refusal:
        return refusal.setting in _ABOUT_THE_INPUTS
    return True


def _applied(remedy: Remedy, config: Config) -> Config:
    return parse_config(_merged(config.model_dump(mode="json", exclude_unset=True), remedy.config))


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _sentence(remedy: Remedy) -> str:
    if remedy == NEW_HEAD:
        return "Set `replace_head` to true for a last layer sized to the dataset."
    if isinstance(name := remedy.config.get("loss"), str):
        return f"{remedy.label}: set `loss` to `{name}`."
    settings = json.dumps(remedy.config, ensure_ascii=False)
    if len(settings) > _LONGEST_SETTING:
        return f"{remedy.label}: see the remedies."
    return f"{remedy.label}: add {settings} to the config."

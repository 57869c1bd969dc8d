"""Applies `freeze` and `train_only`, and suggests a `freeze` that gets past a node without a gradient."""

import json
import re
from collections.abc import Collection

from onnxfit.config.job import Config
from onnxfit.core.errors import Refusal, listing
from onnxfit.model.edit import stored, values_by_name
from onnxfit.model.names import matches
from onnxfit.model.network import Network
from onnxfit.model.parameters import Parameter, is_float


def select_trained(network: Network, config: Config, always: Collection[str] = ()) -> list[str]:
    parameters = network.parameters
    trained = list(parameters)
    if config.train_only is not None:
        trained = [name for glob in config.train_only for name in _chosen_by(glob, network)]
    for glob in config.freeze:
        frozen = _matching(glob, parameters) + [name for name in trained if matches(glob, [name])]
        if not frozen:
            raise _unmatched("freeze", glob, parameters)
        trained = [name for name in trained if name not in frozen]
    return list(dict.fromkeys([*trained, *always]))


def _matching(glob: str, parameters: dict[str, Parameter]) -> list[str]:
    return [name for name, parameter in parameters.items() if matches(glob, parameter.aliases)]


def _chosen_by(glob: str, network: Network) -> list[str]:
    """A glob that matches no parameter may name tensors that were taken for constants."""
    if found := _matching(glob, network.parameters):
        return found
    values, statistics = values_by_name(network.model), set(network.statistics)
    if found := [n for n, v in values.items() if matches(glob, [n]) and n not in statistics and is_float(stored(v))]:
        return found
    raise _unmatched("train_only", glob, network.parameters)


def _unmatched(key: str, glob: str, parameters: dict[str, Parameter]) -> Refusal:
    detail = f"`{key}` has {glob!r}, which matches no parameter. The parameters are {listing(parameters)}."
    return Refusal("unmatched_glob", f"{detail} The model's report lists them all.")


def globs_for(names: Collection[str], parameters: dict[str, Parameter]) -> str:
    """A short JSON list of globs that match these parameters and no others."""
    others = [alias for name, p in parameters.items() if name not in names for alias in p.aliases]
    globs: list[str] = []
    for name in names:
        if not any(matches(glob, [name]) for glob in globs):
            prefixes = (name[: separator.end()] + "*" for separator in re.finditer(r"(?<=.)[./]", name))
            globs.append(next((g for g in prefixes if matches(g, [name]) and not matches(g, others)), name))
    return json.dumps(globs, ensure_ascii=False)

"""Applies `freeze` and `train_only`, and suggests a `freeze` that gets past a node without a gradient."""

import re
from collections.abc import Collection, Sequence

from onnxfit.config.job import Config
from onnxfit.core.errors import Refusal, Remedy, listing
from onnxfit.model.edit import stored, values_by_name
from onnxfit.model.names import matches
from onnxfit.model.network import Network
from onnxfit.model.parameters import Parameter, is_float


def select_trained(network: Network, config: Config, always: Collection[str] = ()) -> list[str]:
    """Return the names of the tensors to train. Those in `always` are trained whatever the config says."""
    parameters = network.parameters
    trained = list(parameters)
    if config.train_only is not None:
        trained = []
        for glob in config.train_only:
            chosen = _matching(glob, parameters) or _matching_constants(glob, network)
            if not chosen:
                raise _unmatched("train_only", config.train_only, glob, parameters)
            trained += chosen
    for glob in config.freeze:
        frozen = {*_matching(glob, parameters), *(name for name in trained if matches(glob, [name]))}
        if not frozen:
            raise _unmatched("freeze", config.freeze, glob, parameters)
        trained = [name for name in trained if name not in frozen]
    return list(dict.fromkeys([*trained, *always]))


def _matching(glob: str, parameters: dict[str, Parameter]) -> list[str]:
    return [name for name, parameter in parameters.items() if matches(glob, parameter.aliases)]


def _matching_constants(glob: str, network: Network) -> list[str]:
    """Return the float tensors that the glob names, although they were taken for constants."""
    statistics = set(network.statistics)
    values = values_by_name(network.model)
    named = [name for name in values if matches(glob, [name]) and name not in statistics]
    return [name for name in named if is_float(stored(values[name]))]


def _unmatched(key: str, globs: Sequence[str], glob: str, parameters: dict[str, Parameter]) -> Refusal:
    detail = (
        f"`{key}` has {glob!r}, which matches no parameter. The parameters are {listing(parameters)}. "
        "The model's report lists them all."
    )
    others = [other for other in globs if other != glob]
    if key == "train_only" and not others:
        remedy = Remedy.setting("Train every parameter", key, None)
    else:
        remedy = Remedy.setting(f"Remove {glob!r}", key, others)
    return Refusal("unmatched_glob", detail, remedies=[remedy], setting=key)


def covering_globs(names: Collection[str], parameters: dict[str, Parameter]) -> list[str]:
    """Return a short list of globs that match these parameters and no others."""
    others = [alias for name, parameter in parameters.items() if name not in names for alias in parameter.aliases]
    globs: list[str] = []
    for name in names:
        if not any(matches(glob, [name]) for glob in globs):
            globs.append(_widest_glob(name, others))
    return globs


def _widest_glob(name: str, others: list[str]) -> str:
    for separator in re.finditer(r"(?<=.)[./]", name):
        glob = name[: separator.end()] + "*"
        if matches(glob, [name]) and not matches(glob, others):
            return glob
    return name

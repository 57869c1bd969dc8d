"""Applies `freeze` and `train_only`, and suggests a `freeze` that gets past a node without a gradient."""

import re
from collections.abc import Collection

from onnxfit.config.job import Config
from onnxfit.core.errors import Refusal, Remedy, listing
from onnxfit.model.edit import stored, values_by_name
from onnxfit.model.names import matches
from onnxfit.model.network import Network
from onnxfit.model.parameters import Parameter, is_float


def select_trained(network: Network, config: Config, always: Collection[str] = ()) -> list[str]:
    """Return the names of the tensors to train. Those in `always` are trained whatever the config says."""
    parameters = network.parameters
    wanted = config.train_only or []
    chosen = {glob: _matching(glob, parameters) or _matching_constants(glob, network) for glob in wanted}
    trained = list(parameters) if config.train_only is None else [name for names in chosen.values() for name in names]
    frozen = {glob: _matching(glob, parameters) + [x for x in trained if matches(glob, [x])] for glob in config.freeze}
    if not (all(chosen.values()) and all(frozen.values())):
        raise _unmatched({"train_only": chosen, "freeze": frozen}, parameters)
    left_out = {name for names in frozen.values() for name in names}
    trained = [name for name in trained if name not in left_out]
    return list(dict.fromkeys([*trained, *always]))


def _matching(glob: str, parameters: dict[str, Parameter]) -> list[str]:
    return [name for name, parameter in parameters.items() if matches(glob, parameter.aliases)]


def _matching_constants(glob: str, network: Network) -> list[str]:
    """Return the float tensors that the glob names, although they were taken for constants."""
    statistics = set(network.statistics)
    values = values_by_name(network.model)
    named = [name for name in values if matches(glob, [name]) and name not in statistics]
    return [name for name in named if is_float(stored(values[name]))]


def _unmatched(found: dict[str, dict[str, list[str]]], parameters: dict[str, Parameter]) -> Refusal:
    """`found` has what each glob of each setting matches. The remedy removes all that match nothing."""
    strays = [(key, glob) for key, globs in found.items() for glob, names in globs.items() if not names]
    key, glob = strays[0]
    detail = (
        f"`{key}` has {glob!r}, which matches no parameter. The parameters are {listing(parameters)}. "
        "The model's report lists them all."
    )
    kept: dict[str, object] = {key: [glob for glob, names in found[key].items() if names] for key, _ in strays}
    if kept.get("train_only") == []:
        kept["train_only"] = None
    if kept == {"train_only": None}:
        remedy = Remedy("Train every parameter", kept)
    else:
        remedy = Remedy(f"Remove {listing(dict.fromkeys(glob for _, glob in strays))}", kept)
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

"""Pairs a model's outputs with the dataset's target arrays."""

import re
from collections.abc import Sequence

from onnxfit.config.job import Config
from onnxfit.config.loss import LossConfig, plain_loss, terms_of
from onnxfit.core.errors import Refusal, Remedy, listing
from onnxfit.core.ports import Port
from onnxfit.data.dataset import Dataset, Needs
from onnxfit.data.labels import are_whole
from onnxfit.data.names import TARGET_NAMES, find_array
from onnxfit.objectives.supervised.advice import loss_remedy
from onnxfit.objectives.supervised.sites import Site, Sites

_LOSS_NAME = re.compile("loss|cost", re.IGNORECASE)


class NoTargets(Refusal):
    """Nothing in the dataset can be paired with an output."""


def pair_targets(config: Config, needs: Needs, dataset: Dataset, sites: Sites | None = None) -> dict[str, LossConfig]:
    """Return the plain loss of each output that has one, with `target` filled in.

    Without `sites`, only float outputs can have one.
    """
    sites = sites or Sites.of_ports(needs.outputs)
    wanted = _outputs_with_loss(config, needs, dataset, sites)
    usual_names = _usual_names(needs) if len(wanted) == 1 else []
    paired = {}
    for output, settings in wanted.items():
        target = _target(sites.by_output[output], settings, needs, dataset, usual_names)
        paired[output] = settings.model_copy(update={"target": target})
    return paired


def as_the_loss(output: str) -> Remedy:
    return loss_remedy(f"Take {output} as the loss", output, "output")


def _usual_names(needs: Needs) -> list[str]:
    inputs = {spec.port.name.lower() for spec in needs.inputs}  # one of several may be called `mask` or `y`
    return [name for name in TARGET_NAMES if name not in inputs or len(inputs) == 1]


def _outputs_with_loss(config: Config, needs: Needs, dataset: Dataset, sites: Sites) -> dict[str, LossConfig]:
    if not sites.by_output:
        detail = "The model has no float output to attach a loss to, and none that is the ArgMax of some scores."
        raise NoTargets("unknown_output", detail, upload="model")
    if isinstance(config.loss, dict):
        if unknown := [name for name in config.loss if name not in sites.by_output]:
            detail = f"`loss` names {listing(unknown)}, but the outputs for a loss are {listing(sites.by_output)}."
            raise NoTargets("unknown_output", detail, setting="loss")
        return {output: plain_loss(terms_of(loss)) for output, loss in config.loss.items()}

    shared = plain_loss(terms_of(config.loss))
    named = _named_outputs(sites, dataset)
    if named and shared.name != "output":
        return dict.fromkeys(named, shared)
    explicit = shared.target or dataset.target
    source = find_array(dataset.arrays, [explicit] if explicit else _usual_names(needs))
    may_be_classes = shared.name in ("auto", "cross_entropy") and bool(sites.sidelines)
    outputs = sites.usual(are_classes=may_be_classes and source is not None and are_whole(dataset.arrays[source]))
    outputs = [name for name in outputs if name not in needs.returned_states] or outputs
    if len(outputs) > 1:
        raise _ambiguous(outputs, shared, needs)
    return dict.fromkeys(outputs, shared)


def _named_outputs(sites: Sites, dataset: Dataset) -> list[str]:
    """Return the outputs that have an array of their name, or else the first scores of a label that has."""
    outputs = [*sites.scores, *sites.labels]
    named = [name for name in outputs if find_array(dataset.arrays, [name])]
    return named or [name for name in outputs if find_array(dataset.arrays, sites.by_output[name].names)][:1]


def _ambiguous(outputs: list[str], shared: LossConfig, needs: Needs) -> Refusal:
    detail = (
        f"The model has the outputs {listing(outputs)}, and nothing says which to train. Name the dataset's "
        "arrays after them, or give `loss` an entry for each that is trained."
    )
    losses = [port.name for port in needs.outputs if port.name in outputs and _is_like_a_loss(port)]
    remedies = [as_the_loss(output) for output in losses]
    remedies += [loss_remedy(f"Use {output}", output, shared.name) for output in outputs if output not in losses]
    return NoTargets("ambiguous_target", detail, remedies=remedies, setting="loss")


def _is_like_a_loss(port: Port) -> bool:
    is_one_number = port.shape in ((), (1,))
    return is_one_number or bool(_LOSS_NAME.search(port.name))


def _target(site: Site, settings: LossConfig, needs: Needs, dataset: Dataset, usual_names: Sequence[str]) -> str | None:
    """Only a lone output has `usual_names`, or takes the target that the reader chose."""
    if settings.name == "output":
        return None
    explicit = settings.target or (dataset.target if usual_names else None)
    found = find_array(dataset.arrays, [explicit] if explicit else [*site.names, *usual_names])
    if found is not None:
        return found
    missing = f"no array {explicit!r}" if explicit else "no targets"
    takes_data_target = bool(usual_names) and not settings.target
    setting = "data.target" if takes_data_target else "loss"
    cure = "set `data.target`" if takes_data_target else "set this output's `target` in `loss`"
    detail = (
        f"The dataset has {missing} for the output {site.output!r}; it has {listing(dataset.arrays)}. "
        f"Name an array {explicit or site.output!r}, or {cure}."
    )
    remedies = [as_the_loss(port.name) for port in needs.outputs if port.name == site.output and _is_like_a_loss(port)]
    raise NoTargets("missing_target", detail, remedies=remedies, setting=setting, upload="dataset")

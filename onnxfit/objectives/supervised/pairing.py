"""Pairs a model's outputs with the dataset's target arrays."""

from collections.abc import Sequence

from onnxfit.config.job import Config
from onnxfit.config.loss import LossConfig
from onnxfit.core.errors import Refusal, Remedy, listing
from onnxfit.data.dataset import Dataset, Needs
from onnxfit.data.names import TARGET_NAMES, find_array


class NoTargets(Refusal):
    """Nothing in the dataset can be paired with an output."""


def pair_targets(config: Config, needs: Needs, dataset: Dataset) -> dict[str, LossConfig]:
    """Return the settings of each output that has a loss, with `target` filled in."""
    wanted = _outputs_with_loss(config, needs, dataset)
    usual_names: list[str] = []
    if len(wanted) == 1:
        inputs = {spec.port.name.lower() for spec in needs.inputs}  # one of several may be called `mask` or `y`
        usual_names = [name for name in TARGET_NAMES if name not in inputs or len(inputs) == 1]
    return {
        output: settings.model_copy(update={"target": _target(output, settings, dataset, usual_names)})
        for output, settings in wanted.items()
    }


def _outputs_with_loss(config: Config, needs: Needs, dataset: Dataset) -> dict[str, LossConfig]:
    outputs = [port.name for port in needs.outputs if port.dtype is not None and port.dtype.is_floating_point()]
    if isinstance(config.loss, dict):
        if unknown := [name for name in config.loss if name not in outputs]:
            detail = f"`loss` names {listing(unknown)}, but the model's float outputs are {listing(outputs)}."
            raise NoTargets("unknown_output", detail, setting="loss")
        return dict(config.loss)
    if not outputs:
        raise NoTargets("unknown_output", "The model has no float output to attach a loss to.", upload="model")

    shared = LossConfig(name=config.loss) if isinstance(config.loss, str) else config.loss
    named = [name for name in outputs if find_array(dataset.arrays, [name])]
    if named and shared.name != "output":
        return dict.fromkeys(named, shared)
    if len(outputs) > 1:
        raise _ambiguous(outputs, shared, is_name=isinstance(config.loss, str))
    return dict.fromkeys(outputs, shared)


def _ambiguous(outputs: list[str], shared: LossConfig, is_name: bool) -> Refusal:
    detail = (
        f"The model has the outputs {listing(outputs)}, and nothing says which to train. Name the dataset's "
        f'arrays after them, or set `loss` to {{"{outputs[0]}": {{"name": "auto", "target": "y"}}}}.'
    )
    remedies = []
    if is_name:  # an object of settings would be merged with the remedy, not replaced by it
        remedies = [Remedy(f"Use {output}", {"loss": {output: {"name": shared.name}}}) for output in outputs[:8]]
    return NoTargets("ambiguous_target", detail, remedies=remedies, setting="loss")


def _target(output: str, settings: LossConfig, dataset: Dataset, usual_names: Sequence[str]) -> str | None:
    """Only a lone output has `usual_names`, or takes the target that the reader chose."""
    if settings.name == "output":
        return None
    explicit = settings.target or (dataset.target if usual_names else None)
    found = find_array(dataset.arrays, [explicit] if explicit else [output, *usual_names])
    if found is None:
        missing = f"no array {explicit!r}" if explicit else "no targets"
        detail = (
            f"The dataset has {missing} for the output {output!r}; it has {listing(dataset.arrays)}. "
            f"Name an array {output!r}, or set `data.target`."
        )
        raise NoTargets("missing_target", detail, setting="data.target", upload="dataset")
    return found

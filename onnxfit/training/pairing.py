"""Pairs a model's outputs with the dataset's target arrays."""

from onnxfit.config.job import Config, LossConfig
from onnxfit.core.errors import Refusal, listing
from onnxfit.data.dataset import Dataset, Needs
from onnxfit.data.names import TARGET_NAMES, find_array


def pair_targets(config: Config, needs: Needs, dataset: Dataset) -> dict[str, LossConfig]:
    """The settings of each output that has a loss, with `target` filled in."""
    arrays = dataset.arrays
    names = [port.name for port in needs.outputs if port.dtype is not None and port.dtype.is_floating_point()]
    inputs = {entry.port.name.lower() for entry in needs.inputs}
    usual = [name for name in TARGET_NAMES if name not in inputs or len(inputs) == 1]  # an input may be `mask` or `y`
    if isinstance(config.loss, dict):
        wanted = dict(config.loss)
        if unknown := [name for name in wanted if name not in names]:
            detail = f"`loss` names {listing(unknown)}, but the model's float outputs are {listing(names)}."
            raise Refusal("unknown_output", detail)
    else:
        shared = LossConfig(name=config.loss) if isinstance(config.loss, str) else config.loss
        named = [name for name in names if find_array(arrays, [name])]
        wanted = dict.fromkeys(named if named and shared.name != "output" else names, shared)
        if len(wanted) > 1 and (not named or shared.name == "output"):
            detail = (
                f"The model has the outputs {listing(names)}, and nothing says which to train. Name the dataset's "
                f'arrays after them, or set `loss` to {{"{names[0]}": {{"name": "auto", "target": "y"}}}}.'
            )
            raise Refusal("ambiguous_target", detail)
    if not wanted:
        raise Refusal("unknown_output", "The model has no float output to attach a loss to.")
    return {
        output: settings.model_copy(
            update={"target": _target(output, settings, dataset, usual if len(wanted) == 1 else [])}
        )
        for output, settings in wanted.items()
    }


def _target(output: str, settings: LossConfig, dataset: Dataset, usual: list[str]) -> str | None:
    """Only a lone output has `usual` names."""
    if settings.name == "output":
        return None
    explicit, arrays = settings.target or (dataset.target if usual else None), dataset.arrays
    found = find_array(arrays, [explicit] if explicit else [output, *usual])
    if found is None:
        missing = f"no array {explicit!r}" if explicit else "no targets"
        detail = f"The dataset has {missing} for the output {output!r}; it has {listing(arrays)}."
        raise Refusal("missing_target", f"{detail} Name an array {output!r}, or set `data.target`.")
    return found

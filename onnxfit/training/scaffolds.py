"""Starts and merges the adapters that are there only for training. Neither may change what the model computes."""

from collections.abc import Sequence

from onnxfit.compiler.probe import Compiled
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.model.edit import name_of, values_by_name
from onnxfit.model.export import as_float32, frozen_tensors
from onnxfit.model.inference import part_for
from onnxfit.model.last_layers import last_layers
from onnxfit.model.network import in_measured_form
from onnxfit.model.reference import TOLERANCE, relative_error
from onnxfit.training.recalibration import Recalibration
from onnxfit.training.setup import Setup

MEASURED_ROWS = 256
_ROUNDING = 1e-5


def start_scaffolds(recalibration: Recalibration) -> Arrays:
    """Return the starting values that depend on the data."""
    setup = recalibration.setup
    sample = setup.training.sample(MEASURED_ROWS, setup.config.seed)
    started: Arrays = {}
    for scaffold in setup.adapted.scaffolds:
        if layers := scaffold.measured_layers:
            started |= scaffold.start(recalibration.measure(started, layers, sample, from_batch=False))
            message = f"Restored {len(layers)} BatchNormalization layers, measured on {len(sample)} rows."
            recalibration.listener.log(message)
    _confirm_equivalent(setup, setup.tensors | started, _deployed_tensors(setup))
    return started


def merge_scaffolds(setup: Setup, tensors: Arrays) -> Arrays:
    """Return the tensors that changed, as the deployed model holds them."""
    merged = tensors | setup.adapted.merge(setup.tensors | tensors)
    floats = {name: as_float32(array) for name, array in merged.items()}
    _confirm_equivalent(setup, setup.tensors | tensors, setup.tensors | floats)
    return merged


def _deployed_tensors(setup: Setup) -> Arrays:
    if not setup.adapted.scaffolds:
        return {}
    model = setup.adapted.deployed_model
    return frozen_tensors(model, setup.tensors.keys() & values_by_name(model).keys())


def _confirm_equivalent(setup: Setup, adapted: Arrays, deployed: Arrays) -> None:
    if not setup.adapted.scaffolds:
        return
    feeds = setup.training.first(setup.batching.own_rows or 2, setup.input_names)
    merged_model = in_measured_form(setup.adapted.deployed_model)

    def error_in(outputs: Sequence[str]) -> float:
        actual = Compiled(setup.network.inference_model, outputs, adapted, setup.batching).predict(feeds)
        expected = Compiled(merged_model, outputs, deployed, setup.batching).predict(feeds)
        return max(relative_error(actual[name], expected[name]) for name in actual)

    error = error_in(setup.outputs)
    if error <= TOLERANCE:
        return
    # What follows the last layers can magnify mere rounding, as a Softmax of huge tied logits does.
    logits = [name_of(layer.outputs[0]) for layer in last_layers(part_for(merged_model, setup.outputs))]
    if logits and error_in(logits) <= _ROUNDING:
        return
    remedies = _without_scaffolds(setup)
    detail = f"The layers that were added for training change the outputs by {error:.2g} on a probe batch."
    raise Refusal("probe_mismatch", " ".join([detail, *(f"{item.label}." for item in remedies)]), remedies=remedies)


def _without_scaffolds(setup: Setup) -> list[Remedy]:
    """The probe does not tell which scaffold is at fault, so one remedy removes all, if that leaves any to train."""
    scaffolds = setup.adapted.scaffolds
    changes = {key: value for scaffold in scaffolds for key, value in scaffold.remedy.config.items()}
    frozen = [name for scaffold in scaffolds for name in scaffold.remedy.config.get("freeze", ())]
    if set(setup.trained) <= {*frozen, *(name for scaffold in scaffolds for name in scaffold.own_tensors)}:
        return []
    if frozen:
        changes["freeze"] = list(dict.fromkeys([*setup.config.freeze, *frozen]))
    restored = {layer.name for scaffold in scaffolds for layer in scaffold.measured_layers}
    if restored and setup.config.batchnorm.recalibrate_after and {layer.name for layer in setup.updating} <= restored:
        changes["batchnorm"] = changes["batchnorm"] | {"recalibrate_after": False}
    return [Remedy(". ".join(scaffold.remedy.label for scaffold in scaffolds), changes)]

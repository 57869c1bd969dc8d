"""Starts and merges the adapters that are there only for training. Neither may change what the model computes."""

from onnxfit.compiler.probe import Compiled
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal
from onnxfit.model.reference import TOLERANCE, relative_error
from onnxfit.training.recalibration import Recalibration
from onnxfit.training.setup import Setup

MEASURED_ROWS = 256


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
    _confirm_equivalent(setup, setup.tensors | started, setup.tensors)
    return started


def merge_scaffolds(setup: Setup, tensors: Arrays) -> Arrays:
    """Return the tensors that changed, as the deployed model holds them."""
    merged = tensors | setup.adapted.merge(setup.tensors | tensors)
    _confirm_equivalent(setup, setup.tensors | tensors, setup.tensors | merged)
    return merged


def _confirm_equivalent(setup: Setup, adapted: Arrays, deployed: Arrays) -> None:
    if not setup.adapted.scaffolds:
        return
    feeds = setup.training.first(setup.batching.own_rows or 2, setup.input_names)
    actual = Compiled(setup.network.inference_model, setup.outputs, adapted, setup.batching).predict(feeds)
    expected = Compiled(setup.adapted.deployed_model, setup.outputs, deployed, setup.batching).predict(feeds)
    error = max(relative_error(actual[name], expected[name]) for name in actual)
    if error > TOLERANCE:
        remedies = [scaffold.remedy for scaffold in setup.adapted.scaffolds]
        detail = f"The layers that were added for training change the outputs by {error:.2g} on a probe batch."
        raise Refusal("probe_mismatch", f"{detail} {remedies[0].label}.", remedies=remedies)

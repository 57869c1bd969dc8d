"""A classifier's own choice of class, and the scores that it is made from."""

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.jobs.deployed import SAMPLE_ROWS, with_row_axis
from onnxfit.model.classes import class_table
from onnxfit.model.inference import open_model
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.own_label import label_outputs, label_texts
from onnxfit.objectives.probing import OutputForm
from onnxfit.runtime.sessions import CPU

_LEAST_AGREEMENT = 0.9
"""A kernel machine's calibrated probabilities disagree with its label on a few rows."""


class Choice(Decided):
    label: str
    """The output."""
    scores: str | None
    """The output whose highest value is that of the label, if there is one."""
    table: list[str]
    """The labels in the order of the scores, if they are known."""


def find_choice(decision: Decision) -> Choice | None:
    """`decision` must have probed every output."""
    network = decision.adapted.network
    probe = decision.probe
    label = next(iter(label_outputs(probe)), None)
    if label is None:
        return None
    table = class_table(network.upload)
    floats = [name for name, result in probe.results.items() if result.dtype.kind == "f"]
    sizes = {name: probe.results[name][:1].size for name in floats if probe.forms[name].ending != "TopK"}
    # A wide output, such as a feature map, is no list of scores.
    sizes = {name: size for name, size in sizes.items() if size == max(probe.results[name].shape[1:], default=1)}

    run = open_model(network.inference_model, [label, *sizes], CPU)
    parts = []
    for batch, rows in decision.split.training.sample(SAMPLE_ROWS, seed=0).filled_batches(probe.rows):
        parts.append({name: with_row_axis(x, probe.rows)[:rows].reshape(rows, -1) for name, x in run(batch).items()})
    results = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    texts = label_texts(results[label])
    for name, size in sizes.items():
        classes = max(2, size)
        order = (table or [str(index) for index in range(classes)])[:classes]
        if len(order) == classes and _agree(texts, order, results[name], probe.forms[name]):
            return Choice(label=label, scores=name, table=order)

    # Behind a vector of scores that it has nothing to do with, a whole number may as well be a count or a flag.
    if table or label == decision.outputs[0] or all(size == 1 for size in sizes.values()):
        return Choice(label=label, scores=None, table=table or [])
    return None


def _agree(labels: list[str], order: list[str], scores: Array, form: OutputForm) -> bool:
    """Tell whether each label has the highest score on nearly all of its rows. A lone score is the second class's."""
    if not set(labels) <= set(order):
        return False
    if scores.shape[1] == 1:
        scores = np.hstack([np.full_like(scores, form.threshold), scores])
    indices = np.array([order.index(label) for label in labels])
    is_highest = scores[np.arange(len(scores)), indices] == scores.max(axis=1)
    return all(is_highest[indices == index].mean() >= _LEAST_AGREEMENT for index in set(indices))

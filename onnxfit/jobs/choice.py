"""A classifier's own choice of class, and the scores that it is made from."""

import numpy as np

from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.jobs.deployed import SAMPLE_ROWS, open_rows_first, with_row_axis
from onnxfit.model.classes import class_table, positions
from onnxfit.model.edit import name_of
from onnxfit.objectives.chances import scale_of
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.own_label import label_outputs, label_texts
from onnxfit.objectives.supervised.objective import Supervised
from onnxfit.objectives.supervised.sites import find_sites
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

    def indices(self, labels: Array) -> Array:
        """Return the class of each value of the label output, in the same shape."""
        found, places = np.unique(labels, return_inverse=True)
        texts = label_texts(found if found.dtype.kind != "f" else found.astype(np.int64))
        return np.asarray(np.array([self.table.index(text) for text in texts])[places].reshape(labels.shape))


def own_choice(decision: Decision) -> Choice | None:
    """Return the output of the resulting model that names the highest of a trained output's scores, if it has one."""
    if not isinstance(decision.objective, Supervised):
        return None
    sites = find_sites(decision.adapted.deployed_model).by_output
    for term in decision.objective.terms:
        label = sites[term.output].label if term.output in sites else None
        if label is None or term.name != "cross_entropy" or term.own_shape:
            continue
        axis = sites[term.output].chosen_along(len(term.shape) + 1, decision.probe.batching.layout)
        if axis in (None, term.class_axis) and not label.ranks_several:
            table = label.table or positions(term.classes)
            names = decision.objective.class_names or []
            # The user reads a label as the dataset's class of that name, wherever the model has it.
            order = names if set(names) == set(table) else table
            return Choice(label=name_of(label.output), scores=term.output, table=order)
    return None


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

    run = open_rows_first(network.inference_model, [label, *sizes], probe.batching, CPU)
    parts = []
    for batch, rows in decision.split.training.sample(SAMPLE_ROWS, seed=0).filled_batches(probe.rows):
        parts.append({name: with_row_axis(x, probe.rows)[:rows].reshape(rows, -1) for name, x in run(batch).items()})
    results = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    texts = label_texts(results[label])
    for name, size in sizes.items():
        classes = max(2, size)
        order = (table or positions(classes))[:classes]
        threshold = scale_of(network, name, probe, decision.split.training).threshold if size == 1 else 0
        if len(order) == classes and _agree(texts, order, results[name], threshold):
            return Choice(label=label, scores=name, table=order)

    # Behind a vector of scores that it has nothing to do with, a whole number may as well be a count or a flag.
    if table or label == decision.outputs[0] or all(size == 1 for size in sizes.values()):
        return Choice(label=label, scores=None, table=table or [])
    return None


def _agree(labels: list[str], order: list[str], scores: Array, threshold: float) -> bool:
    """Tell whether each label has the highest score on nearly all of its rows. A lone score is the second class's."""
    if not set(labels) <= set(order):
        return False
    if scores.shape[1] == 1:
        scores = np.hstack([np.full_like(scores, threshold), scores])
    indices = np.array([order.index(label) for label in labels])
    is_highest = scores[np.arange(len(scores)), indices] == scores.max(axis=1)
    return all(is_highest[indices == index].mean() >= _LEAST_AGREEMENT for index in set(indices))

"""How a job would read its dataset, found without the costly rest of a training's plan."""

from typing import Any

from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Refusal, TooLarge
from onnxfit.data.labels import distinct
from onnxfit.jobs.kinds import plan_job
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.preparing import adapted_for_training
from onnxfit.model.network import Network
from onnxfit.model.outline import to_outline
from onnxfit.model.validity import refused_if_invalid
from onnxfit.objectives.objective import Decision, Objective
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.objective import Supervised

_MOST_ABSENT = 100


def describe_reading(spec: JobSpec) -> dict[str, Any]:
    try:
        network = Network.load(spec.model, spec.config.batchnorm.layers)
        decided = _decide(spec, network)
    except (Refusal, TooLarge) as refusal:
        return {"refusal": refusal.describe()}
    notices = [notice for notice in decided.notices if notice not in network.notices]
    return {
        "targets": decided.data.get("targets", {}),
        "class_names": decided.data.get("class_names"),
        "numbered_classes": _numbered_classes(decided.objective, spec, network),
        "warnings": notices,
    }


def _decide(spec: JobSpec, network: Network) -> Plan | Decision:
    """A training's plan would also compile the gradients and try out rates."""
    if spec.config.task != "train":
        return plan_job(spec, network)
    with refused_if_invalid(lambda: to_outline(network.upload).proto):
        return decide(Request(spec, adapted_for_training(network, spec.config), trains=True))


def _numbered_classes(objective: Objective, spec: JobSpec, network: Network) -> dict[str, Any] | None:
    """Labels from 1 leave the first class without a row, which is how that mistake shows."""
    if not isinstance(objective, Supervised) or objective.class_names or len(objective.terms) != 1:
        return None
    (term,) = objective.terms
    is_yes_or_no = term.is_binary and term.has_one_label_a_row
    if not (term.has_indices or is_yes_or_no):
        return None
    absent: list[int] = []
    if term.has_indices and term.has_one_label_a_row:  # every mask would have to be decoded
        labels = objective.examples(spec, network).training.columns[term.target_column].array
        present = distinct(labels, term.settings.ignore_index).tolist()
        absent = sorted(set(range(term.distinct_classes)) - set(present))
    return {"count": term.distinct_classes, "absent": absent[:_MOST_ABSENT]}

"""The kinds of job, by `task`. The service plans and runs every job through these two functions."""

from dataclasses import replace
from typing import Protocol

from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Refusal
from onnxfit.jobs import evaluate, predict, recalibrate, train
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.run import Run
from onnxfit.model.network import Network
from onnxfit.model.outline import to_outline
from onnxfit.model.validity import refused_if_invalid
from onnxfit.runtime.memory import out_of_memory_explained
from onnxfit.runtime.sessions import node_failures_explained


class JobKind(Protocol):
    def plan(self, spec: JobSpec, network: Network) -> Plan:
        """Decide, or refuse, all that can be known before the job starts. Nothing else may guess."""

    def run(self, run: Run) -> None:
        """Carry the plan out, and hand the artifacts to the listener."""


KINDS: dict[str, JobKind] = {"train": train, "recalibrate": recalibrate, "evaluate": evaluate, "predict": predict}
_OLD_HEAD: dict[str, object] = {"replace_head": False}


def plan_job(spec: JobSpec, network: Network | None = None) -> Plan:
    """`network` saves loading the model again. It must have been loaded with the config's `batchnorm.layers`."""
    is_new = spec.trained_before is None
    network = network or Network.load(spec.model, spec.config.batchnorm.layers, splits_by_source=is_new)
    with refused_if_invalid(lambda: to_outline(network.upload).proto):
        try:
            return KINDS[spec.config.task].plan(spec, network)
        except Refusal as refusal:
            keeps_head = [remedy for remedy in refusal.remedies if remedy.config == _OLD_HEAD]
            if keeps_head and spec.config.task in ("train", "evaluate") and _needs_new_head(spec, network):
                refusal.remedies = [remedy for remedy in refusal.remedies if remedy not in keeps_head]
            raise


def _needs_new_head(spec: JobSpec, network: Network) -> bool:
    """Planning an evaluation is the quickest way to learn whether the labels fit the model's own head."""
    config = spec.config.model_copy(update=_OLD_HEAD | {"task": "evaluate"})
    try:
        evaluate.plan(replace(spec, config=config, validation=None), network)
    except Refusal as refusal:
        return refusal.code in ("label_out_of_range", "shape_mismatch") and not refusal.remedies
    return False


def run_job(run: Run) -> None:
    with node_failures_explained(), out_of_memory_explained(run.device.name):
        KINDS[run.plan.config.task].run(run)

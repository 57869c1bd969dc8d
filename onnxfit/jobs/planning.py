"""The steps of planning that the kinds of job share."""

from collections.abc import Sequence
from typing import Any

from onnxfit.adapters.adapter import Adapted
from onnxfit.config.job import Config
from onnxfit.core.errors import Notice, Refusal, Remedy
from onnxfit.core.progress import Progress
from onnxfit.jobs.plan import Plan
from onnxfit.model.batchnorm.modes import updating_layers
from onnxfit.objectives.objective import Decision
from onnxfit.objectives.request import Request
from onnxfit.training.recalibration import choose_passes

NO_STEPS = Progress(epoch=0, epochs=0, step=0, steps=0)


def plan_of(
    request: Request, decision: Decision, config: Config, progress: Progress, notices: Sequence[Notice], **fields: Any
) -> Plan:
    """`notices` and `fields` are what the kind of job adds to the objective's decision."""
    rows = {"training_rows": len(decision.split.training), "validation_rows": len(decision.split.validation or ())}
    return Plan(
        config=config,
        roles={layer.name: layer.role for layer in request.network.layers},
        splits_by_source=request.network.splits_by_source,
        adapters=list(decision.adapted.adapters),
        outputs=decision.outputs,
        batching=decision.probe.batching,
        objective=decision.objective,
        fingerprint=decision.split.fingerprint(),
        data=decision.data | decision.probe.batching.layout.describe() | rows,
        metadata=decision.metadata,
        progress=progress,
        notices=[*request.network.notices, *decision.notices, *notices],
        **fields,
    )


def resolved_config(config: Config, decision: Decision) -> Config:
    """Return the config with the loss that was chosen, and with batch sizes that the model and the data allow."""
    rows = len(decision.split.training)
    only_rows = decision.probe.batching.only_rows
    if only_rows and rows < only_rows:
        detail = f"The model works only on batches of {only_rows}, but there are {rows} training rows."
        raise Refusal("too_few_rows", detail, upload="dataset")

    batch_size = min(config.batch_size, rows)
    micro_batch_size = None
    if config.micro_batch_size:
        micro_batch_size = only_rows or min(config.micro_batch_size, batch_size)
        batch_size = max(batch_size, micro_batch_size)
    elif only_rows:
        batch_size = only_rows
    changes = {"batch_size": batch_size, "micro_batch_size": micro_batch_size, "loss": decision.loss}
    return config.model_copy(update=changes)


def tensor_fields(adapted: Adapted, config: Config, trained: list[str]) -> dict[str, list[str]]:
    """Return the plan's fields that say what changes. BatchNormalization layers follow the trained parameters."""
    network = adapted.network
    return {
        "weights": list(dict.fromkeys([*network.parameters, *trained, *network.weights, *adapted.neutral])),
        "updating": [layer.name for layer in updating_layers(network, config.batchnorm, trained)],
    }


def with_recalibration(plan: Plan, decision: Decision) -> Plan:
    if not plan.updating:
        detail = "There are no statistics to recalibrate: the model has none, or all of its layers are frozen."
        raise Refusal("no_running_statistics", detail, setting="batchnorm.mode")
    passes = choose_passes(plan.setup(decision.adapted, decision.split))
    return plan.model_copy(update={"recalibration_passes": passes})


def refuse_new_head(config: Config) -> None:
    if config.replace_head:
        detail = f"`replace_head` needs training, and `task` is `{config.task}`."
        remedies = [Remedy.setting("Keep the head", "replace_head", False)]
        raise Refusal("invalid_config", detail, remedies=remedies, setting="replace_head")

"""Compiles a job's pass, with its gradients, for the engines."""

import json

from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.compiler.batchnorm import TrainingRewrite
from onnxfit.compiler.forward import Forward
from onnxfit.compiler.gradients.walk import Blocked, gradients
from onnxfit.compiler.optimizers import optimizer_for
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.errors import Refusal, Remedy
from onnxfit.engines.program import Program
from onnxfit.model.selection import covering_globs
from onnxfit.training.batches import passes
from onnxfit.training.setup import Setup

_NAMED_NODES = 8


def compile_program(setup: Setup, backend: Backend = PLAIN) -> Program:
    config = setup.config
    accumulates = config.rows_a_pass < config.batch_size
    rewrite = TrainingRewrite(setup.updating, config.batchnorm)
    forward = setup.forward(setup.training_model, backend, rewrite.overrides)
    batch = forward.inputs_like(next(passes(setup, setup.training.first(1))), config.rows_a_pass)
    loss = setup.objective.loss(forward, batch)
    total = loss.sum if accumulates else loss.mean
    weight = loss.weight if accumulates else total.like(1)
    found = _differentiate(setup, forward, total)

    updates = {forward.weights[name]: value for name, value in rewrite.updates.items()}
    _, read = forward.g.needed_for([total, weight, *found.values(), *updates.values()])
    if forward.noise_state.name in read:
        updates[forward.noise_state] = forward.noise.next_state
    return Program(
        batch=list(batch.values()),
        frozen=[x for x in forward.weights.values() if x.name in read and x not in found and x not in updates],
        loss=total,
        weight=weight,
        gradients=found,
        updates=updates,
        accumulates=accumulates,
        optimizer=optimizer_for(config.optimizer),
        clip_grad_norm=config.clip_grad_norm,
    )


def _differentiate(setup: Setup, forward: Forward, loss: Tensor) -> dict[Tensor, Tensor]:
    try:
        found = gradients(loss, [forward.weights[name] for name in setup.trained])
    except Blocked as blocked:
        raise _explain(blocked, setup) from None
    if found:
        return found
    if setup.trained:
        cause = "the loss depends on none of those chosen"
    elif setup.network.parameters:
        cause = "every one is frozen"
    else:
        cause = "the model has no float weights"
    detail = f"No parameter can be trained: {cause}. Check `freeze` and `train_only`."
    raise Refusal("nothing_to_train", detail, setting="freeze")


def _explain(blocked: Blocked, setup: Setup) -> Refusal:
    nodes = [f"{origin.name!r} ({origin.op}: {reason})" for origin, reason in blocked.reasons.items()]
    cause = f"No gradient passes node {', '.join(nodes[:_NAMED_NODES])}."
    if len(blocked.behind) == len(setup.trained):
        detail = (
            f"{cause} Every trained parameter lies before it, so no `freeze` helps; `task: recalibrate` still works."
        )
        remedies = [Remedy.setting("Only recalibrate", "task", "recalibrate")] if setup.network.running_layers else []
        return Refusal("no_gradient", detail, remedies=remedies, upload="model")

    # What a scaffold adds goes away with the layer that it stands on, so the user need not name it.
    temporary = {name for scaffold in setup.adapted.scaffolds for name in scaffold.own_tensors}
    globs = covering_globs([x.name for x in blocked.behind if x.name not in temporary], setup.network.parameters)
    detail = f"{cause} To train what comes after, add {json.dumps(globs, ensure_ascii=False)} to `freeze`."
    remedy = Remedy.setting("Freeze these", "freeze", [*setup.config.freeze, *globs])
    return Refusal("no_gradient", detail, remedies=[remedy], setting="freeze")

"""Compiles a plan into the graphs that either engine runs."""

from dataclasses import dataclass

import numpy as np
import onnx

from onnxfit.compiler import noise
from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.compiler.batchnorm import TrainingRewrite
from onnxfit.compiler.forward import Trace
from onnxfit.compiler.gradients.walk import Blocked, gradients
from onnxfit.compiler.tensor import FLOAT, INT64, Tensor, add_all
from onnxfit.config.job import OptimizerConfig
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Notice, Refusal, listing
from onnxfit.engines import checkpoint, optimizers
from onnxfit.engines.state import State
from onnxfit.model.selection import globs_for
from onnxfit.training.losses import RowLosses, row_losses
from onnxfit.training.plan import Plan


@dataclass(frozen=True)
class Program:
    """One training step up to the optimizer's update, which each engine adds in its own way."""

    batch: list[Tensor]
    state: list[Tensor]
    """The tensors of the `State` that the step reads."""
    loss: Tensor
    directions: dict[Tensor, Tensor]
    """By trained parameter."""
    updates: dict[Tensor, Tensor]
    """The next value of the state that moves without a gradient. Nothing else reads the old value."""
    optimizer: OptimizerConfig
    evaluation: onnx.ModelProto
    """Takes the batch and then the state, in the same order."""
    notices: list[Notice]

    def initial_state(self, tensors: Arrays, seed: int) -> State:
        trained = {parameter.name: tensors[parameter.name] for parameter in self.directions}
        untrained = {name: array for name, array in tensors.items() if name not in trained}
        for tensor in self.updates:
            fresh = noise.initial_state(seed) if tensor.name == noise.STATE_NAME else np.zeros(tensor.shape, np.float32)
            untrained.setdefault(tensor.name, fresh)
        names = trained if self.optimizer.name == "adamw" else {}
        moments = {name: (np.zeros_like(trained[name]), np.zeros_like(trained[name])) for name in names}
        return State(trained, untrained, moments, learning_rate=self.optimizer.lr)


def compile_program(plan: Plan, backend: Backend = PLAIN) -> Program:
    config, network = plan.config, plan.network
    rewrite = TrainingRewrite(plan.updating, config.batchnorm)
    model = network.model if config.dropout else network.inference_model
    trace = plan.forward.trace(model, config.batch_size, plan.tensors, rewrite.overrides, backend)
    batch, _, loss = _attach_losses(plan, trace)
    directions, velocities = optimizers.directions(_differentiate(plan, trace, loss), config)

    updates = {trace.state[name]: value for name, value in rewrite.updates.items()} | velocities
    _, read = trace.g.needed_for([loss, *directions.values(), *updates.values()])
    if noise.STATE_NAME in read:
        updates[trace.state[noise.STATE_NAME]] = trace.noise.next_state
    state = [tensor for tensor in (*trace.state.values(), *velocities) if tensor.name in read or tensor in directions]

    notices = []
    if idle := [name for name in plan.trained if trace.state[name] not in directions]:
        notices.append(Notice("no_gradient", f"The loss does not depend on {listing(idle)}, which stay as they are."))
    if config.schedule.warmup_steps > plan.steps:
        detail = f"The job ends after {plan.steps} steps, before `schedule.warmup_steps`, so it never reaches `lr`."
        notices.append(Notice("long_warmup", detail))
    _check_checkpoint_size(plan, directions)
    return Program(
        batch, state, loss, directions, updates, config.optimizer, compile_evaluation(plan, state, backend), notices
    )


def compile_evaluation(plan: Plan, state: list[Tensor] | None = None, backend: Backend = PLAIN) -> onnx.ModelProto:
    """Outputs the loss, then the model's outputs, then the two sums of each term by row."""
    trace = plan.forward.trace(plan.network.inference_model, plan.config.batch_size, plan.tensors, backend=backend)
    batch, losses, loss = _attach_losses(plan, trace)
    outputs = {"onnxfit/loss": loss} | {output: trace.outputs[output] for output in losses}
    for output, sums in losses.items():
        outputs |= {f"loss_values/{output}": sums.values, f"loss_weights/{output}": sums.weights}
    return trace.g.model([*batch, *(state or (trace.state[name] for name in plan.tensors))], outputs)


def _attach_losses(plan: Plan, trace: Trace) -> tuple[list[Tensor], dict[str, RowLosses], Tensor]:
    rows, batch, losses = plan.config.batch_size, list(trace.inputs.values()), {}
    for term in plan.objective.terms:
        target = None
        if column := plan.training.columns.get(term.input_name):
            target = trace.g.input(term.input_name, INT64 if term.has_indices else FLOAT, [rows, *column.row_shape])
            batch.append(target)
        losses[term.output] = row_losses(term, trace.outputs[term.output], target, rows)
    return batch, losses, add_all([losses[term.output].mean * term.settings.weight for term in plan.objective.terms])


def _differentiate(plan: Plan, trace: Trace, loss: Tensor) -> dict[Tensor, Tensor]:
    try:
        found = gradients(loss, [trace.state[name] for name in plan.trained])
    except Blocked as blocked:
        raise _explain(blocked, plan) from None
    if not found:
        cause = "every one is frozen" if plan.network.parameters else "the model has no float weights"
        cause = "the loss depends on none of those chosen" if plan.trained else cause
        raise Refusal("nothing_to_train", f"No parameter can be trained: {cause}. Check `freeze` and `train_only`.")
    return found


def _explain(blocked: Blocked, plan: Plan) -> Refusal:
    nodes = [f"{origin.name!r} ({origin.op}: {reason})" for origin, reason in blocked.reasons.items()]
    behind = [tensor.name for tensor in blocked.behind]
    if len(behind) < len(plan.trained):
        restored = {name for item in plan.restored for name in item.added}
        behind = [name for name in behind if name not in restored]
        remedy = f"To train what comes after, add {globs_for(behind, plan.network.parameters)} to `freeze`."
    else:
        remedy = "Every trained parameter lies before it, so no `freeze` helps; `task: recalibrate` still works."
    return Refusal("no_gradient", f"No gradient passes node {', '.join(nodes[:8])}. {remedy}")


def _check_checkpoint_size(plan: Plan, directions: dict[Tensor, Tensor]) -> None:
    optimizer = plan.config.optimizer
    copies = 2 if optimizer.name == "adamw" else 1 if optimizer.momentum else 0
    size = sum(array.nbytes for array in plan.tensors.values()) + 4 * copies * sum(p.size for p in directions)
    if size > checkpoint.MAX_BYTES:
        detail = f"The checkpoint would take {size / 2**30:.1f} GiB with the optimizer's state, and its format holds 2."
        raise Refusal("model_too_large", f"{detail} Freeze more of the model, or use `sgd`.")

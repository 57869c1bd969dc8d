"""Compiles a job's pass, with its gradients, for the engines."""

from dataclasses import replace

from onnxfit.compiler.backend import PLAIN, Backend
from onnxfit.compiler.batchnorm import TrainingRewrite
from onnxfit.compiler.forward import Forward
from onnxfit.compiler.gradients.walk import Blocked, gradients
from onnxfit.compiler.optimizers import optimizer_for
from onnxfit.compiler.tensor import Tensor
from onnxfit.core.arrays import Arrays
from onnxfit.engines.program import Program
from onnxfit.training.batches import passes
from onnxfit.training.obstacles import Attempted
from onnxfit.training.setup import Setup


def compile_program(setup: Setup, backend: Backend = PLAIN) -> Program:
    largest, *smaller = (_compile(setup, backend, row) for row in setup.training.one_of_each_shape())
    return replace(largest, other_shapes=smaller)


def _compile(setup: Setup, backend: Backend, row: Arrays) -> Program:
    config = setup.config
    accumulates = setup.accumulates(row)
    rewrite = TrainingRewrite(setup.updating, config.batchnorm, setup.batching.only_rows)
    arranged = setup.arranged(backend)
    forward = setup.forward(setup.training_model, backend, rewrite.overrides, arranged)
    batch = forward.inputs_like(next(passes(setup, row)), setup.rows_a_pass(row))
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
        least_weight=loss.least_weight,
        arranged=arranged,
    )


def _differentiate(setup: Setup, forward: Forward, loss: Tensor) -> dict[Tensor, Tensor]:
    variables = [forward.weights[name] for name in setup.trained]
    attempted = Attempted(setup.adapted, setup.config, variables, setup.updating)
    try:
        found = gradients(loss, variables)
    except Blocked as blocked:
        raise attempted.blocked(blocked) from None
    if not found:
        raise attempted.without_effect(loss)
    return found

"""A program with its optimizer, as the one graph that the portable engine runs."""

import onnx

from onnxfit.compiler.tensor import FLOAT, Tensor
from onnxfit.engines import optimizers
from onnxfit.engines.program import Program

FACTORS = "onnxfit/factors"
LOSS = "onnxfit/loss"


def moment_names(parameter: str) -> list[str]:
    return [f"onnxfit/moment{order}/{parameter}" for order in (0, 1)]


def step_graph(program: Program) -> onnx.ModelProto:
    """Outputs the loss, and `next/NAME` for each tensor of the state that moves."""
    g, optimizer = program.loss.g, program.optimizer
    factors = g.input(FACTORS, FLOAT, [3 if optimizer.name == "adamw" else 1])
    scalars = factors.unstack(0)
    moments: list[Tensor] = []
    updates = dict(program.updates)
    for parameter, direction in program.directions.items():
        if optimizer.name == "sgd":
            updates[parameter] = parameter - direction * scalars[0]
            continue
        m, v = (g.input(name, FLOAT, parameter.shape) for name in moment_names(parameter.name))
        updates |= zip((parameter, m, v), optimizers.adamw(optimizer, scalars, parameter, direction, m, v), strict=True)
        moments += [m, v]
    outputs = {LOSS: program.loss} | {f"next/{tensor.name}": value for tensor, value in updates.items()}
    return g.model([*program.batch, factors, *program.state, *moments], outputs)

"""A program as the three graphs that ONNX Runtime's on-device API runs. Building them needs no training package."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnxfit.compiler.schemas import OPSET
from onnxfit.compiler.tensor import BOOL, FLOAT, Tensor
from onnxfit.config.job import OptimizerConfig
from onnxfit.engines.program import Program
from onnxfit.runtime.sessions import IR_VERSION

_DOMAIN = "com.microsoft"


def ondevice_graphs(program: Program) -> dict[str, onnx.ModelProto]:
    return {
        "training_model.onnx": _training_graph(program),
        "eval_model.onnx": program.evaluation,
        "optimizer_model.onnx": _optimizer_graph(program.optimizer, program.loss.g.backend.cuda),
    }


def _training_graph(program: Program) -> onnx.ModelProto:
    """`Module` knows its inputs and outputs by these names, and hides the outputs that end like an accumulator's.

    It has no state but parameters and gradients. So statistics and velocities are frozen parameters, which the
    accumulator overwrites in place.
    """
    g = program.loss.g
    reset = g.input("lazy_reset_grad", BOOL, [1])
    buffers = {p: g.input(f"{p.name}_grad.accumulation.buffer", FLOAT, p.shape) for p in program.directions}
    writes = {p: (buffers[p], direction, reset) for p, direction in program.directions.items()}
    writes |= {tensor: (tensor, value, g.constant(np.array([True]))) for tensor, value in program.updates.items()}
    outputs: dict[str, Tensor] = {"onnxfit/loss": program.loss}
    for tensor, inputs in writes.items():
        node = helper.make_node("InPlaceAccumulatorV2", [], [], domain=_DOMAIN)
        outputs[f"{tensor.name}_grad.accumulation.out"] = g.append(node, inputs, [reset.type])[0]
    model = g.model([*program.batch, *program.state, *buffers.values(), reset], outputs)
    if _DOMAIN not in g.domains:
        model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    return model


def _optimizer_graph(optimizer: OptimizerConfig, cuda: bool) -> onnx.ModelProto:
    sequences = ["params", "gradients", "first_order_moments", "second_order_moments"]
    if optimizer.betas:
        node = helper.make_node(
            "AdamWOptimizer",
            ["learning_rate", "step", *sequences],
            ["updated"],
            domain=_DOMAIN,
            alpha=optimizer.betas[0],
            beta=optimizer.betas[1],
            epsilon=optimizer.eps,
            weight_decay=optimizer.weight_decay,
            correct_bias=1,
            adam_mode=0,  # PyTorch's formula
        )
    else:
        sequences.pop()  # the API insists on these five inputs for SGD, and uses three
        node = helper.make_node("SGDOptimizerV2", ["learning_rate", *sequences[:2]], ["updated"], domain=_DOMAIN)
    inputs = [
        helper.make_tensor_value_info("learning_rate", FLOAT, [1]),
        helper.make_tensor_value_info("step", TensorProto.INT64, [1]),
        *(helper.make_tensor_sequence_value_info(name, FLOAT, None) for name in sequences),
    ]
    graph = helper.make_graph([node], "optimizer", inputs, [helper.make_tensor_value_info("updated", BOOL, [1])])
    if cuda and not optimizer.betas:  # an input that no node reads would be copied to the host at every step
        graph.node.append(helper.make_node("SequenceLength", sequences[2:], ["unused"]))
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(_DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="onnxfit")

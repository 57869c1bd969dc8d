"""ondevice.zip: all that ONNX Runtime's on-device API needs to go on training, whichever engine ran the job."""

import json
import zipfile
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from onnxfit.compiler.optimizers import clipped
from onnxfit.compiler.schemas import OPSET
from onnxfit.compiler.tensor import BOOL, FLOAT, INT64
from onnxfit.config.optimizer import OptimizerConfig
from onnxfit.core.arrays import Arrays
from onnxfit.engines.checkpoint import stream_checkpoint
from onnxfit.engines.ondevice import DOMAIN, module_graph
from onnxfit.engines.program import LOSS, Program
from onnxfit.engines.state import State, slot_name
from onnxfit.runtime.sessions import IR_VERSION

FORMAT_VERSION = 1


def write_bundle(
    path: Path, program: Program, evaluation: onnx.ModelProto, state: State, frozen: Arrays, optimizer: OptimizerConfig
) -> None:
    """The program has one pass a step, and takes its frozen tensors in float32, as the checkpoint holds them."""
    training = _training_graph(program, state.step)
    graphs = {
        "training_model.onnx": training,
        "eval_model.onnx": _with_inputs_of(training, evaluation),
        "optimizer_model.onnx": _optimizer_graph(program.optimizer.builtin()),
    }
    manifest = {
        "format": FORMAT_VERSION,
        "batch_size": program.batch[0].shape[0],
        "inputs": [
            {"name": x.name, "dtype": helper.tensor_dtype_to_np_dtype(x.dtype).name, "shape": list(x.shape)}
            for x in program.batch
        ],
        "eval_outputs": [output.name for output in evaluation.graph.output],
        "optimizer": optimizer.model_dump(mode="json", exclude_none=True),
        "learning_rate": optimizer.rates[0],
        "last_learning_rate": state.learning_rate,
        "step": state.step,
    }
    if program.head:  # the API's optimizer has one rate for all parameters
        manifest["head"] = {"parameters": list(program.head), "trained_at": optimizer.head_lr, "rate_applied": False}
    with zipfile.ZipFile(path, "w") as archive:  # not compressed: weights hardly shrink
        for name, graph in graphs.items():
            archive.writestr(name, graph.SerializeToString())
        with archive.open("checkpoint", "w") as member:
            stream_checkpoint(state, member, frozen)
        archive.writestr("manifest.json", json.dumps(manifest, indent=2))


def _training_graph(program: Program, step: int) -> onnx.ModelProto:
    """The API's optimizer cannot clip, so the graph does.

    An optimizer that the API lacks is in the graph too. What it accumulates is then the change that an update at a
    rate of 1 would make, and the API's plain gradient descent scales that by the rate.
    """
    optimizer = program.optimizer
    gradients = dict(clipped(program.gradients, program.clip_grad_norm))
    updates = dict(program.updates)
    if optimizer.builtin() is None:
        factors = [program.loss.like(factor) for factor in optimizer.factors(1, step + 1)]
        for x, gradient in gradients.items():
            slots = [x.g.input(slot_name(slot, x.name), FLOAT, x.shape) for slot in optimizer.slots]
            moved, *new_slots = optimizer.update(x, gradient, slots, factors)
            gradients[x] = x - moved
            updates |= zip(slots, new_slots, strict=True)
    return module_graph([*program.batch, *program.frozen], {LOSS: program.loss}, gradients, updates)


def _with_inputs_of(training: onnx.ModelProto, evaluation: onnx.ModelProto) -> onnx.ModelProto:
    """`Module` binds the evaluation graph by position: the batch, then the parameters in the training graph's order."""
    model = onnx.ModelProto()
    model.CopyFrom(evaluation)
    model.graph.ClearField("input")
    own_inputs = ("_grad.accumulation.buffer", "lazy_reset_grad")
    model.graph.input.extend(item for item in training.graph.input if not item.name.endswith(own_inputs))
    return model


def _optimizer_graph(builtin: tuple[str, dict[str, Any]] | None) -> onnx.ModelProto:
    sequences = ["params", "gradients", "first_order_moments"]  # the API insists on these, also where two are used
    if builtin:
        op, attributes = builtin
        sequences.append("second_order_moments")
        node = helper.make_node(op, ["learning_rate", "step", *sequences], ["updated"], domain=DOMAIN, **attributes)
    else:
        node = helper.make_node("SGDOptimizerV2", ["learning_rate", "params", "gradients"], ["updated"], domain=DOMAIN)
    inputs = [
        helper.make_tensor_value_info("learning_rate", FLOAT, [1]),
        helper.make_tensor_value_info("step", INT64, [1]),
        *(helper.make_tensor_sequence_value_info(name, FLOAT, None) for name in sequences),
    ]
    graph = helper.make_graph([node], "optimizer", inputs, [helper.make_tensor_value_info("updated", BOOL, [1])])
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="onnxfit")

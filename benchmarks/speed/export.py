"""Exports the networks in training mode and unfolded, so that BatchNorm and Dropout stay in the files."""

import warnings

import onnx
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.cases import CASES, Case
from benchmarks.speed.networks import build


def export(case: Case) -> None:
    case.path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        build(case.name),
        (torch.from_numpy(case.batches(1)[0][0]),),
        case.path,
        input_names=["x"],
        output_names=["logits"],
        dynamo=False,  # the exporter that onnxruntime-training's recipe was written for
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        opset_version=17,
    )
    model = onnx.load(case.path)
    _turn_on_attention_dropout(model.graph)
    onnx.save(model, case.path)


def count_operations(case: Case) -> None:
    """A step takes three times those of the forward pass."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        build(case.name)(torch.from_numpy(case.batches(1)[0][0]))
    case.operations_path.write_text(str(3 * counter.get_total_flops() / case.batch_size))


def _turn_on_attention_dropout(graph: onnx.GraphProto) -> None:
    """The exporter writes it without `training_mode` and without a mask, unlike every other Dropout."""
    if idle := [node for node in graph.node if node.op_type == "Dropout" and len(node.input) == 2]:
        true = onnx.helper.make_tensor("training", onnx.TensorProto.BOOL, [], [True])
        graph.node.insert(0, onnx.helper.make_node("Constant", [], [true.name], value=true))
        for node in idle:
            node.input.append(true.name)
            node.output.append(f"{node.output[0]}/mask")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for case in CASES.values():
        export(case)
        count_operations(case)

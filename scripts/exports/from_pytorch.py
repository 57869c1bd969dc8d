"""Exports with PyTorch's default exporter (`torch_*`) and its legacy one (`legacy_*`)."""

from typing import Any

import onnx_ir
import torch
from onnx_ir.passes.common import DeduplicateInitializersPass
from torch import Tensor, nn

from scripts.exports.pytorch_networks import Classifier, FixedFilter, Segmenter, Transformer, TwoHeads
from scripts.exports.saving import FOLDER, Source, save


def fresh(network: type[nn.Module]) -> nn.Module:
    """Return a network as it is before training. Its norms hold equal ones and zeros, which exporters merge."""
    torch.manual_seed(0)
    return network().eval()


def used(network: type[nn.Module]) -> nn.Module:
    """Return a network in which every tensor has moved from its first value, as after training."""
    model = fresh(network)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) / 10
        for layer in batchnorm_layers(model).values():
            layer.running_mean.normal_(0, 0.1)
            layer.running_var.uniform_(0.1, 0.5)
    return model


def batchnorm_layers(model: nn.Module) -> dict[str, nn.BatchNorm2d]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.BatchNorm2d)}


def describe(model: nn.Module, folded: bool) -> Source:
    """Folding a BatchNorm layer removes its scale and bias, and gives the convolution in front of it a bias."""
    source = Source({name: parameter.numel() for name, parameter in model.named_parameters()})
    layers = batchnorm_layers(model)
    for name, buffer in model.named_buffers():
        if name.rpartition(".")[0] not in layers:
            source.constants[name] = buffer.numel()
    for name, layer in layers.items():
        if folded:
            del source.parameters[f"{name}.weight"]
            source.parameters[name.removesuffix("bn") + "conv.bias"] = source.parameters.pop(f"{name}.bias")
        else:
            source.batchnorm.append(
                {"channels": layer.num_features, "epsilon": layer.eps, "momentum": 1 - layer.momentum}
            )
    return source


def export(name: str, model: nn.Module, example: Tensor, *, folded: bool = False, **options: Any) -> None:
    source = describe(model, folded)
    torch.onnx.export(model, (example,), FOLDER / f"{name}.onnx", verbose=False, **options)
    save(name, source, ["torch", "onnxscript"])


def merge_equal_tensors(name: str) -> None:
    model = onnx_ir.load(FOLDER / f"{name}.onnx")
    DeduplicateInitializersPass()(model)
    onnx_ir.save(model, FOLDER / f"{name}.onnx")


def default_options(*outputs: str) -> dict[str, Any]:
    """Ask the default exporter for one file with a free batch size."""
    batch = {0: torch.export.Dim("batch")}
    return {"input_names": ["x"], "output_names": [*outputs], "dynamic_shapes": (batch,), "external_data": False}


def legacy_options(*outputs: str) -> dict[str, Any]:
    """Ask the legacy exporter for a free batch size."""
    axes = {name: {0: "batch"} for name in ("x", *outputs)}
    return {"input_names": ["x"], "output_names": [*outputs], "dynamic_axes": axes, "dynamo": False}


def main() -> None:
    images = torch.zeros(2, 3, 12, 12)
    tokens = torch.zeros(2, 6, dtype=torch.int64)
    default = default_options("logits")
    legacy = legacy_options("logits")

    export("torch_cnn_folded", used(Classifier), images, folded=True, **default)
    export("torch_cnn_unfolded", used(Classifier), images, optimize=False, **default)
    # With no option at all, the batch size is fixed and the weights go into a file of their own.
    export("torch_cnn_sidecar", used(Classifier), images[:1], folded=True)
    export("torch_transformer", used(Transformer), tokens, **default)
    export("torch_two_heads", used(TwoHeads), torch.zeros(2, 5), **default_options("policy", "value"))
    export("torch_segmenter", used(Segmenter), images, **default)
    export("torch_fixed_filter", used(FixedFilter), torch.zeros(2, 5), **default)

    export("legacy_cnn_folded", used(Classifier), images, folded=True, **legacy)
    export("legacy_cnn_unfolded", used(Classifier), images, do_constant_folding=False, **legacy)
    export("legacy_cnn_merged", fresh(Classifier), images, do_constant_folding=False, **legacy)
    export("legacy_cnn_batch_1", used(Classifier), images[:1], folded=True, dynamo=False)
    training = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    export("legacy_cnn_training", fresh(Classifier).train(), images, **training, **legacy)
    # A later clean-up merges the equal tensors of layers that are still in training mode.
    export("legacy_cnn_training_merged", fresh(Classifier).train(), images, **training, **legacy)
    merge_equal_tensors("legacy_cnn_training_merged")
    export("legacy_transformer", used(Transformer), tokens, **legacy)
    export("legacy_segmenter", used(Segmenter), images, **legacy)


if __name__ == "__main__":
    main()

"""The float model behind one in the QDQ form. It tells which of the quantised tensors are parameters."""

from dataclasses import replace

import onnx_ir as ir

from onnxfit.model.edit import Editor, store, values_by_name
from onnxfit.model.parameters import Parameter, find_parameters
from onnxfit.model.quantisation import is_qdq, quantised_tensors, untrainable_form


def parameters_behind_quantisation(model: ir.Model) -> dict[str, Parameter]:
    """Return what would be the parameters of the float model, under the names that they have in this one."""
    if not any(map(is_qdq, model.graph.all_nodes())):
        return find_parameters(model)
    plain = _dequantised(model)
    own_names = _restore_names(plain)
    found = {own_names.get(name, name): parameter for name, parameter in find_parameters(plain).items()}
    return {name: replace(p, name=name, aliases=[name, *p.aliases]) for name, p in found.items()}


def unquantised_name(name: str) -> str:
    """Take off what ONNX Runtime's quantiser adds to a tensor's name."""
    return name.removesuffix("_quantized")


def _dequantised(model: ir.Model) -> ir.Model:
    model = model.clone()
    values = values_by_name(model)
    nodes = [node for node in model.graph.all_nodes() if is_qdq(node) and not untrainable_form(node)]
    for name, tensor in quantised_tensors(model).items():
        store(values[name], tensor.values)
    editor = Editor(model)
    for node in nodes:
        if node.graph is not None and node.inputs[0] is not None:
            editor.replace(node.outputs[0], node.inputs[0])
    return model


def _restore_names(model: ir.Model) -> dict[str, str]:
    """Give tensors the names that they had before quantisation. Return the former names by the restored ones."""
    values = values_by_name(model)
    former = {unquantised_name(name): name for name in values if unquantised_name(name) not in values}
    for restored, name in former.items():
        values[name].name = restored
    return former

"""Reading and changing an onnx_ir graph in its own opset."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnxfit.core.arrays import Array

_PASS_THROUGH = ("Identity", "Cast")
_BLOCK_ELEMENTS = 2**18


def is_standard(node: ir.Node) -> bool:
    return node.domain == "" and onnx.defs.has(node.op_type)


def name_of(item: ir.Node | ir.Value) -> str:
    return item.name or ""


def nodes_of(model: ir.Model, *ops: str) -> list[ir.Node]:
    """Return the standard nodes of the given types, those in subgraphs included."""
    return [node for node in model.graph.all_nodes() if node.op_type in ops and node.domain == ""]


def subgraphs_of(node: ir.Node) -> list[ir.Graph]:
    return [item.as_graph() for item in node.attributes.values() if item.type == ir.AttributeType.GRAPH]


def input_of(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    return node.attributes[name].value if name in node.attributes else default


def set_attribute(node: ir.Node, name: str, value: Any) -> None:
    node.attributes[name] = ir.convenience.convert_attribute(name, value)


def all_values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from dict.fromkeys([*graph.inputs, *graph.initializers.values()])
        yield from (value for node in graph for value in node.outputs)


def values_by_name(model: ir.Model) -> dict[str, ir.Value]:
    return {value.name: value for value in all_values(model) if value.name}


def constant_value(attrs: Mapping[str, Any]) -> Array:
    """Return what a Constant node with these attributes holds."""
    ((name, value),) = attrs.items()
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if name == "value":
        return np.asarray(value.numpy())
    if "float" in name:
        return np.array(value, np.float32)
    if "int" in name:
        return np.array(value, np.int64)
    return np.array(value, object)


def stored(value: ir.Value | None) -> Array | None:
    """Return the contents of an initializer or of a Constant node's output, and None for any other value."""
    if value is None:
        return None
    node = value.producer()
    if node is None:
        return None if value.const_value is None else value.const_value.numpy()
    if node.op_type != "Constant" or node.domain:
        return None
    return constant_value({name: item.value for name, item in node.attributes.items()})


def tensor_of(value: ir.Value) -> ir.TensorProtocol | None:
    """Return the tensor of an initializer, or of a Constant node that holds one, without reading it.

    `ir.convenience.get_const_tensor` would rename the tensor, which clones share.
    """
    node = value.producer()
    if node is None:
        return value.const_value
    if node.op_type != "Constant" or node.domain or "value" not in node.attributes:
        return None
    return node.attributes["value"].as_tensor()


def store(value: ir.Value, array: Array) -> None:
    """Replace what `stored` returns, in the same place in the file."""
    if array.dtype == object:  # `ir.tensor` makes a tensor of these texts that cannot be saved.
        store_tensor(value, ir.StringTensor(array.ravel().tolist(), shape=ir.Shape(array.shape), name=value.name))
    else:
        store_tensor(value, ir.tensor(array, name=value.name))


def store_tensor(value: ir.Value, tensor: ir.TensorProtocol) -> None:
    if node := value.producer():
        node.attributes.clear()
        node.attributes["value"] = ir.AttrTensor("value", tensor)
    else:
        value.const_value = tensor
    value.shape = ir.Shape(tensor.shape.numpy())
    value.type = ir.TensorType(tensor.dtype)  # a new one, since clones share theirs


def root(value: ir.Value) -> ir.Value:
    """Return the value behind any Identity and Cast nodes."""
    while True:
        node = value.producer()
        if node is None or node.op_type not in _PASS_THROUGH or node.inputs[0] is None:
            return value
        value = node.inputs[0]


def stored_input(node: ir.Node, index: int) -> Array | None:
    """Return the stored tensor that the node reads at this position, directly or through Identity and Cast nodes."""
    value = input_of(node, index)
    return None if value is None else stored(root(value))


def final_uses(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """Yield the nodes that read the value, past any Identity and Cast nodes, with the input's position."""
    for node, index in value.uses():
        if node.op_type in _PASS_THROUGH:
            yield from final_uses(node.outputs[0])
        else:
            yield node, index


def blocks(array: Array) -> Iterator[Array]:
    """Yield the elements in flat pieces, so that a test on a large tensor needs no large temporary."""
    flat = array.reshape(-1)
    for start in range(0, flat.size, _BLOCK_ELEMENTS):
        yield flat[start : start + _BLOCK_ELEMENTS]


def is_fill(array: Array) -> bool:
    """Return whether the array is one number repeated, as in a layer that was never trained."""
    if array.size <= 1:
        return array.size == 1 and array.flat[0] in (0, 1)
    return all((block == array.flat[0]).all() for block in blocks(array))


def is_used(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def remove_unused(model: ir.Model, candidates: Iterable[ir.Value | None]) -> None:
    """Remove those of the values that nothing reads any more, and whatever only they needed."""
    pending = list(candidates)
    while pending:
        value = pending.pop()
        if value is None or value.graph is None or is_used(value):
            continue
        graph = value.graph
        if node := value.producer():
            if not any(map(is_used, node.outputs)):
                pending += node.inputs
                graph.remove(node, safe=True)
        elif value.is_initializer():
            if value.is_graph_input():
                graph.inputs.remove(value)
            graph.initializers.pop(name_of(value))


class Editor:
    """Adds tensors and nodes under names that the model does not use yet."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self.opset = model.opset_imports.get("", 0)
        self._names = {*map(name_of, all_values(model)), *map(name_of, model.graph.all_nodes())}

    def fresh(self, wanted: str) -> str:
        """Return an unused name, and reserve it."""
        name = wanted
        count = 1
        while name in self._names:
            count += 1
            name = f"{wanted}_{count}"
        self._names.add(name)
        return name

    def tensor(self, name: str, array: Array) -> ir.Value:
        value = ir.val(self.fresh(name))
        store(value, array)
        self.model.graph.register_initializer(value)
        if self.model.ir_version < 4:  # There, every initializer must be an input too.
            self.model.graph.inputs.append(value)
        return value

    def before(self, anchor: ir.Node, op: str, inputs: Sequence[ir.Value | Array], **attrs: Any) -> ir.Value:
        """Insert a node in front of `anchor`, and return its output. Arrays become initializers."""
        values = [x if isinstance(x, ir.Value) else self.tensor(f"{anchor.name}/Constant_output_0", x) for x in inputs]
        node = ir.node(op, values, attrs, name=self.fresh(f"{anchor.name}/{op}"))
        node.outputs[0].name = self.fresh(f"{node.name}_output_0")
        anchor.prepend(node)
        return node.outputs[0]

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Let every reader of a node's output read `new`. An output of the graph keeps its name."""
        if old.is_graph_output():
            self._replace_output(old, new)
        else:
            old.replace_all_uses_with(new)
        remove_unused(self.model, [old])

    def _replace_output(self, old: ir.Value, new: ir.Value) -> None:
        node = old.producer()
        assert node is not None
        alias = self.before(node, "Identity", [new])
        name = name_of(old)
        old.name = self.fresh(name)
        alias.name = name
        alias.type = old.type
        alias.shape = old.shape
        old.replace_all_uses_with(alias, replace_graph_outputs=True)


def replace_stored(editor: Editor, node: ir.Node, index: int, array: Array) -> str:
    """Give a node's input new contents, in a tensor of its own if others read the old one. Return the name."""
    value = node.inputs[index]
    assert value is not None
    chain = [value]
    while chain[-1] is not root(value) and (via := chain[-1].producer()) and (source := via.inputs[0]):
        chain.append(source)
    if all(len(link.uses()) == 1 for link in chain):
        for link in chain:
            link.shape = None
        store(root(value), array)
        return name_of(root(value))
    node.replace_input_with(index, copy := editor.tensor(f"{node.name}.input{index}", array))
    remove_unused(editor.model, [value])
    return name_of(copy)

"""Tells which parameter of the source model a node reads, where PyTorch's exporters merged equal ones into one tensor.

Layers that start as copies, as in `nn.TransformerEncoder`, then look like one layer that is called twice. The cases:
- the default exporter notes the parameters of each node;
- the legacy exporter gives each merged parameter an Identity with its name;
- a weight that lost its name in folding belongs to the copied module that reads it;
- a fill that lost its name belongs to one node, and to that node in its module's later calls.
"""

import re
from collections.abc import Collection, Iterable, Mapping

import onnx_ir as ir

from onnxfit.model.edit import is_fill, name_of, stored
from onnxfit.model.names import aliases, is_anonymous

Use = tuple[ir.Node, int]

_FX_NODE = "pkg.torch.onnx.fx_node"
_RECURRENT = ("RNN", "GRU", "LSTM")


def find_sources(model: ir.Model, uses: Mapping[ir.Value, list[Use]]) -> dict[Use, str]:
    """Return a name for the parameter behind each use. A tensor is left out unless all of its uses are known."""
    if model.producer_name != "pytorch":
        return {}
    sources: dict[Use, str] = {}
    copies: set[str] = set()
    for value, readers in uses.items():
        found = _noted(value, readers) or _aliased(value, readers)
        if _is_fill(value) or _is_lone_slope(value, readers):
            sources |= found or _by_first_call(value, readers)
        elif len(set(found.values())) > 1 and _are_twins(readers):
            sources |= found
            copies |= _copied_modules({_module_of(node) for node, _ in readers})

    for value, readers in uses.items():
        is_open = readers[0] not in sources and is_anonymous(name_of(value)) and not _is_fill(value)
        if is_open and _are_twins(readers):
            sources |= _all_known({use: _enclosing(use[0], copies) for use in readers})
    return sources


def _noted(value: ir.Value, readers: list[Use]) -> dict[Use, str]:
    return _all_known({use: _noted_parameter(value, use[0]) for use in readers})


def _noted_parameter(value: ir.Value, node: ir.Node) -> str | None:
    """The note lists a layer's weight and its bias. Only a weight is transposed, and so loses its name."""
    name = name_of(value)
    ending = "weight" if is_anonymous(name) else re.split("[._]", name)[-1]
    noted: list[str] = re.findall(r"%p_(\w+)", node.metadata_props.get(_FX_NODE, ""))
    if node.op_type in _RECURRENT and is_anonymous(name) and not _is_fill(value):
        return next(iter(noted), None)  # All of the module's are listed, and any of them tells it from another.
    fitting = [parameter for parameter in noted if parameter.endswith(ending)]
    return fitting[0] if len(fitting) == 1 else None


def _aliased(value: ir.Value, readers: list[Use]) -> dict[Use, str]:
    """A simplifier removes the Identity nodes. Without any, only the module of the tensor's name is its sure owner."""
    read = {use: _name_read(*use) for use in readers}
    if any(map(is_anonymous, read.values())):
        return {}
    has_aliases = set(read.values()) != {value.name}
    owner = name_of(value).rpartition(".")[0]
    return read if has_aliases or all(_is_call_of(_module_of(node), owner) for node, _ in readers) else {}


def _by_first_call(value: ir.Value, readers: list[Use]) -> dict[Use, str]:
    """The legacy exporter folds a GroupNorm's scale or a PReLU's slope anew for each call, without its name."""
    modules = {_module_of(node) for node, _ in readers}
    first_calls = {path: first for path in modules for first in modules - {path} if _is_call_of(path, first)}
    is_told = first_calls or (all(modules) and _is_lone_slope(value, readers))
    if not is_told or not is_anonymous(name_of(value)):
        return {}
    sources = {}
    for node, index in readers:
        module = _module_of(node)
        own_name = name_of(node).rpartition("/")[2]
        sources[node, index] = f"{first_calls.get(module, module)}/{own_name}:{index}"
    return sources


def _is_lone_slope(value: ir.Value, readers: list[Use]) -> bool:
    """Every PReLU starts with the same single number, which does not look like a fill."""
    array = stored(value)
    return array is not None and array.size == 1 and all(node.op_type == "PRelu" for node, _ in readers)


def _name_read(node: ir.Node, index: int) -> str:
    value = node.inputs[index]
    while value is not None and (cast := value.producer()) and cast.op_type == "Cast":
        value = cast.inputs[0]
    assert value is not None
    return name_of(value)


def _all_known(found: Mapping[Use, str | None]) -> dict[Use, str]:
    known = {use: source for use, source in found.items() if source}
    return known if len(known) == len(found) else {}


def _is_fill(value: ir.Value) -> bool:
    array = stored(value)
    return array is not None and is_fill(array)


def _are_twins(readers: Iterable[Use]) -> bool:
    """A table that is also a layer's weight is tied, whatever its names."""
    return len({(node.op_type, index) for node, index in readers}) == 1


def _module_of(node: ir.Node) -> str:
    modules = aliases(node)[1:]
    return modules[-1] if modules else ""


def _is_call_of(path: str, module: str) -> bool:
    """The legacy exporter numbers a module's later calls."""
    return bool(module) and re.fullmatch(rf"{re.escape(module)}(_\d+)?", path) is not None


def _copied_modules(paths: Collection[str]) -> set[str]:
    """Return `layers.0` and `layers.1` for `layers.0.linear` and `layers.1.linear`."""
    first_calls = [path for path in paths if not any(_is_call_of(path, other) for other in paths if other != path)]
    parts = [path.split(".") for path in first_calls]
    while parts and all(len(path) > 1 and path[-1] == parts[0][-1] for path in parts):
        parts = [path[:-1] for path in parts]
    return {".".join(path) for path in parts}


def _enclosing(node: ir.Node, modules: Collection[str]) -> str | None:
    """Return the innermost of these modules that holds the node."""
    around = aliases(node)[1:]
    return max(
        (module for module in modules if any(_is_call_of(path, module) for path in around)), key=len, default=None
    )

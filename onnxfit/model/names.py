"""What exporters' names tell: whether a tensor had a name in the source, and which module a node came from."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

import onnx_ir as ir

_OPERATION = (
    "val|view|expand|unsqueeze|squeeze|permute|transpose|t|slice|select|cat|stack|clone|repeat|reshape|arange|"
    "full|ones|zeros|(full|ones|zeros)_like|new_(full|ones|zeros)|add|sub|rsub|mul|div|pow|neg|sin|cos|exp|sqrt|rsqrt|"
    "where|masked_fill|triu|tril|index|embedding|getitem|to|_to_copy|_unsafe_view|convert_element_type(_default)?|"
    "scalar_tensor(_default)?|(c_)?lifted_tensor|const|constant|ortshared.*"
)
_PYTORCH = rf"\d+|onnx::.*|.*_output_\d+|(.*/)?({_OPERATION})|(.*/)?constant[\d_]*"
_TENSORFLOW = r".*(/x|/y|/const|_recip)(_\d+)?:\d+|scalar_op\d*"
_PADDLE = r"(p2o\.)?helper\.constant\.\d+"
_ANONYMOUS = re.compile(rf"({_PYTORCH}|{_TENSORFLOW}|{_PADDLE})(_+\d+)*", re.IGNORECASE)


def is_anonymous(name: str) -> bool:
    """Return whether the exporter made the name up, as it does for constants."""
    return _ANONYMOUS.fullmatch(name) is not None


def aliases(node: ir.Node) -> list[str]:
    """Return the node's name, and the dotted path of every module around it."""
    name = node.name or ""
    if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        return [name, *filter(None, re.findall(r"'([^']*)'", scopes)[:-1])]
    paths: list[str] = []
    parts: list[str] = []
    for part in filter(None, name.split("/")[:-1]):
        # The legacy exporter writes layer1.0.conv1 as /layer1/layer1.0/conv1.
        if parts and part.startswith(f"{parts[-1]}."):
            parts.pop()
        parts.append(part)
        paths.append(".".join(parts))
    return [name, *paths]


def matches(glob: str, names: Iterable[str]) -> bool:
    return any(name == glob or fnmatchcase(name, glob) for name in names)

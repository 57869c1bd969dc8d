"""What exporters' names tell: whether a tensor had a name in the source, what it was there, and a node's module."""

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
_BUFFER = re.compile(
    r"(^|[._/])(mask|(cos|sin)(_cached?)?|inv_freq|freqs|anchors?|anchor_grid|grid|pe|mean|std|var(iance)?|coords_table)$"
)
_OFTEN_LEARNED_BUFFER = re.compile(r"(^|[._/])(mask|anchors?|grid|pe)$")
_POSITIONS = re.compile(r"(^|[._/])pe$")
_LEARNED = re.compile("weight|bias|embed|pos|token|gamma|beta")
_TORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"


def is_anonymous(name: str) -> bool:
    """Return whether the exporter made the name up, as it does for constants."""
    return _ANONYMOUS.fullmatch(name) is not None


def sounds_like_a_buffer(name: str) -> bool:
    return _BUFFER.search(name) is not None


def may_be_learned_all_the_same(name: str) -> bool:
    """Return whether people give this buffer's name to parameters too."""
    return _OFTEN_LEARNED_BUFFER.search(name) is not None


def sounds_like_positions(name: str) -> bool:
    return _POSITIONS.search(name) is not None


def sounds_learned(name: str) -> bool:
    return _LEARNED.search(name) is not None


def is_declared_parameter(value: ir.Value) -> bool:
    """PyTorch's default exporter notes what each tensor was in the source."""
    return value.metadata_props.get(_TORCH_KIND) == "PARAMETER"


def is_declared_buffer(value: ir.Value) -> bool:
    return value.metadata_props.get(_TORCH_KIND) in ("BUFFER", "CONSTANT_TENSOR")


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

"""Stores an export beside a description of its source network, which is the tests' oracle."""

import json
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

import onnx

FOLDER = Path(__file__).parents[2] / "tests/exports/models"
_STACK_TRACE = "pkg.torch.onnx.stack_trace"


@dataclass
class Source:
    """What the framework says about a network. Nothing here is read from the exported file."""

    parameters: dict[str, int]
    """The size of each learned tensor that the export must train, by its name in the framework."""
    constants: dict[str, int] = field(default_factory=dict)
    """The size of each float tensor that is not learned. Running statistics and scalars are left out."""
    batchnorm: list[dict[str, float]] = field(default_factory=list)
    """The channels, epsilon and momentum of each layer that stays in the export, in ONNX's convention."""


def remove_stack_traces(model: onnx.ModelProto) -> None:
    """They hold the paths of the machine that exported it."""
    for node in model.graph.node:
        for entry in list(node.metadata_props):
            if entry.key == _STACK_TRACE:
                node.metadata_props.remove(entry)


def save(name: str, source: Source, packages: list[str]) -> None:
    """Describe `NAME.onnx`, and remove its stack traces."""
    path = FOLDER / f"{name}.onnx"
    model = onnx.load(path, load_external_data=False)
    remove_stack_traces(model)
    path.write_bytes(model.SerializeToString())

    description = {"exported_with": {package: version(package) for package in packages}} | asdict(source)
    path.with_suffix(".json").write_text(json.dumps(description, indent=1) + "\n")

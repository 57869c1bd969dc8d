"""A model's report, for people."""

from collections.abc import Sequence
from pathlib import Path

from app.cli.terminal import count, out, plain, print_table, say, warn
from onnxfit.client import ModelReport
from onnxfit.core.errors import listing

_ROWS = 10


def show_model(report: ModelReport, everything: bool) -> None:
    size = f"{count(report.parameter_count, 'weight')} in {count(len(report.parameters), 'tensor')}"
    say(plain(report.filename, "bold"), f"has {size}, at opset {report.opset}.")
    print_table(
        [plain(kind, "dim"), tensor.name, tensor.dtype or "", _shape(tensor.shape)]
        for kind, tensors in (("input", report.inputs), ("output", report.outputs))
        for tensor in tensors
    )
    if report.tokenizer:
        limit = report.tokenizer.max_length
        say("It has a tokenizer, and takes plain text" + (f" of up to {count(limit, 'token')}." if limit else "."))
    if detector := report.detector:
        classes = f"for {listing(detector.classes)}" if detector.classes else "which cannot learn from boxes here"
        say(plain(f"It is a detector with {detector.head}, {classes}."))
    parameters = [[p.name, _shape(p.shape), p.op, p.node] for p in report.parameters]
    _section("Parameters", parameters, ["Name", "Shape", "Operator", "Node"], everything)
    layers = [[n.name, n.role, n.channels or "?", f"{n.momentum:.4g}", f"{n.epsilon:.2g}"] for n in report.batchnorm]
    _section("BatchNormalization", layers, ["Node", "Role", "Channels", "Momentum", "Epsilon"], everything)
    _section("Repairs", _repairs(report), [], everything)
    blocking = [[node.name, node.op, node.reason] for node in report.unsupported]
    _section("Nodes that pass no gradient", blocking, ["Node", "Operator", "Reason"], everything)
    say()
    for warning in report.warnings:
        warn(warning.detail, to=out)
    if report.trainable:
        say(plain("It can be trained.", "bold green"))
    elif report.parameters:
        say(plain("It cannot be trained as a whole.", "bold yellow"))  # a warning says why, and what helps
    else:
        say(plain("It has no parameters to train.", "bold red"))


def show_repaired(report: ModelReport, path: Path, sidecar: Path | None) -> None:
    repairs = _repairs(report)
    say(f"Made {count(len(repairs), 'repair')}." if repairs else "No layer needed a repair.")
    print_table(repairs)
    files = f"{path} and {sidecar}: the model and its weights" if sidecar else f"{path}: one file"
    say(plain("Saved", "bold"), f"{files}, with no training-mode node. Use it in place of your model.")


def _repairs(report: ModelReport) -> list[list[str]]:
    return [[layer.name, repair] for layer in report.batchnorm for repair in layer.repairs]


def _section(title: str, rows: Sequence[Sequence[object]], headings: Sequence[str], everything: bool) -> None:
    if not rows:
        return
    say()
    say(plain(title, "bold"))
    if everything or len(rows) <= _ROWS + 1:
        print_table(rows, *headings)
    else:
        print_table([*rows[: _ROWS // 2], ["..."], *rows[-_ROWS // 2 :]], *headings)
        say(plain(f"  --all lists all {len(rows):,}.", "dim"))


def _shape(shape: Sequence[int | str | None] | None) -> str:
    return "" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"

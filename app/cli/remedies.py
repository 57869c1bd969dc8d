"""A problem's remedies, as what to type."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping

from rich.console import Console

from app.cli.terminal import plain, say, warn
from onnxfit.client import ClientError, Failure, Notice, Remedy

_WHOLE = ("loss", "data.augment")
"""A remedy has all of such a setting, whose form may change."""
FLAGS = {
    "epochs": "--epochs",
    "batch_size": "--batch-size",
    "micro_batch_size": "--micro-batch-size",
    "optimizer.lr": "--lr",
    "optimizer.head_lr": "--head-lr",
    "replace_head": "--replace-head",
    "freeze": "--freeze",
    "data.target": "--target",
    "data.text": "--text",
    "data.max_length": "--max-length",
    "loss": "--loss",
    "lora": "--lora",
    "lora.rank": "--lora-rank",
    "lora.alpha": "--lora-alpha",
    "lora.targets": "--lora-target",
    "max_new_tokens": "--max-new-tokens",
    "device": "--device",
}
"""The settings that have a flag of their own. It would override `--set`."""
_REPEATED = ("freeze", "data.target", "data.text", "lora.targets")
"""Their flags add up, where any other replaces an earlier one."""


def show_remedies(problem: ClientError | Failure, to: Console) -> None:
    show_changes(problem.remedies, to)
    if problem.setting in FLAGS and not problem.remedies:
        say(f"  The flag for `{problem.setting}` is {FLAGS[problem.setting]}.", to=to)


def show_warning(warning: Notice, to: Console) -> None:
    warn(warning.detail, to=to)
    show_changes(warning.remedies, to)


def show_changes(remedies: Iterable[Remedy], to: Console) -> None:
    for remedy in remedies:
        in_the_way = [f"(in place of any {flag})" for flag in _flags_in_the_way(remedy.config)]
        say(f"  {remedy.label}:", plain(as_arguments(remedy.config), "cyan"), *in_the_way, to=to)


def _flags_in_the_way(config: Mapping[str, object]) -> list[str]:
    """Return the flags that would undo this change, if they stayed in the command."""
    flagged = [(path, value) for path, value in _flattened(config) if path in FLAGS]
    return [FLAGS[path] for path, value in flagged if path in _REPEATED or not _fits_a_flag(value)]


def _fits_a_flag(value: object) -> bool:
    return bool(value) and not isinstance(value, dict)


def as_arguments(config: Mapping[str, object]) -> str:
    """Return the arguments that make this change to the config, quoted for a shell."""
    settings = dict(_flattened(config))
    words = []
    if "task" in settings:  # each task is a command
        words += ["onnxfit", str(settings.pop("task")), "MODEL", "DATA"]
    for path, value in settings.items():
        words += _words(path, value)
    return shlex.join(words)


def _flattened(config: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in config.items():
        path = prefix + (key if key.isidentifier() else f'"{key}"')
        if path == "lora" and value == {}:
            yield path, True
        elif isinstance(value, dict) and path not in _WHOLE:
            yield from _flattened(value, f"{path}.")
        else:
            yield path, value


def _words(path: str, value: object) -> list[str]:
    flag = FLAGS.get(path)
    if flag is None or not _fits_a_flag(value) or (path in _WHOLE and isinstance(value, list)):
        return ["--set", f"{path}={json.dumps(value, ensure_ascii=False)}"]
    if value is True:
        return [flag]
    items = value if isinstance(value, list) else [value]
    return [word for item in items for word in (flag, str(item))]

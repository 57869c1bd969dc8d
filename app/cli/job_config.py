"""A job's config, from `--config`, then `--set`, then the flags. The service judges its keys and values."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from app.cli.failures import UsageError

Config = dict[str, Any]
_MAX_BYTES = 1 << 20
_NAMED = ("optimizer", "schedule", "loss")
"""Settings for which a name stands for `{"name": ...}`."""
_KEY = r""""[^"]+"|[^.=]+"""
"""In double quotes, a key may hold dots, as the name of an input may."""
_ASSIGNMENT = re.compile(rf"((?:{_KEY})(?:\.(?:{_KEY}))*)=(.*)", re.DOTALL)


def build_config(file: Path | None, assignments: Sequence[str], flags: Mapping[str, object]) -> Config:
    config = read_config(file) if file else {}
    for assignment in assignments:
        _assign(config, *_parse_assignment(assignment))
    for path, value in flags.items():
        is_on_already = value == {} and isinstance(config.get(path), dict)  # `--lora` keeps the file's rank
        if value is not None and not is_on_already:
            _assign(config, path, value)
    return config


def read_config(file: Path) -> Config:
    def invalid(cause: str) -> UsageError:
        return UsageError("invalid_config", f"The config {str(file)!r} {cause}")

    if str(file).lstrip().startswith("{"):
        raise UsageError("invalid_config", "--config takes the name of a file. For single settings, use --set.")
    with file.open("rb") as stream:
        data = stream.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise invalid("is over 1 MiB, so it is hardly a config.")
    try:
        config = _parse(data)
    except json.JSONDecodeError as error:
        fault = _in_plain_words(error)
        raise invalid(f"is not valid JSON at line {fault.lineno}, column {fault.colno}: {fault.msg}.") from None
    except (ValueError, RecursionError) as error:
        raise invalid(f"is not valid JSON: {error}.") from None
    if not isinstance(config, dict):
        raise invalid('must hold an object, such as {"epochs": 5}.')
    return config


def _parse(data: bytes) -> object:
    """`json` reads UTF-8, UTF-16 and UTF-32 from bytes, with or without a byte order mark."""
    data = data.rstrip(b"\x1a")  # old tools end a file with Ctrl-Z
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except UnicodeDecodeError:  # Notepad's "ANSI"
        return json.loads(data.decode("cp1252"), object_pairs_hook=_without_repeats)


def _in_plain_words(error: json.JSONDecodeError) -> json.JSONDecodeError:
    text = re.sub(r"\r(?!\n)", "\n", error.doc)  # `json` counts only line feeds as the ends of lines
    before = text[: error.pos].rstrip()
    if before.endswith(",") and text.startswith(("}", "]"), error.pos):
        return json.JSONDecodeError("remove this last comma", text, len(before) - 1)
    return json.JSONDecodeError(_cause(error), text, error.pos)


def _cause(error: json.JSONDecodeError) -> str:
    here = error.doc[error.pos :]
    if not error.doc.strip():
        return "it is empty"
    if here.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if here.startswith("```"):
        return "remove the lines of Markdown's ```"
    if here.startswith(("True", "False", "None")):
        return "JSON writes true, false and null"
    if here.startswith(tuple("'“”„‘’")):
        return 'JSON needs straight double quotes (")'
    if here[:1].isspace() and not here[:1].isascii():
        return f"replace the special space {here[0]!a} with a plain one"
    return error.msg.removesuffix(" at").removesuffix(" starting")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Config:
    config: Config = {}
    for key, value in pairs:
        if key in config:
            raise ValueError(f"the key {key!r} appears twice")
        config[key] = value
    return config


def _parse_assignment(assignment: str) -> tuple[str, object]:
    found = _ASSIGNMENT.fullmatch(assignment.strip())
    if not found:
        raise UsageError("invalid_config", f"--set takes KEY=VALUE, such as optimizer.name=sgd, not {assignment!r}.")
    path, text = found[1].strip(), found[2].strip()
    try:
        return path, json.loads(text)
    except (ValueError, RecursionError):
        if text.startswith(("[", "{")):
            detail = f"""--set {path} has no valid JSON in {text!r}. Quote it for the shell: 'KEY=["a", "b"]'."""
            raise UsageError("invalid_config", detail) from None
        return path, text


def _assign(config: Config, path: str, value: object) -> None:
    if path in _NAMED and isinstance(value, str) and path != "loss" and isinstance(config.get(path), dict):
        path += ".name"  # `optimizer=sgd` keeps the file's learning rate
    *parents, last = (key.strip('"') for key in re.findall(_KEY, path))
    for key in parents:
        inner = config.get(key)
        if inner is None or (key == "lora" and isinstance(inner, bool)):
            config[key] = {}
        elif key in _NAMED and isinstance(inner, str):
            config[key] = {"name": inner}
        elif not isinstance(inner, dict):
            raise UsageError("invalid_config", f"Cannot set {path}, because {key} is {json.dumps(inner)}.")
        config = config[key]
    config[last] = value

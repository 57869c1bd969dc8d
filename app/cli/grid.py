"""A sweep's grid, from `--grid KEY=VALUE,VALUE`. The service judges its keys and values."""

import json
from collections.abc import Sequence

from app.cli.failures import UsageError
from app.cli.remedies import FLAGS

Grid = dict[str, list[object]]
_KEYS_BY_FLAG = {flag.removeprefix("--"): key for key, flag in FLAGS.items()}
_EXAMPLE = "--grid lr=0.01,0.001"


def build_grid(axes: Sequence[str]) -> Grid:
    if not axes:
        raise UsageError("invalid_grid", f"A sweep needs the values to try, such as {_EXAMPLE}.")
    grid: Grid = {}
    for axis in axes:
        name, equals, text = (piece.strip() for piece in axis.partition("="))
        if not (name and equals and text):
            raise UsageError("invalid_grid", f"--grid takes KEY=VALUE,VALUE, such as {_EXAMPLE}, not {axis!r}.")
        key = _KEYS_BY_FLAG.get(name, name)
        if key in grid:
            raise UsageError("invalid_grid", f"--grid names {key} twice. List its values in one, with commas between.")
        grid[key] = _values(name, text)
    return grid


def _values(name: str, text: str) -> list[object]:
    """One list alone is the list of the values, since a single value would leave nothing to compare."""
    values = []
    rest = text
    while True:
        value, rest = _first_value(name, rest.lstrip())
        values.append(value)
        if not rest:
            break
        rest = rest.removeprefix(",")
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def _first_value(name: str, text: str) -> tuple[object, str]:
    """Return it, and the rest from its comma on. A value is JSON, or else the text up to a comma."""
    try:
        value, end = json.JSONDecoder().raw_decode(text)
        rest = text[end:].lstrip()
        if not rest or rest.startswith(","):
            return value, rest
    except (ValueError, RecursionError):
        pass
    if text.startswith(("[", "{", '"')):
        detail = f"""--grid {name} has no valid JSON in {text!r}. Quote it for the shell: 'KEY=["a"],["a", "b"]'."""
        raise UsageError("invalid_grid", detail)
    word, comma, rest = text.partition(",")
    if not word.strip():
        raise UsageError("invalid_grid", f"--grid {name} has a comma with no value beside it.")
    return word.strip(), comma + rest

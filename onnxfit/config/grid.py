"""A sweep's grid: lists of values by dotted config key. Each combination of them is a point, and makes one job."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from onnxfit.config.job import Config, parse_config
from onnxfit.core.errors import Problem, Refusal, Remedy

MAX_JOBS = 64
_LONGEST_VALUE = 60
_MOST_LEVELS = 8

Grid = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class GridPoint:
    values: dict[str, Any]
    config: Config

    @property
    def label(self) -> str:
        return _label(self.values)

    def blamed(self, problem: Problem) -> Problem:
        return _blamed(problem, self.values)


def grid_points(base: Mapping[str, Any], grid: Grid) -> list[GridPoint]:
    """Return every combination, the last key changing fastest. `base` is the config as it was sent."""
    _check_shape(grid)
    points: list[GridPoint] = []
    for combination in product(*grid.values()):
        values = dict(zip(grid, combination, strict=True))
        try:
            point = GridPoint(values, parse_config(_with_values(base, values)))
        except Refusal as refusal:
            raise _blamed(refusal, values) from None
        if twin := next((other for other in points if other.config == point.config), None):
            raise _twins(twin, point)
        points.append(point)
    return points


def _check_shape(grid: Grid) -> None:
    if not grid:
        raise Refusal("invalid_grid", "The grid is empty. Give it a setting, and the values to try.")
    for key, values in grid.items():
        path = key.split(".")
        if not all(path) or len(path) > _MOST_LEVELS:
            raise Refusal(
                "invalid_grid", f"The grid's key {key!r:.60} names no setting. One example is `optimizer.lr`."
            )
        if not values:
            raise Refusal("invalid_grid", f"The grid has no value for `{key}`.", setting=key)
        if not _is_finite(values):
            raise Refusal("invalid_grid", f"The grid's values for `{key}` must be finite.", setting=key)
    count = math.prod(len(values) for values in grid.values())
    if count > MAX_JOBS:
        made = f"{count:,} jobs" if count < 10**9 else "billions of jobs"
        raise Refusal("invalid_grid", f"The grid makes {made}, and a sweep may have {MAX_JOBS}. Try fewer values.")


def _is_finite(values: Sequence[Any]) -> bool:
    """Python reads a NaN in JSON, which the database would refuse."""
    try:
        json.dumps(values, allow_nan=False)
    except ValueError:
        return False
    return True


def _twins(first: GridPoint, second: GridPoint) -> Refusal:
    differing = [key for key, value in first.values.items() if value != second.values[key]]
    if not differing:
        return Refusal("invalid_grid", f"The grid has {first.label} twice. List each value once.")
    detail = f"The grid's points {first.label} and {second.label} make the same job. Leave one value out."
    return Refusal("invalid_grid", detail, setting=differing[0])


def _with_values(base: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    """A whole section is set first, so that a key inside it has the last word."""
    config: Any = base
    for key in sorted(values, key=len):
        config = _with_value(config, "", key.split("."), values[key])
    return config


def _with_value(old: Any, key: str, path: Sequence[str], value: Any) -> Any:
    """Return `old`, which is the setting `key`, with the value at that path inside it."""
    if not path:
        return _merged(key, old, value)
    section = {} if old is None else _spelled_out(key, old)
    if not isinstance(section, Mapping):
        detail = f"`{key}` has no keys for the grid to set. List its whole values under `{key}`."
        raise Refusal("invalid_grid", detail, setting=".".join([key, *path]))
    name, *rest = path
    inner_key = f"{key}.{name}" if key else name
    return {**section, name: _with_value(section.get(name), inner_key, rest, value)}


def _merged(key: str, old: Any, new: Any) -> Any:
    """A section keeps the config's other keys, so that "sgd" for `optimizer` does not lose the rate."""
    if key not in ("optimizer", "schedule", "early_stopping", "lora", "batchnorm", "nms", "data"):
        return new
    if key == "lora" and new is False:
        return new
    sections = [_spelled_out(key, given) for given in (old, new)]
    return sections[0] | sections[1] if all(isinstance(section, dict) for section in sections) else new


def _spelled_out(key: str, given: Any) -> Any:
    """Return a section that was written in short as an object."""
    if key in ("optimizer", "schedule", "loss") and isinstance(given, str):
        return {"name": given}
    if key == "lora" and isinstance(given, bool):
        return {}
    if key == "data.augment":
        return parse_config({"data": {"augment": given}}).data.augment.model_dump()
    return given


def _label(values: Mapping[str, Any]) -> str:
    def shown(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"

    return ", ".join(f"{key}={shown(value)}" for key, value in values.items())


def _blamed(problem: Problem, values: Mapping[str, Any]) -> Problem:
    """Name the point. A remedy that the grid would overrule cures nothing, and is left out."""
    named = problem.reworded(f"With {_label(values)}: {problem.detail}")
    named.remedies = [remedy for remedy in problem.remedies if not any(_sets(remedy, key) for key in values)]
    return named


def _sets(remedy: Remedy, key: str) -> bool:
    section: Any = remedy.config
    for name in key.split("."):
        if not isinstance(section, Mapping):
            break
        if name not in section:
            return False
        section = section[name]
    return True

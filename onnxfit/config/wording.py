"""pydantic's errors as plain sentences, one for each value that is wrong."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

Error = Mapping[str, Any]
Path = tuple[str | int, ...]

_MOST_SENTENCES = 5
_LONGEST_VALUE = 60
_UNION_MEMBERS = ("str", "int", "float", "bool", "constrained-str", "constrained-int", "constrained-float")
"""pydantic puts these into an error's path, and other members with brackets."""
_KINDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "string": "a text",
    "list": "a list",
    "tuple": "a list",
    "dict": "an object",
    "model": "an object",
}
"""By the first word of the error's type."""
_LIMITS = {
    "greater_than": "be more than {gt}",
    "greater_than_equal": "be at least {ge}",
    "less_than": "be less than {lt}",
    "less_than_equal": "be at most {le}",
    "finite_number": "be a finite number",
    "int_parsing_size": "have fewer digits",
    "too_short": "have at least {min_length} entries",
    "too_long": "have at most {max_length} entries",
    "string_too_short": "have at least {min_length} characters",
    "string_too_long": "have at most {max_length} characters",
}


class KeyAtFault(ValueError):
    """What a section's validator raises about one of its keys."""

    def __init__(self, key: str, sentence: str) -> None:
        super().__init__(sentence)
        self.key = key


def explained(errors: Sequence[Error], whole: str) -> str:
    """`whole` is what to call the value that has no path."""
    groups = list(_by_value(errors).items())[:_MOST_SENTENCES]
    return " ".join(_sentence(path, group, whole) for path, group in groups)


def first_setting(errors: Sequence[Error]) -> str | None:
    """Return the dotted key of the first wrong value."""
    path, (error, *_) = next(iter(_by_value(errors).items()))
    keys = [key for key in path if isinstance(key, str)]
    if isinstance(cause := error.get("ctx", {}).get("error"), KeyAtFault):
        keys.append(cause.key)
    return ".".join(keys) or None


def _by_value(errors: Sequence[Error]) -> dict[Path, list[Error]]:
    """Each member of a union complains. One that took the value's form, and found a fault inside it, knows best."""
    groups = defaultdict(list)
    for error in errors:
        groups[_path(error)].append(error)
    outer = {path[:length] for path in groups for length in range(len(path))}
    return {path: group for path, group in groups.items() if path not in outer}


def _path(error: Error) -> Path:
    path = [part for part in error["loc"] if "[" not in str(part) and part not in _UNION_MEMBERS]
    if path[:1] == ["loss"]:
        del path[1:2]  # the tag of the loss's form
    return tuple(path)


def _sentence(path: Path, errors: Sequence[Error], whole: str) -> str:
    subject = f"`{_written(path)}`" if path else whole
    if cause := next((error["ctx"]["error"] for error in errors if error["type"] == "value_error"), None):
        return _in_own_words(str(cause), subject, is_whole=not path)
    if errors[0]["type"] == "missing":
        return f"{subject} is missing."
    given = _shown(errors[0]["input"])
    if limit := next((_limit(error) for error in errors if error["type"] in _LIMITS), None):
        return f"{subject} must {limit}, not {given}."
    if kinds := dict.fromkeys(filter(None, map(_kind, errors))):
        return f"{subject} must be {' or '.join(kinds)}, not {given}."
    return f"{subject} cannot be {given}."


def _in_own_words(clause: str, subject: str, is_whole: bool) -> str:
    """Our validators give a sentence with a small first letter, or one that starts with `must`."""
    if clause.startswith("must "):
        return f"{subject} {clause}"
    return clause[0].upper() + clause[1:] if is_whole else f"In {subject}, {clause}"


def _written(path: Path) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def _limit(error: Error) -> str:
    bounds = {name: _number(value) for name, value in error.get("ctx", {}).items()}
    limit = _LIMITS[error["type"]].format_map(bounds)
    return limit.replace(" 1 entries", " 1 entry").replace(" 1 characters", " 1 character")


def _number(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def _kind(error: Error) -> str | None:
    if error["type"] == "literal_error":
        return str(error["ctx"]["expected"]).replace("True", "true").replace("False", "false")
    if error["type"] == "string_pattern_mismatch":
        return None
    return _KINDS.get(error["type"].partition("_")[0])


def _shown(value: object) -> str:
    """Show a value as JSON has it, since that is how it was written."""
    text = repr(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=repr)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"

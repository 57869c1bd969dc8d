"""Streams the objects of JSON Lines, and of a JSON file that is one array of them."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from onnxfit.core.decided import Decided
from onnxfit.core.errors import Refusal
from onnxfit.core.unicode import with_valid_text
from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import converted
from onnxfit.data.reader import Glimpse
from onnxfit.data.tables.encoding import head_text
from onnxfit.data.tables.rows import MAX_LINE_CHARACTERS, bad_line, read_lines

MAX_COLUMNS = 100_000
_START = re.compile(r'\s*((//|#|```).*\n\s*)*(\[\s*)?\{\s*["}]')
"""With a comment or a Markdown fence above it, JSON is refused at that line, and not read as prose."""
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_NOT_SPACE = re.compile(r"\S")
_BLOCK_CHARACTERS = 1 << 16
_DECODER = json.JSONDecoder(strict=False)  # A tab that was typed into a string has only one meaning.

Numbered = tuple[int, Any]
"""The line on which a value starts, and the value."""


class JsonLayout(Decided):
    encoding: str
    is_array: bool
    columns: list[str]
    """The keys of all objects, in the order in which they first come."""


def is_json(glimpse: Glimpse) -> bool:
    return not glimpse.archive and _START.match(head_text(glimpse.head)) is not None


def detect_json_layout(file: DatasetFile, encoding: str) -> JsonLayout:
    """Go through the whole file once, since a key may first come in its last line."""
    _, found = converted(file, ["json layout", encoding], lambda _: _layout(file, encoding).model_dump())
    return JsonLayout.model_validate(found)


def _layout(file: DatasetFile, encoding: str) -> JsonLayout:
    with file.path.open(encoding=encoding, errors="replace") as stream:
        is_array = _Scanner(file, stream).takes("[")
    columns: dict[str, None] = {}
    holds_only_objects = True
    for index, (number, values) in enumerate(read_objects(file, encoding, is_array)):
        columns |= dict.fromkeys(values)
        if len(columns) > MAX_COLUMNS:
            raise bad_line(file, number, f"brings the number of different keys to over {MAX_COLUMNS:,}.")
        holds_only_objects = index == 0 and all(isinstance(value, dict) for value in values.values())
    if not columns:
        raise Refusal("empty_dataset", f"{file.filename!r} has no rows of data.")
    if holds_only_objects:
        detail = "is one JSON object, and not one for each row. In pandas, save it with orient='records'."
        raise Refusal("invalid_dataset", f"{file.filename!r} {detail}")
    return JsonLayout(encoding=encoding, is_array=is_array, columns=list(columns))


def read_objects(file: DatasetFile, encoding: str, is_array: bool) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, value in _array_items(file, encoding) if is_array else _line_values(file, encoding):
        if not isinstance(value, dict):
            raise bad_line(file, number, 'is not a JSON object. Each row is one, such as {"text": "…"}.')
        yield number, value


def _line_values(file: DatasetFile, encoding: str) -> Iterator[Numbered]:
    for number, line in enumerate(read_lines(file, encoding), 1):
        if line.strip():
            try:
                value = _made_valid(_DECODER.decode(line.rstrip()), line)
            except (ValueError, RecursionError) as error:
                raise bad_line(file, number, f"{_fault(error)} Each line holds one whole object.") from error
            yield number, value


def _array_items(file: DatasetFile, encoding: str) -> Iterator[Numbered]:
    with file.path.open(encoding=encoding, errors="replace") as stream:
        scanner = _Scanner(file, stream)
        scanner.takes("[")
        while not scanner.takes("]"):
            yield scanner.value()
            if not scanner.takes(",") and scanner.peek() != "]":
                raise bad_line(file, scanner.line, "is not valid JSON (a ',' or the closing ']' is missing).")
        if scanner.peek():
            raise bad_line(file, scanner.line, "goes on after the array's closing ']'.")


def _made_valid(value: Any, source: str) -> Any:
    return with_valid_text(value) if _SURROGATE_ESCAPE.search(source) else value


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not valid JSON ({error.msg.removesuffix(' at')})."
    return "holds a number that is too long, or values that are nested too deeply."


class _Scanner:
    """Parses a long JSON text a value at a time, which the standard library does only for text in memory."""

    def __init__(self, file: DatasetFile, stream: IO[str]) -> None:
        self.file = file
        self.stream = stream
        self.text = ""
        self.position = 0
        self.line = 1

    def peek(self) -> str:
        """Go to the next character that is no space, and return it. It is empty at the end."""
        while not (found := _NOT_SPACE.search(self.text, self.position)):
            self._advance(len(self.text))
            if not self._read_on():
                return ""
        self._advance(found.start())
        return found[0]

    def takes(self, character: str) -> bool:
        is_next = self.peek() == character
        self.position += is_next
        return is_next

    def value(self) -> Numbered:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self.text, self.position)
                found = self.line, _made_valid(value, self.text[self.position : end])
            except (ValueError, RecursionError) as error:
                lines_before = self.text.count("\n", self.position, getattr(error, "pos", self.position))
                if len(self.text) - self.position > MAX_LINE_CHARACTERS or not self._read_on():
                    raise bad_line(self.file, self.line + lines_before, _fault(error)) from error
            else:
                self._advance(end)
                return found

    def _advance(self, position: int) -> None:
        self.line += self.text.count("\n", self.position, position)
        self.position = position

    def _read_on(self) -> bool:
        rest = self.text[self.position :]
        block = self.stream.read(max(_BLOCK_CHARACTERS, len(rest)))
        self.text = rest + block
        self.position = 0
        return bool(block)

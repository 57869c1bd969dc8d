"""Streams a request's files into a scratch folder on the data disk, hashing them on the way.

FastAPI's own form parsing would first copy them to the system's temporary folder, with no limit.
"""

import json
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from onnxfit.core.errors import DiskFull, Refusal, TooLarge, listing
from onnxfit.store.staging import Staging
from onnxfit.store.uploads import NamedFile

MAX_TEXT_BYTES = 1 << 20
MAX_NAME_LENGTH = 255
_WRITE_BYTES = 1 << 20
_RESERVE_BYTES = 1 << 26  # for the running jobs and the records


@dataclass(frozen=True)
class Part(NamedFile):
    def json(self) -> Any:
        """Parse the part as JSON in UTF-8, 16 or 32, with or without a byte order mark."""
        try:
            return json.loads(self._bytes(), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise Refusal("invalid_config", f"`config` is not valid JSON: {error}.") from error

    def text(self) -> str:
        return self._bytes().decode(errors="replace")

    def forgotten_path(self) -> str | None:
        """Return the part's text if it is a file's name, which curl sends in place of the file without an `@`."""
        text = self.text() if self.file.size <= MAX_NAME_LENGTH else ""
        return text if re.fullmatch(r"[^\x00-\x1f,;]+\.[a-z]{3,12}", text) else None

    def _bytes(self) -> bytes:
        if self.file.size > MAX_TEXT_BYTES:
            raise TooLarge("upload_too_large", f"{self.filename!r} is over {MAX_TEXT_BYTES >> 20} MiB of text.")
        return self.file.path.read_bytes()


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} appears twice")
        result[key] = value
    return result


async def receive(
    request: Request,
    folder: Path,
    limit: int,
    required: Sequence[str],
    optional: Sequence[str] = (),
    stand_ins: Iterable[tuple[str, str]] = (),
) -> dict[str, Part]:
    """Return the non-empty parts of a multipart form. Where one part is required, it may also be the whole body.

    `stand_ins` pairs a field with another that may come in its place.
    """
    media_type, options = parse_options_header(request.headers.get("content-type"))
    size = int(request.headers.get("content-length", 0))
    if size <= limit:  # a request above the limit is refused for that instead
        _require_room(folder, size)
    form = _Form(folder, [*required, *optional])
    try:
        if media_type.lower() == b"multipart/form-data":
            await _pump(request, folder, limit, form.parser(options.get(b"boundary", b"")).write)
            if not form.complete:
                raise Refusal("invalid_request", "The multipart body ends before its closing boundary.")
        elif len(required) == 1:
            form.begin(required[0], request.query_params.get("filename", ""))
            await _pump(request, folder, limit, form.write)
            await run_in_threadpool(form.end)
    except FormParserError as error:
        raise Refusal("invalid_request", f"The multipart body is malformed: {error}") from error
    finally:
        form.close()
    for name in [*required, "tokenizer"]:
        if name in form.parts and (text := form.parts[name].forgotten_path()):
            advice = _for_curl(request, f"-F {name}=@{text}")
            raise Refusal("missing_file", f"`{name}` holds the text {text!r}, not a file.{advice}")
    given = {*form.parts, *(name for name, stand_in in stand_ins if stand_in in form.parts)}
    if missing := [name for name in required if name not in given]:
        advice = _for_curl(request, " ".join(f"-F {name}=@FILE" for name in required))
        raise Refusal("missing_file", f"The request has no {listing(missing)}, or it is empty.{advice}")
    return form.parts


def _for_curl(request: Request, options: str) -> str:
    """The page shows the same messages, where this would only confuse."""
    return f" With curl: {options}." if request.headers.get("user-agent", "").startswith("curl/") else ""


def _require_room(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free - size < _RESERVE_BYTES:
        raise DiskFull


async def _pump(request: Request, folder: Path, limit: int, write: Callable[[bytes], object]) -> None:
    too_large = TooLarge("upload_too_large", f"The request is over the service's limit of {limit / 2**30:g} GiB.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = 0
    pending = bytearray()
    async for chunk in request.stream():
        received += len(chunk)
        if received > limit:
            raise too_large
        pending += chunk
        if len(pending) >= _WRITE_BYTES or not chunk:  # the stream ends with an empty chunk
            _require_room(folder, len(pending))  # a body may have no stated length, and others come in beside it
            await run_in_threadpool(write, bytes(pending))
            pending.clear()


class _Form:
    def __init__(self, folder: Path, fields: list[str]) -> None:
        self.parts: dict[str, Part] = {}
        self.complete = False
        self._folder = folder
        self._fields = fields
        self._staging: Staging | None = None
        self._field = ""
        self._filename = ""
        self._headers: list[bytes] = [b""]

    def parser(self, boundary: bytes) -> MultipartParser:
        def on_header(data: bytes, start: int, end: int) -> None:
            self._headers[-1] += data[start:end]

        return MultipartParser(
            boundary,
            {
                "on_header_field": on_header,
                "on_header_value": on_header,
                "on_header_end": lambda: self._headers.append(b""),
                "on_headers_finished": self._begin_part,
                "on_part_data": lambda data, start, end: self.write(memoryview(data)[start:end]),
                "on_part_end": self.end,
                "on_end": lambda: setattr(self, "complete", True),
            },
        )

    def _begin_part(self) -> None:
        key = b"content-disposition"
        disposition = next((header[len(key) :] for header in self._headers if header.lower().startswith(key)), b"")
        self._headers = [b""]
        _, options = parse_options_header(disposition)
        self.begin(*(options.get(name, b"").decode(errors="replace") for name in (b"name", b"filename")))

    def begin(self, field: str, filename: str) -> None:
        if field not in self._fields:
            raise Refusal(
                "invalid_request", f"The form has the field {field!r}; the fields are {listing(self._fields)}."
            )
        if field in self.parts:
            raise Refusal("invalid_request", f"The form has the field {field!r} twice.")
        self._field = field
        self._filename = PureWindowsPath(filename).name[:MAX_NAME_LENGTH] or field
        self._staging = Staging(self._folder / field)

    def write(self, data: bytes | memoryview) -> None:
        if self._staging:
            self._staging.write(data)

    def end(self) -> None:
        if self._staging and (file := self._staging.finish()).size:  # a browser sends an unused file input as empty
            self.parts[self._field] = Part(file, self._filename)
        self._staging = None

    def close(self) -> None:
        if self._staging:
            self._staging.close()


def form_schema(required: dict[str, str], optional: dict[str, str], text: Sequence[str] = ()) -> dict[str, Any]:
    """Return the OpenAPI description of what `receive` takes, from each field's description."""
    binary = {"type": "string", "format": "binary"}
    empty_text = {"type": "string", "default": ""}  # or /docs fills the field with the word "string"
    properties = {
        name: (empty_text if name in text else binary) | {"description": description}
        for name, description in (required | optional).items()
    }
    content = {
        "multipart/form-data": {"schema": {"type": "object", "required": list(required), "properties": properties}}
    }
    if len(required) > 1:
        return {"requestBody": {"required": True, "content": content}}
    filename = {
        "name": "filename",
        "in": "query",
        "schema": {"type": "string"},
        "description": "The name of a raw body.",
    }
    raw = {"application/octet-stream": {"schema": binary}}
    return {"requestBody": {"required": True, "content": content | raw}, "parameters": [filename]}

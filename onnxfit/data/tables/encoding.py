"""Tells a text file's encoding: one of Unicode's, or else Windows-1252."""

import math
from pathlib import Path

from charset_normalizer import from_bytes
from charset_normalizer.utils import identify_sig_or_bom

from onnxfit.core.uploads import DatasetFile
from onnxfit.data.cache import converted

_MARKED = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "utf_32": "utf-32"}
_WIDE = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_HEAD_BYTES = 4096
_BLOCK_CHARACTERS = 1 << 20
_CONTROL = bytes(set(range(32)) - set(b"\t\n\v\f\r\x1a"))
_LEAST_PRINTABLE_SHARE = 0.99


def encoding_of(file: DatasetFile) -> str:
    """Detect a dataset's encoding once, since that may take a pass over the whole file."""
    encoding: str = converted(file, "encoding", lambda _: detect_encoding(file.path))[1]
    return encoding


def detect_encoding(path: Path) -> str:
    with path.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    if encoding := _evident_encoding(head):
        return encoding
    return "utf-8" if _is_utf8(path) else "cp1252"


def is_text(head: bytes) -> bool:
    if encoding := _evident_encoding(head):
        head = head.decode(encoding, "replace").encode()
    printable = head.translate(None, _CONTROL)
    return bool(head) and len(printable) >= len(head) * _LEAST_PRINTABLE_SHARE


def head_text(head: bytes) -> str:
    """Return a file's start as text that is right at least in its ASCII characters."""
    return head.decode(_evident_encoding(head) or "utf-8", "replace")


def _evident_encoding(head: bytes) -> str | None:
    """Return the encoding that a file's start shows: by a byte order mark, or by reading as UTF-16 or UTF-32."""
    marked, _ = identify_sig_or_bom(head)
    if marked in _MARKED:
        return _MARKED[marked]
    # The library's own ranking is made for prose, and gets short tables wrong. So it rejects nothing here,
    # and the test is that a table is mostly digits and delimiters.
    for sample in (head, head[:-2]):  # The head may end between two surrogates.
        for match in from_bytes(sample, cp_isolation=_WIDE, threshold=math.inf, preemptive_behaviour=False):
            if _is_mostly_ascii(str(match)):
                return match.encoding.replace("_", "-")
    return None


def _is_mostly_ascii(text: str) -> bool:
    return "\0" not in text and 2 * len(text.encode("ascii", "ignore")) > len(text)


def _is_utf8(path: Path) -> bool:
    """Decode the whole file, since its one accent may be in the last row."""
    try:
        with path.open(encoding="utf-8", newline="") as stream:
            while stream.read(_BLOCK_CHARACTERS):
                pass
    except UnicodeDecodeError:
        return False
    return True

"""Makes text valid Unicode where it enters, so that it can be stored, compared and sent.

Python keeps the bytes of a file name that is not UTF-8 as lone surrogates, and they travel on in .npz files and in
JSON. Such a name is most often in Windows-1252, and reading it so keeps different names apart.
"""

import re
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")


def valid_text(text: str | bytes) -> str:
    if isinstance(text, bytes):
        text = text.decode(errors="surrogateescape")
    return _SURROGATE.sub(_character, text)


def with_valid_text(value: Any) -> Any:
    """Return parsed JSON with valid text in its keys and its values."""
    if isinstance(value, dict):
        return {with_valid_text(key): with_valid_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_valid_text(item) for item in value]
    return valid_text(value) if isinstance(value, str) else value


def _character(surrogate: re.Match[str]) -> str:
    byte = ord(surrogate[0]) - 0xDC00
    if not 0x80 <= byte <= 0xFF:
        return "\ufffd"
    return bytes([byte]).decode("cp1252", "ignore") or chr(byte)  # Windows-1252 leaves five bytes out

"""Tells a text file's encoding."""

import codecs
from pathlib import Path

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CONTROL = bytes(set(range(32)) - set(b"\t\n\v\f\r\x1a"))


def _declared(head: bytes) -> str | None:
    """By a byte order mark, or by the zero in every other byte that UTF-16 gives digits."""
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def is_text(head: bytes) -> bool:
    head = head.decode(name, "replace").encode() if (name := _declared(head)) else head
    return len(head.translate(None, _CONTROL)) >= len(head) * 0.99 > 0


def detect_encoding(path: Path) -> str:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as stream:
        if declared := _declared(block := stream.read(1 << 16)):
            return declared
        try:
            while block:
                decoder.decode(block)
                block = stream.read(1 << 20)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"

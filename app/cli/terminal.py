"""Results go to standard output and all else to standard error. Names from files and services stay plain text."""

import io
import json
import shlex
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table
from rich.text import Text

for _stream in (sys.stdout, sys.stderr):
    if isinstance(_stream, io.TextIOWrapper):
        _stream.reconfigure(errors="backslashreplace")

_UNWRAPPED = 10_000
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _UNWRAPPED)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def plain(value: object, style: str = "") -> Text:
    """Control characters are spelled out, so that a name cannot steer the terminal."""
    return Text("".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value)), style)


def say(*pieces: object, to: Console = out) -> None:
    """The terminal wraps the line, so that a command or a path in it can be copied."""
    to.print(*(piece if isinstance(piece, Text) else plain(piece) for piece in pieces), soft_wrap=True)


def note(*pieces: object) -> None:
    say(*pieces, to=err)


def warn(detail: str, to: Console = err) -> None:
    say(plain("Warning:", "yellow"), detail, to=to)


def command(*words: object) -> Text:
    return plain(shlex.join(["onnxfit", *map(str, words)]), "cyan")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def print_table(
    rows: Iterable[Iterable[object]], *headings: str, right: Iterable[int] = (), indent: int = 2, ids: int | None = None
) -> None:
    """`ids` is a column that is never folded, so that its cells can be copied."""
    cells = [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in rows]
    if not cells:
        return
    table = Table(box=None, show_header=bool(headings), header_style="dim", padding=(0, 0, 0, 2), pad_edge=bool(indent))
    for index, heading in enumerate(headings or [""] * len(cells[0])):
        table.add_column(heading, justify="right" if index in right else "left", overflow="fold", no_wrap=index == ids)
    for row in cells:
        table.add_row(*row)
    for line in out.render_lines(table, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()  # the padding of one long cell would make every line wrap in a pager
        say(text)


def count(number: int, noun: str, plural: str | None = None) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{seconds:.{1 if seconds < 10 else 0}f} s"

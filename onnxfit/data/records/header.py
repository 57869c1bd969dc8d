"""Tells whether the first row of a table of text names its columns."""

import re
from collections.abc import Collection
from typing import Literal

from onnxfit.data.tables.cells import are_numbers, trimmed
from onnxfit.data.tables.names import COLUMN_TARGETS, folded

TEXT_NAMES = frozenset(
    {
        *("text", "texts", "sentence", "sentences", "content", "body", "document", "review", "comment", "message"),
        *("tweet", "prompt", "completion", "question", "answer", "query", "instruction", "response", "input"),
        *("sentence1", "sentence2", "text1", "text2", "premise", "hypothesis", "anchor", "messages", "tokens"),
        "comment_text",
    }
)
USUAL_NAMES = TEXT_NAMES | {*COLUMN_TARGETS, "sentiment", "score"}
_NAME = re.compile(r"(?=.{0,40}$)(\S+( \S+){0,2}(?<![.!?。\uff01\uff1f]))?")

Verdict = Literal["yes", "probably", "no"]


def are_names(cells: list[str]) -> bool:
    """Tell whether each cell could name a column: a few words that are no sentence and no number."""
    return all(_NAME.fullmatch(trimmed(cell)) for cell in cells) and not are_numbers(cells).any()


def has_known_name(cells: list[str], known: Collection[str]) -> bool:
    return any(folded(cell) in known for cell in cells)


def judge_header(first: list[str], below: list[list[str]], known: Collection[str]) -> Verdict:
    """`known` holds the folded names that a column may have."""
    if len(first) == 1:
        return "yes" if has_known_name(first, known) else "no"
    body = [cells for cells in below if len(cells) == len(first) and cells != first]
    columns = [[cells[position] for cells in body] for position in range(len(first))]
    named = [(cell, column) for cell, column in zip(first, columns, strict=True) if trimmed(cell)]
    if _counts_columns([cell for cell, _ in named]):
        return "yes"
    # A label such as "question" comes again below, which a column's name does not.
    is_new = [folded(cell) not in map(folded, column) for cell, column in named]
    known_names = [new for (cell, _), new in zip(named, is_new, strict=True) if folded(cell) in known]
    if any(known_names) and (are_names(first) or not are_numbers(first).any()):
        return "yes"
    if not all(is_new) or are_numbers(first).any():
        return "no"
    if any(column and are_numbers(column).all() for _, column in named):
        return "yes"
    return "probably" if are_names(first) else "no"


def heads_sentences(first: str, below: list[str]) -> bool:
    """Tell whether a lone column starts with one word, above rows of several."""
    words = sum(len(text.split()) for text in below)
    return re.fullmatch(r"[^\W\d]\w*", trimmed(first)) is not None and words > 3 * len(below) and first not in below


def _counts_columns(cells: list[str]) -> bool:
    """pandas numbers the columns that have no names."""
    return len(cells) > 1 and cells == [str(position) for position in range(len(cells))]

"""What a column's name says about it."""

import re
import unicodedata

SURE_TARGETS = ("target", "targets", "label", "labels", "class")
COLUMN_TARGETS = (*SURE_TARGETS, "y", "outcome", "category")
"""The usual names of a target, the surest first."""
_INDEX = re.compile(r"|unnamed: \d+|__index_level_\d+__|#|id|idx|index|row|rownames?|row[ _]?(id|number)")
_PROBABLY_INDEX = re.compile(r"nr?\.?|no\.?|num(ber)?|key|.*[ _.]id|.*(?-i:[a-z]I[Dd])", re.IGNORECASE)


def folded(text: str) -> str:
    """Return a text without the differences that people do not mean: case, spacing and the form of accents."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def names_an_index(name: str) -> bool:
    return _INDEX.fullmatch(folded(name)) is not None


def may_name_an_index(name: str) -> bool:
    return _PROBABLY_INDEX.fullmatch(name) is not None


def spreadsheet_letters(position: int) -> str:
    rest, last = divmod(position, 26)
    return (spreadsheet_letters(rest - 1) if rest else "") + chr(ord("A") + last)

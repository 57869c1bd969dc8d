"""Finds jobs by words. SQLite knows the cases of only ASCII letters, so both sides are folded here."""

import unicodedata

from sqlalchemy import ColumnElement, or_

from onnxfit.store.records import Job

_SHORTEST_PART_OF_ID = 6
"""A shorter word, such as `10`, would be in many ids by chance."""


def search_text(job: Job) -> str:
    names = (job.name, job.model_filename, job.dataset_filename)
    return _folded("\n".join(filter(None, names)))


def matching(query: str) -> list[ColumnElement[bool]]:
    """Return the conditions that a job has each of the words."""
    return [_has(word) for word in sorted(set(_folded(query).split()))]


def _has(word: str) -> ColumnElement[bool]:
    in_names = Job.search_text.contains(word, autoescape=True)
    if len(word) < _SHORTEST_PART_OF_ID:
        return in_names
    return or_(in_names, Job.id.contains(word, autoescape=True))


def _folded(text: str) -> str:
    """macOS writes an accent apart from its letter, and so may `casefold`. Both are joined again."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())

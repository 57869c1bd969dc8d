"""Counts whole entities, as the CoNLL evaluation does: one is right only with its kind and both of its ends."""

import re
from collections.abc import Sequence

from onnxfit.core.arrays import Array

_MARKED = re.compile(r"([BIESLU])(?:[-_](.+))?")
_OPENING, _CLOSING = "BSU", "ESLU"


def marks_entities(tags: Sequence[str]) -> bool:
    return any(map(_MARKED.fullmatch, tags)) and all(tag == "O" or _MARKED.fullmatch(tag) for tag in tags)


class EntityCounts:
    def __init__(self, tags: Sequence[str]) -> None:
        self._marks = [(found[1], found[2] or "") if (found := _MARKED.fullmatch(tag)) else None for tag in tags]
        self.hits = self.true = self.predicted = 0

    def add(self, true: Array, predicted: Array) -> None:
        """Count one sentence's classes."""
        wanted, found = self._entities(true), self._entities(predicted)
        self.hits += len(wanted & found)
        self.true += len(wanted)
        self.predicted += len(found)

    def _entities(self, classes: Array) -> set[tuple[str, int, int]]:
        """Return each entity's kind, first word and last word. An inner tag that continues nothing opens one."""
        entities: list[tuple[str, int, int]] = []
        open_kind = None
        for position, index in enumerate(classes):
            if (marked := self._marks[index]) is None:
                open_kind = None
                continue
            mark, kind = marked
            start = entities.pop()[1] if kind == open_kind and mark not in _OPENING else position
            entities.append((kind, start, position))
            open_kind = None if mark in _CLOSING else kind
        return set(entities)

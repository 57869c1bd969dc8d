"""Small datasets from WordNet (Princeton University) and the VADER lexicon (Hutto and Gilbert)."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from benchmarks.text import LEXICON
from benchmarks.wordnet import glosses, shuffled, synsets

Row = dict[str, Any]

_ENTITY_OF_TOPIC = {1: "MISC", 14: "ORG", 15: "LOC", 17: "LOC", 18: "PER"}
"""Adjectives such as "German", groups, locations, natural objects, and people."""
_WORD = re.compile(r"\w+|\S")


@dataclass(frozen=True)
class Task:
    training: list[Row]
    test: list[Row]

    @classmethod
    def split(cls, rows: list[Row], training: int, test: int) -> "Task":
        return cls(rows[:training], rows[training : training + test])

    def first(self, rows: int | None) -> "Task":
        return Task(self.training[:rows], self.test[:rows])


def topics() -> Task:
    """A noun's gloss, and one of 14 topics."""
    return Task.split([{"text": gloss, "label": topic} for gloss, topic in glosses()], 1600, 1000)


def sentiment() -> Task:
    """The definition of a noun that VADER rates, and the sign of that rating."""
    entries = (line.split("\t") for line in LEXICON.read_text("utf-8").splitlines())
    labels = {
        word: "POSITIVE" if float(mean) > 0 else "NEGATIVE" for word, mean, *_ in entries if abs(float(mean)) >= 1.5
    }
    # One definition a word, so that no test word is also trained.
    definitions = {noun.words[0]: noun.definition for noun in reversed(synsets("noun")) if noun.words[0] in labels}
    return Task.split(shuffled([{"text": text, "label": labels[word]} for word, text in definitions.items()]), 384, 400)


def entities() -> Task:
    """Definitions whose names are tagged by looking them up in WordNet itself."""
    names = _entity_of_names()
    sentences = dict.fromkeys(tuple(_WORD.findall(noun.definition)) for noun in synsets("noun"))
    tagged = ({"tokens": words, "ner_tags": _tags(words, names)} for words in sentences)
    return Task.split(shuffled([row for row in tagged if set(row["ner_tags"]) - {"O"}]), 192, 300)


def pairs() -> Task:
    """A noun, and its definition."""
    return Task.split([{"anchor": word, "positive": text} for word, text in _dictionary()], 960, 500)


def entries() -> Task:
    """The lines of a dictionary."""
    return Task.split([{"text": f"{word}: {text}"} for word, text in _dictionary()], 256, 128)


def _dictionary() -> list[tuple[str, str]]:
    return shuffled(list({noun.words[0]: noun.definition for noun in reversed(synsets("noun"))}.items()))


def _entity_of_names() -> dict[tuple[str, ...], str]:
    """Leave out a name with several meanings, such as "Washington". As in CoNLL, an adjective is always MISC."""
    meanings = defaultdict(set)
    for synset in (*synsets("noun"), *synsets("adj")):
        for word in synset.words:
            if word[0].isupper() and synset.topic in _ENTITY_OF_TOPIC:
                meanings[tuple(_WORD.findall(word))].add(_ENTITY_OF_TOPIC[synset.topic])
    return {name: "MISC" if "MISC" in kinds else min(kinds) for name, kinds in meanings.items() if _is_clear(kinds)}


def _is_clear(kinds: set[str]) -> bool:
    return len(kinds) == 1 or "MISC" in kinds


def _tags(words: tuple[str, ...], names: dict[tuple[str, ...], str]) -> list[str]:
    """Tag the longest name at each capital. A sentence with an unknown name gets no tags."""
    tags: list[str] = []
    while rest := words[len(tags) :]:
        if not rest[0][0].isupper():
            tags.append("O")
        elif name := next((rest[:length] for length in range(len(rest), 0, -1) if rest[:length] in names), None):
            tags += [f"B-{names[name]}"] + [f"I-{names[name]}"] * (len(name) - 1)
        else:
            return []
    return tags

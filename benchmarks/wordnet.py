"""Reads WordNet (Princeton University), from Debian's `wordnet-base`."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

FOLDER = Path(os.environ.get("WORDNET", "/usr/share/wordnet"))
TOPICS = [4, 5, 6, 7, 8, 9, 10, 13, 14, 15, 18, 20, 26, 27]
"""The lexicographer files that serve as classes."""

T = TypeVar("T")


@dataclass(frozen=True)
class Synset:
    words: list[str]
    topic: int
    """The number of its lexicographer file."""
    gloss: str
    """The definition, and perhaps examples in quotes."""

    @property
    def definition(self) -> str:
        return self.gloss.partition('; "')[0]


@cache
def synsets(part_of_speech: str) -> list[Synset]:
    if not FOLDER.exists():
        sys.exit("Run `apt-get install wordnet-base`, or set WORDNET to a folder with data.noun.")
    lines = (FOLDER / f"data.{part_of_speech}").read_text().splitlines()
    return [_synset(line) for line in lines if not line.startswith(" ")]


def glosses() -> list[tuple[str, int]]:
    """The nouns' glosses with the index of their topic, shuffled."""
    return shuffled([(noun.gloss, TOPICS.index(noun.topic)) for noun in synsets("noun") if noun.topic in TOPICS])


def shuffled(rows: list[T]) -> list[T]:
    return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]


def _synset(line: str) -> Synset:
    head, _, gloss = line.partition("|")
    _, topic, _, word_count, *rest = head.split()
    # Each word is followed by a number, and an adjective may end in its position, as in "galore(ip)".
    words = [word.partition("(")[0].replace("_", " ") for word in rest[: 2 * int(word_count, 16) : 2]]
    return Synset(words, int(topic), gloss.strip())

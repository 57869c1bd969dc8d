"""What the nodes at the front of a model do with an input's values. A column is a position in the flattened row."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Categories:
    """The values that the model's encoders tell apart in one column."""

    known: tuple[str | int, ...]
    are_all: bool
    """The model fails on any other value. Otherwise it treats all others alike."""


@dataclass(frozen=True)
class Intake:
    imputed: frozenset[int] = frozenset()
    """The columns in which the model fills NaN in."""
    categories: dict[int, Categories] = field(default_factory=dict)
    holds_ids: bool = False
    """The values are looked up in a table, as token ids are."""

"""Markdown, ready for the docs."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

_COMPARISONS = {"at least": operator.ge, "over": operator.gt, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Goal:
    title: str
    value: float
    bound: float
    relation: Literal["at least", "over", "at most", "under"] = "at least"

    @property
    def met(self) -> bool:
        return bool(_COMPARISONS[self.relation](self.value, self.bound))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def target_table(targets: Iterable[Goal]) -> str:
    rows = ([t.title, f"{t.value:.3g}", f"{t.relation} {t.bound:g}", "met" if t.met else "MISSED"] for t in targets)
    return table(["Goal", "Measured", "Wanted", "Verdict"], rows)

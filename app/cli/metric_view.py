"""A job's figures, for people. What they mean comes from its `metric_definitions`."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.text import Text

from app.cli.terminal import plain, print_table, say
from onnxfit.client import Job, MetricDefinition

Figures = Mapping[str, float | None]

_VALIDATION = "val_"
_ABOUT_A_CLASS = ("index", "name", "support")
_MOST_CLASSES = 30


class Metrics:
    """A key is a metric's name, or that with `val_` in front.

    An older service defines no metrics. Its figures are shown as plain numbers under their names.
    """

    def __init__(self, job: Job) -> None:
        self._definitions = {definition.name: definition for definition in job.metric_definitions}

    def label(self, key: str, validation_prefix: str = "validation ") -> str:
        definition = self._definition(key)
        name = key.removeprefix(_VALIDATION)
        label = _within_a_sentence(definition.label) if definition else name.replace("_", " ")
        return label if name == key else validation_prefix + label

    def format(self, key: str, value: float | None) -> str:
        if value is None:
            return "-"
        definition = self._definition(key)
        is_share = definition is not None and definition.format == "percent"
        return f"{value:.1%}" if is_share else f"{value:.4g}"

    def headline(self, figures: Figures) -> str | None:
        """Return the key that tells most: the first metric besides the loss, else the loss."""
        keys = [key for key in self._ordered(figures) if figures[key] is not None]
        validated = [key for key in keys if key.startswith(_VALIDATION)]
        candidates = validated or keys
        others = [key for key in candidates if key.removeprefix(_VALIDATION) != "loss"]
        return next(iter(others or candidates), None)

    def show_figures(self, title: str, figures: Figures) -> None:
        rows = ([self.label(key), plain(self.format(key, figures[key]), "bold")] for key in self._ordered(figures))
        say()
        print_table(rows, title, "", right=[1])

    def show_comparison(self, title: str, before: Figures, after: Figures, heading: str) -> None:
        def row(key: str) -> list[object]:
            old = before.get(key)
            return [self.label(key), self.format(key, old), self._judged(key, old, after[key])]

        say()
        print_table(map(row, self._ordered(after)), title, "Before", heading, right=[1, 2])

    def show_classes(self, outputs: Mapping[str, Mapping[str, Any]]) -> None:
        """Show a table for each output that has figures by class."""
        tables = {output: figures["classes"] for output, figures in outputs.items() if figures.get("classes")}
        for output, classes in tables.items():
            self._show_class_table(f"Class of {output}" if len(tables) > 1 else "Class", classes)

    def _show_class_table(self, title: str, classes: Sequence[Mapping[str, Any]]) -> None:
        keys = [key for key in classes[0] if key not in _ABOUT_A_CLASS]
        # A definition's label is that of the mean over the classes, so a column goes by the metric's name.
        headings = [title, *(key.replace("_", " ").capitalize() for key in keys), "Support"]
        rows = (
            [entry["name"], *(self.format(key, entry.get(key)) for key in keys), f"{entry['support']:,}"]
            for entry in classes[:_MOST_CLASSES]
        )
        say()
        print_table(rows, *headings, right=range(1, len(headings)))
        if len(classes) > _MOST_CLASSES:
            say(plain(f"  report.json has all {len(classes):,} classes.", "dim"))

    def _definition(self, key: str) -> MetricDefinition | None:
        """A class's figure goes by the definition of its mean, whose name may start with `mean_`."""
        name = key.removeprefix(_VALIDATION)
        return self._definitions.get(name) or self._definitions.get(f"mean_{name}")

    def _ordered(self, keys: Iterable[str]) -> list[str]:
        places = {name: place for place, name in enumerate(self._definitions)}
        return sorted(keys, key=lambda key: places.get(key.removeprefix(_VALIDATION), len(places)))

    def _judged(self, key: str, old: float | None, new: float | None) -> Text:
        definition = self._definition(key)
        text = self.format(key, new)
        if definition is None or old is None or new is None or math.isclose(old, new):
            return plain(text, "bold")
        direction = "higher" if new > old else "lower"
        return plain(text, "bold green" if direction == definition.better else "bold red")


def _within_a_sentence(label: str) -> str:
    """Put an ordinary first word in lower case. An abbreviation keeps its capitals."""
    return re.sub(r"^[A-Z][a-z]+\b", lambda word: word[0].lower(), label)

"""Figures that describe themselves, so that the API, the command line and the page can show any of them."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    better: Literal["higher", "lower"]
    format: Literal["number", "percent"] = "number"
    """A `percent` is stored as a share from 0 to 1."""

    def show(self, value: float) -> str:
        return f"{value:.1%}" if self.format == "percent" else f"{value:.4g}"


LOSS = Metric("loss", "Loss", "lower")


def leading_metric(metrics: Iterable[Metric], measured: Container[str]) -> Metric | None:
    """Return the one that a model is judged by, beside its loss."""
    return next((metric for metric in metrics if metric != LOSS and metric.name in measured), None)


@dataclass(frozen=True)
class Evaluation:
    rows: int
    loss: float
    outputs: dict[str, dict[str, Any]]
    """By output: its metrics, and details such as a confusion matrix."""

    def headline(self, metrics: Iterable[Metric], prefix: str = "") -> dict[str, float]:
        """Return the whole loss, and each other metric of the first output that has it."""
        found = {}
        for metric in metrics:
            values = [figures[metric.name] for figures in self.outputs.values() if metric.name in figures]
            if metric == LOSS:
                found[prefix + metric.name] = self.loss
            elif values:
                found[prefix + metric.name] = values[0]
        return found

"""The pictures of a job on images: its first batch, and a gallery of its worst predictions.

They only help a person to look. So a failure to draw is logged, and costs the job nothing else.
"""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.sheets import BATCH, GALLERY
from onnxfit.data.examples import Examples
from onnxfit.jobs.plan import Plan
from onnxfit.jobs.run import Run
from onnxfit.model.network import Network
from onnxfit.objectives.illustrator import Illustrator
from onnxfit.objectives.objective import Split
from onnxfit.pictures.annotation import Annotation, Picture, most_pictures
from onnxfit.pictures.sheet import write_sheet
from onnxfit.training.batches import epoch_order, step_rng
from onnxfit.training.evaluation import measured_examples
from onnxfit.training.setup import Setup

_MOST_ROWS = 24
_LARGEST_BATCH_BYTES = 256 << 20
"""Of a larger batch only the shown rows are made, with random changes of their own."""


def write_batch(plan: Plan, spec: JobSpec, network: Network, folder: Path) -> dict[str, Path]:
    """Draw the start of the job's first batch, if its rows are images."""
    with _failure_logged("batch", logging.getLogger(__name__).warning):
        if illustrator := plan.objective.illustrator():
            return _draw_batch(plan, plan.objective.examples(spec, network), illustrator, folder)
    return {}


def _draw_batch(plan: Plan, split: Split, illustrator: Illustrator, folder: Path) -> dict[str, Path]:
    config = plan.config
    if config.task == "train":
        examples = split.training
        indices = epoch_order(config, examples, epoch=1)[: config.batch_size]
        row_bytes = sum(column.nbytes for column in examples.first(1).values())
        made = indices if len(indices) * row_bytes <= _LARGEST_BATCH_BYTES else indices[:_MOST_ROWS]
        batch = plan.objective.training_batch(examples, made, step_rng(config, step=0))
    else:
        examples = (config.task == "evaluate" and split.validation) or split.training
        indices = np.arange(min(len(examples), _MOST_ROWS))
        batch = examples.batch(indices)

    shown = indices[: most_pictures(illustrator.truth(batch, 0))]
    batch = {name: column[: len(shown)] for name, column in batch.items()}
    annotations = [illustrator.truth(batch, row) for row in range(len(shown))]
    if config.task == "train":
        rows = f"{len(shown)} of the first step's {len(indices):,}" if len(shown) < len(indices) else "The first step's"
    else:
        rows = f"The first {len(shown)} of {len(examples):,}"
    values = batch[illustrator.image.column]
    about = f"{rows} rows. The model gets them as values from {np.nanmin(values):.3g} to {np.nanmax(values):.3g}."
    return write_sheet(folder / BATCH, _pictures(examples, shown, illustrator.image.pixels(batch), annotations), about)


class Gallery:
    """Watches a pass over some rows, and keeps what it needs of a few. So the model runs no extra pass."""

    def __init__(self, run: Run, examples: Examples, noun: str) -> None:
        """`examples` are those rows in their order, with their images. `noun` says which rows they are."""
        self._run = run
        self._examples = examples
        self._noun = noun
        self._order = "the worst first"
        self._seen = 0
        self._room = _MOST_ROWS
        self._kept: list[tuple[float, int, Annotation]] = []
        """The error and the position of each, the worst first."""
        self._illustrator: Illustrator | None = None
        with _failure_logged("gallery", run.listener.log):
            self._illustrator = run.plan.objective.illustrator()

    @classmethod
    def of_result(cls, run: Run, setup: Setup) -> "Gallery":
        """Return the gallery of a job that changes a model."""
        return cls(run, measured_examples(setup), "validation rows" if setup.validation else "training rows")

    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        """Take the next rows of a measurement."""
        if illustrator := self._illustrator:
            with _failure_logged("gallery", self._give_up):
                self._keep(illustrator.errors(observed, batch, rows), partial(illustrator.comparison, observed, batch))
        self._seen += rows

    def add_unlabelled(self, annotate: Callable[[int], Annotation], rows: int) -> None:
        """Take the next rows of a prediction. None is worse than another, so the first ones stay."""
        self._order = "from the first one on"
        if self._illustrator:
            with _failure_logged("gallery", self._give_up):
                self._keep(np.zeros(rows), annotate)
        self._seen += rows

    def write(self) -> dict[str, Path]:
        if not (self._illustrator and self._kept):
            return {}
        with _failure_logged("gallery", self._give_up):
            image = self._illustrator.image
            indices = np.array([position for _, position, _ in self._kept])
            pixels = image.pixels(self._examples.batch(indices, [image.column]))
            pictures = _pictures(self._examples, indices, pixels, [annotation for *_, annotation in self._kept])
            about = f"{len(indices)} of {self._seen:,} {self._noun}, {self._order}."
            return write_sheet(self._run.folder / GALLERY, pictures, about)
        return {}

    def _keep(self, errors: Array, annotate: Callable[[int], Annotation]) -> None:
        for row in np.argsort(-errors, kind="stable").tolist():  # NaN comes last
            if math.isnan(errors[row]) or (len(self._kept) == self._room and errors[row] <= self._kept[-1][0]):
                return
            annotation = annotate(row)
            self._room = most_pictures(annotation)
            entries = [*self._kept, (float(errors[row]), self._seen + row, annotation)]
            self._kept = sorted(entries, key=lambda entry: -entry[0])[: self._room]

    def _give_up(self, message: str) -> None:
        self._illustrator = None
        self._run.listener.log(message)


def _pictures(examples: Examples, indices: Array, pixels: Array, annotations: list[Annotation]) -> list[Picture]:
    rows = examples.rows[indices].tolist()
    names = [examples.names[row] if examples.names else None for row in rows]
    return list(map(Picture, rows, names, pixels, annotations))


@contextmanager
def _failure_logged(what: str, log: Callable[[str], None]) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        logging.getLogger(__name__).exception("Drawing the %s failed.", what)
        log(f"The {what} could not be drawn ({type(error).__name__}). Nothing else is affected.")

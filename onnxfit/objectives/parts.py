"""Where a set of examples comes from, as it was decided."""

from typing import Literal

import numpy as np

from onnxfit.config.spec import JobSpec
from onnxfit.core.decided import Decided
from onnxfit.data.dataset import Dataset, Reading
from onnxfit.data.examples import Column, Examples
from onnxfit.data.formats import reread_dataset
from onnxfit.data.matching import Feed, InputBinding


class Part(Decided):
    """An upload, or the rows that it sets aside, with the way from its arrays to the model's inputs."""

    upload: Literal["dataset", "validation"]
    reading: Reading
    held_out: bool
    inputs: dict[str, InputBinding]

    @classmethod
    def of(
        cls, upload: Literal["dataset", "validation"], file: Dataset, feeds: dict[str, Feed], held_out: bool = False
    ) -> "Part":
        inputs = {name: feed.binding for name, feed in feeds.items()}
        return cls(upload=upload, reading=file.reading, held_out=held_out, inputs=inputs)

    def read(self, spec: JobSpec) -> Dataset:
        file = spec.validation if self.upload == "validation" else spec.dataset
        assert file is not None
        dataset = reread_dataset(file, self.reading)
        return dataset.held_out if self.held_out and dataset.held_out else dataset

    def examples(self, dataset: Dataset, targets: dict[str, Column] | None = None) -> Examples:
        columns = {name: binding.column(dataset) for name, binding in self.inputs.items()}
        rows = len(next(iter(columns.values())).array)
        return Examples(columns | (targets or {}), np.arange(rows), names=dataset.row_names)

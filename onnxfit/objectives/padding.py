"""The last batch of a measurement, where the loss is one number for a whole batch and would count its padding."""

from collections.abc import Iterator

from onnxfit.compiler.forward import Batching
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Notice, Refusal, Remedy
from onnxfit.data.examples import Examples
from onnxfit.objectives.objective import Objective


def measured_rows(objective: Objective, examples: Examples, batching: Batching) -> Examples:
    """Return the rows that can be measured. A model with a batch size of its own takes no smaller batch."""
    if objective.takes_padding() or not batching.own_rows or len(examples) < batching.own_rows:
        return examples
    return Examples(examples.columns, examples.rows[: len(examples) - len(examples) % batching.own_rows])


def measured_batches(
    objective: Objective, examples: Examples, size: int, batching: Batching
) -> Iterator[tuple[Arrays, int]]:
    """Yield each batch with its number of real rows. The last is smaller if it must not be filled up."""
    examples = measured_rows(objective, examples, batching)
    is_cut = not objective.takes_padding() and len(examples) >= (batching.own_rows or 1)
    for batch, rows in examples.filled_batches(size):
        yield {name: column[:rows] for name, column in batch.items()} if is_cut else batch, rows


def check_whole_batches(objective: Objective, examples: Examples, batching: Batching, is_split: bool) -> list[Notice]:
    """Say which rows are left out. `is_split` tells that they were held out from the training rows."""
    size = batching.own_rows
    if objective.takes_padding() or not size or len(examples) % size == 0:
        return []
    cause = f"The model gives one loss for a batch of exactly {size} rows"
    if len(examples) < size:
        remedies = [Remedy("Do not validate", {"validation_split": 0, "early_stopping": None})] if is_split else []
        detail = f"{cause}, but there are only {len(examples)} to measure."
        raise Refusal("too_few_rows", detail, remedies=remedies, setting="validation_split" if is_split else None)
    detail = f"{cause}, so the last {len(examples) % size} of {len(examples):,} rows are not measured."
    return [Notice("rows_left_out", detail)]

"""What all text objectives share: their sources, their tokens as the model's inputs, and their buckets."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal

import numpy as np

from onnxfit.compiler.forward import Tensors
from onnxfit.compiler.tensor import Tensor
from onnxfit.config.spec import JobSpec
from onnxfit.core.arrays import Array
from onnxfit.core.decided import Decided
from onnxfit.data.dataset import Reading
from onnxfit.data.examples import Column
from onnxfit.data.sequences import Buckets, Ragged, Sequences
from onnxfit.data.text.encoded import Encoded, encode_dataset
from onnxfit.data.text.encoders import AnyEncoder
from onnxfit.data.text.tokenizer import Tokenizer
from onnxfit.model.hub import tokenizer_json
from onnxfit.model.network import Network
from onnxfit.objectives.objective import ROW_MASK, Loss, Objective, Split
from onnxfit.objectives.text.ports import TokenPorts

TOKEN_TARGETS = "onnxfit/token_targets"
"""The column with a target for each position."""


class Source(Decided):
    upload: Literal["dataset", "validation"]
    reading: Reading
    class_indices: list[int] = []
    """The class of each of the file's labels, in the order in which they first stand there."""


class TextObjective(Objective):
    output: str
    ports: TokenPorts
    encoder: AnyEncoder
    max_length: int
    only_length: int | None
    """The length that every row is padded to, if the model needs that."""
    buckets: Buckets
    training: Source
    validation: Source | None
    validation_split: float
    split_seed: int

    def examples(self, spec: JobSpec, network: Network) -> Split:
        return self.split(spec, tokenizer_of(network))

    def split(self, spec: JobSpec, tokenizer: Tokenizer) -> Split:
        encoded = self.encoded(self.training, spec, tokenizer)
        examples = self._sequences(encoded, self.training)
        if self.validation:
            return Split(examples, self._sequences(self.encoded(self.validation, spec, tokenizer), self.validation))
        if not self.validation_split:
            return Split(examples)
        return Split(*examples.split(self.validation_split, self.split_seed, self.strata(encoded)))

    def encoded(self, source: Source, spec: JobSpec, tokenizer: Tokenizer) -> Encoded:
        file = spec.validation if source.upload == "validation" else spec.dataset
        assert file is not None
        return encode_dataset(file, source.reading, self.encoder, tokenizer, self.max_length)

    @abstractmethod
    def target_columns(self, encoded: Encoded, source: Source, width: int) -> dict[str, Column]: ...

    def columns_of_a_text(self, tokens: Ragged, types: Ragged, width: int) -> dict[str, Column]:
        return self.ports.columns(tokens, types, width)

    def strata(self, encoded: Encoded) -> Array | None:
        """Return one class for each row, if the job has that."""
        return None

    def has_own_rows(self) -> bool:
        """Tell whether a row's loss is free of the others, so that a batch can be split into passes."""
        return True

    def model_output(self, forward: Callable[[Tensors], Tensors], batch: Tensors, text: int = 0) -> Tensor:
        return forward({name: batch[column_name(name, text)] for name in self.ports.dtypes})[self.output]

    def _sequences(self, encoded: Encoded, source: Source) -> Sequences:
        """The last bucket is as long as the longest text. A column of shorter ones is cut to a bucket of its own."""
        buckets = self.buckets
        columns: dict[str, Column] = {}
        for index, tokens in enumerate(encoded.texts):
            width = buckets.lengths[buckets.index_of(tokens.lengths.max())]
            inputs = self.columns_of_a_text(tokens, encoded.types, width)
            columns |= {column_name(name, index): column for name, column in inputs.items()}
        targets = self.target_columns(encoded, source, columns[self.ports.ids].row_shape[0])
        padded = {*columns, *targets.keys() & {TOKEN_TARGETS}}
        return Sequences(columns | targets, np.arange(encoded.facts.rows), encoded.lengths, padded, buckets)


def tokenizer_of(network: Network) -> Tokenizer:
    definition = tokenizer_json(network.model)
    assert definition is not None
    return Tokenizer(definition)


def column_name(name: str, text: int) -> str:
    """Return the column of one of the model's inputs, for a row's first text or a later one."""
    return f"onnxfit/text{text}/{name}" if text else name


def summed(values: Tensor, weights: Tensor, batch: Tensors, observed: Tensors) -> Loss:
    """Return the loss of rows that each have a sum of values and a weight."""
    if ROW_MASK in batch:
        values, weights = values * batch[ROW_MASK], weights * batch[ROW_MASK]
    return Loss(values.sum().reshape([]), weights.sum().reshape([]), observed)


def token_targets(encoded: Encoded, targets: Array, width: int, ignored: int) -> Column:
    """`targets` has a value for each of the encoded `positions`."""
    positions = encoded.positions

    def make(rows: Array) -> Array:
        result = np.full((len(rows), width), ignored)
        for line, row in zip(result, rows, strict=True):
            line[positions.row(row)] = targets[positions.offsets[row] : positions.offsets[row + 1]]
        return result

    return Column(TOKEN_TARGETS, np.arange(encoded.facts.rows), np.dtype(np.int64), (width,), make)

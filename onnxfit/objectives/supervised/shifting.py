"""Finds token labels that are a copy of the input, and shifts them where the model predicts the next token.

The Hugging Face convention leaves that shift to the model's own loss, which an export does not have.
Trained as they are, such labels teach the model to repeat its input, with a splendid accuracy.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from onnxfit.compiler.independence import rounding_of
from onnxfit.core.arrays import Array, Arrays
from onnxfit.core.errors import Notice, Refusal
from onnxfit.data.dataset import Dataset
from onnxfit.data.examples import Column, Examples, chunks
from onnxfit.data.matching import Feed
from onnxfit.data.names import find_array, split_of
from onnxfit.model.inference import open_model
from onnxfit.model.network import Network
from onnxfit.model.quantisation import is_quantised
from onnxfit.objectives.probing import Probe
from onnxfit.objectives.supervised.targets import Labels, Shift
from onnxfit.objectives.supervised.terms import Term
from onnxfit.runtime.sessions import CPU

_LEAST_TOLERANCE = 1e-4


@dataclass
class Causality:
    """Tells whether a later token of an input leaves the earlier positions of an output as they were."""

    network: Network
    dataset: Dataset
    examples: Examples
    probe: Probe
    probe_again: Callable[[Examples], Probe]
    _known: dict[tuple[str, str], bool] = field(default_factory=dict)

    def holds(self, name: str, term: Term) -> bool:
        if (name, term.value) not in self._known:
            self._known[name, term.value] = self._probe(name, term)
        return self._known[name, term.value]

    def _probe(self, name: str, term: Term) -> bool:
        column = self.examples.columns[name]
        mask = _mask_beside(self.dataset, column.source)
        padding = self.dataset.arrays[mask] if mask else None
        tokens = _Altered(column.source, column.array, column.dtype, column.row_shape, column.prepare, padding)
        altered = replace(self.examples, columns=self.examples.columns | {name: tokens})
        before = _by_position(self.probe.results[term.value], term)
        rows = len(before)
        earlier, later = tokens.halves(self.examples.rows[np.arange(rows) % len(self.examples)])
        if not later.any():
            return False
        tolerance = max(rounding_of(self.network.inference_model), _LEAST_TOLERANCE)

        def stays(one: Array, other: Array) -> bool:
            change = np.nan_to_num(one - other, posinf=0, neginf=0).std(axis=-1)  # Adding to all logits is no change.
            return bool(change[earlier].mean() < tolerance * change[later].mean())

        if stays(before, _by_position(self.probe_again(altered).results[term.value], term)):
            return True
        # Dynamic quantisation takes a scale from all tokens of a batch. Within one batch, both versions share it.
        if is_quantised(self.network.inference_model):
            with suppress(Refusal):  # The model may have a fixed batch size.
                both = self._in_one_batch(self.examples.first(rows), altered.first(rows), term)
                return stays(both[:rows], both[rows:])
        return False

    def _in_one_batch(self, one: Arrays, other: Arrays, term: Term) -> Array:
        batch = {name: np.concatenate([one[name], other[name]]) for name in one}
        layout = self.probe.batching.layout
        output = open_model(self.network.inference_model, [term.value], CPU)(layout.feeds(batch))[term.value]
        return _by_position(layout.rows_first(term.value, output, len(next(iter(batch.values())))), term)


@dataclass(frozen=True)
class _Altered(Column):
    """Token ids whose later half is replaced in each row."""

    mask: Array | None = None

    def take(self, rows: Array) -> Array:
        ids = super().take(rows).reshape(len(rows), -1)
        low, high = ids.min(axis=1, keepdims=True), ids.max(axis=1, keepdims=True)
        _, later = self.halves(rows)
        return np.where(later, np.where(ids == high, low, high), ids).reshape(len(rows), *self.row_shape)

    def halves(self, rows: Array) -> tuple[Array, Array]:
        """Return where the earlier and the later tokens are. Padding is neither, as no model attends to it."""
        ids = super().take(rows).reshape(len(rows), -1)
        is_real = np.ones(ids.shape, bool) if self.mask is None else self.mask[rows].reshape(ids.shape) != 0
        is_real[:, 1:] &= ids[:, 1:] != ids[:, :-1]  # Without a mask, padding shows as a run of one id.
        counts = is_real.sum(axis=1, keepdims=True)
        is_real &= counts > 1
        is_earlier = is_real.cumsum(axis=1) <= counts // 2
        return is_real & is_earlier, is_real & ~is_earlier


def choose_shift(
    term: Term, labels: Labels, dataset: Dataset, feeds: dict[str, Feed], causality: Causality
) -> tuple[Shift | None, list[Notice]]:
    if not term.has_indices or sum(size > 1 for size in term.index_shape) != 1:
        return None, []
    target = labels.read(dataset)
    sources = {name: feed.column.source for name, feed in feeds.items() if "mask" not in name.lower()}
    copied = [name for name, source in sources.items() if _is_copy(target, dataset, source, term)]
    if not copied:
        return None, []
    if causal := next((name for name in copied if causality.holds(name, term)), None):
        mask = _mask_beside(dataset, sources[causal])
        padding = f", nor do those where {mask!r} is 0" if mask else ""
        detail = (
            f"The labels in {labels.source!r} equal {sources[causal]!r}, and the model is causal. So they are shifted "
            f"by one, and each position is compared with the next token. The last does not count{padding}."
        )
        return Shift(ignored=term.settings.ignore_index, mask=mask), [Notice("labels_shifted", detail)]
    detail = (
        f"The labels in {labels.source!r} equal {sources[copied[0]]!r}, so the model only has to repeat its input, and "
        "its accuracy means little. They are not shifted, since no probe shows that the model is causal. A masked "
        "language model needs mask tokens in its input where the labels are; any other needs the next tokens as labels."
    )
    return None, [Notice("labels_equal_inputs", detail)]


def _is_copy(target: Array, dataset: Dataset, source: str, term: Term) -> bool:
    """Tell whether the labels that count are all the input's own values."""
    ids = dataset.arrays[source]
    if ids.size != target.size or source in dataset.categories:
        return False
    mask = _mask_beside(dataset, source)
    has_labels = False
    for start, chunk in chunks(target):
        rows = slice(start, start + len(chunk))
        counted = chunk != np.int64(term.settings.ignore_index)
        if mask:
            counted &= dataset.arrays[mask][rows].reshape(chunk.shape) != 0
        if (counted & (chunk != ids[rows].reshape(chunk.shape))).any():
            return False
        has_labels |= bool(counted.any())
    return has_labels


def _mask_beside(dataset: Dataset, source: str) -> str | None:
    """Return the attention mask of an array of ids. Masks of other names may be 1 for padding, as PyTorch's are."""
    is_decoders = split_of(source)[1].lower().startswith("decoder")
    names = ["decoder_attention_mask"] if is_decoders else ["attention_mask", "attention_masks", "input_mask"]
    found = find_array(dataset.arrays, names)
    return found if found and dataset.arrays[found].size == dataset.arrays[source].size else None


def _by_position(output: Array, term: Term) -> Array:
    """Return an output as rows, positions and classes."""
    scores = np.moveaxis(output.reshape(-1, *term.shape), term.class_axis, -1)
    return scores.reshape(-1, math.prod(term.index_shape), term.classes).astype(np.float32)

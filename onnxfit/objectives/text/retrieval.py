"""The figures of embeddings: how often a text finds its match, and how well cosines follow people's scores."""

import numpy as np

from onnxfit.core.arrays import Array, Arrays
from onnxfit.objectives.metrics import LOSS, Evaluation, Metric

SCALE = 20
"""From a cosine to a logit."""
POOL = 5000
"""A text looks for its match among the candidates of at most this many rows."""
RECALLS = {k: Metric(f"recall_at_{k}", f"Recall@{k}", "higher", "percent") for k in (1, 5, 10)}
SPEARMAN = Metric("spearman", "Spearman", "higher")
SCORES = "onnxfit/scores"
COSINES = "cosines"
_QUERIES_AT_ONCE = 512


def embedding_name(text: int) -> str:
    return f"embedding{text}"


class RetrievalMeter:
    def __init__(self, output: str, columns: list[tuple[str, str]], batch_size: int) -> None:
        """`columns` has the ids and the mask of each of a row's texts."""
        self._output = output
        self._columns = columns
        self._batch_size = batch_size
        self._embeddings: list[Array] = []
        self._keys: list[list[int]] = []
        self._losses: list[Array] = []
        self._ranks: list[Array] = []

    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        texts = range(len(self._columns))
        for row in range(rows):
            self._embeddings.append(np.stack([observed[embedding_name(text)][row] for text in texts]))
            self._keys.append([hash(batch[ids][row][batch[mask][row] > 0].tobytes()) for ids, mask in self._columns])
            if len(self._keys) == POOL:
                self._close_pool()

    def result(self) -> Evaluation:
        self._close_pool()
        ranks = np.concatenate(self._ranks)
        loss = float(np.concatenate(self._losses).mean())
        figures = {metric.name: float((ranks < k).mean()) for k, metric in RECALLS.items()}
        return Evaluation(len(ranks), loss, {self._output: {LOSS.name: loss} | figures})

    def _close_pool(self) -> None:
        if not self._keys:
            return
        embeddings = np.stack(self._embeddings, axis=1)
        self._ranks.append(_ranks(embeddings, np.array(self._keys).T))
        for start in range(0, len(self._keys), self._batch_size):
            self._losses.append(_losses(embeddings[:, start : start + self._batch_size]))
        self._embeddings, self._keys = [], []


def _losses(embeddings: Array) -> Array:
    logits = SCALE * embeddings[0].astype(np.float64) @ np.concatenate(embeddings[1:]).T
    return np.asarray(np.log(np.exp(logits).sum(axis=1)) - logits.diagonal())


def _ranks(embeddings: Array, keys: Array) -> Array:
    """Count the other texts that are as close as a row's own match. A text that several rows share counts once."""
    _, firsts, positions = np.unique(np.concatenate(keys[1:]), return_index=True, return_inverse=True)
    candidates = np.concatenate(embeddings[1:])[firsts]
    ranks = []
    for start in range(0, embeddings.shape[1], _QUERIES_AT_ONCE):
        cosines = embeddings[0, start : start + _QUERIES_AT_ONCE] @ candidates.T
        own = np.take_along_axis(cosines, positions[start : start + len(cosines), None], axis=1)
        ranks.append((~(cosines < own)).sum(axis=1) - 1)
    return np.concatenate(ranks)


class SimilarityMeter:
    def __init__(self, output: str) -> None:
        self._output = output
        self._cosines: list[Array] = []
        self._scores: list[Array] = []

    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        self._cosines.append(observed[COSINES][:rows])
        self._scores.append(batch[SCORES][:rows])

    def result(self) -> Evaluation:
        cosines, scores = (np.concatenate(parts).astype(np.float64) for parts in (self._cosines, self._scores))
        figures = {LOSS.name: float(np.mean((cosines - scores) ** 2))}
        if np.ptp(scores) > 0:
            has_order = np.ptp(cosines) > 0
            figures[SPEARMAN.name] = float(np.corrcoef(_ranked(cosines), _ranked(scores))[0, 1]) if has_order else 0
        return Evaluation(len(scores), figures[LOSS.name], {self._output: figures})


def _ranked(values: Array) -> Array:
    """Equal values share the mean of their ranks."""
    _, positions, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[positions])

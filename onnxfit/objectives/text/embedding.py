"""An encoder learns to put texts that belong together close to each other."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from onnxfit.compiler.forward import Tensors
from onnxfit.compiler.tensor import Tensor, concat
from onnxfit.core.arrays import Array
from onnxfit.core.errors import Notice, Refusal, Remedy, listing
from onnxfit.data.examples import Column
from onnxfit.data.remedies import NEW_HEAD
from onnxfit.data.sequences import Ragged
from onnxfit.data.text.columns import PAIRS, Names
from onnxfit.data.text.encoded import Encoded
from onnxfit.data.text.encoders import Targets, Texts
from onnxfit.objectives.metrics import LOSS, Metric
from onnxfit.objectives.objective import Decision, Loss, Meter
from onnxfit.objectives.request import Request
from onnxfit.objectives.text.binding import Tokenised
from onnxfit.objectives.text.job import TextJob
from onnxfit.objectives.text.objective import Source, TextObjective, column_name, summed
from onnxfit.objectives.text.remedies import text_loss_remedy
from onnxfit.objectives.text.retrieval import (
    COSINES,
    RECALLS,
    SCALE,
    SCORES,
    SPEARMAN,
    RetrievalMeter,
    SimilarityMeter,
    embedding_name,
)

Pooling = Literal["mean", "cls", "last"]

_TRIPLES: Names = [["anchor", "positive", "negative"], ["query", "positive", "negative"], ["query", "pos", "neg"]]
_SCORE_NAMES = ("score", "similarity", "similarity_score", "relatedness_score", "label", "target", "is_duplicate")
_TOP_OF_RATINGS = 5
"""People rate the similarity of two sentences from 0 to 5."""
_SHARES = "onnxfit/pooling"
_LEAST_NORM = 1e-12


class _Embeddings(TextObjective):
    pooling: Pooling

    def columns_of_a_text(self, tokens: Ragged, types: Ragged, width: int) -> dict[str, Column]:
        def shares(rows: Array) -> Array:
            return pooling_weights(tokens.mask(rows, width), self.pooling)

        column = replace(tokens.column(_SHARES, width, 0, np.float32), prepare=shares)
        return super().columns_of_a_text(tokens, types, width) | {_SHARES: column}

    def rate_factor(self, has_new_head: bool) -> float:
        """No layer has to be learned anew, and a classifier's rate would wreck the distances that are there."""
        return 0.15

    def embed(self, forward: Callable[[Tensors], Tensors], batch: Tensors, text: int) -> Tensor:
        """Return each row's embedding of this text, with a length of 1."""
        x = self.model_output(forward, batch, text)
        if x.rank == 3:
            weights = batch[column_name(_SHARES, text)]
            x = (weights.unsqueeze(1) @ x).reshape([x.shape[0], -1])
        return x / ((x * x).sum([1]) + _LEAST_NORM**2).apply("Sqrt")


class Contrastive(_Embeddings):
    """Each first text must pick its own second text among the batch's second and third ones."""

    kind: Literal["contrastive"] = "contrastive"
    batch_size: int

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.text is not None and request.text.task == "embedding"

    @classmethod
    def decide(cls, request: Request) -> Decision:
        job, config = request.text, request.spec.config
        assert job is not None
        texts = _choose_texts(job, (2, 3))
        if request.trains and config.batch_size == 1 and len(texts) == 2:
            raise _needs_whole_batches("batch_size")
        if request.trains and config.rows_a_pass < config.batch_size:
            raise _needs_whole_batches("micro_batch_size")
        tokenised = Tokenised.of(request, job, Texts(columns=texts, are_joined=False))
        probe = tokenised.probe(request.adapted, job.model.output)
        if request.trains and probe.batching.only_rows == 1 and len(texts) == 2:
            detail = "`contrastive` compares the rows of a batch, and the model takes only one row at a time."
            raise Refusal("unsupported_input", detail, upload="model")
        fields: dict[str, Any] = {"pooling": pooling_of(job), "batch_size": config.batch_size}
        return tokenised.decision(cls, request.adapted, probe, "contrastive", notices=pooling_notices(job), **fields)

    def target_columns(self, encoded: Encoded, source: Source, width: int) -> dict[str, Column]:
        return {}

    def loss(self, forward: Callable[[Tensors], Tensors], batch: Tensors) -> Loss:
        embeddings = [self.embed(forward, batch, text) for text in range(len(self.encoder.text_columns))]
        queries, *candidates = embeddings
        logits = queries @ concat(candidates, 0).swap(0, 1) * SCALE
        values = -(logits.apply("LogSoftmax", axis=1) * np.eye(logits.shape[0], logits.shape[1])).sum([1]).reshape([-1])
        observed = {embedding_name(text): embedding for text, embedding in enumerate(embeddings)}
        return summed(values, values.like(np.ones(values.shape)), batch, observed)

    def metrics(self) -> list[Metric]:
        return [LOSS, *RECALLS.values()]

    def meter(self) -> Meter:
        texts = range(len(self.encoder.text_columns))
        columns = [(column_name(self.ports.ids, text), column_name(self.ports.mask, text)) for text in texts]
        return RetrievalMeter(self.output, columns, self.batch_size)

    def has_own_rows(self) -> bool:
        return False

    def checked_behind_loss(self) -> list[str]:
        return [embedding_name(0), embedding_name(1)]


class CosineSimilarity(_Embeddings):
    """The cosine of two texts must be their score."""

    kind: Literal["cosine_similarity"] = "cosine_similarity"
    divide_by: float

    @classmethod
    def suits(cls, request: Request) -> bool:
        job = request.text
        if job is None or job.task != "embedding" or job.loss.name == "contrastive":
            return False
        return job.loss.name == "cosine_similarity" or _score_column(job) is not None

    @classmethod
    def decide(cls, request: Request) -> Decision:
        job = request.text
        assert job is not None
        texts = _choose_texts(job, (2,))
        column = _score_column(job) or job.columns.only_target(texts)
        encoder = Texts(columns=texts, are_joined=False, targets=Targets(columns=[column], form="amounts"))
        tokenised = Tokenised.of(request, job, encoder)
        _check_varied(tokenised, column)
        divide_by, notices = _scale_of_scores(tokenised, column)
        if not job.columns.given_targets(job.loss.target) and column != job.columns.usual_target(_SCORE_NAMES):
            detail = f"{column!r} is taken for each pair's similarity. If all pairs match, set `loss` to `contrastive`."
            notices.append(Notice("loss_guessed", detail, (_all_match(job),)))
        probe = tokenised.probe(request.adapted, job.model.output)
        notices += pooling_notices(job)
        fields: dict[str, Any] = {"pooling": pooling_of(job), "divide_by": divide_by}
        return tokenised.decision(cls, request.adapted, probe, "cosine_similarity", notices=notices, **fields)

    def target_columns(self, encoded: Encoded, source: Source, width: int) -> dict[str, Column]:
        return {SCORES: Column(SCORES, encoded.amounts.values, np.dtype(np.float32), (), lambda x: x / self.divide_by)}

    def loss(self, forward: Callable[[Tensors], Tensors], batch: Tensors) -> Loss:
        cosines = (self.embed(forward, batch, 0) * self.embed(forward, batch, 1)).sum([1]).reshape([-1])
        errors = cosines - batch[SCORES]
        return summed(errors * errors, errors.like(np.ones(errors.shape)), batch, {COSINES: cosines})

    def metrics(self) -> list[Metric]:
        return [LOSS, SPEARMAN]

    def meter(self) -> Meter:
        return SimilarityMeter(self.output)

    def checked_behind_loss(self) -> list[str]:
        return [COSINES]


def pooling_of(job: TextJob) -> Pooling:
    """A model that its folder says to read at one token is trained there, as it will be used there."""
    poolings: dict[str | None, Pooling] = {"cls": "cls", "last": "last"}
    return poolings.get(job.model.settings.pooling, "mean")


def pooling_notices(job: TextJob) -> list[Notice]:
    named = job.model.settings.pooling
    if not job.model.is_by_token or named in (None, "mean_sqrt_length", pooling_of(job)):
        return []
    detail = f"The model's folder names the pooling {named!r}, and this job takes the mean over the tokens."
    return [Notice("pooling_differs", f"{detail} Use the mean too, or export the model with its pooling.")]


def pooling_weights(mask: Array, pooling: Pooling) -> Array:
    """Return each token's share of its row's embedding."""
    lengths = np.count_nonzero(mask, axis=1, keepdims=True)
    if pooling == "mean":
        return np.asarray(mask / lengths)
    positions = lengths - 1 if pooling == "last" else np.zeros_like(lengths)
    return np.asarray(np.arange(mask.shape[1]) == positions, float)


def _choose_texts(job: TextJob, counts: tuple[int, ...]) -> list[str]:
    model, columns = job.model, job.columns
    if model.config.replace_head:
        detail = f"`{job.loss.name}` trains the embedding itself, and no new head."
        raise Refusal("invalid_loss", detail, setting="replace_head")
    if job.loss.name not in ("auto", "contrastive", "cosine_similarity"):
        raise _needs_head(job, f"The loss is `{job.loss.name}`")
    if model.gives == "next_tokens" or (job.loss.name != "auto" and model.units == 1):
        raise Refusal("invalid_loss", f"Output {model.output!r} is no embedding.", setting="loss")
    label = columns.usual_target()
    taken = [*columns.given_targets(job.loss.target), *([label] if label else [])]
    try:
        return columns.texts([*_TRIPLES, *PAIRS], counts, taken)
    except Refusal as refusal:
        if refusal.code != "missing_input":
            raise
        raise _needs_head(job, f"The dataset has the columns {listing(columns.values)}") from refusal


def _needs_head(job: TextJob, finding: str) -> Refusal:
    detail = (
        f"{finding}, and the model gives only an embedding, {job.model.output!r}. To learn labels, it needs a new "
        "head. To learn the embedding itself, it needs two columns of text, which `data.text` can name."
    )
    remedies = [NEW_HEAD] if job.model.config.task == "train" else []
    return Refusal("no_head", detail, remedies=remedies, setting="replace_head")


def _score_column(job: TextJob) -> str | None:
    """Labels that are no numbers count too. Taking their pairs for matches would train the wrong thing."""
    given = job.columns.given_targets(job.loss.target)
    named = given[0] if given else job.columns.usual_target(_SCORE_NAMES)
    numeric = [name for name in job.columns.others(()) if job.columns.has_numbers(name)]
    return named or next(iter(numeric), None)


def _check_varied(tokenised: Tokenised, column: str) -> None:
    scores = tokenised.parts[0].encoded.amounts.values
    if tokenised.request.trains and len(scores) > 1 and scores.min() == scores.max():
        detail = f"{column!r} is {scores[0]:g} in every row, so the model would learn to make all texts equally alike."
        cure = "Add pairs with other scores, or set `loss` to `contrastive` if every pair is a match."
        raise Refusal("invalid_value", f"{detail} {cure}", remedies=[_all_match(tokenised.job)], upload="dataset")


def _scale_of_scores(tokenised: Tokenised, column: str) -> tuple[float, list[Notice]]:
    scores = np.concatenate([part.encoded.amounts.values for part in tokenised.parts])
    low, high = float(scores.min()), float(scores.max())
    if low >= -1 and high <= 1:
        return 1, []
    span = f"The scores in {column!r} run from {low:g} to {high:g}"
    are_classes = np.array_equal(scores, scores.round()) and high < _TOP_OF_RATINGS
    if low >= 0 and high <= _TOP_OF_RATINGS and not are_classes:
        return _TOP_OF_RATINGS, [Notice("scores_scaled", f"{span}, so they are divided by {_TOP_OF_RATINGS}.")]
    remedies = [_all_match(tokenised.job)]
    if are_classes and tokenised.request.trains:
        remedies.insert(0, NEW_HEAD)
    detail = f"{span}, and a cosine from -1 to 1. Scale them, or replace the head if they are classes."
    raise Refusal("invalid_value", detail, remedies=remedies, upload="dataset")


def _all_match(job: TextJob) -> Remedy:
    return text_loss_remedy("Every pair is a match", job, "contrastive")


def _needs_whole_batches(setting: str) -> Refusal:
    detail = "`contrastive` takes a batch's other rows as negatives, so a batch needs several rows, in one pass."
    remedy = Remedy("Use one pass of 16 rows", {"batch_size": 16, "micro_batch_size": None})
    return Refusal("invalid_config", detail, remedies=[remedy], setting=setting)

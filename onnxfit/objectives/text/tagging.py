"""Each word has a tag, which is learned on its first piece."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np

from onnxfit.compiler.forward import Tensors
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Refusal, listing
from onnxfit.data.examples import Column
from onnxfit.data.text.encoded import Encoded
from onnxfit.data.text.encoders import Words
from onnxfit.objectives import scores
from onnxfit.objectives.metrics import LOSS, Evaluation, Metric
from onnxfit.objectives.objective import Decision, Loss, Meter
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.summands import with_class_weights
from onnxfit.objectives.supervised.terms import Term
from onnxfit.objectives.text.binding import Tokenised
from onnxfit.objectives.text.entities import EntityCounts, marks_entities
from onnxfit.objectives.text.job import TAGS, WORDS, TextJob
from onnxfit.objectives.text.labels import choose_classes, class_metadata, with_new_head
from onnxfit.objectives.text.objective import TOKEN_TARGETS, Source, TextObjective, summed, token_targets
from onnxfit.objectives.text.token_loss import VALUES, LossSums, token_losses, token_term

ENTITY_F1 = Metric("entity_f1", "Entity F1", "higher", "percent")
ENTITY_PRECISION = Metric("entity_precision", "Entity precision", "higher", "percent")
ENTITY_RECALL = Metric("entity_recall", "Entity recall", "higher", "percent")
_PREDICTED = "predicted"


class WordTagging(TextObjective):
    kind: Literal["word_tagging"] = "word_tagging"
    term: Term
    class_names: list[str]

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.text is not None and request.text.task == "tags"

    @classmethod
    def decide(cls, request: Request) -> Decision:
        job = request.text
        assert job is not None
        if job.loss.name not in ("auto", "cross_entropy"):
            raise Refusal("invalid_loss", f"Tags take `cross_entropy`, and not `{job.loss.name}`.", setting="loss")
        given = job.columns.given_targets(job.loss.target)
        tags = given[0] if given else job.columns.usual_target(TAGS)
        words = choose_words(job, [tags] if tags else [])
        _check_sentences(job, words)
        tokenised = Tokenised.of(request, job, Words(words=words, tags=tags or job.columns.only_target([words])))
        classes = choose_classes(tokenised, job.model.units)

        adapted, output, notices = request.adapted, job.model.output, classes.notices
        if request.spec.config.replace_head:
            adapted, output, notice = with_new_head(tokenised, len(classes.names), by_token=True)
            notices = [*notices, notice]
        probe = tokenised.probe(adapted, output)
        targets = np.array(classes.indices[0], np.int64)[tokenised.parts[0].encoded.labels.values]
        return tokenised.decision(
            cls,
            adapted,
            probe,
            "cross_entropy",
            class_indices=classes.indices,
            notices=notices,
            metadata=class_metadata(classes.names),
            term=with_class_weights(token_term(job, probe, output), targets),
            class_names=classes.names,
        )

    def target_columns(self, encoded: Encoded, source: Source, width: int) -> dict[str, Column]:
        classes = np.array(source.class_indices, np.int32)[encoded.labels.values]
        return {TOKEN_TARGETS: token_targets(encoded, classes, width, self.term.settings.ignore_index)}

    def loss(self, forward: Callable[[Tensors], Tensors], batch: Tensors) -> Loss:
        output = self.model_output(forward, batch)
        values, weights, observed = token_losses(self.term, output, batch[TOKEN_TARGETS])
        return summed(values, weights, batch, observed | {_PREDICTED: output.apply("ArgMax", axis=2, keepdims=0)})

    def metrics(self) -> list[Metric]:
        of_entities = [ENTITY_F1, ENTITY_PRECISION, ENTITY_RECALL] if marks_entities(self.class_names) else []
        return [LOSS, *of_entities, scores.ACCURACY, scores.F1]

    def meter(self) -> Meter:
        return _TagMeter(self)

    def checked_behind_loss(self) -> list[str]:
        return [VALUES]


def choose_words(job: TextJob, taken: list[str]) -> str:
    columns = job.columns
    if columns.given_texts():
        return columns.texts([], (1,))[0]
    lists = [name for name in columns.others(taken) if columns.has_lists(name)]
    found = columns.named(*WORDS) or next(iter(lists), None)
    if found is None:
        detail = f"A tagger reads a list of words a row, and the dataset has the columns {listing(columns.values)}."
        raise Refusal("missing_input", f"{detail} Name it in `data.text`.", setting="data.text", upload="dataset")
    return found


def _check_sentences(job: TextJob, words: str) -> None:
    """In a table with a word a row, each would be learned without its sentence."""
    if not job.columns.has_lists(words) and set(job.columns.item_counts(words)) == {1}:
        detail = f"Each row has one word in {words!r}. Save a sentence a row, as a list of words and a list of tags."
        raise Refusal("invalid_dataset", detail, upload="dataset")


class _TagMeter:
    def __init__(self, objective: WordTagging) -> None:
        self._objective = objective
        self._loss = LossSums()
        self._words = scores.ClassCounts(len(objective.class_names))
        self._entities = EntityCounts(objective.class_names)

    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        self._loss.add(observed, rows)
        for true, predicted in zip(batch[TOKEN_TARGETS][:rows], observed[_PREDICTED], strict=False):
            counted = true != self._objective.term.settings.ignore_index
            self._words.add(true[counted], predicted[counted])
            self._entities.add(true[counted], predicted[counted])

    def result(self) -> Evaluation:
        evaluation = Evaluation(self._loss.rows, self._loss.mean, {})
        figures = {LOSS.name: evaluation.loss} | self._words.by_class(self._objective.class_names)
        if self._words.true.any():
            figures[scores.ACCURACY.name] = self._words.accuracy()
        if self._words.confusion is not None:
            figures["confusion_matrix"] = self._words.confusion.tolist()
        entities = self._entities
        if entities.true and marks_entities(self._objective.class_names):
            figures[ENTITY_F1.name] = 2 * entities.hits / (entities.true + entities.predicted)
            figures[ENTITY_PRECISION.name] = entities.hits / max(entities.predicted, 1)
            figures[ENTITY_RECALL.name] = entities.hits / entities.true
        return replace(evaluation, outputs={self._objective.output: figures})

"""Texts without targets, for a prediction."""

from typing import Literal

from onnxfit.core.errors import Refusal
from onnxfit.data.examples import Column
from onnxfit.data.text.columns import PAIRS, SINGLES
from onnxfit.data.text.encoded import Encoded
from onnxfit.data.text.encoders import Encoder, Texts, Words
from onnxfit.model.classes import model_class_names
from onnxfit.objectives.metrics import Metric
from onnxfit.objectives.objective import Decision, Meter
from onnxfit.objectives.request import Request
from onnxfit.objectives.text.binding import Tokenised
from onnxfit.objectives.text.embedding import pooling_notices
from onnxfit.objectives.text.job import Task, TextJob
from onnxfit.objectives.text.next_token import check_language_model, choose_encoder
from onnxfit.objectives.text.objective import Source, TextObjective
from onnxfit.objectives.text.tagging import choose_words


class UnlabelledText(TextObjective):
    kind: Literal["unlabelled_text"] = "unlabelled_text"
    task: Task
    class_names: list[str] | None

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.text is not None and not request.needs_labels

    @classmethod
    def decide(cls, request: Request) -> Decision:
        job = request.text
        assert job is not None
        tokenised = Tokenised.of(request, job, _encoder(job))
        probe = tokenised.probe(request.adapted, job.model.output)
        names = _class_names(job) if job.task in ("classes", "tags") else None
        notices = pooling_notices(job) if job.task == "embedding" else []
        return tokenised.decision(
            cls, request.adapted, probe, job.loss.name, notices=notices, task=job.task, class_names=names
        )

    def target_columns(self, encoded: Encoded, source: Source, width: int) -> dict[str, Column]:
        return {}

    def metrics(self) -> list[Metric]:
        return []

    def meter(self) -> Meter:
        raise TypeError("examples without targets have no metrics")


def _encoder(job: TextJob) -> Encoder:
    if job.task == "next_token":
        check_language_model(job)
        return choose_encoder(job, to_continue=True)
    label = job.columns.usual_target()
    taken = [*job.columns.given_targets(job.loss.target), *([label] if label else [])]
    if job.task == "tags":
        return Words(words=choose_words(job, taken), tags=None)
    return Texts(columns=job.columns.texts([*PAIRS, *SINGLES], (1, 2), taken), are_joined=job.task == "classes")


def _class_names(job: TextJob) -> list[str] | None:
    count = max(2, job.model.units)
    given = job.model.config.data.classes
    if given and len(given) != count:
        detail = f"`data.classes` lists {len(given)} classes, but output {job.model.output!r} tells {count} apart."
        raise Refusal("invalid_config", detail, setting="data.classes")
    names = [str(name) for name in given] if given else model_class_names(job.model.network.model)
    return names if names and len(names) == count else None

"""A language model learns each next token of a text, of a completion, or of an assistant's answers."""

import math
from collections.abc import Callable
from datetime import date
from typing import Literal

from onnxfit.compiler.forward import Tensors
from onnxfit.core.arrays import Arrays
from onnxfit.core.errors import Notice, Refusal, Remedy
from onnxfit.data.examples import Column
from onnxfit.data.text.chat import ChatTemplate
from onnxfit.data.text.columns import SINGLES, Names
from onnxfit.data.text.encoded import Encoded
from onnxfit.data.text.encoders import Chat, Continuation, Encoder
from onnxfit.objectives.metrics import LOSS, Evaluation, Metric
from onnxfit.objectives.objective import Decision, Loss, Meter
from onnxfit.objectives.request import Request
from onnxfit.objectives.supervised.terms import Term
from onnxfit.objectives.text.binding import Tokenised
from onnxfit.objectives.text.job import TextJob
from onnxfit.objectives.text.objective import TOKEN_TARGETS, Source, TextObjective, summed, token_targets
from onnxfit.objectives.text.token_loss import VALUES, LossSums, token_losses, token_term

PERPLEXITY = Metric("perplexity", "Perplexity", "lower")
TOKEN_ACCURACY = Metric("token_accuracy", "Next-token accuracy", "higher", "percent")
_HITS = "hits"
_PROMPTS = ("prompt", "instruction", "question", "input")
_COMPLETIONS = ("completion", "response", "answer", "output", "target")
_CONVERSATIONS = ("messages", "conversations", "conversation")
_LARGEST_EXPONENT = 700


class NextToken(TextObjective):
    kind: Literal["next_token"] = "next_token"
    term: Term

    @classmethod
    def suits(cls, request: Request) -> bool:
        return request.text is not None and request.text.task == "next_token"

    @classmethod
    def decide(cls, request: Request) -> Decision:
        job = request.text
        assert job is not None
        check_language_model(job)
        if job.loss.name not in ("auto", "next_token", "cross_entropy") or job.loss.class_weights:
            detail = "A language model takes the loss `next_token`, without class weights."
            raise Refusal("invalid_loss", detail, setting="loss")
        tokenised = Tokenised.of(request, job, choose_encoder(job, to_continue=False))
        notices = _check_targets(tokenised)
        if job.model.end_of_text is None:
            detail = "The model's files name no end-of-text token, so it does not learn where a text ends."
            notices.append(Notice("no_end_of_text", detail))
        probe = tokenised.probe(request.adapted, job.model.output)
        term = token_term(job, probe, job.model.output)
        return tokenised.decision(cls, request.adapted, probe, "next_token", notices=notices, term=term)

    def target_columns(self, encoded: Encoded, source: Source, width: int) -> dict[str, Column]:
        ignored = self.term.settings.ignore_index
        return {TOKEN_TARGETS: token_targets(encoded, encoded.next_tokens.values, width, ignored)}

    def loss(self, forward: Callable[[Tensors], Tensors], batch: Tensors) -> Loss:
        """The meter gets a few numbers a row, so the logits stay on their device."""
        logits, targets = self.model_output(forward, batch), batch[TOKEN_TARGETS]
        values, weights, observed = token_losses(self.term, logits, targets)
        hits = logits.apply("ArgMax", axis=2, keepdims=0).equals(targets).cast().sum([1])
        return summed(values, weights, batch, observed | {_HITS: hits})

    def metrics(self) -> list[Metric]:
        return [LOSS, PERPLEXITY, TOKEN_ACCURACY]

    def meter(self) -> Meter:
        return _NextTokenMeter(self.output, self.term.settings.weight)

    def checked_behind_loss(self) -> list[str]:
        return [VALUES]


def check_language_model(job: TextJob) -> None:
    model = job.model
    if model.gives != "next_tokens":
        detail = f"`next_token` needs an output [N, T, vocabulary], and {model.output!r} is none."
        raise Refusal("invalid_loss", detail, setting="loss")
    if model.config.replace_head:
        detail = "The model scores its vocabulary, and gets no new head. For a classifier, export the bare encoder."
        remedies = [Remedy.setting("Keep the head", "replace_head", False)]
        raise Refusal("no_head", detail, remedies=remedies, setting="replace_head")
    if not model.is_causal():
        detail = (
            f"In {model.output!r}, each position sees the tokens behind it, as in a masked language model. It would "
            "learn to copy them, and not to predict them. For a classifier or embeddings, export the bare encoder."
        )
        raise Refusal("not_causal", detail, upload="model")


def choose_encoder(job: TextJob, to_continue: bool) -> Encoder:
    """With `to_continue`, only the prompts are read."""
    columns, model = job.columns, job.model
    given = columns.given_texts()
    chats = [name for name in given if name == columns.named(*_CONVERSATIONS) or _holds_messages(job, name)]
    if column := next(iter(chats), None) if given else columns.named(*_CONVERSATIONS):
        return Chat(column=column, template=_template(job), end_of_text=model.end_of_text, is_prompt=to_continue)

    pairs: Names = [[prompt, completion] for prompt in _PROMPTS for completion in _COMPLETIONS]
    targets = columns.given_targets(job.loss.target)
    if to_continue:
        found = columns.texts([*pairs[:1], *([name] for name in _PROMPTS), *SINGLES], (1, 2), targets)
        return Continuation(prompt=found[0], context=_context(job, found), text=None, end_of_text=model.end_of_text)
    if targets:
        found = [*columns.texts([[name] for name in _PROMPTS] + list(SINGLES), (1,), targets), targets[0]]
    else:
        found = columns.texts([pairs[0], ["text"], *pairs, *SINGLES], (1, 2))
    prompt, context = (found[0], _context(job, found)) if len(found) > 1 else (None, None)
    return Continuation(prompt=prompt, context=context, text=found[-1], end_of_text=model.end_of_text)


def _context(job: TextJob, texts: list[str]) -> str | None:
    """Without it, an answer to "Translate this" would be learned from nothing."""
    columns = job.columns
    context = columns.named("input", "context")
    is_asked = texts[0] == columns.named("instruction", "question") and not columns.given_texts()
    return context if is_asked and context not in texts else None


def _holds_messages(job: TextJob, column: str) -> bool:
    return any(isinstance(value, list) for value in job.columns.values[column])


def _template(job: TextJob) -> ChatTemplate:
    settings = job.model.settings
    if not settings.chat_template:
        detail = (
            "The dataset holds chat messages, and the model came without a chat template. Upload its folder with "
            "tokenizer_config.json or chat_template.jinja, or save the rows as `prompt` and `completion`."
        )
        raise Refusal("missing_chat_template", detail, upload="model")
    tokens = {"bos_token": settings.bos_token or "", "eos_token": settings.eos_token or ""}
    return ChatTemplate(source=settings.chat_template, today=date.today(), **tokens)


def _check_targets(tokenised: Tokenised) -> list[Notice]:
    counts = tokenised.parts[0].encoded.next_tokens.lengths
    if not (empty := int((counts == 0).sum())):
        return []
    detail = f"{empty:,} of {len(counts):,} rows have no token to learn: they are empty, or cut within their prompt."
    if empty == len(counts):
        raise Refusal("missing_target", detail, setting="data.max_length", upload="dataset")
    return [Notice("rows_without_target", detail)]


class _NextTokenMeter:
    def __init__(self, output: str, weight: float) -> None:
        self._output = output
        self._weight = weight
        self._loss = LossSums()
        self._hits = 0.0

    def add(self, observed: Arrays, batch: Arrays, rows: int) -> None:
        self._loss.add(observed, rows)
        self._hits += float(observed[_HITS][:rows].sum(dtype=float))

    def result(self) -> Evaluation:
        loss = self._loss
        figures = {LOSS.name: loss.mean, "tokens": loss.weights}
        if loss.weights and self._weight:
            figures[PERPLEXITY.name] = math.exp(min(loss.mean / self._weight, _LARGEST_EXPONENT))
            figures[TOKEN_ACCURACY.name] = self._hits / loss.weights
        return Evaluation(loss.rows, loss.mean, {self._output: figures})

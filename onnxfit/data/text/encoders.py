"""The ways from a record to its tokens and its targets. Each is decided at submit, and stored with the job."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import SerializeAsAny

from onnxfit.core.decided import Decided, by_kind
from onnxfit.data.records.reader import Record
from onnxfit.data.text import cells
from onnxfit.data.text.chat import ASSISTANT, ChatTemplate, messages_in
from onnxfit.data.text.tokenizer import Tokenizer, Tokens


@dataclass
class Row:
    texts: list[Tokens]
    """One for each call of the model."""
    is_cut: bool
    types: Tokens = field(default_factory=list)
    """Of the first text's tokens. They are 0 where this ends."""
    labels: list[str] = field(default_factory=list)
    amounts: list[float] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    """The tokens that have a target: a label, or the next token."""
    next_tokens: Tokens = field(default_factory=list)


class Encoder(Decided):
    kind: str

    @property
    @abstractmethod
    def text_columns(self) -> list[str]: ...

    @property
    def target_columns(self) -> list[str]:
        return []

    @abstractmethod
    def encode(self, record: Record, tokenizer: Tokenizer, limit: int) -> Row: ...


class Targets(Decided):
    """Those of a whole row."""

    columns: list[str]
    form: Literal["label", "labels", "amounts", "listed_amounts"]
    separator: str | None = None
    """Between the labels in one cell."""

    def read_into(self, row: Row, record: Record) -> Row:
        column = self.columns[0]
        match self.form:
            case "label":
                row.labels = [cells.label_in(record, column)]
            case "labels":
                row.labels = list(map(cells.as_label, cells.list_in(record, column, self.separator)))
            case "amounts":
                row.amounts = [cells.number_in(record, name) for name in self.columns]
            case "listed_amounts":
                numbers = list(map(cells.as_number, cells.list_in(record, column)))
                if None in numbers:
                    raise cells.bad_cell(record, column, "is not a list of numbers")
                row.amounts = [number or 0 for number in numbers]
        return row


class Texts(Encoder):
    kind: Literal["texts"] = "texts"
    columns: list[str]
    are_joined: bool
    """Two texts are one pair for the model, and not a call each."""
    targets: Targets | None = None

    @property
    def text_columns(self) -> list[str]:
        return self.columns

    @property
    def target_columns(self) -> list[str]:
        return self.targets.columns if self.targets else []

    def encode(self, record: Record, tokenizer: Tokenizer, limit: int) -> Row:
        texts = [cells.text_in(record, column) for column in self.columns]
        calls = [texts] if self.are_joined else [[text] for text in texts]
        whole = [tokenizer.encode(call) for call in calls]
        is_cut = any(len(encoding) > limit for encoding in whole)
        encodings = [tokenizer.encode(call, limit) for call in calls] if is_cut else whole
        for column, encoding in zip(self.columns, encodings, strict=False):
            if len(encoding) == 0:
                raise cells.bad_cell(record, column, "is empty, and this tokenizer then gives the model no token")
        row = Row([encoding.ids for encoding in encodings], is_cut, encodings[0].type_ids if self.are_joined else [])
        return self.targets.read_into(row, record) if self.targets else row


class Words(Encoder):
    """A word's tag is the target of its first piece."""

    kind: Literal["words"] = "words"
    words: str
    tags: str | None

    @property
    def text_columns(self) -> list[str]:
        return [self.words]

    @property
    def target_columns(self) -> list[str]:
        return [self.tags] if self.tags else []

    def encode(self, record: Record, tokenizer: Tokenizer, limit: int) -> Row:
        words = cells.list_in(record, self.words)
        tags = list(map(cells.as_label, cells.list_in(record, self.tags))) if self.tags else []
        if self.tags and len(tags) != len(words):
            raise cells.bad_cell(record, self.tags, f"has {len(tags)} tags for {len(words)} words")
        front, back = tokenizer.frame
        tokens = list(front)
        starts = []
        for word in words:
            starts.append(len(tokens))
            tokens += tokenizer.word(str(word)) or _stand_in(tokenizer)
        if not tokens:
            raise cells.bad_cell(record, self.words, "is empty, and this tokenizer then gives the model no token")
        room = limit - len(back)
        positions = [start for start in starts if start < room]
        return Row([tokens[:room] + back], len(tokens) > room, labels=tags[: len(positions)], positions=positions)


class Continuation(Encoder):
    """A text to learn, behind a prompt that is only read. Without a text, the prompt is to be continued."""

    kind: Literal["continuation"] = "continuation"
    prompt: str | None
    context: str | None = None
    """What the prompt is about, as in Alpaca's `input`. A row may have none."""
    text: str | None
    end_of_text: int | None

    @property
    def text_columns(self) -> list[str]:
        return [column for column in (self.prompt, self.context, self.text) if column is not None]

    def encode(self, record: Record, tokenizer: Tokenizer, limit: int) -> Row:
        first, *completion = (cells.text_in(record, column) for column in self.text_columns if column != self.context)
        if self.context is not None and record.values.get(self.context) not in (None, ""):
            first += "\n\n" + cells.text_in(record, self.context)
        tokens = tokenizer.encode([first]).ids
        if self.text is None:
            return _prompt_row(record, self.text_columns[0], tokens or _known(self.end_of_text), limit)
        first_target = len(tokens) if self.prompt is not None else 0
        tokens += [token for text in completion for token in tokenizer.bare(text)]
        if len(tokens) == first_target or tokens[-1] != self.end_of_text:
            tokens += _known(self.end_of_text)
        return _shifted(tokens, list(range(first_target, len(tokens))), limit)


class Chat(Encoder):
    """The assistant's turns are the targets, each up to the token that ends it."""

    kind: Literal["chat"] = "chat"
    column: str
    template: ChatTemplate
    end_of_text: int | None
    is_prompt: bool = False
    """The conversation is to be continued, in place of any last answer."""

    @property
    def text_columns(self) -> list[str]:
        return [self.column]

    def encode(self, record: Record, tokenizer: Tokenizer, limit: int) -> Row:
        messages = messages_in(record, self.column)

        def up_to(turn: int, opens_answer: bool = False) -> Tokens:
            text = self.template.render(record, messages[:turn], opens_answer)
            return tokenizer.bare(text if opens_answer else text.rstrip())

        if self.is_prompt:
            has_answer = messages[-1]["role"] == ASSISTANT and len(messages) > 1
            return _prompt_row(record, self.column, up_to(len(messages) - has_answer, opens_answer=True), limit)

        tokens = up_to(len(messages))
        targets: list[int] = []
        for turn in (index for index, message in enumerate(messages) if message["role"] == ASSISTANT and index):
            start = _shared_length(tokens, up_to(turn, opens_answer=True))
            end = _shared_length(tokens, up_to(turn + 1))
            if end <= start:
                end = _end_of_earlier_answer(tokens, start, messages[turn]["content"], tokenizer)
            if end <= start:
                problem = f"has an answer (message {turn + 1}) that the model's chat template leaves out or rewrites"
                raise cells.bad_cell(record, self.column, problem)
            targets += range(start, end)
        if not targets:
            raise cells.bad_cell(record, self.column, f"has no answer: no message has the role {ASSISTANT!r}")
        # A model that is never shown an end never stops.
        if targets[-1] == len(tokens) - 1 and not tokenizer.is_special(tokens[-1]) and self.end_of_text is not None:
            targets.append(len(tokens))
            tokens.append(self.end_of_text)
        return _shifted(tokens[: targets[-1] + 1], targets, limit)


AnyEncoder = Annotated[SerializeAsAny[Encoder], by_kind([Texts, Words, Continuation, Chat])]


def _shifted(tokens: Tokens, targets: list[int], limit: int) -> Row:
    """Each target is predicted at the position in front of it. So the first token is none, and the last is not read."""
    kept = tokens[:limit]
    targets = [index for index in targets if 0 < index < len(kept)]
    next_tokens = [kept[index] for index in targets]
    return Row([kept[:-1] or kept], len(tokens) > limit, positions=[i - 1 for i in targets], next_tokens=next_tokens)


def _shared_length(first: Tokens, second: Tokens) -> int:
    """Return how many tokens the two start with alike."""
    differing = (index for index, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _end_of_earlier_answer(tokens: Tokens, start: int, answer: str, tokenizer: Tokenizer) -> int:
    """Some templates show the reasoning only in the last answer. Return `start` if the rest is not there either."""
    end = next((index for index in range(start, len(tokens)) if tokenizer.is_special(tokens[index])), start)
    written = tokenizer.decode_behind([], tokens[start:end]).strip()
    return end + 1 if written and answer.strip().endswith(written) else start


def _prompt_row(record: Record, column: str, tokens: Tokens, limit: int) -> Row:
    """A prompt that is too long loses its start, since its end is what is continued."""
    if not tokens:
        raise cells.bad_cell(record, column, "is empty")
    return Row([tokens[-limit:]], len(tokens) > limit)


def _stand_in(tokenizer: Tokenizer) -> Tokens:
    """A word of only control characters has no piece, but its tag needs a place."""
    return _known(tokenizer.unknown_id) or tokenizer.word("?")


def _known(token: int | None) -> Tokens:
    return [] if token is None else [token]

"""A model's tokenizer, without the padding and the truncation that its file may have been saved with."""

import hashlib
import json
from collections.abc import Sequence
from functools import cached_property

import tokenizers

Tokens = list[int]

_SAMPLE_WORD = "a"


class Tokenizer:
    def __init__(self, definition: str) -> None:
        """`definition` is the text of a tokenizer.json."""
        self._definition = definition
        editable = tokenizers.Tokenizer.from_str(definition)
        editable.padding = None
        editable.truncation = None
        self._compiled = editable.compile()

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self._definition.encode()).hexdigest()

    @property
    def size(self) -> int:
        return self._compiled.get_vocab_size()

    def id_of(self, token: str | None) -> int | None:
        return None if token is None else self._compiled.token_to_id(token)

    def is_special(self, token: int) -> bool:
        return token in self._special

    @cached_property
    def unknown_id(self) -> int | None:
        model = json.loads(self._definition)["model"]
        return self.id_of(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")

    def encode(self, texts: Sequence[str], limit: int | None = None) -> tokenizers.Encoding:
        """Encode one text, or a pair, with the special tokens. A limit cuts the longer text first."""
        truncation = tokenizers.Truncation(limit) if limit else None
        return self._compiled.encode(texts[0] if len(texts) == 1 else texts, truncation=truncation)

    def bare(self, text: str) -> Tokens:
        """Encode a text without adding special tokens."""
        return self._compiled.encode(text, add_special_tokens=False).ids

    def word(self, word: str) -> Tokens:
        """Encode a word as it would be in the middle of a sentence."""
        return self.bare(self._word_prefix + word)

    def decode_behind(self, prompt: Tokens, tokens: Tokens) -> str:
        """Return the text that the tokens add to the prompt. Decoded alone, they might lose their first space."""
        front, whole = self._compiled.decode(prompt), self._compiled.decode(prompt + tokens)
        return whole.removeprefix(front) if whole.startswith(front) else self._compiled.decode(tokens)

    @cached_property
    def frame(self) -> tuple[Tokens, Tokens]:
        """The special tokens in front of a text, and those behind it."""
        framed, bare = self.encode([_SAMPLE_WORD]).ids, self.bare(_SAMPLE_WORD)
        start = next(index for index in range(len(framed) + 1) if framed[index : index + len(bare)] == bare)
        return framed[:start], framed[start + len(bare) :]

    @cached_property
    def _word_prefix(self) -> str:
        """Some tokenizers count the space in front of a word as a part of it."""
        word = self.bare(_SAMPLE_WORD)
        return "" if self.bare(f"{_SAMPLE_WORD} {_SAMPLE_WORD}") == word + word else " "

    @cached_property
    def _special(self) -> set[int]:
        return {index for index, token in self._compiled.added_tokens.items() if token.special}

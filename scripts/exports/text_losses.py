"""Each text objective on a transformers model, for all rows as one batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from scripts.exports.text_rows import Row
from scripts.exports.text_tokenizers import MARKED_CHAT_TEMPLATE

Loss = Callable[[Any, Any, list[Row]], Tensor]
"""Of a model, its tokenizer and the rows."""

IGNORED = -100
COSINE_SCALE = 20


def classes(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    *columns, labels = _columns(rows)
    targets = torch.tensor([model.config.label2id[label] for label in labels])
    return functional.cross_entropy(_logits(model, tokenizer, columns), targets)


def regression(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    *columns, scores = _columns(rows)
    return functional.mse_loss(_logits(model, tokenizer, columns)[:, 0], torch.tensor(scores, dtype=model.dtype))


def label_sets(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    *columns, sets = _columns(rows)
    targets = torch.tensor([[name in labels for name in model.config.label2id] for labels in sets], dtype=model.dtype)
    return functional.binary_cross_entropy_with_logits(_logits(model, tokenizer, columns), targets)


def label_columns(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    sets = [{"text": row["text"], "labels": [name for name in model.config.label2id if row[name]]} for row in rows]
    return label_sets(model, tokenizer, sets)


def tags(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    words, row_tags = _columns(rows)
    batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
    targets = torch.full_like(batch.input_ids, IGNORED)
    for row, names in enumerate(row_tags):
        for word, name in enumerate(names):
            targets[row, batch.word_to_tokens(row, word).start] = model.config.label2id[name]
    return functional.cross_entropy(model(**batch).logits.flatten(0, 1), targets.flatten())


def contrastive(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    anchors, *candidates = (_unit_embeddings(model, tokenizer, column) for column in _columns(rows))
    return functional.cross_entropy(COSINE_SCALE * anchors @ torch.cat(candidates).T, torch.arange(len(rows)))


def cosine_similarity(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    *pair, scores = _columns(rows)
    first, second = (_unit_embeddings(model, tokenizer, column) for column in pair)
    return functional.mse_loss((first * second).sum(1), torch.tensor(scores, dtype=model.dtype))


def texts(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    tokens = [[*tokenizer.encode(row["text"]), tokenizer.eos_token_id] for row in rows]
    return _next_token(model, tokens, tokens)


def completions(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    """Only the prompt gets the tokenizer's special tokens."""
    tokens, targets = [], []
    for row in rows:
        prompt = tokenizer.encode(row["prompt"])
        completion = [*tokenizer.encode(row["completion"], add_special_tokens=False), tokenizer.eos_token_id]
        tokens.append(prompt + completion)
        targets.append([IGNORED] * len(prompt) + completion)
    return _next_token(model, tokens, targets)


def chats(model: Any, tokenizer: Any, rows: list[Row]) -> Tensor:
    """The targets are the assistant's turns, each with its end. Nothing is added to what the template writes."""
    tokens, targets = [], []
    for row in rows:
        chat = tokenizer.apply_chat_template(
            row["messages"], chat_template=MARKED_CHAT_TEMPLATE, return_dict=True, return_assistant_tokens_mask=True
        )
        assert chat.input_ids == tokenizer.apply_chat_template(row["messages"])
        tokens.append(chat.input_ids)
        marked = zip(chat.input_ids, chat.assistant_masks, strict=True)
        targets.append([token if is_answer else IGNORED for token, is_answer in marked])
    return _next_token(model, tokens, targets)


def _columns(rows: list[Row]) -> list[list[Any]]:
    return [[row[name] for row in rows] for name in rows[0]]


def _logits(model: Any, tokenizer: Any, columns: list[list[str]]) -> Tensor:
    return model(**tokenizer(*columns, padding=True, return_tensors="pt")).logits


def _unit_embeddings(model: Any, tokenizer: Any, column: list[str]) -> Tensor:
    batch = tokenizer(column, padding=True, return_tensors="pt")
    mask = batch.attention_mask[..., None]
    return functional.normalize((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))


def _next_token(model: Any, tokens: list[list[int]], targets: list[list[int]]) -> Tensor:
    mask = _padded([[1] * len(row) for row in tokens], 0)
    logits = model(input_ids=_padded(tokens, 0), attention_mask=mask).logits
    return functional.cross_entropy(logits[:, :-1].flatten(0, 1), _padded(targets, IGNORED)[:, 1:].flatten())


def _padded(rows: list[list[int]], value: int) -> Tensor:
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=value)

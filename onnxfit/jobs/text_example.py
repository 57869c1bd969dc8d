"""A tiny untrained text classifier with its tokenizer, and customers' messages that it learns to sort in seconds."""

import csv
import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from onnxfit.model.classes import CLASS_NAMES_KEY

_WIDTH = 32
_TOPICS = {
    "account": (
        ["my password", "the login page", "my user name", "the security code", "my profile", "the reset link"],
        ["is locked", "has expired", "is not accepted", "was changed by someone else"],
    ),
    "billing": (
        ["my invoice", "the refund", "my card payment", "the monthly fee", "the receipt", "my discount"],
        ["is too high", "was charged twice", "shows the wrong amount", "lacks the tax"],
    ),
    "delivery": (
        ["my parcel", "the courier", "the shipment", "my order", "the second box", "the pallet"],
        ["is a week late", "went to the neighbours", "is stuck at the depot", "never arrived"],
    ),
    "repair": (
        ["the battery", "my screen", "the charger", "the left speaker", "my keyboard", "the fan"],
        ["gets very hot", "makes a loud noise", "has a crack", "stopped working"],
    ),
}
"""For each class, what a message is about, and what is wrong with it."""
_ANY_COMPLAINT = ["is a problem again", "worries me", "is not what I expected"]
_OPENINGS = ["", "Hello,", "Good morning,", "Sorry to bother you, but", "As I wrote before,", "It seems that"]
_ENDINGS = ["", "Please help.", "What can I do?", "Thank you!", "Could you look into it today?", "This is urgent."]


def messages(rows: int = 1200, seed: int = 0) -> list[tuple[str, str]]:
    """Return texts with their classes. No text comes twice, so none is both trained and validated on."""
    rng = random.Random(seed)
    found: dict[str, str] = {}
    while len(found) < rows:
        topic = rng.choice(list(_TOPICS))
        subjects, complaints = _TOPICS[topic]
        sentence = f"{rng.choice(_OPENINGS)} {rng.choice(subjects)} {rng.choice(complaints + _ANY_COMPLAINT)}."
        text = f"{sentence} {rng.choice(_ENDINGS)}".strip()
        found[text[0].upper() + text[1:]] = topic
    return list(found.items())


def vocabulary() -> list[str]:
    phrases = [phrase for lists in _TOPICS.values() for phrases in lists for phrase in phrases]
    text = " ".join([*phrases, *_ANY_COMPLAINT, *_OPENINGS, *_ENDINGS]).lower()
    return ["[PAD]", "[UNK]", *sorted(set(re.findall(r"\w+|\S", text)))]


def word_tokenizer() -> Tokenizer:
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(vocabulary())}, "[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return tokenizer


def text_classifier(seed: int = 0) -> onnx.ModelProto:
    """The mean of the words' embeddings, then two dense layers."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        text_classifier (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask)
            => (float[batch, {len(_TOPICS)}] logits) <int64[1] token_axis = {{1}}, int64[1] last_axis = {{2}}> {{
            [embedding] embedded = Gather("embedding.weight", input_ids)
            flat_mask = Cast<to = 1>(attention_mask)
            mask = Unsqueeze(flat_mask, last_axis)
            kept = Mul(embedded, mask)
            total = ReduceSum<keepdims = 0>(kept, token_axis)
            words = ReduceSum<keepdims = 0>(mask, token_axis)
            one = Constant<value_float = 1.0>()
            divisor = Max(words, one)
            mean = Div(total, divisor)
            [dense] dense = Gemm<transB = 1>(mean, "dense.weight", "dense.bias")
            hidden = Relu(dense)
            [head] logits = Gemm<transB = 1>(hidden, "head.weight", "head.bias")
        }}
    """)
    rng = np.random.default_rng(seed)
    bound = _WIDTH**-0.5
    tensors = {"embedding.weight": rng.normal(0, 0.1, (len(vocabulary()), _WIDTH))}
    for name, size in (("dense", _WIDTH), ("head", len(_TOPICS))):
        tensors[f"{name}.weight"] = rng.uniform(-bound, bound, (size, _WIDTH))
        tensors[f"{name}.bias"] = np.zeros(size)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v.astype(np.float32), k) for k, v in tensors.items())
    onnx.helper.set_model_props(model, {CLASS_NAMES_KEY: json.dumps(list(_TOPICS))})
    return model


def write_text_example(path: Path) -> None:
    """The model if the name ends in `.onnx`, the tokenizer if in `.json`, else the dataset."""
    if path.suffix == ".onnx":
        onnx.save(text_classifier(), path)
    elif path.suffix == ".json":
        word_tokenizer().save(str(path))
    else:
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *messages()])

"""Runs a job's model as its user would: with onnxruntime and tokenizers, and nothing of onnxfit."""

from pathlib import Path

import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

from benchmarks.text.tasks import Row

NEW_TOKENS = 12


class Deployed:
    def __init__(self, model: bytes, folder: Path) -> None:
        self._session = InferenceSession(model, providers=["CPUExecutionProvider"])
        self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()

    def accuracy(self, rows: list[Row]) -> float:
        """Of a BERT classifier, on one row at a time."""
        return float(np.mean([self._class_of(row["text"]) == row["label"] for row in rows]))

    def continuation(self, prompt: str, use_cache: bool) -> str:
        """Generate greedily with a decoder that Optimum exported with its cache."""
        ports = [port for port in self._session.get_inputs() if port.name.startswith("past_key_values")]
        cache = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in ports}
        presents = [name.replace("past_key_values", "present") for name in cache]
        tokens, cached = self._tokenizer.encode(prompt).ids, 0
        for _ in range(NEW_TOKENS):
            feeds = {
                "input_ids": np.array([tokens[cached:]]),
                "position_ids": np.arange(cached, len(tokens))[None],
                "attention_mask": np.ones((1, len(tokens)), np.int64),
            }
            logits, *states = self._session.run(["logits", *presents], feeds | cache)
            if use_cache:
                cache, cached = dict(zip(cache, states, strict=True)), len(tokens)
            tokens.append(int(logits[0, -1].argmax()))
        return self._tokenizer.decode(tokens[-NEW_TOKENS:], skip_special_tokens=False)

    def _class_of(self, text: str) -> int:
        ids = np.array([self._tokenizer.encode(text, padding=None).ids])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return int(self._session.run(["logits"], feeds)[0].argmax())

"""The PyTorch loops that jobs are held against. Each runs one epoch and prints one number.

The exports have no dropout, so these run without it too.
"""

import argparse
import json
import re
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from benchmarks.text import BATCH_SIZE, SOURCES
from benchmarks.wordnet import TOPICS

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
"""What the job's MiniLM was exported from."""

Batch = dict[str, Tensor]


class Topics(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(MINILM, add_pooling_layer=False)
        self.head = torch.nn.Linear(self.body.config.hidden_size, len(TOPICS))

    def forward(self, labels: Tensor, **inputs: Tensor) -> dict[str, Tensor]:
        mask = inputs["attention_mask"][..., None]
        mean = (self.body(**inputs).last_hidden_state * mask).sum(1) / mask.sum(1)
        return {"loss": torch.nn.functional.cross_entropy(self.head(mean), labels)}


def seconds_of_topics(rows: list[dict[str, Any]], grouped: bool) -> float:
    """Time only the steps. Each batch is padded to its longest row; grouped, its rows are neighbours in length."""
    tokenizer = AutoTokenizer.from_pretrained(MINILM)
    encoded = [{**tokenizer(row["text"], truncation=True), "labels": row["label"]} for row in rows]
    if grouped:
        encoded.sort(key=lambda row: len(row["input_ids"]))
    batches = _padded_batches(tokenizer, encoded)
    batches = [batches[index] for index in torch.randperm(len(batches))]
    model = Topics().eval()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    _train(model, optimizer, batches[:1])  # the first step allocates
    started = time.perf_counter()
    _train(model, optimizer, batches)
    return time.perf_counter() - started


def peak_bytes_of_peft(rows: list[dict[str, Any]]) -> int:
    """Train distilgpt2 with LoRA on the rows in their order, and return the process's high-water mark."""
    tokenizer = AutoTokenizer.from_pretrained(SOURCES["distilgpt2"], pad_token="<|endoftext|>")
    batches = _padded_batches(tokenizer, [tokenizer(row["text"] + tokenizer.eos_token) for row in rows])
    for batch in batches:
        batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    base = AutoModelForCausalLM.from_pretrained(SOURCES["distilgpt2"], use_cache=False)
    model = get_peft_model(base, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", fan_in_fan_out=True))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    _train(model.eval(), torch.optim.AdamW(trained, 1e-3, fused=True), batches)
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def _padded_batches(tokenizer: Any, rows: list[Any]) -> list[Batch]:
    starts = range(0, len(rows), BATCH_SIZE)
    return [dict(tokenizer.pad(rows[start : start + BATCH_SIZE], return_tensors="pt")) for start in starts]


def _train(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batches: list[Batch]) -> None:
    for batch in batches:
        model(**batch)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", choices=["padded", "grouped", "peft"])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("threads", type=int)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    dataset = [json.loads(line) for line in args.dataset.read_text().splitlines()]
    print(peak_bytes_of_peft(dataset) if args.loop == "peft" else seconds_of_topics(dataset, args.loop == "grouped"))

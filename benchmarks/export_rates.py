"""Exports the models of `default_rates`, and writes their text as ready tokens."""

import zlib
from importlib import resources

import numpy as np
import timm
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from benchmarks import MODELS
from benchmarks.wordnet import TOPICS, glosses, shuffled

FOLDER = MODELS / "rates"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"

Rows = list[tuple[str, int]]


class Sentiment(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForSequenceClassification.from_pretrained(DISTILBERT, attn_implementation="eager")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


class Topics(torch.nn.Module):
    """MiniLM's mean token, and an untrained dense layer."""

    def __init__(self) -> None:
        super().__init__()
        self.body = AutoModel.from_pretrained(MINILM, attn_implementation="eager", add_pooling_layer=False)
        self.head = torch.nn.Linear(384, len(TOPICS))

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.body(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask[..., None].float()
        return self.head((tokens * mask).sum(1) / mask.sum(1))


class RowTransformer(torch.nn.Module):
    """Reads each row of an image as a token."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embed = torch.nn.Linear(28, width)
        self.position = torch.nn.Parameter(torch.randn(28, width) * 0.02)
        layers = [torch.nn.TransformerEncoderLayer(width, 4, 2 * width, 0, batch_first=True) for _ in range(2)]
        self.layers = torch.nn.Sequential(*layers)
        self.head = torch.nn.Linear(width, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.layers(self.embed(x[:, 0]) + self.position).mean(1))


def rated_words() -> tuple[Rows, Rows]:
    """The words of the VADER lexicon (Hutto and Gilbert), by the sign of their mean rating.

    Words that start alike go to the same side, so that no test word is a training word with another ending.
    """
    lexicon = resources.files("vaderSentiment").joinpath("vader_lexicon.txt").read_text("utf-8")
    entries = [line.split("\t")[:2] for line in lexicon.splitlines()]
    rows = [(word, int(float(rating) > 0)) for word, rating in entries if word.isalpha() and abs(float(rating)) >= 1]
    rows = shuffled(rows)
    tested = {word for word, _ in rows if zlib.crc32(word[:4].encode()) % 2}
    return [row for row in rows if row[0] not in tested][:960], [row for row in rows if row[0] in tested][:1500]


def topics() -> tuple[Rows, Rows]:
    rows = glosses()
    return rows[:1600], rows[1600:3100]


def write_tokens(name: str, source: str, parts: tuple[Rows, Rows], length: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(source)
    for part, rows in zip(("train", "test"), parts, strict=True):
        texts, labels = zip(*rows, strict=True)
        tokens = tokenizer(list(texts), padding="max_length", truncation=True, max_length=length, return_tensors="np")
        columns = {key: tokens[key] for key in ("input_ids", "attention_mask")}
        np.savez(FOLDER / f"{name}_{part}.npz", y=np.array(labels), **columns)


def export(name: str, model: torch.nn.Module, fold: bool = True, **inputs: torch.Tensor) -> None:
    torch.onnx.export(
        model.eval(),
        tuple(inputs.values()),
        FOLDER / f"{name}.onnx",
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_axes={key: {0: "batch"} for key in (*inputs, "logits")},
        do_constant_folding=fold,
        dynamo=False,
    )


def export_text(name: str, model: torch.nn.Module, length: int) -> None:
    ids = torch.full((2, length), 2000)
    mask = torch.ones_like(ids)
    mask[0, -1] = 0  # the tracer drops a mask that hides nothing
    export(name, model, input_ids=ids, attention_mask=mask)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
    export("resnet18_folded", resnet, x=torch.zeros(2, 3, 64, 64))
    export("resnet18_batchnorm", resnet, fold=False, x=torch.zeros(2, 3, 64, 64))

    images = torch.zeros(2, 1, 28, 28)
    hidden = [torch.nn.Linear(784, 128), torch.nn.ReLU(), torch.nn.Linear(128, 64), torch.nn.ReLU()]
    export("mlp", torch.nn.Sequential(torch.nn.Flatten(), *hidden, torch.nn.Linear(64, 10)), x=images)
    export("linear", torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10)), x=images)
    export("transformer", RowTransformer(), x=images)

    write_tokens("words", DISTILBERT, rated_words(), length=6)
    export_text("distilbert", Sentiment(), length=6)
    write_tokens("glosses", MINILM, topics(), length=20)
    export_text("minilm", Topics(), length=20)

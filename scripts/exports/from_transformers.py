"""Exports tiny text models with Optimum, each as a Hub folder in `tests/exports/text/`, with datasets beside it.

| Folder | Model | Datasets |
|---|---|---|
| `bert_classifier` | Three named classes | `texts.csv`, `pairs.csv` |
| `roberta_regressor` | One number; positions are counted from the padding token | `pairs.csv` |
| `distilbert_multilabel` | Any of three labels | `lists.jsonl`, `columns.csv` |
| `bert_tagger` | BIO tags | `words.jsonl` |
| `bert_encoder` | No head; in `onnx/model.onnx` | `pairs.csv`, `triples.csv`, `scores.csv` |
| `bert_masked` | Sees the tokens that follow, so it cannot learn `next_token` | `texts.jsonl` |
| `gpt2_cache` | Cache inputs; the head is the embedding | `texts.jsonl`, `completions.jsonl` |
| `llama_chat` | Cache inputs, grouped heads, a start token, a chat template | those two, and `messages.jsonl` |
| `gpt2_merged` | Two graphs behind an `If` on `use_cache_branch`; the tied embedding is stored twice | `texts.jsonl` |

`expected.json` has what transformers computes in float64 and without dropout. Under `losses`, each dataset has its loss
as one batch, `before` and `after` one plain SGD step at `lr`. A language model also has the greedy `continuations` of
`prompts.jsonl`, which stop early at the end of the text.
"""

import copy
import csv
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers
from optimum.exporters.onnx import onnx_export_from_model

from scripts.exports import text_losses as losses
from scripts.exports import text_tokenizers as tokenizers
from scripts.exports.merged_decoder import export_merged
from scripts.exports.text_rows import (
    CLASSES,
    LABEL_SETS,
    LABELS,
    PARAPHRASES,
    PROMPTS,
    SCORES,
    SENTENCES,
    TAGS,
    UNRELATED,
    Row,
    chats,
    table,
    tagged,
)

FOLDER = Path(__file__).parents[2] / "tests/exports/text"
LEARNING_RATE = 0.05
NEW_TOKENS = 8
WIDTH = 16

Datasets = dict[str, tuple[list[Row], losses.Loss | None]]
"""By file name: the rows, and their loss if they have one."""


@dataclass(frozen=True)
class Export:
    model_class: Any
    tokenizer: Callable[[], Any]
    config: dict[str, Any]
    task: str
    datasets: Datasets
    file: str = "model.onnx"
    merged: bool = False

    @property
    def generates(self) -> bool:
        return self.task.startswith("text-generation")


def named(labels: list[str]) -> dict[str, Any]:
    return {"id2label": dict(enumerate(labels)), "label2id": {label: index for index, label in enumerate(labels)}}


POSITIONS = {"max_position_embeddings": tokenizers.MAX_LENGTH}
SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2} | POSITIONS
BERT = SIZES | {"intermediate_size": 2 * WIDTH}
ROBERTA = BERT | {"max_position_embeddings": tokenizers.MAX_LENGTH + 2, "type_vocab_size": 1}
DISTILBERT = SIZES | {"hidden_dim": 2 * WIDTH}
GPT2 = SIZES | {"n_inner": 2 * WIDTH}
LLAMA = BERT | {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1}

TEXTS: Datasets = {"texts.jsonl": (table(text=SENTENCES), losses.texts)}
COMPLETIONS: Datasets = {"completions.jsonl": (table(prompt=SENTENCES, completion=PARAPHRASES), losses.completions)}
SCORED_PAIRS = table(sentence1=SENTENCES, sentence2=PARAPHRASES, score=SCORES)
LABEL_COLUMNS = {name: [int(name in labels) for labels in LABEL_SETS] for name in CLASSES}

EXPORTS = {
    "bert_classifier": Export(
        transformers.BertForSequenceClassification,
        tokenizers.word_pieces,
        BERT | named(CLASSES),
        "text-classification",
        {
            "texts.csv": (table(text=SENTENCES, label=LABELS), losses.classes),
            "pairs.csv": (table(sentence1=SENTENCES, sentence2=PARAPHRASES, label=LABELS), losses.classes),
        },
    ),
    "roberta_regressor": Export(
        transformers.RobertaForSequenceClassification,
        tokenizers.roberta,
        ROBERTA | {"num_labels": 1, "problem_type": "regression"},
        "text-classification",
        {"pairs.csv": (SCORED_PAIRS, losses.regression)},
    ),
    "distilbert_multilabel": Export(
        transformers.DistilBertForSequenceClassification,
        lambda: tokenizers.word_pieces(transformers.DistilBertTokenizerFast),
        DISTILBERT | named(CLASSES) | {"problem_type": "multi_label_classification"},
        "text-classification",
        {
            "lists.jsonl": (table(text=SENTENCES, labels=LABEL_SETS), losses.label_sets),
            "columns.csv": (table(text=SENTENCES, **LABEL_COLUMNS), losses.label_columns),
        },
    ),
    "bert_tagger": Export(
        transformers.BertForTokenClassification,
        tokenizers.word_pieces,
        BERT | named(TAGS),
        "token-classification",
        {"words.jsonl": (tagged(), losses.tags)},
    ),
    "bert_encoder": Export(
        transformers.BertModel,
        tokenizers.word_pieces,
        BERT,
        "feature-extraction",
        {
            "pairs.csv": (table(anchor=SENTENCES, positive=PARAPHRASES), losses.contrastive),
            "triples.csv": (table(anchor=SENTENCES, positive=PARAPHRASES, negative=UNRELATED), losses.contrastive),
            "scores.csv": (SCORED_PAIRS, losses.cosine_similarity),
        },
        file="onnx/model.onnx",
    ),
    "bert_masked": Export(
        transformers.BertForMaskedLM,
        tokenizers.word_pieces,
        BERT,
        "fill-mask",
        {"texts.jsonl": (table(text=SENTENCES), None)},
    ),
    "gpt2_cache": Export(
        transformers.GPT2LMHeadModel, tokenizers.gpt2, GPT2, "text-generation-with-past", TEXTS | COMPLETIONS
    ),
    "llama_chat": Export(
        transformers.LlamaForCausalLM,
        tokenizers.llama,
        LLAMA,
        "text-generation-with-past",
        TEXTS | COMPLETIONS | {"messages.jsonl": (chats(), losses.chats)},
    ),
    "gpt2_merged": Export(
        transformers.GPT2LMHeadModel,
        tokenizers.gpt2,
        GPT2 | {"num_hidden_layers": 1},
        "text-generation-with-past",
        TEXTS,
        merged=True,
    ),
}


def build(export: Export, tokenizer: Any) -> Any:
    """Return a model in which every tensor has moved from its first value, so that the exporter merges none."""
    torch.manual_seed(0)
    special = {key: getattr(tokenizer, key) for key in ("bos_token_id", "eos_token_id", "pad_token_id")}
    config = export.model_class.config_class(vocab_size=len(tokenizer), **special, **export.config)
    model = export.model_class(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter) / 6
    if export.generates:
        teach_words(model, tokenizer)
    return model


def teach_words(model: Any, tokenizer: Any) -> None:
    """An untrained decoder repeats one token, or writes bytes that are no text."""
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(60):
        losses.texts(model, tokenizer, table(text=[*PARAPHRASES, *UNRELATED])).backward()
        optimizer.step()
        optimizer.zero_grad()


def write_model(export: Export, model: Any, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if export.merged:
        export_merged(model, path)
        return
    with tempfile.TemporaryDirectory() as folder:
        onnx_export_from_model(model, folder, task=export.task)
        shutil.copyfile(Path(folder, "model.onnx"), path)


def write_tokenizer(tokenizer: Any, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as saved:
        tokenizer.save_pretrained(saved, legacy_format=False, save_jinja_files=False)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copyfile(Path(saved, name), folder / name)


def write_rows(rows: list[Row], path: Path) -> None:
    with path.open("w", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            csv.writer(file, lineterminator="\n").writerows([rows[0], *(row.values() for row in rows)])


def around_one_step(model: Any, tokenizer: Any, rows: list[Row], loss: losses.Loss) -> dict[str, float]:
    model = copy.deepcopy(model)
    before = loss(model, tokenizer, rows)
    before.backward()
    torch.optim.SGD(model.parameters(), LEARNING_RATE).step()
    return {"before": before.item(), "after": loss(model, tokenizer, rows).item()}


def continuation(model: Any, tokenizer: Any, prompt: str) -> dict[str, Any]:
    inputs = tokenizer(prompt, return_tensors="pt")
    options = {"do_sample": False, "max_new_tokens": NEW_TOKENS, "pad_token_id": tokenizer.eos_token_id}
    output = model.generate(**inputs, **options, return_dict_in_generate=True, output_logits=True)
    best, second = torch.cat(output.logits).topk(2).values.T
    assert (best - second).min() > 1e-3, "float32 might choose another token"
    tokens = output.sequences[0, inputs.input_ids.shape[1] :].tolist()
    return {"prompt": prompt, "tokens": tokens, "text": tokenizer.decode(tokens, skip_special_tokens=True)}


def expected(export: Export, model: Any, tokenizer: Any) -> dict[str, Any]:
    figures = {
        "exported_with": {package: version(package) for package in ("optimum-onnx", "torch", "transformers")},
        "lr": LEARNING_RATE,
        "losses": {
            name: around_one_step(model, tokenizer, rows, loss)
            for name, (rows, loss) in export.datasets.items()
            if loss
        },
    }
    if export.generates:
        figures["continuations"] = [continuation(model, tokenizer, prompt) for prompt in PROMPTS]
    return figures


def write_folder(export: Export, folder: Path) -> None:
    tokenizer = export.tokenizer()
    model = build(export, tokenizer)
    write_model(export, copy.deepcopy(model), folder / export.file)  # the exporter changes its model
    write_tokenizer(tokenizer, folder)  # before a padded batch leaves its settings in the tokenizer
    model.config.architectures = [export.model_class.__name__]
    model.config.save_pretrained(folder)
    for name, (rows, _) in export.datasets.items():
        write_rows(rows, folder / name)
    if export.generates:
        write_rows(table(prompt=PROMPTS), folder / "prompts.jsonl")
    (folder / "expected.json").write_text(json.dumps(expected(export, model.double(), tokenizer), indent=1) + "\n")


if __name__ == "__main__":
    for name, export in EXPORTS.items():
        write_folder(export, FOLDER / name)

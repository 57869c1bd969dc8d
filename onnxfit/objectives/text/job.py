"""Tells a job on plain text from the others, and which task its model and its columns call for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

from onnxfit.config.loss import LossConfig, TextLossName, terms_of
from onnxfit.config.spec import JobSpec
from onnxfit.core.errors import Notice, Refusal
from onnxfit.core.ports import Port
from onnxfit.data.dataset import Reading
from onnxfit.data.records.reader import decide_records, holds_records, open_records
from onnxfit.data.text.columns import SINGLES, Columns
from onnxfit.data.text.tokenizer import Tokenizer
from onnxfit.model.edit import name_of
from onnxfit.model.hub import tokenizer_json
from onnxfit.model.network import Network
from onnxfit.objectives.lookups import table_sizes
from onnxfit.objectives.text.model import TextModel, main_output
from onnxfit.objectives.text.ports import IDS, find_ids

Task = Literal["classes", "tags", "embedding", "next_token"]

WORDS = ("tokens", "words", "text", "sentence")
TAGS = ("ner_tags", "tags", "labels", "label", "ner", "target", "upos", "pos_tags")
_EMBEDDING_LOSSES = ("contrastive", "cosine_similarity")
_MOST_NUMERIC_COLUMNS = 3
"""With more of them and no prose, a table holds token ids."""


@dataclass(frozen=True)
class TextJob:
    model: TextModel
    reading: Reading
    columns: Columns
    loss: LossConfig
    notices: list[Notice]

    @classmethod
    def of(cls, spec: JobSpec, network: Network) -> "TextJob | None":
        """Return None if the model takes no tokens, or if the dataset holds them already."""
        config = spec.config
        named = config.loss if isinstance(config.loss, dict) else {}
        loss, *further = terms_of(config.loss, next(iter(named), None))
        setting = "data.text" if config.data.text else "loss" if loss.name in get_args(TextLossName) else None

        ids = find_ids(network.inference_model)
        definition = tokenizer_json(network.model)
        if ids is None or not holds_records(spec.dataset):
            lack = "The model has no input for tokens" if ids is None else "The dataset holds no plain text"
            _refuse_if_asked(setting, lack)
            return None
        if not setting and (config.data.features or (definition is None and ids.name != IDS)):
            return None
        reading, notices = decide_records(spec.dataset, config.data)
        columns = Columns.of(open_records(spec.dataset, reading), config.data)
        if not config.data.text and not _holds_text(columns, Port.of(ids)):
            _refuse_if_asked(setting, "The dataset holds no plain text")
            return None
        if further or loss.name in ("dice", "detection"):
            detail = "several terms" if further else f"the loss `{loss.name}`"
            raise Refusal("invalid_loss", f"A job on plain text cannot have {detail}.", setting="loss")
        if definition is None:
            detail = (
                "The dataset holds text, and the model came without its tokenizer. Upload its tokenizer.json with "
                "it, or a zip of the model's folder."
            )
            raise Refusal("missing_tokenizer", detail, upload="model")

        tokenizer = Tokenizer(definition)
        notices += _check_vocabulary(tokenizer, table_sizes(network.inference_model).get(name_of(ids)))
        output = main_output(network.inference_model, list(named), loss.name in _EMBEDDING_LOSSES)
        return cls(TextModel(network, ids, tokenizer, config, output), reading, columns, loss, notices)

    @cached_property
    def task(self) -> Task:
        gives = self.model.gives
        if self.loss.name in _EMBEDDING_LOSSES:
            return "embedding"
        if self.loss.name == "next_token" or gives == "next_tokens":
            return "next_token"
        if gives in ("scores", "tags"):
            return "classes" if gives == "scores" else "tags"
        if not self.model.config.replace_head:
            return "embedding"
        return "tags" if gives == "hidden_states" and self.words_column() else "classes"

    @property
    def asks_for_classes(self) -> bool:
        """Whether the config has a setting that only classes can take."""
        return bool(self.loss.class_weights or self.loss.label_smoothing or self.model.config.data.classes)

    def words_column(self) -> str | None:
        """Return the column that holds each row as a list of words, or as a sentence with a tag for each word."""
        columns = self.columns
        column = next(iter(columns.given_texts()), None) or columns.named(*WORDS)
        if column is None:
            return None
        tags = next(iter(columns.given_targets(self.loss.target)), None) or columns.usual_target(TAGS)
        return column if columns.has_lists(column) or (tags and columns.go_in_step(column, tags)) else None


def _refuse_if_asked(setting: str | None, lack: str) -> None:
    if setting:
        detail = f"{lack}, which `{setting}` is for. Tokens in arrays need labels, and the loss `auto`."
        raise Refusal("invalid_config", detail, setting=setting)


def _holds_text(columns: Columns, ids: Port) -> bool:
    """Beside numbers that may be the tokens, a column of words may be just their labels."""
    if ids.name in columns.values:
        return False
    filled = {name: values[0] for name, values in columns.values.items() if values}
    numeric = [name for name in filled if columns.has_numbers(name)]
    wordy = [name for name, first in filled.items() if name not in numeric and _holds_words(first)]
    has_numeric_lists = any(isinstance(first, list) and not _holds_words(first) for first in filled.values())
    if not (has_numeric_lists or len(numeric) > _MOST_NUMERIC_COLUMNS or len(numeric) == ids.fixed_size(1)):
        return bool(wordy)
    targets = [columns.usual_target(), *columns.config.targets]
    usual = columns.named(*(name for (name,) in SINGLES))
    return any(name == usual or columns.has_prose(name) or columns.has_lists(name) for name in {*wordy} - {*targets})


def _holds_words(value: object) -> bool:
    if isinstance(value, list):
        return all(isinstance(item, str | dict) for item in value)
    return isinstance(value, str)


def _check_vocabulary(tokenizer: Tokenizer, table: int | None) -> list[Notice]:
    """A table may be rounded up, and a tokenizer may have a few added tokens that the model never learned."""
    if table is None or abs(table - tokenizer.size) <= max(128, 0.02 * table):
        return []
    detail = f"The tokenizer has {tokenizer.size:,} tokens, and the model's embedding {table:,}."
    if tokenizer.size > table:
        raise Refusal("invalid_tokenizer", f"{detail} Upload the model's own tokenizer.", upload="model")
    return [Notice("tokenizer_differs", f"{detail} If it is another model's, the results are poor.")]

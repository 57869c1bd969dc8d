"""Reads settings out of the config files of a Hub folder. A value of an unexpected type counts as absent."""

import re
from collections.abc import Mapping
from typing import Any

from onnxfit.core import model_folder as folder

Config = Mapping[str, Any]
Configs = Mapping[str, Config]
"""Every JSON file by its name. One that the folder lacks is empty."""

_NO_LIMIT = 10**9
"""A tokenizer without a limit has 1e30 for one."""
_POSITIONS_AFTER_PADDING = (
    "camembert data2vec-text esm ibert layoutlmv3 lilt longformer luke markuplm mpnet roberta roberta-prelayernorm "
    "xlm-roberta xlm-roberta-xl xmod"
).split()
"""These model types number their positions from the padding's id + 1."""
_POOLINGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_length",
    "weightedmean_tokens": "weighted_mean",
    "weightedmean": "weighted_mean",
    "lasttoken": "last",
}


def class_names(config: Config) -> list[str] | None:
    """Return `id2label` or timm's `label_names` in order, unless it has gaps or only names that stand in for none."""
    labels = config.get("id2label") or config.get("label_names")
    if isinstance(labels, list):
        labels = {str(index): name for index, name in enumerate(labels)}
    if not isinstance(labels, dict) or set(labels) != {str(index) for index in range(len(labels))}:
        return None
    names = [str(labels[str(index)]) for index in range(len(labels))]
    are_placeholders = all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    return None if are_placeholders or len(names) < 2 else names


def found_text_settings(configs: Configs, template_file: str | None) -> dict[str, Any]:
    """Return the fields of `TextSettings` that the files give."""
    config = configs[folder.CONFIG]
    models = [config, configs[folder.GENERATION_CONFIG]]
    found = {
        "max_length": _max_length(configs),
        **{key: _special_token(configs, key) for key in ("bos_token", "eos_token", "pad_token")},
        "eos_token_ids": _token_ids(models, "eos_token_id"),
        "pad_token_id": next(iter(_token_ids(models, "pad_token_id")), None),
        "chat_template": template_file or _chat_template(configs[folder.TOKENIZER_CONFIG]),
        "problem_type": _text(config.get("problem_type")),
        "architectures": [name for name in _as_list(config.get("architectures")) if _text(name)],
        "pooling": _pooling(configs[folder.POOLING_CONFIG]),
    }
    return {key: value for key, value in found.items() if value not in (None, [])}


def _max_length(configs: Configs) -> int | None:
    config = configs[folder.CONFIG]
    positions = _length(config.get("max_position_embeddings"))
    if positions and config.get("model_type") in _POSITIONS_AFTER_PADDING:
        padding = next(iter(_token_ids([config], "pad_token_id")), 1)
        positions -= padding + 1
    limits = [
        positions,
        config.get("n_positions"),
        configs[folder.TOKENIZER_CONFIG].get("model_max_length"),
        configs[folder.SENTENCE_CONFIG].get("max_seq_length"),
    ]
    return min(filter(None, map(_length, limits)), default=None)


def _length(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 1 < value < _NO_LIMIT else None


def _special_token(configs: Configs, key: str) -> str | None:
    token = configs[folder.TOKENIZER_CONFIG].get(key) or configs[folder.SPECIAL_TOKENS].get(key)
    return _text(token.get("content") if isinstance(token, dict) else token)


def _token_ids(configs: list[Config], key: str) -> list[int]:
    values = [value for config in configs for value in _as_list(config.get(key))]
    return list(dict.fromkeys(value for value in values if type(value) is int and value >= 0))


def _chat_template(tokenizer_config: Config) -> str | None:
    """A list holds named templates, of which `default` is the one for plain chat."""
    template = tokenizer_config.get("chat_template")
    if isinstance(template, list):
        defaults = [item for item in template if isinstance(item, dict) and item.get("name") == "default"]
        template = defaults[0].get("template") if defaults else None
    return _text(template)


def _pooling(config: Config) -> str | None:
    """Sentence Transformers writes either a switch for each mode, or the modes' names."""
    switched_on = [mode for mode in _POOLINGS if config.get(f"pooling_mode_{mode}") is True]
    named = [mode for mode in _as_list(config.get("pooling_mode")) if _text(mode)]
    return "+".join(_POOLINGS.get(mode, mode) for mode in named or switched_on) or None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _text(value: object) -> str | None:
    return value if isinstance(value, str) and value else None

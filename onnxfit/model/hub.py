"""The tokenizer and the text settings that a model carries in its metadata."""

from typing import Literal

import onnx_ir as ir
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, ValidationError

TOKENIZER_KEY = "onnxfit.tokenizer"
TEXT_KEY = "onnxfit.text"


class TextSettings(BaseModel):
    """What the files of the model's folder said. A later release's keys are ignored."""

    model_config = ConfigDict(frozen=True)

    format: Literal[1] = 1
    max_length: PositiveInt | None = None
    """The most tokens in a row, with the special ones."""
    padded_length: PositiveInt | None = None
    """What the rows were padded to in training, if the model's outputs depend on that."""
    bos_token: str | None = None
    eos_token: str | None = None
    pad_token: str | None = None
    eos_token_ids: list[NonNegativeInt] = []
    pad_token_id: NonNegativeInt | None = None
    chat_template: str | None = None
    problem_type: str | None = None
    architectures: list[str] = []
    pooling: str | None = None
    """`mean`, `cls`, `last`, `max`, `weighted_mean` or `mean_sqrt_length`. Several are joined by `+`."""

    @classmethod
    def from_metadata(cls, text: str | None) -> "TextSettings":
        try:
            return cls.model_validate_json(text or "{}")
        except ValidationError:  # an upload's metadata may hold anything
            return cls()


def tokenizer_json(model: ir.Model) -> str | None:
    return model.metadata_props.get(TOKENIZER_KEY)


def text_settings(model: ir.Model) -> TextSettings:
    return TextSettings.from_metadata(model.metadata_props.get(TEXT_KEY))

"""Which files of a model's folder count, as the Hugging Face Hub lays them out. Names have forward slashes."""

import posixpath
from collections.abc import Collection

from onnxfit.core.errors import Refusal, listing

TOKENIZER = "tokenizer.json"
CONFIG = "config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
GENERATION_CONFIG = "generation_config.json"
SENTENCE_CONFIG = "sentence_bert_config.json"
POOLING_CONFIG = "1_Pooling/config.json"
CHAT_TEMPLATE = "chat_template.jinja"
PREPROCESSOR_CONFIG = "preprocessor_config.json"
COMPANIONS = (
    TOKENIZER,
    CONFIG,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS,
    GENERATION_CONFIG,
    SENTENCE_CONFIG,
    POOLING_CONFIG,
    CHAT_TEMPLATE,
    PREPROCESSOR_CONFIG,
)
"""The files that say something about the model beside them."""

ONNX_FOLDER = "onnx"
_DECODERS = ("decoder_model_merged.onnx", "decoder_model.onnx")


def onnx_files(names: Collection[str]) -> list[str]:
    """A name that begins with `._` holds a Mac's notes on another file."""
    models = [name for name in names if name.lower().endswith(".onnx")]
    return sorted(name for name in models if not posixpath.basename(name).startswith("._"))


def choose_model(models: Collection[str], folder: str) -> str:
    """Return the plain model among a folder's .onnx files, most of which are quantised or optimised copies of it."""
    if not models:
        detail = f"{folder!r} has no .onnx file. A PyTorch model must be exported to ONNX first, as by `optimum-cli`."
        raise Refusal("invalid_model", detail)
    if len(models) == 1:
        return next(iter(models))
    if plain := _find(models, "model.onnx"):
        return plain
    if any(posixpath.basename(name).startswith("encoder_model") for name in models):
        detail = (
            f"{folder!r} holds an encoder-decoder model, such as T5 or Whisper, whose parts are separate files. They "
            "cannot be trained together. To train the encoder alone, give only its .onnx file."
        )
        raise Refusal("invalid_model", detail)
    for decoder in _DECODERS:
        if found := _find(models, decoder):
            return found
    detail = (
        f"{folder!r} has {len(models)} .onnx files, {listing(models)}. It must hold exactly one, or one that is called "
        "model.onnx or onnx/model.onnx."
    )
    raise Refusal("invalid_model", detail)


def companion_places(model: str, companion: str) -> list[str]:
    """Return where a companion may lie, best first: beside the model, and above a folder called `onnx`."""
    folder = posixpath.dirname(model)
    folders = [folder, posixpath.dirname(folder)] if posixpath.basename(folder) == ONNX_FOLDER else [folder]
    return [posixpath.join(place, companion) for place in folders]


def find_companions(model: str, names: Collection[str]) -> dict[str, str]:
    """Return the full name of each companion that is among `names`."""
    found = {}
    for companion in COMPANIONS:
        if places := [place for place in companion_places(model, companion) if place in names]:
            found[companion] = places[0]
    return found


def _find(models: Collection[str], filename: str) -> str | None:
    """A zip often has everything in one folder at its top."""
    tops = {name.partition("/")[0] for name in models}
    roots = ["", *tops] if len(tops) == 1 else [""]
    places = [posixpath.join(root, folder, filename) for root in roots for folder in ("", ONNX_FOLDER)]
    return next((place for place in places if place in models), None)

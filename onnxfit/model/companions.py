"""Turns the files that came with a model into its metadata, with which they reach every result."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import IO, Any

import onnx
from tokenizers import Tokenizer

from onnxfit.core import model_folder as folder
from onnxfit.core.errors import Refusal, one_line
from onnxfit.core.unicode import with_valid_text
from onnxfit.model import hub_configs
from onnxfit.model.classes import CLASS_NAMES_KEY, ULTRALYTICS_KEY
from onnxfit.model.hub import TEXT_KEY, TOKENIZER_KEY, TextSettings
from onnxfit.model.hub_images import IMAGE_INPUT, folder_preprocessing
from onnxfit.model.inputs import PREPROCESSING_KEY

MAX_COMPANION_BYTES = 2**27
"""The largest tokenizers take about a quarter of this."""


@dataclass(frozen=True)
class Companion:
    filename: str
    """What the user knows it by."""
    open: Callable[[], IO[bytes]]

    def text(self) -> str:
        with self.open() as file:
            data = file.read(MAX_COMPANION_BYTES + 1)
        if len(data) > MAX_COMPANION_BYTES:
            raise self.refusal(f"is larger than {MAX_COMPANION_BYTES // 2**20} MiB.")
        if data.startswith(b"version https://git-lfs"):
            raise self.refusal("is a Git LFS pointer. Run `git lfs pull`.")
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            raise self.refusal("is not text in UTF-8.") from error

    def config(self) -> dict[str, Any]:
        try:
            config = with_valid_text(json.loads(self.text()))
        except (ValueError, RecursionError) as error:
            raise self.refusal(f"is not valid JSON: {one_line(error)}. Repair it, or leave it out.") from error
        if not isinstance(config, dict):
            raise self.refusal("does not hold a JSON object. Repair it, or leave it out.")
        return config

    def refusal(self, reason: str) -> Refusal:
        return Refusal("invalid_model", f"{self.filename!r} {reason}")


def add_companions(model: onnx.ModelProto, companions: Mapping[str, Companion], is_accepted: bool) -> None:
    """`companions` has the keys of `COMPANIONS`. A model keeps its own classes and preprocessing."""
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    try:
        added = _as_metadata(companions, metadata, _image_input(model.graph))
    except Refusal:
        if not is_accepted:
            raise
        added = {}  # The job is from a release that did not read these files.
    if not is_accepted:
        _check_tokenizer((metadata | added).get(TOKENIZER_KEY), companions.get(folder.TOKENIZER))
    if added:
        onnx.helper.set_model_props(model, metadata | added)


def _image_input(graph: onnx.GraphProto) -> str | None:
    """Return the input of Transformers' name, or else the only one that may take images."""
    stored = {tensor.name for tensor in graph.initializer}
    ranks = {x.name: len(x.type.tensor_type.shape.dim) for x in graph.input if x.name not in stored}
    if IMAGE_INPUT in ranks:
        return IMAGE_INPUT
    images = [name for name, rank in ranks.items() if rank == 4 or (rank == 0 and len(ranks) == 1)]
    return images[0] if len(images) == 1 else None


def _as_metadata(
    companions: Mapping[str, Companion], own: Mapping[str, str], image_input: str | None
) -> dict[str, str]:
    configs: dict[str, hub_configs.Config] = defaultdict(dict)
    texts = {}
    for name, companion in companions.items():
        if name in (folder.TOKENIZER, folder.CHAT_TEMPLATE):
            texts[name] = companion.text()
        else:
            configs[name] = companion.config()

    added = {}
    if folder.TOKENIZER in texts:
        added[TOKENIZER_KEY] = texts[folder.TOKENIZER]
    is_for_text = TOKENIZER_KEY in {*own, *added} or "vocab_size" in configs[folder.CONFIG]
    if is_for_text and (found := hub_configs.found_text_settings(configs, texts.get(folder.CHAT_TEMPLATE))):
        added[TEXT_KEY] = TextSettings.from_metadata(own.get(TEXT_KEY)).model_copy(update=found).model_dump_json()
    # A result that is put back into its folder may have a new head, of which config.json knows nothing.
    knows_its_classes = any(key in own for key in (CLASS_NAMES_KEY, ULTRALYTICS_KEY, TEXT_KEY))
    if not knows_its_classes and (names := hub_configs.class_names(configs[folder.CONFIG])):
        added[CLASS_NAMES_KEY] = json.dumps(names, ensure_ascii=False)
    if image_input and PREPROCESSING_KEY not in own and (entry := folder_preprocessing(configs)):
        added[PREPROCESSING_KEY] = json.dumps({"format": 1, "inputs": {image_input: entry}})
    return added


def _check_tokenizer(text: str | None, file: Companion | None) -> None:
    if text is None:
        return
    try:
        Tokenizer.from_str(text)
    except Exception as error:  # The library has no class of its own for them.
        source = repr(file.filename) if file else "The tokenizer in the model's metadata"
        detail = (
            f"{source} cannot be loaded by the `tokenizers` library: {one_line(error)}. Give the whole tokenizer.json "
            "of the model's folder; `AutoTokenizer.save_pretrained` writes one."
        )
        raise Refusal("invalid_tokenizer", detail) from error

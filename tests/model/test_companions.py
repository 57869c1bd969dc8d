"""The files of a Hub folder, on their way into the model's metadata and out again with the result."""

import json
import zipfile

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer
from tokenizers.models import WordLevel

from onnxfit.config.job import parse_config
from onnxfit.config.spec import JobSpec
from onnxfit.core.uploads import DatasetFile, ModelFiles
from onnxfit.model.classes import model_class_names
from onnxfit.model.export import write_model
from onnxfit.model.hub import TextSettings, text_settings, tokenizer_json
from onnxfit.model.load import load
from onnxfit.model.network import Network
from tests.data.files import png
from tests.data.files import zipped as archive_of
from tests.support import make_model, mlp, refused, stored_plan


def tokenizer(word="größe"):
    return Tokenizer(WordLevel({"[UNK]": 0, word: 1}, unk_token="[UNK]")).to_str()


def model(**metadata):
    proto = mlp()
    onnx.helper.set_model_props(proto, metadata)
    return proto.SerializeToString()


@pytest.fixture
def zipped(tmp_path):
    def write(members, **others):
        with zipfile.ZipFile(tmp_path / "folder.zip", "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content if isinstance(content, bytes | str) else json.dumps(content))
        return ModelFiles(tmp_path / "folder.zip", filename="folder.zip", **others)

    return write


@pytest.fixture
def opened(zipped):
    return lambda members: load(zipped({"model.onnx": model(), "tokenizer.json": tokenizer()} | members)).model()


def test_the_result_alone_carries_what_the_folder_said(zipped, tmp_path):
    files = {
        "top/onnx/model.onnx": model(),
        "top/tokenizer.json": tokenizer(),
        "top/config.json": {
            "id2label": {"1": "gut", "0": "böse"},
            "architectures": ["LlamaForCausalLM"],
            "problem_type": "regression",
            "eos_token_id": 2,
        },
        "top/generation_config.json": {"eos_token_id": [7, 2], "pad_token_id": 0},
        "top/tokenizer_config.json": {"model_max_length": 64, "bos_token": {"content": "<s>"}, "pad_token": None},
        "top/special_tokens_map.json": {"eos_token": "</s>", "pad_token": {"content": "<pad>"}},
        "top/chat_template.jinja": "{{ messages }}",
        "top/1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
    }
    write_model(Network.load(zipped(files)).returned_model, {}, tmp_path / "result.onnx")
    result = Network.load(ModelFiles(tmp_path / "result.onnx")).model
    assert tokenizer_json(result) == tokenizer()
    assert model_class_names(result) == ["böse", "gut"]
    assert text_settings(result) == TextSettings(
        max_length=64,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        eos_token_ids=[2, 7],
        pad_token_id=0,
        chat_template="{{ messages }}",
        problem_type="regression",
        architectures=["LlamaForCausalLM"],
        pooling="cls",
    )


@pytest.mark.parametrize(
    ("config", "tokenizer_limit", "sentence_limit", "expected"),
    [
        ({"max_position_embeddings": 512}, 10**30, None, 512),
        ({"max_position_embeddings": 514, "model_type": "xlm-roberta", "pad_token_id": 1}, 1e30, None, 512),
        ({"max_position_embeddings": 512}, 512, 256, 256),
        ({"n_positions": 1024}, 2048, None, 1024),
        ({"max_position_embeddings": -1}, "long", None, None),
    ],
)
def test_the_length_limit_is_the_least_real_one(opened, config, tokenizer_limit, sentence_limit, expected):
    files = {
        "config.json": config,
        "tokenizer_config.json": {"model_max_length": tokenizer_limit},
        "sentence_bert_config.json": {"max_seq_length": sentence_limit},
    }
    assert text_settings(opened(files)).max_length == expected


def test_of_named_templates_the_default_counts(opened):
    templates = [{"name": "tool_use", "template": "a"}, {"name": "default", "template": "b"}]
    assert text_settings(opened({"tokenizer_config.json": {"chat_template": templates}})).chat_template == "b"


@pytest.mark.parametrize(
    ("labels", "own", "expected"),
    [
        ({"0": "LABEL_0", "1": "LABEL_1"}, {}, None),
        ({"0": "a", "2": "b"}, {}, None),
        ({"0": "a", "1": "b"}, {"class_names": '["x", "y", "z"]'}, ["x", "y", "z"]),
        ({"0": "a", "1": "b"}, {"onnxfit.text": "{}"}, None),
    ],
    ids=["placeholders", "gap", "own", "result"],
)
def test_labels_that_do_not_count(opened, labels, own, expected):
    assert model_class_names(opened({"config.json": {"id2label": labels}, "model.onnx": model(**own)})) == expected


def test_an_image_classifier_gets_only_its_classes(zipped):
    config = {"id2label": {"0": "cat", "1": "dog"}, "architectures": ["ViTForImageClassification"]}
    loaded = load(zipped({"model.onnx": model(), "config.json": config})).model()
    assert dict(loaded.metadata_props) == {"class_names": '["cat", "dog"]'}


def test_a_loose_tokenizer_wins_over_the_zips_and_that_over_the_metadata(zipped, tmp_path):
    files = {"model.onnx": model(**{"onnxfit.tokenizer": tokenizer("own")}), "tokenizer.json": tokenizer("zip")}
    assert tokenizer_json(load(zipped(files)).model()) == tokenizer("zip")
    (tmp_path / "loose").write_text(tokenizer("loose"))
    assert tokenizer_json(load(zipped(files, tokenizer=tmp_path / "loose")).model()) == tokenizer("loose")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(opened, encoding):
    loaded = opened(
        {"tokenizer.json": tokenizer().encode(encoding), "config.json": '{"n_positions": 9}'.encode(encoding)}
    )
    assert (tokenizer_json(loaded), text_settings(loaded).max_length) == (tokenizer(), 9)


@pytest.mark.parametrize("text", ["", "[1]", '{"max_length": "long"}', '{"format": 2, "max_length": 5}'])
def test_unreadable_settings_are_the_defaults(opened, text):
    assert text_settings(opened({"model.onnx": model(**{"onnxfit.text": text})})) == TextSettings()


@pytest.mark.parametrize(
    ("name", "content", "code", "word"),
    [
        ("tokenizer.json", tokenizer()[:-9], "invalid_tokenizer", "cannot be loaded"),
        ("tokenizer.json", {"[UNK]": 0, "a": 1}, "invalid_tokenizer", "cannot be loaded"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1", "invalid_model", "git lfs pull"),
        ("config.json", '{"a": 1,}', "invalid_model", "line 1"),
        ("config.json", "[]", "invalid_model", "object"),
        ("tokenizer_config.json", b"\x80\x81\x82\x83", "invalid_model", "UTF-8"),
    ],
    ids=["cut", "vocabulary", "lfs", "comma", "list", "bytes"],
)
def test_a_broken_file_is_named(opened, name, content, code, word):
    with refused(code, repr(name), word):
        opened({name: content})


def test_a_job_that_was_accepted_with_a_broken_config_goes_on(zipped):
    assert not load(zipped({"model.onnx": model(), "config.json": "{"}), is_accepted=True).model().metadata_props


@pytest.mark.parametrize(
    ("chosen", "others"),
    [
        ("model.onnx", ["onnx/model.onnx", "model_O3.onnx"]),
        ("onnx/model.onnx", ["onnx/model_quantized.onnx", "onnx/decoder_model_merged.onnx"]),
        ("top/onnx/model.onnx", ["top/onnx/model_fp16.onnx"]),
        ("onnx/decoder_model_merged.onnx", ["onnx/decoder_model.onnx", "onnx/decoder_with_past_model.onnx"]),
        ("top/decoder_model.onnx", ["top/decoder_with_past_model.onnx"]),
    ],
)
def test_the_plain_model_is_chosen_and_named(zipped, chosen, others):
    (notice,) = load(zipped(dict.fromkeys(others, b"not read") | {chosen: model()})).notices
    assert notice.code == "model_chosen" and notice.detail.startswith(repr(chosen))


@pytest.mark.parametrize(
    ("names", "word"),
    [
        (["onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"], "encoder-decoder"),
        (["a/model.onnx", "b/model.onnx"], "'b/model.onnx'"),
        (["model.safetensors"], "exported to ONNX"),
    ],
)
def test_a_folder_without_one_model(zipped, names, word):
    with refused("invalid_model", word):
        load(zipped(dict.fromkeys(names, model())))


@pytest.mark.parametrize(
    ("preprocessor", "config", "size", "pixel"),
    [
        ({"size": {"height": 6, "width": 4}}, {}, (6, 4), (0.2 - 0.5) / 0.25),
        ({"size": {"shortest_edge": 9}, "crop_size": 7, "do_normalize": False}, {}, (7, 7), 0.2),
        ({"size": 5, "rescale_factor": 1 / 51}, {}, (5, 5), (1 - 0.5) / 0.25),
        ({"size": 5}, {"size": 3, "mean": 0.1}, (3, 3), 0.2 - 0.1),
    ],
    ids=["both sides", "cropped", "rescaled", "the config wins"],
)
def test_an_image_models_folder_says_how_to_prepare_images(zipped, tmp_path, preprocessor, config, size, pixel):
    classifier = make_model(
        """m (float[n, 3, h, w] pixel_values) => (float[n, 2] logits) {
            pooled = GlobalAveragePool(pixel_values)  flat = Flatten(pooled)  logits = MatMul(flat, weight) }""",
        {"weight": (3, 2)},
    )
    preprocessor = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3} | preprocessor
    folder = zipped({"model.onnx": classifier.SerializeToString(), "preprocessor_config.json": preprocessor})
    grey = png(np.full((12, 12, 3), 51, np.uint8))
    (tmp_path / "images.zip").write_bytes(archive_of({f"{name}/{i}.png": grey for name in "ab" for i in range(2)}))
    dataset = DatasetFile(tmp_path / "images.zip", "images.zip", tmp_path / "cache", tmp_path)
    spec = JobSpec(folder, dataset, None, parse_config({"data": config, "validation_split": 0}))
    batch = stored_plan(spec).open(spec).training.first(1)["pixel_values"]
    np.testing.assert_allclose(batch, np.full((1, 3, *size), pixel), rtol=1e-5)

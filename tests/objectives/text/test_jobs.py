"""What a text job makes of the files that people have, and what it refuses."""

import io
import json

import numpy as np
import pytest
from onnx import helper

from onnxfit.data.text.cells import as_list
from tests.objectives.text.support import (
    alone,
    as_csv,
    as_jsonl,
    dataset,
    expected,
    predictions,
    records,
    refusal_of,
    text_model,
)
from tests.support import fit

slow = pytest.mark.slow
CLASSIFIER, ENCODER, TAGGER = "bert_classifier", "bert_encoder", "bert_tagger"
RAIN = {"text": "Rain.", "label": "land"}
CLASSES = ["weather", "land", "water"]


def texts():
    return records(CLASSIFIER, "texts.csv")


def loss_of(name, data, **config):
    return fit(text_model(name), data, task="evaluate", **config).metrics["loss"]


def without(model, key):
    helper.set_model_props(model, {entry.key: entry.value for entry in model.metadata_props if entry.key != key})
    return model


@pytest.mark.parametrize("cell", ['["it\'s", "a, b"]', "[\"it's\", 'a, b']", "[\"it's\" 'a, b']"])
def test_a_list_in_a_cell_as_json_python_or_numpy_prints_it(cell):
    assert as_list(cell) == ["it's", "a, b"]


@slow
@pytest.mark.parametrize(
    "form",
    [
        lambda row: {"Sentence": row["text"], "Label": row["label"].upper()},
        lambda row: {"id": 7, "kind": CLASSES.index(row["label"]), "words of the day": row["text"].replace(" ", "\n")},
        lambda row: {"text": row["text"], "label": f"{CLASSES.index(row['label'])}.0", "source": "a book"},
    ],
)
def test_a_table_in_other_words_gives_the_same(form):
    wanted = expected(CLASSIFIER)["losses"]["texts.csv"]["before"]
    assert loss_of(CLASSIFIER, as_csv(list(map(form, texts())))) == pytest.approx(wanted, rel=1e-4)


@slow
def test_several_labels_in_a_cell_or_in_shuffled_columns():
    name = "distilbert_multilabel"
    wanted = expected(name)["losses"]["lists.jsonl"]["before"]
    rows = records(name, "lists.jsonl")
    joined = [{"text": row["text"], "labels": "|".join(row["labels"])} for row in rows]
    columns = [{"text": row["text"]} | {x: int(x in row["labels"]) for x in sorted(CLASSES)} for row in rows]
    assert loss_of(name, as_csv(joined)) == pytest.approx(wanted, rel=1e-4)
    assert loss_of(name, as_csv(columns)) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "rows", "code", "words"),
    [
        (CLASSIFIER, [RAIN, {"text": "Hills.", "label": "sky"}], "label_out_of_range", "line 2"),
        (CLASSIFIER, [RAIN, {"text": "Hills."}], "invalid_value", "line 2, 'label' is missing"),
        (TAGGER, [{"tokens": ["Rain", "in"], "tags": ["O"]}], "invalid_value", "1 tags for 2 words"),
        (ENCODER, [{"text": "Cold rain is falling", "label": "land"}], "no_head", "new head"),
        (ENCODER, [{"text1": "Rain.", "text2": "Hills.", "label": 2}], "invalid_value", "if they are classes"),
        ("bert_masked", [{"text": "Cold rain is falling"}], "not_causal", "copy"),
        ("gpt2_cache", [{"messages": [{"role": "user", "content": "Rain."}]}], "missing_chat_template", "prompt"),
        ("llama_chat", [{"messages": [{"role": "user", "content": "Rain."}]}], "invalid_value", "no answer"),
    ],
)
def test_a_refusal_names_its_cause(name, rows, code, words):
    refusal = refusal_of(name, as_jsonl(rows))
    assert (refusal.code, words in refusal.detail) == (code, True), refusal.detail


def test_text_needs_the_tokenizer():
    model = without(text_model(CLASSIFIER), "onnxfit.tokenizer")
    assert refusal_of(model, as_csv(texts())).code == "missing_tokenizer"


def test_negatives_need_one_pass():
    assert refusal_of(ENCODER, dataset(ENCODER, "pairs.csv"), micro_batch_size=2).setting == "micro_batch_size"


def test_a_chat_template_stays_in_its_sandbox():
    model = text_model("llama_chat")
    (entry,) = (entry for entry in model.metadata_props if entry.key == "onnxfit.text")
    entry.value = json.dumps(json.loads(entry.value) | {"chat_template": "{{ messages.append(1) }}"})
    assert "unsafe" in refusal_of(model, dataset("llama_chat", "messages.jsonl")).detail


@slow
def test_the_limit_is_found_without_a_config_and_cut_rows_are_counted():
    rows = [*texts(), {"text": "Cold rain. " * 300, "label": "land"}]
    told = fit(text_model(CLASSIFIER), as_csv(rows), task="evaluate")
    found = fit(without(text_model(CLASSIFIER), "onnxfit.text"), as_csv(rows), task="evaluate")
    assert found.report["data"]["text"] == told.report["data"]["text"]
    assert found.metrics == told.metrics
    assert "1 of 7 rows" in found.warnings["texts_truncated"] and "line 8" in found.warnings["texts_truncated"]
    refusal = refusal_of(CLASSIFIER, as_csv(rows), data={"max_length": 5000})
    assert refusal.remedies[0].config == {"data": {"max_length": told.report["data"]["text"]["max_length"]}}


@slow
def test_a_model_that_reads_its_padding_is_named():
    model = text_model(CLASSIFIER)
    ones = [
        helper.make_node("Equal", ["input_ids"] * 2, ["all"]),
        helper.make_node("Cast", ["all"], ["attention_mask"], to=7),
    ]
    for node in reversed(ones):
        model.graph.node.insert(0, node)
    model.graph.input.remove(next(x for x in model.graph.input if x.name == "attention_mask"))
    assert "padding_matters" in fit(model, as_csv(texts()), task="evaluate").warnings


@slow
def test_a_bare_encoder_gets_a_head_on_its_mean():
    trained = fit(text_model(ENCODER), as_csv(texts()), replace_head=True)
    assert [y.name for y in trained.model.graph.output] == ["last_hidden_state", "logits"]
    found = predictions(fit(trained.model, as_csv(texts()), task="predict"))
    for row, predicted in zip(texts(), found, strict=True):
        mean = alone(ENCODER, row["text"], model=trained.model).mean(axis=0)
        logits = mean @ trained.tensors["classifier.weight"] + trained.tensors["classifier.bias"]
        assert [float(predicted[f"score_{name}"]) for name in sorted(CLASSES)] == pytest.approx(logits, abs=1e-4)
        assert predicted["prediction"] == sorted(CLASSES)[logits.argmax()]


@slow
@pytest.mark.parametrize("name", [ENCODER, TAGGER])
def test_new_tags_are_learned_and_predicted(name):
    rows = [
        row | {"ner_tags": [tag.replace("LOC", "PER") for tag in row["ner_tags"]]}
        for row in records(TAGGER, "words.jsonl")
    ]
    settings = {"replace_head": True, "epochs": 60, "optimizer": {"lr": 0.02}}
    trained = fit(text_model(name), as_jsonl(rows), **settings)
    assert trained.report["metrics"]["after"]["entity_f1"] == 1
    outcome = fit(trained.model, as_jsonl([{"text": " ".join(row["tokens"])} for row in rows]), task="predict")
    found = json.loads(outcome.files["predictions.json"])
    assert [(x["words"], x["tags"]) for x in found] == [(row["tokens"], row["ner_tags"]) for row in rows]


@slow
def test_embeddings_and_cosines_are_predicted_in_the_datasets_order():
    pairs = records(ENCODER, "pairs.csv")
    means = np.array([[alone(ENCODER, text).mean(axis=0) for text in row.values()] for row in pairs])
    units = means / np.linalg.norm(means, axis=2, keepdims=True)
    singles = fit(text_model(ENCODER), as_csv(pairs), task="predict", batch_size=4, data={"text": "anchor"})
    np.testing.assert_allclose(
        np.load(io.BytesIO(singles.files["predictions.npz"]))["embedding"], units[:, 0], atol=1e-5
    )
    cosines = [float(row["prediction"]) for row in predictions(fit(text_model(ENCODER), as_csv(pairs), task="predict"))]
    np.testing.assert_allclose(cosines, (units[:, 0] * units[:, 1]).sum(axis=1), atol=1e-5)


@slow
def test_validation_labels_are_matched_by_name():
    outcome = fit(text_model(CLASSIFIER), as_csv(texts()), validation=as_jsonl(texts()[::-1]))
    assert outcome.baseline["val_loss"] == pytest.approx(
        expected(CLASSIFIER)["losses"]["texts.csv"]["before"], rel=1e-4
    )

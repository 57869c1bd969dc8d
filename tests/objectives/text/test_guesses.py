"""Tables that can be read in two ways."""

import io
import json
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnxfit.config.data import DataConfig
from onnxfit.data.records.reader import Record, decide_records, open_records
from onnxfit.data.text.chat import ChatTemplate, messages_in
from onnxfit.data.text.encoders import Chat
from onnxfit.data.text.tokenizer import Tokenizer
from tests.objectives.text.support import FOLDER, as_csv, as_jsonl, predictions, refusal_of
from tests.support import dataset_file, fit

pytestmark = pytest.mark.slow
TOKENIZER = (FOLDER / "bert_encoder/tokenizer.json").read_text()
TEXTS = ["Rain.", "Cold rain is falling", "The hills are green", "A river runs to the sea", "Snow falls", "Wet sand"]


def small_model(output="logits", units=3, metadata=None):
    """`logits` are a dense layer on the mean over all positions, so they depend on the padding."""
    rng = np.random.default_rng(0)
    shapes = {"table": (len(json.loads(TOKENIZER)["model"]["vocab"]), 8), "weight": (8, units)}
    weights = [numpy_helper.from_array(rng.normal(size=size).astype("f"), name) for name, size in shapes.items()]
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["embedded"])]
    if output == "logits":
        nodes.append(helper.make_node("ReduceMean", ["embedded"], ["mean"], axes=[1], keepdims=0))
    nodes.append(helper.make_node("MatMul", [nodes[-1].output[0], "weight"], [output]))
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT32, ["N", "T"])
    result = helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N", *["T"] * (output != "logits"), units])
    graph = helper.make_graph(nodes, "small", [ids], [result], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"onnxfit.tokenizer": TOKENIZER} if metadata is None else metadata)
    return model


def rows_of(**columns):
    return [{name: values[row % len(values)] for name, values in columns.items()} for row in range(len(TEXTS))]


def labelled(labels):
    return as_csv(rows_of(text=TEXTS, label=labels))


def test_a_model_that_reads_its_padding_is_padded_as_in_training():
    trained = fit(small_model(), labelled([0, 1, 2])).model
    short, whole = (as_csv([{"text": text} for text in texts]) for texts in (TEXTS[:1], TEXTS))
    alone, among_others = (predictions(fit(trained, data, task="predict"))[0]["score_0"] for data in (short, whole))
    assert float(alone) == pytest.approx(float(among_others), abs=1e-5)
    assert fit(trained, short, task="predict", data={"max_length": 40}).plan.data["text"]["buckets"] == [40]


@pytest.mark.parametrize("metadata", [None, {}])
def test_lists_of_ids_with_named_labels_are_no_text(metadata):
    ids = [[5, 6, 7], [9, 8, 7]]
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows_of(ids=ids, label=["a", "b", "c"])), file)
    arrays = {"input_ids": np.array(ids * 3), "labels": np.array([0, 1, 2] * 2)}
    found, wanted = (fit(small_model(metadata=metadata), data).metrics["loss"] for data in (file.getvalue(), arrays))
    assert found == pytest.approx(wanted)


def test_class_numbers_joined_by_commas_are_no_decimals():
    listed = as_jsonl(rows_of(text=TEXTS, label=[[0], [1], [2], [0, 2]]))
    joined = labelled(["0", "1", "2", "0,2"])
    assert fit(small_model(), joined).metrics == fit(small_model(), listed).metrics
    several, amounts = refusal_of(small_model(), joined, replace_head=True).remedies
    assert fit(small_model(), joined, replace_head=True, **several.config).plan.data["class_names"] == ["0", "1", "2"]
    assert fit(small_model(), joined, replace_head=True, **amounts.config).plan.data["class_names"] is None
    assert fit(small_model(), labelled(["0,25", "3,8", "4"]), replace_head=True).plan.config.loss == "mse"


def test_thousands_are_no_decimals():
    assert "'1,250'" in refusal_of(small_model(units=1), labelled(["950", "1,250"])).detail


@pytest.mark.parametrize(("labels", "warned"), [([120, 95, 410], True), ([1, 2, 3], False)])
def test_amounts_that_become_classes_are_named(labels, warned):
    assert ("loss_guessed" in fit(small_model(), labelled(labels), replace_head=True).warnings) == warned


@pytest.mark.parametrize("slip", ["n/a", "#DIV/0!", "1,250.75", "(1.25)"])
@pytest.mark.parametrize("config", [{}, {"loss": "mse"}, {"replace_head": True}], ids=str)
def test_a_slip_among_amounts_is_refused_with_its_line(slip, config):
    detail = refusal_of(small_model(units=1), labelled([0.5, slip, 3, 4, 5, 6]), **config).detail
    assert detail == f"In line 3, 'label' is not a plain number: {slip!r}."


def test_a_slip_among_flags_is_refused_with_its_line():
    rows = rows_of(text=TEXTS, a=[1, 0], b=[1, 1, "n/a", 0, 0, 1], c=[0, 1])
    assert "line 4, 'b'" in refusal_of(small_model(), as_csv(rows)).detail


def test_a_true_minus_sign_is_read():
    true, plain = (fit(small_model(units=1), labelled([f"{sign}1.5", 2])).metrics for sign in "\N{MINUS SIGN}-")
    assert true == plain


@pytest.mark.parametrize(("last", "warned"), [(15.5, True), (17, False)])
def test_a_row_of_totals_is_named(last, warned):
    assert ("row_of_totals" in fit(small_model(units=1), labelled([1.5, 2, 3, 4, 5, last])).warnings) == warned


def test_an_empty_column_of_texts_is_named():
    rows = rows_of(sentence1=TEXTS, sentence2=[""], label=[0, 1, 2])
    assert "'sentence2' are empty" in fit(small_model(), as_csv(rows)).warnings["texts_empty"]


def test_the_usual_roles_may_have_capitals():
    messages = [{"role": role, "content": "Rain."} for role in ("USER ", "Assistant", "Narrator")]
    found = messages_in(Record("line 1", {"messages": messages}), "messages")
    assert [message["role"] for message in found] == ["user", "assistant", "Narrator"]


def test_classes_that_are_numbers_are_never_positions():
    trained = fit(small_model(), labelled([1, 2, 3]), replace_head=True).model
    assert "label '0'" in refusal_of(trained, labelled([1, 2, 0]), task="evaluate").detail


def test_one_hot_columns_are_one_class_a_row():
    columns = as_csv(rows_of(text=TEXTS, a=[1, 0, 0], b=[0, 1, 0], c=[0, 0, 1]))
    assert fit(small_model(), columns).metrics == pytest.approx(fit(small_model(), labelled([0, 1, 2])).metrics)


@pytest.mark.parametrize(("words", "tags"), [(list, list), (" ".join, list), (" ".join, " ".join)])
def test_a_tag_for_each_word_gives_an_encoder_a_tagger(words, tags):
    sentences = [text.split() for text in TEXTS]
    marks = [["B-X", *["O"] * (len(sentence) - 1)] for sentence in sentences]
    rows = rows_of(text=list(map(words, sentences)), labels=list(map(tags, marks)))
    trained = fit(small_model("hidden"), as_csv(rows), replace_head=True)
    assert "entity_f1" in trained.report["metrics"]["after"]


def test_an_ignored_tag_is_no_class():
    rows = rows_of(tokens=[["Cold", "rain", "falls"]], tags=[[0, 1, -100]])
    assert fit(small_model("hidden"), as_jsonl(rows), replace_head=True).plan.data["class_names"] == ["0", "1"]


def test_a_word_a_row_is_refused():
    rows = rows_of(sentence_id=[1], words=["Cold", "rain"], labels=[0, 1])
    assert "a sentence a row" in refusal_of(small_model("tags"), as_csv(rows)).detail


def test_pairs_that_all_have_one_score_are_matches():
    data = as_csv(rows_of(question=TEXTS, answer=TEXTS[::-1], label=[1]))
    (remedy,) = refusal_of(small_model("hidden"), data).remedies
    assert "recall_at_1" in fit(small_model("hidden"), data, **remedy.config).report["metrics"]["after"]


@pytest.mark.parametrize("printed", [json.dumps, str, lambda messages: str(np.array(messages))])
def test_messages_in_a_cell_as_json_python_or_numpy_prints_them(printed):
    messages = [{"role": "user", "content": "It's {wet}\n {cold}"}, {"role": "assistant", "content": "Rain. " * 20}]
    assert messages_in(Record("line 2", {"messages": printed(messages)}), "messages") == messages


def test_a_column_that_spells_the_label_out_is_no_text():
    rows = rows_of(headline=TEXTS, label=[0, 1], label_text=["it is about the weather", "it is about the land"])
    assert fit(small_model(), as_csv(rows), task="evaluate").plan.data["text"]["columns"] == ["headline"]


@pytest.mark.parametrize(("labels", "data"), [([0, 1, -100], {}), ([1, 5], {"classes": [1, 5]})])
def test_one_output_tells_two_numbered_classes_apart(labels, data):
    outcome = fit(small_model(units=1), labelled(labels), task="evaluate", data=data)
    assert outcome.plan.config.loss == "binary_cross_entropy"


def test_flags_may_be_true_and_false():
    tables = (rows_of(text=TEXTS, a=[yes, no], b=[yes], c=[no, no, yes]) for yes, no in ((True, False), (1, 0)))
    spelled, numbered = (fit(small_model(), as_csv(rows), task="evaluate").metrics for rows in tables)
    assert spelled == numbered


def test_an_instruction_is_read_with_its_input():
    model = small_model("scores", units=Tokenizer(TOKENIZER).size)
    apart = rows_of(instruction=["Say it."], input=["", "Cold rain"], output=TEXTS)
    joined = rows_of(prompt=["Say it.", "Say it.\n\nCold rain"], completion=TEXTS)
    found, wanted = (fit(model, as_jsonl(rows), task="evaluate").metrics for rows in (apart, joined))
    assert found == wanted


def test_another_pooling_than_the_folders_is_named():
    model = small_model("hidden", metadata={"onnxfit.tokenizer": TOKENIZER, "onnxfit.text": '{"pooling": "max"}'})
    assert "'max'" in fit(model, as_csv(rows_of(text=TEXTS)), task="predict").warnings["pooling_differs"]


def test_a_template_that_shows_reasoning_only_in_the_last_answer():
    source = (
        "{% for x in messages %}[CLS]{{ x.role }}: {{ 'think: ' if loop.last and x.role == 'assistant' }}"
        "{{ x.content }}[SEP]{% endfor %}{{ '[CLS]assistant: ' if add_generation_prompt }}"
    )
    template = ChatTemplate(source=source, bos_token="", eos_token="", today=date.today())
    turns = zip(["user", "assistant"] * 2, ["wet", "rain", "cold", "snow"], strict=True)
    record = Record("line 1", {"messages": [{"role": role, "content": content} for role, content in turns]})
    tokenizer = Tokenizer(TOKENIZER)
    row = Chat(column="messages", template=template, end_of_text=None).encode(record, tokenizer, 100)
    assert row.next_tokens == tokenizer.bare("rain[SEP]think: snow[SEP]")


def test_amounts_beyond_a_new_heads_reach_are_named():
    outcome = fit(small_model(), labelled([95000, 120000]), replace_head=True, loss="mse")
    assert "95000 to 120000" in outcome.warnings["target_scale"]


@pytest.mark.parametrize(("filename", "column", "rows"), [("new.csv", "Feedback", 3), ("new.txt", "text", 4)])
def test_one_word_above_sentences_names_the_column_of_a_csv(filename, column, rows, tmp_path):
    file = dataset_file(tmp_path, "\n".join(["Feedback", *TEXTS[1:4]]).encode(), filename)
    found = open_records(file, decide_records(file, DataConfig())[0])
    assert (list(found.columns), len(list(found.rows()))) == ([column], rows)


def test_focal_without_a_discount_is_the_cross_entropy_that_the_labels_call_for():
    for rows in (labelled([0, 1]), as_csv(rows_of(text=TEXTS, a=[1, 0], b=[1], c=[0, 0, 1]))):
        plain, same, discounted = (
            fit(small_model(), rows, loss=loss).metrics["loss"]
            for loss in ("auto", {"name": "focal", "gamma": 0}, "focal")
        )
        assert discounted < same == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("loss", [["cross_entropy", "focal"], "dice", "detection"])
def test_losses_for_images_are_refused(loss):
    assert refusal_of(small_model(), labelled([0, 1]), loss=loss).code == "invalid_loss"

"""What an upload's report says about a file of texts."""

import json

import pytest

from onnxfit.data.formats import describe_dataset
from tests.data.files import parquet
from tests.data.test_records import FORMS, PROSE, ROWS, json_lines
from tests.support import dataset_file, refused

TAGGED = {"tokens": [["In", "Oslo"], ["Hi"]], "pos_tags": [[15, 22], [26]], "ner_tags": [[0, 5], [0]], "id": [10, 11]}


@pytest.fixture
def described(tmp_path):
    def run(data):
        report = describe_dataset(dataset_file(tmp_path, data.encode() if isinstance(data, str) else data))
        run.columns = {column["name"]: column for column in report["columns"]}
        return report["format"], report["rows"], {name: column["type"] for name, column in run.columns.items()}

    return run


@pytest.mark.parametrize("form", FORMS)
def test_every_form(form, described):
    assert described(FORMS[form])[1:] == (len(ROWS), {"text": "text", "label": "text"})
    assert described.columns["label"]["labels"] == ["bad", "good"]


def test_prose(described):
    assert described("\n".join(PROSE)) == ("text", 4, {"text": "text"})
    assert described("今天天气很好。\n我们去公园散步吧。\n") == ("text", 2, {"text": "text"})


def test_bare_quotation_marks_hide_no_rows(described):
    data = 'sentence\tlabel\n"It opens a quotation\t1\nand goes on and on\tn/a\nuntil it ends here"\t0\n'
    assert described(data) == ("csv", 3, {"sentence": "text", "label": "number"})
    assert described.columns["label"]["first_bad_row"] == 3


def test_lists_of_any_length(described):
    types = {"tokens": "list", "pos_tags": "list", "ner_tags": "list", "id": "number"}
    rows = [dict(zip(TAGGED, row, strict=True)) for row in zip(*TAGGED.values(), strict=True)]
    assert described(parquet(TAGGED)) == ("parquet", 2, types)
    assert described(json_lines(rows)) == ("jsonl", 2, types)
    chat = {"messages": [{"role": "user", "content": "Hi"}]}
    assert described(json.dumps([chat] * 3)) == ("jsonl", 3, {"messages": "list"})


def test_a_bad_line_far_down_is_refused(described):
    with refused("invalid_dataset", "line 402 has 3 cells"):
        described("text,label\n" + '"It was good,\nand it was cheap",a\n' * 200 + "It was bad, sadly,b\n")


def test_tables_of_numbers_with_remarks_stay_tables(described):
    remark = "the sensor was cleaned before this run"
    data = f"a,b,remark\n1,2,{remark}\n3,4,{remark}\n5,6,{remark}\n\nSource: our lab\n"
    assert described(data) == ("csv", 3, {"a": "number", "b": "number", "remark": "text"})
    assert described("sky air play\nsunny hot no\nrainy mild yes\n")[:2] == ("csv", 2)

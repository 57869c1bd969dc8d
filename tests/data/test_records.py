import csv
import gzip
import io
import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from onnxfit.config.data import DataConfig
from onnxfit.core.errors import Refusal
from onnxfit.data.dataset import Reading
from onnxfit.data.records.reader import decide_records, holds_records, open_records
from tests.data.files import parquet, written, zipped
from tests.support import dataset_file

TEXTS = [
    "Well, it was slow, long, and dull; I left.",
    'She said "never", and\nthen left; twice.',
    "NA",
    "007",
    "",
    "  # not a comment ",
    "今天天气很好\u2028مرحبا 🙂",
    '"Quoted" at the start|and a bar',
    "Total",
]
ROWS = [{"text": text, "label": ["good", "bad"][index % 2]} for index, text in enumerate(TEXTS)]


def saved(rows, **options):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n"} | options).writerows(rows)
    return stream.getvalue()


def table(**options):
    return saved([["text", "label"], *(row.values() for row in ROWS)], **options)


def json_lines(rows=ROWS, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows)


@pytest.fixture
def opened(tmp_path):
    def run(data, name="data", **config):
        file = dataset_file(tmp_path, data.encode() if isinstance(data, str) else data, name)
        assert holds_records(file)
        reading, notices = decide_records(file, DataConfig(**config))
        run.notices = [notice.code for notice in notices]
        return open_records(file, Reading.model_validate_json(reading.model_dump_json()))

    return run


def values(records):
    return [record.values for record in records.rows()]


FORMS = {
    "commas": table(),
    "semicolons": table(delimiter=";"),
    "tabs": table(delimiter="\t"),
    "bars": table(delimiter="|"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "all quoted tabs": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "windows": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": table(delimiter="\t").encode("utf-16"),
    "excel's hint": "sep=;\n" + table(delimiter=";"),
    "empty padding": saved([["text", "label", "", ""], *([*row.values(), "", ""] for row in ROWS), [""] * 4]),
    "index": saved([["", "text", "label"], *([index, *row.values()] for index, row in enumerate(ROWS))]),
    "index twice": saved([["", "Unnamed: 0", "text", "label"], *([i, i, *row.values()] for i, row in enumerate(ROWS))]),
    "gzip": gzip.compress(table().encode()),
    "zip": zipped({"README.txt": "Reviews", "reviews.csv": table()}),
    "json lines": json_lines(),
    "json lines unescaped": json_lines(ensure_ascii=False),
    "json lines of windows": ("\n" + json_lines(ensure_ascii=False)).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "json lines of powershell": json_lines().encode("utf-16"),
    "json lines zipped": zipped({"info.json": "{}", "train.jsonl": json_lines()}),
    "json array": json.dumps(ROWS),
    "json array indented": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "parquet": parquet({"text": TEXTS, "label": [row["label"] for row in ROWS], "__index_level_0__": range(9)}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_records(form, opened):
    records = opened(FORMS[form])
    assert (records.columns, records.has_header, opened.notices) == (["text", "label"], True, [])
    assert values(records) == ROWS
    assert [record.values for record in records.rows(["text"])] == [{"text": text} for text in TEXTS]


@pytest.mark.parametrize(
    ("data", "places"),
    [
        ('text,label\n"a\nb\nc",x\n\nd,y\n', ["line 2", "line 6"]),
        ('\n{"a": 1}\n\n{"a": 2}', ["line 2", "line 4"]),
        ('[\n {\n  "a": 1\n },\n {"a": 2}\n]', ["line 2", "line 5"]),
        (parquet({"a": [1, 2]}), ["row 1", "row 2"]),
    ],
)
def test_places_are_those_of_an_editor(data, places, opened):
    assert [record.place for record in opened(data).rows()] == places


@pytest.mark.parametrize(
    "texts",
    [
        ['"It opens a quotation', "and goes on", 'until it ends"', "much later"],
        ['"Never" is a long time', "plain"],
        ['"It is never closed', "plain"],
        ['"Wholly quoted"', 'a 5" nail'],
    ],
)
def test_bare_quotation_marks_between_tabs_are_text(texts, opened):
    records = opened("sentence\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert [row["sentence"] for row in values(records)] == texts


PROSE = ["Well, it rained.", '"Come in', 'and sit down, please."', "It was late, and dark; we slept, at last."]


@pytest.mark.parametrize("lines", [PROSE, PROSE[:1] * 3, ["Chapter 1", *PROSE], ["One", "Yes, sir", "No, madam"]])
def test_prose_has_a_row_for_each_line(lines, opened):
    records = opened(" \n\n".join(lines), "story.txt")
    assert (values(records), records.has_header) == ([{"text": line} for line in lines], False)


def test_a_lone_column_keeps_its_commas(opened):
    texts = [text for text in TEXTS if text]
    assert values(opened(saved([["review"], *zip(texts)]))) == [{"review": text} for text in texts]
    assert values(opened("review\nGood, really\nBad, sadly\n")) == [
        {"review": "Good, really"},
        {"review": "Bad, sadly"},
    ]


@pytest.mark.parametrize(
    ("data", "columns", "rows", "notices"),
    [
        ("i feel low;sadness\nwhat a day, truly;joy\nso alone;sadness\n", ["0", "1"], 3, []),
        ("ham\tOk, see you, then\nspam\tWin, now, a prize!\nham\tFine, yes, bye\n", ["0", "1"], 3, []),
        ("Who is it,question\nIt is me,statement\nWhy,question\n", ["0", "1"], 3, []),
        ("Great,1\nAwful,0\n", ["0", "1"], 2, []),
        ("How did you like your stay with us?,Stars\nGreat,5\nAwful,1\n", None, 2, []),
        ("文本,标签\n很好,正面\n不好,负面\n", ["文本", "标签"], 2, ["header_guessed"]),
        ("Reviews of May,\n\ntext,label\nGreat,a\nAwful,b\n", ["text", "label"], 2, ["rows_skipped"]),
        ("From,To\ntext,label\nGreat,a\nAwful,b\n", ["text", "label"], 2, ["rows_skipped"]),
        ('text, label\n"Good, really", a\ntext, label\nBad, b\n', ["text", "label"], 2, []),
        ("text,text,label\na,b,c\n", ["text", "text.1", "label"], 1, []),
    ],
)
def test_headers(data, columns, rows, notices, opened):
    records = opened(data)
    assert records.columns == (columns or data.partition("\n")[0].split(","))
    assert (len(values(records)), opened.notices) == (rows, notices)


def test_settings_override_what_is_detected(opened):
    assert values(opened("cat,chat\ndog,chien\n", header=False))[0] == {"0": "cat", "1": "chat"}
    assert values(opened("Fine, thanks\nBad, sorry\n", delimiter=",", header=False))[1] == {"0": "Bad", "1": " sorry"}
    assert values(opened("words\nFine, thanks\n", text="words")) == [{"words": "Fine, thanks"}]
    assert values(opened("words\nFine, thanks\n", header=True)) == [{"words": "Fine, thanks"}]
    assert values(opened("text\nЖук\n".encode("cp1251"), encoding="cp1251")) == [{"text": "Жук"}]
    assert opened.notices == []


def test_windows_1252_is_read_with_a_warning(opened):
    assert values(opened("text,label\n“Café” €5,a\n".encode("cp1252"))) == [{"text": "“Café” €5", "label": "a"}]
    assert opened.notices == ["encoding_guessed"]


def test_a_very_long_cell(opened):
    text = "A line, and another.\n" * 30_000
    assert values(opened(saved([["text", "label"], [text, "a"], ["b", "c"]])))[0] == {"text": text, "label": "a"}


def test_json_keeps_its_types_and_has_valid_text(opened):
    records = opened('{"a": [1, 2.5], "b": {"c": "cut \\ud83d"}}\n{"d": true}\n')
    assert values(records) == [{"a": [1, 2.5], "b": {"c": "cut \ufffd"}, "d": None}, {"a": None, "b": None, "d": True}]


def test_class_names_of_the_hub(opened):
    label = {"_type": "ClassLabel", "names": ["O", "B-PER"]}
    features = {
        "label": label,
        "tags": {"_type": "Sequence", "feature": label},
        "old": [label],
        "id": {"_type": "Value"},
    }
    columns = pa.table({"label": [1], "tags": [[0, 1]], "old": [[1]], "id": [7]})
    columns = columns.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    records = opened(written(lambda buffer: pq.write_table(columns, buffer)))
    assert records.class_names == dict.fromkeys(["label", "tags", "old"], label["names"])
    assert values(records) == [{"label": 1, "tags": [0, 1], "old": [1], "id": 7}]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('text,label\n"a\nb",x\nGood, really,y\n', "line 4 has 3 cells"),
        ("Kommentar,Note\nGut, ja,1\nSchlecht, nein,2\n", "line 2 has 3 cells"),
        ("text,label\na,x\nb\n", "line 3 has 1 cell,"),
        ('text,label\na,x\n"b,y\nc,z\n', "line 3 has a quotation mark"),
        ('text\tlabel\n"a" b\tx\nc\ty\nd\n', "line 4 has 1 cell,"),
        ('{"a": 1}\n\n{"a": 2\n{"a": 3}\n', "line 3 is not valid JSON"),
        ('```json\n{"a": 1}\n```', "line 1 is not valid JSON"),
        ('{"a": 1}\n[1]\n', "line 2 is not a JSON object"),
        ('{"a": 1}\n{"a": ' + "[" * 100_000, "line 2 holds"),
        ('[{"a": 1},\n{"a":\n nope}]', "line 3 is not valid JSON"),
        ('[{"a": 1},\n{"a": 2}', "line 2 is not valid JSON"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2 goes on"),
        ('{"text": {"0": "a", "1": "b"}}', "orient='records'"),
        ("text,label\n\n", "no rows below"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_line_is_refused_with_its_number(data, message, opened):
    with pytest.raises(Refusal, match=message) as refusal:
        values(opened(data))
    assert refusal.value.upload == "dataset"


def test_arrays_are_no_records(tmp_path):
    file = dataset_file(tmp_path, zipped({"x.npy": b"\x93NUMPY"}))
    assert not holds_records(file)
    with pytest.raises(Refusal, match="not a file of texts") as refusal:
        decide_records(file, DataConfig())
    assert refusal.value.code == "invalid_dataset"


@pytest.mark.parametrize("save", [json_lines, json.dumps, lambda rows: saved(row.values() for row in rows)])
def test_rows_stream_in_little_memory(save, opened):
    records = opened(save([{"text": "word " * 2000, "label": 1}] * 400))
    tracemalloc.start()
    try:
        assert sum(1 for _ in records.rows()) == 400
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()

import bz2
import csv
import gzip
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxfit.data.tables.cells import parse_numbers
from tests.data.files import parquet, written, zipped
from tests.support import fit, labels, linear, make_model, mlp, normal, refused

X = (normal(18, 4).astype(float) * [1, 1, 3000, 1]).round(2)
Y, NAMES = labels(18, 3), np.array(["béta", "setosa", "virgin blue"])
HEADER = ["length", "width", "price", "depth", "species"]
BODY = [[*map(str, row), name] for row, name in zip(X.tolist(), NAMES[Y].tolist(), strict=True)]
ROWS = [HEADER, *BODY]
CONFIG = {"epochs": 2, "batch_size": 4, "shuffle": True, "validation_split": 0.2, "optimizer": {"lr": 0.01}}


def saved(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def with_numbers(spell):
    return [HEADER, *([*map(spell, map(float, row[:4])), row[4]] for row in BODY)]


def with_cell(row, column, text, rows=ROWS):
    return [[text if (i, j) == (row, column) else cell for j, cell in enumerate(cells)] for i, cells in enumerate(rows)]


def as_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


COLUMNS = dict(zip(HEADER, [*X.T, NAMES[Y]], strict=True))
SAME = {
    "clean": saved(ROWS),
    "Excel": saved(ROWS, "utf-8-sig", lineterminator="\r\n"),
    "old Mac": saved(ROWS, lineterminator="\r"),
    "German Excel": saved(with_numbers(german), "cp1252", delimiter=";"),
    "quoted decimal commas": saved(with_numbers(german)),
    "Unicode text": saved(ROWS, "utf-16", delimiter="\t"),
    "UTF-16 without a mark": saved(ROWS, "utf-16-be"),
    "sep line": b"sep=|\n" + saved(ROWS, delimiter="|"),
    "all quoted": saved(ROWS, quoting=csv.QUOTE_ALL),
    "spaces": saved(ROWS, delimiter=" ").replace(b" -", b"   -"),
    "padded cells": saved([[f" {cell}\xa0" for cell in row] for row in ROWS]),
    "accounting": saved(with_numbers(lambda v: f"(${-v:,})" if v < 0 else f"${v:,}")),
    "percent": saved(with_numbers(lambda v: f"{v * 100:.0f}%")),
    "scientific": saved(with_numbers(lambda v: f"{v:.8E}".replace("-", "−"))),
    "titles": saved([["Flowers, 2024"], ["Exported", "12", "", "", ""], [], *ROWS]),
    "comments": b"# made by a script\n# " + saved(ROWS),
    "units": saved([HEADER, ["cm", "cm", "EUR", "cm", ""], *BODY]),
    "blank rows": saved([[], *ROWS[:5], [], [""] * 5, *ROWS[5:], [""] * 5]) + b"\x1a",
    "blank columns": saved([["", *row, "", ""] for row in ROWS]),
    "a note beside the table": saved(with_cell(3, 6, "check this", [[*row, "", ""] for row in ROWS])),
    "totals and a source": saved([*ROWS, [], ["Total", "2", "3", "4", ""], ["Reader: us"]]),
    "two files joined": saved(ROWS[:9], "utf-8-sig") + saved([HEADER, *ROWS[9:]], "utf-8-sig"),
    "no header": saved(BODY),
    "no header, with a counter": saved([[i, *row] for i, row in enumerate(BODY, 1)]),
    "pandas's index": saved([["", *HEADER], *([i, *row] for i, row in enumerate(BODY))]),
    "pandas's numbered columns": saved([range(5), *BODY]),
    "pandas's joined frames": saved([[0, 1, 2, 3, 0], *BODY]),
    "pandas's empty last column": saved([[*HEADER, "Unnamed: 5"], *([*row, ""] for row in BODY)]),
    "numpy.savetxt": written(lambda b: np.savetxt(b, np.c_[X, Y], header="made on a very fine day", footer="a b c d")),
    "a date at the end": saved([[*HEADER, "seen"], *([*row, f"{i // 2 + 1}.3.2024"] for i, row in enumerate(BODY))]),
    "statistics below": saved([["name", *HEADER], *(["x", *row] for row in BODY), ["Mean", *X[0]], ["Std", *X[1]]]),
    "quick bzip2": bz2.compress(saved(ROWS), 1),
    "a zipped .txt": zipped({"data.txt": saved(ROWS), "README.txt": b"hello"}),
    "R's row names": saved([HEADER, *([f"r{i}", *row] for i, row in enumerate(BODY))]),
    "an id": saved([["Id", *HEADER], *([i * 7, *row] for i, row in enumerate(BODY))]),
    "a remark": saved([[*HEADER, "remark"], *([*row, "ok"] for row in BODY)]),
    "the label first": saved([[" Label", *HEADER[:4]], *([row[4], *row[:4]] for row in BODY)]),
    "the text first": saved([[row[4], *row[:4]] for row in ROWS]),
    "stray case": saved(with_cell(2, 4, "SETOSA", with_cell(3, 4, "Virgin  Blue "))),
    "numbered labels": saved([HEADER, *([*row[:4], f"{y}.0"] for row, y in zip(BODY, Y, strict=True))]),
    "gzip": gzip.compress(saved(ROWS, delimiter="\t")),
    "zipped": zipped({"flowers/data.csv": saved(ROWS), "README.md": b"hello", "__MACOSX/._data.csv": b""}),
    "Parquet": parquet(COLUMNS),
    "Parquet with lists": parquet({"x": X.tolist(), "y": Y}, row_group_size=5),
    "JSON Lines": as_json_lines(
        dict(zip(HEADER, [*x, name], strict=True)) for x, name in zip(X, NAMES[Y], strict=True)
    ),
    "JSON Lines of strings": as_json_lines(dict(zip(HEADER, row, strict=True)) for row in BODY),
    "JSON Lines with lists": as_json_lines({"x": x, "y": y} for x, y in zip(X.tolist(), Y.tolist(), strict=True)),
    "a JSON array": json.dumps([dict(zip(HEADER, row, strict=True)) for row in with_numbers(float)[1:]]).encode(),
}


@pytest.fixture(scope="module")
def expected():
    return fit(linear(), {"x": X, "y": Y}, **CONFIG).tensors["w"]


@pytest.mark.parametrize("data", SAME.values(), ids=SAME)
def test_a_table_trains_like_its_arrays_however_it_is_saved(data, expected):
    np.testing.assert_array_equal(fit(linear(), data, **CONFIG).tensors["w"], expected)


THOUSANDS = saved([HEADER, *([f"{i + 1}.250", "1", "2", "3", row[4]] for i, row in enumerate(BODY))], delimiter=";")
NUMBERED = [HEADER, *([i, *row[1:]] for i, row in enumerate(BODY))]
REFUSED = {
    "empty cell": (saved([["Title"], [], *with_cell(3, 1, "")]), "invalid_value", "Row 6, column 'width' (B) is empty"),
    "empty first cell": (saved(with_cell(1, 0, "")), "invalid_value", "Row 2, column 'length' (A)"),
    "a word": (saved(with_cell(0, 2, "tbd", BODY)), "invalid_value", "Row 1, column '2' (C) holds 'tbd'"),
    "too large": (saved(with_cell(2, 0, "1e300")), "invalid_value", "'1e300'"),
    "the other decimal mark": (saved(with_cell(2, 0, "1,5")), "invalid_value", "decimal mark '.'"),
    "no label": (saved(with_cell(18, 4, "")), "invalid_value", "Row 19, column 'species' (E) is empty"),
    "a row of gaps": (saved([HEADER, ["NA"] * 4 + ["setosa"], *BODY]), "invalid_value", "Row 2"),
    "short row": (saved([*ROWS[:4], BODY[0][1:], *ROWS[4:]]), "invalid_dataset", "Row 5 has 4 cells"),
    "long row": (saved([*ROWS, ["1", *BODY[0]]]), "invalid_dataset", "Row 20 has 6 cells"),
    "open quote": (saved(ROWS).replace(b"setosa", b'"setosa', 1), "invalid_dataset", "Row 3"),
    "a missing key": (b'{"x": [1,2,3,4], "y": 0}\n\n{"x": [1,2,3,4]}', "invalid_value", "Row 3, column 'y'"),
    "a short list": (b'{"x": [1,2,3,4], "y": 0}\n\n{"x": [1], "y": 1}', "invalid_dataset", "Row 3 of column 'x'"),
    "a word in JSON": (b'{"x": [1,2,3,4], "y": 0}\n{"x": [1,2,"tbd",4], "y": 1}', "invalid_value", "holds 'tbd'"),
    "thousands or decimals": (THOUSANDS, "ambiguous_number", "data.decimal"),
    "a numeric header": (saved([[400, 410, 420, 430, "kind"], *BODY]), "ambiguous_header", "data.header"),
    "years as a header": (saved([[2020, 2021, 2022, 2023, 2024], *np.c_[X, Y]]), "ambiguous_header", "data.header"),
    "a first row with gaps": (saved([[1, "", "", "", 0], *np.c_[X, Y]]), "invalid_value", "Row 1,"),
    "bare sums": (saved([*np.c_[X, Y], np.c_[X, Y].sum(axis=0)]), "invalid_value", "Row 19 holds the sums"),
    "classes first, unnamed": (saved(np.c_[Y + 1, X]), "ambiguous_target", "(A) or column '4' (E)"),
    "dates first": (saved([f"2024-03-0{y + 1}", *x] for x, y in zip(X, Y, strict=True)), "ambiguous_target", "(A)"),
    "amounts with units": (saved([*x, f"{i} kg"] for i, x in enumerate(X)), "invalid_value", "'0 kg'"),
    "amounts and a word": (saved([*X[y], ["1.5", "2.5", "tbd"][y]] for y in Y), "invalid_value", "Row 3,"),
    "a wrong guess": (saved([*x, i + 7] for i, x in enumerate(X)), "label_out_of_range", "data.target"),
    "two usual names": (saved([["class", *HEADER[1:4], "label"], *BODY]), "ambiguous_target", "data.target"),
    "a constant target": (saved([[y, *row[:3], 0] for row, y in zip(BODY, Y, strict=True)]), "ambiguous_target", "(E)"),
    "an id in a feature's place": (saved(with_cell(0, 0, "id", NUMBERED)), "shape_mismatch", "gives 3"),
    "only a header": (saved([HEADER]), "empty_dataset", "no rows"),
    "Parquet null": (parquet(COLUMNS | {"width": [1.0, None] * 9}), "invalid_value", "Row 2, column 'width'"),
    "a workbook": (zipped({"[Content_Types].xml": b""}), "invalid_dataset", "as CSV"),
}  # fmt: skip


@pytest.mark.parametrize(("data", "code", "words"), REFUSED.values(), ids=REFUSED)
def test_a_table_that_cannot_be_trusted_names_the_place(data, code, words):
    with refused(code, words):
        fit(linear(), data)


def test_the_settings_that_a_refusal_names_settle_it(expected):
    def weights(data, **settings):
        return fit(linear(), data, data=settings, **CONFIG).tensors["w"]

    np.testing.assert_array_equal(weights(REFUSED["a numeric header"][0], header=True), expected)
    np.testing.assert_array_equal(weights(THOUSANDS, decimal=","), weights(THOUSANDS.replace(b".", b"")))
    shuffled = saved([row[::-1] for row in ROWS], "cp850", delimiter=":")
    settings = {"features": HEADER[:4], "target": 0, "delimiter": ":", "encoding": "cp850", "classes": NAMES.tolist()}
    np.testing.assert_array_equal(weights(shuffled, **settings), expected)


@pytest.mark.parametrize("names", [[3, 1, 2], ["1", "2", "other"], ["NA", "a", "A"]])
def test_classes_can_be_listed_in_the_order_of_the_outputs(names):
    data = saved([HEADER, *([*row[:4], names[y]] for row, y in zip(BODY, Y, strict=True))])
    assert fit(linear(), data, data={"classes": names}).metrics == fit(linear(), {"x": X, "y": Y}).metrics


@pytest.mark.parametrize("header", [b"", b"a,b,c\n"])
def test_a_rare_label_with_a_usual_name_is_no_header(header):
    expected = fit(linear(2, 2), {"x": np.array([[1.0, 2], [0, 4], [5, 3]]), "y": np.array([1, 0, 0])})
    assert fit(linear(2, 2), header + b"1,2,y\n$ - ,4,n\n5,3,n\n").metrics == expected.metrics


def test_a_guessed_encoding_is_a_warning():
    assert "data.encoding" in fit(linear(), SAME["German Excel"]).warnings["encoding_guessed"]


def test_truth_values_can_be_listed_as_classes():
    data = saved([*x, ["TRUE", "FALSE"][y % 2]] for x, y in zip(X, Y, strict=True))
    outcome = fit(linear(4, 2), data, data={"classes": ["True", "False"]})
    assert outcome.metrics == fit(linear(4, 2), {"x": X, "y": Y % 2}).metrics


def test_the_choices_are_shown_and_stay_with_the_model():
    outcome = fit(linear(), SAME["an id"], data={"mean": [0, 0, 10, 0], "std": [1, 1, 3000, 1]})
    assert {"target_guessed", "class_order", "columns_unused"} <= set(outcome.warnings)
    metadata = {entry.key: json.loads(entry.value) for entry in outcome.model.metadata_props}
    assert metadata["class_names"] == outcome.report["data"]["class_names"] == NAMES.tolist()
    assert metadata["onnxfit.preprocessing"]["inputs"]["x"]["features"] == HEADER[:4]

    again = fit(outcome.model, saved([[*row[3::-1], row[4]] for row in ROWS]))
    assert again.metrics == fit(outcome.model, {"x": (X - [0, 0, 10, 0]) / [1, 1, 3000, 1], "y": Y}).metrics


@pytest.mark.parametrize(
    "validation", [saved([row[::-1] for row in [HEADER, *BODY[1:3]]]), saved(BODY[1:3]), {"x": X[1:3], "y": Y[1:3]}]
)
def test_validation_data_gets_the_training_datas_columns_and_classes(validation):
    expected = fit(linear(), {"x": X, "y": Y}, validation={"x": X[1:3], "y": Y[1:3]}).metrics
    assert fit(linear(), SAME["clean"], validation=validation).metrics == expected


def test_validation_data_gets_the_training_datas_decimal_mark_and_positions():
    training = b"1\t1.250\t0,5\t3\n2\t2.500\t1,5\t4\n3\t1.000\t2,5\t6\n"
    arrays = {"x": np.array([[1250, 0.5], [2500, 1.5], [1000, 2.5]]), "y": np.array([3.0, 4, 6])}
    expected = fit(linear(2, 1), arrays, validation={"x": np.array([[1750.0, 2]]), "y": np.array([5.0])})
    assert fit(linear(2, 1), training, validation=b"17\t1.750\t2\t5\n").metrics == expected.metrics


def test_a_text_column_beside_an_amount_may_be_a_feature():
    with refused("ambiguous_target", "'sex'", "'price'"):
        fit(linear(2, 1), b"sex,age,price\nm,30,1.5\nf,41,2.5\nm,52,3.1\n")


def test_a_second_fine_tune_keeps_the_target_and_classes_that_are_numbers():
    rows = [["grade", *HEADER[:4]], *([y + 1, *x] for x, y in zip(X, Y, strict=True))]
    model = fit(linear(), saved(rows), data={"target": "grade", "classes": [1, 2, 3]}).model
    again = saved([*row, extra] for row, extra in zip(rows[:3], ["batch", 0, 1], strict=True))
    assert fit(model, again).metrics == fit(model, {"x": X[:2], "y": Y[:2]}).metrics


def test_unlabelled_rows_with_a_key_recalibrate():
    x = normal(8, 6)
    table = saved([["sample_id", *"abcdef"], *([i * 3, *row] for i, row in enumerate(x.tolist()))])
    np.testing.assert_array_equal(*(fit(mlp(), d, task="recalibrate").tensors["bn_mean"] for d in (table, {"x": x})))


def test_columns_named_after_several_inputs_and_outputs():
    text = """m (float[n, 1] width, float[n, 1] length) => (float[n, 1] price, float[n, 1] depth) {
        both = Concat<axis = 1>(width, length) price = Gemm(both, p) depth = Gemm(both, d) }"""
    model = make_model(text, {"p": (2, 1), "d": (2, 1)})
    arrays = {name: X[:, index] for index, name in enumerate(HEADER[:4])}
    assert fit(model, SAME["clean"]).metrics == fit(model, arrays).metrics


def test_several_columns_as_one_target():
    outcome = fit(linear(2, 2), SAME["clean"], data={"target": ["depth", "length"], "features": [1, 2]})
    assert outcome.metrics == fit(linear(2, 2), {"x": X[:, 1:3], "y": X[:, [3, 0]]}).metrics


@pytest.mark.slow
def test_a_table_longer_than_its_sample_and_its_blocks():
    x = np.tile(X, (4000, 1))
    rows = [HEADER, *BODY * 4000, ["Sum", "1", "2", "3", ""]]
    assert (
        fit(linear(), saved(rows), batch_size=10**6).metrics
        == fit(linear(), {"x": x, "y": np.tile(Y, 4000)}, batch_size=10**6).metrics
    )
    with refused("invalid_value", "Row 70001,"):
        fit(linear(), saved(with_cell(70_000, 0, "?", rows)))


@given(st.integers(-(10**12), 10**12), st.sampled_from([(",", "."), (".", ","), (" ", ","), ("'", "."), ("", ",")]))
def test_grouped_numbers_read_back(cents, marks):
    text = f"{cents / 100:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]})
    assert parse_numbers([text], marks[1])[0] == cents / 100

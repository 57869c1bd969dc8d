"""A pipeline takes the gaps and the texts that its front takes, and no others."""

import csv
import io
import unicodedata

import numpy as np
import pytest

from onnxfit.runtime.sessions import run_once
from tests.data.files import parquet
from tests.data.test_tables import saved
from tests.exports.files import loadable
from tests.model.ml.models import form_of, inner_value, ml_model, weights_of
from tests.support import LR, fit, normal, refused, report_of

CLASSIFIER = loadable("sklearn_pipeline")
REGRESSOR = loadable("sklearn_pipeline_regressor")
COLUMNS = {
    "age": [31.0, None, 58.0, 44.0, None, 27.0],
    "fare paid": [12.5, 80.0, 45.0, 61.0, 33.0, 70.5],
    "city": ["Rome", "São Paulo", None, "Oslo", "Rome", "Oslo"],
    "zone": ["01", "02", "10", "1", "01", "02"],
    "deck": [1, 2, 3, 3, 1, 2],
}
ANSWERS = ["yes", "no", "no", "yes", "no", "yes"]


def arrays_of(columns):
    arrays = {name: np.array(values) for name, values in columns.items()}
    return arrays | {"age": np.array(columns["age"], float), "city": np.array([text or "" for text in columns["city"]])}


def csv_of(columns):
    return saved([list(columns), *zip(*columns.values(), strict=True)])


def with_cell(column, row, value):
    values = [value if index == row else old for index, old in enumerate(COLUMNS[column])]
    return COLUMNS | {column: values, "label": ANSWERS}


TYPES = {"f": np.float32, "i": np.int64, "U": object}
FEEDS = {name.replace(" ", "_"): x[:, None].astype(TYPES[x.dtype.kind]) for name, x in arrays_of(COLUMNS).items()}


def features_of(model):
    (linear,) = (node for node in model.graph.node if node.op_type.startswith("Linear"))
    return inner_value(model, linear.input[0], FEEDS)


def assert_took_one_step(outcome):
    x = features_of(CLASSIFIER)
    w, b = weights_of(CLASSIFIER)
    error = 1 / (1 + np.exp(-(x @ w[1] + b[1]))) - (np.array(ANSWERS) == "yes")
    np.testing.assert_allclose(weights_of(outcome.model)[0][1], w[1] - LR * error @ x / len(x), atol=1e-6)
    np.testing.assert_array_equal(features_of(outcome.model), x)
    assert form_of(outcome.model) == form_of(CLASSIFIER)


def test_a_pipeline_trains_on_what_its_front_makes_of_a_table(engine):
    outcome = fit(CLASSIFIER, csv_of(COLUMNS | {"label": ANSWERS}), engine)
    assert_took_one_step(outcome)
    assert "'1'" in outcome.warnings["unknown_categories"]
    assert "2 of 6 rows" in outcome.warnings["values_missing"]
    assert report_of(CLASSIFIER)["trainable"]


def with_capitals_and_decomposed_accents(columns):
    table = csv_of({name.upper(): values for name, values in columns.items()})
    return unicodedata.normalize("NFD", table.decode()).encode()


@pytest.mark.parametrize("save", [parquet, arrays_of, with_capitals_and_decomposed_accents])
def test_so_it_does_from_other_formats(save):
    assert_took_one_step(fit(CLASSIFIER, save(COLUMNS | {"label": ANSWERS})))


def test_an_ordinal_encoder_gives_an_unknown_category_the_graph_s_default():
    amounts = normal(6)
    x = features_of(REGRESSOR)
    assert -1 in x
    w, b = weights_of(REGRESSOR)
    result = fit(REGRESSOR, csv_of(COLUMNS | {"target": amounts})).model
    np.testing.assert_allclose(weights_of(result)[0][0], w[0] - LR * 2 * (x @ w[0] + b - amounts) @ x / 6, atol=1e-5)


def test_a_pipeline_is_evaluated_and_predicts_as_it_is_deployed():
    expected = run_once(CLASSIFIER, FEEDS)["label"]
    evaluated = fit(CLASSIFIER, csv_of(COLUMNS | {"label": ANSWERS}), task="evaluate")
    assert evaluated.metrics["accuracy"] == pytest.approx((expected == ANSWERS).mean())

    halves = {"train": slice(4), "test": slice(4, None)}
    arrays = {f"{name}_{split}": x[rows] for name, x in FEEDS.items() for split, rows in halves.items()}
    arrays = {name: x.astype(str) if x.dtype == object else x for name, x in arrays.items()}
    table = fit(CLASSIFIER, arrays, task="predict").files["predictions.csv"].decode("utf-8-sig")
    assert [row["prediction"] for row in csv.DictReader(io.StringIO(table))] == list(expected)


REFUSED = {
    "no imputer": (csv_of(with_cell("fare paid", 1, None)), "invalid_value", "Row 3, column 'fare paid' (B) is empty"),
    "no text imputer": (parquet(with_cell("zone", 1, None)), "invalid_value", "Row 2, column 'zone' (D) is empty"),
    "a word": (csv_of(with_cell("age", 0, "old")), "invalid_value", "Row 2, column 'age' (A) holds 'old'"),
    "a new city": (csv_of(with_cell("city", 4, "Bonn")), "unknown_category", "Row 6, column 'city' (C) holds 'Bonn'"),
    "a new deck": (csv_of(with_cell("deck", 5, 4)), "unknown_category", "Row 7, column 'deck' (E) holds 4"),
    "in an array": (arrays_of(with_cell("city", 4, "Bonn")), "unknown_category", "row 4 (counting from 0)"),
    "NaN in an array": (arrays_of(with_cell("fare paid", 2, np.nan)), "invalid_value", "nan in row 2"),
    "numbers for text": (arrays_of(COLUMNS | {"zone": range(6), "y": ANSWERS}), "invalid_value", "needs text"),
}


@pytest.mark.parametrize(("data", "code", "words"), REFUSED.values(), ids=REFUSED)
def test_a_cell_that_the_front_does_not_take_is_refused_with_its_place(data, code, words):
    with refused(code, words):
        fit(CLASSIFIER, data)


def test_a_gap_is_taken_only_in_the_columns_that_reach_an_imputer_alone():
    """Column 0 is scaled and then imputed. Column 1 also reaches a comparison, and column 2 no imputer."""
    text = """g (float[N, 3] x) => (float[N, 1] y) <int64[2] first = {0, 1}, int64[2] last = {1, 2}, float zero = {0}> {
        a = ml.ArrayFeatureExtractor(x, first)
        scaled = ml.Scaler<offset = [1.0], scale = [2.0]>(a)
        filled = ml.Imputer<imputed_value_floats = [7.0, 8.0], replaced_value_float = nan>(scaled)
        b = ml.ArrayFeatureExtractor(x, last)
        positive = Greater(b, zero)
        flags = Cast<to = 1>(positive)
        both = Concat<axis = 1>(filled, flags)
        y = MatMul(both, w)
    }"""
    model = ml_model(text, {"w": (4, 1)})
    x, y = normal(6, 3), normal(6, 1)
    x[1, 0] = np.nan
    expected = np.mean((run_once(model, {"x": x})["y"] - y) ** 2)
    assert fit(model, {"x": x, "y": y}).baseline["loss"] == pytest.approx(expected, rel=1e-5)
    for column in (1, 2):
        with refused("invalid_value", "nan in row 3"):
            fit(model, {"x": np.where(np.arange(18).reshape(6, 3) == 9 + column, np.nan, x), "y": y})


def test_one_input_takes_several_columns_of_text_in_the_spelling_of_its_categories():
    text = """g (string[N, 2] x) => (float[N, 1] y) {
        hot = ml.OneHotEncoder<cats_strings = [" Private", " State", "7"], zeros = 0>(x)
        flat = Flatten(hot)
        y = MatMul(flat, w)
    }"""
    model = ml_model(text, {"w": (6, 1)})
    x, y = np.array([[" Private", "7"], [" State", "7"], [" State", "7"]], object), [1.5, 2.5, 0.5]
    expected = np.mean((run_once(model, {"x": x})["y"][:, 0] - y) ** 2)
    outcome = fit(model, csv_of({"work": x[:, 0], "code": x[:, 1], "pay": y}))
    assert outcome.baseline["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_first_row_of_categories_is_not_taken_for_a_header_in_silence():
    text = """g (string[N, 1] x) => (float[N, 2] y) {
        hot = ml.OneHotEncoder<cats_strings = ["flat", "bell"]>(x)
        flat = Flatten(hot)
        y = MatMul(flat, w)
    }"""
    model = ml_model(text, {"w": (2, 2)})
    table = saved([["flat", "edible"], ["bell", "toxic"]] * 3)
    with refused("ambiguous_header", "'flat'"):
        fit(model, table)
    assert fit(model, table, data={"header": False}).report["data"]["training_rows"] == 6


def test_free_text_is_refused_for_training_by_the_node_that_reads_it():
    text = """g (string[N, 1] x) => (float[N, 1] y) {
        [count] counts = TfIdfVectorizer<
            mode = "TF", min_gram_length = 1, max_gram_length = 1, max_skip_count = 0, ngram_counts = [0],
            ngram_indexes = [0, 1], pool_strings = ["good", "bad"]
        >(x)
        y = MatMul(counts, w)
    }"""
    model = ml_model(text, {"w": np.float32([[2], [1]])})
    data = {"x": np.array(["good", "bad", ""]), "y": np.float32([2, 1, 3])}
    with refused("unsupported_input", "'count' (TfIdfVectorizer)", "`evaluate`"):
        fit(model, data)
    assert not report_of(model)["trainable"]
    assert fit(model, data, task="evaluate", loss="mse").metrics["loss"] == pytest.approx(3)


def test_categories_that_are_floats_are_evaluated_although_the_model_fails_on_other_numbers():
    text = """g (float[N, 1] x) => (float[N, 1] y) {
        hot = ml.OneHotEncoder<cats_int64s = [1, 2], zeros = 0>(x)
        flat = Flatten(hot)
        z = MatMul(flat, w)
        y = ml.Normalizer<norm = "L1">(z)
    }"""
    data = {"x": np.float32([[1], [2]]), "y": np.float32([[1], [3]])}
    outcome = fit(ml_model(text, {"w": np.float32([[2], [5]])}), data, task="evaluate", loss="mse")
    assert outcome.metrics["loss"] == pytest.approx(2)

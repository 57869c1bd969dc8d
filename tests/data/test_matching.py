import numpy as np
import pytest

from onnxfit.core.errors import Problem
from onnxfit.data.examples import Examples
from tests.support import fit, labels, linear, make_model, normal, refused

X, Y = normal(9, 4), labels(9, 3)
SPELLINGS = {
    "upper case": {"X": X, "Y": Y},
    "images and labels": {"images": X, "labels": Y},
    "positional": {"arr_0": X, "arr_1": Y},
    "the other array": {"measurements": X, "target": Y},
    "with extras": {"x": X, "y": Y, "row_ids": np.arange(100)},
    "other types": {"x": X.astype(">f8"), "y": Y.astype(np.uint8)},
    "float labels in a column": {"x": np.asfortranarray(X), "y": Y[:, None].astype(float)},
    "one-hot": {"x": X, "y": np.eye(3, dtype=bool)[Y]},
    "text": {"x": X, "y": np.array([b"a", b"b", b"c"])[Y]},
}


@pytest.mark.parametrize("data", SPELLINGS.values(), ids=SPELLINGS)
def test_the_same_data_trains_the_same_however_it_is_saved(data):
    np.testing.assert_allclose(
        fit(linear(), data).tensors["w"], fit(linear(), {"x": X, "y": Y}).tensors["w"], atol=1e-7
    )


def test_the_target_can_be_named():
    outcome = fit(linear(), {"x": X, "y": normal(9, 3), "species": Y}, data={"target": "species"})
    assert outcome.report["data"]["targets"] == {"y": "species"}


def with_value(array, row, value):
    array = array.astype(np.result_type(array, np.array(value)))
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        ({"x": X}, "missing_target", ["'y'", "data.target"]),
        ({"a": X, "b": X, "y": Y}, "missing_input", ["'x'", "'a', 'b'"]),
        ({"x": X[:, :3], "y": Y}, "shape_mismatch", ["[9, 3]", "[batch, 4]"]),
        ({"x": X, "y": np.eye(5)[Y]}, "shape_mismatch", ["[9, 5]", "replace_head"]),
        ({"x": X, "y": Y[:8]}, "row_mismatch", ["'x' has 9", "'y' has 8"]),
        ({"x": X[:0], "y": Y[:0]}, "empty_dataset", ["'x'"]),
        ({"x": with_value(X, 7, np.nan), "y": Y}, "invalid_value", ["nan", "row 7"]),
        ({"x": with_value(X, 2, 1e300), "y": Y}, "invalid_value", ["1e+300", "row 2"]),
        ({"x": X.astype(str), "y": Y}, "invalid_value", ["text"]),
        ({"x": X, "y": with_value(Y, 4, 0.5)}, "invalid_value", ["0.5", "row 4"]),
        ({"x": X, "y": with_value(Y, 4, -1)}, "label_out_of_range", ["-1", "row 4", "ignore_index"]),
    ],
)
def test_data_that_does_not_fit_names_the_cause(data, code, words):
    with refused(code, *words):
        fit(linear(), data)


def test_validation_data_is_held_to_the_same_rules():
    with refused("label_out_of_range", "In the validation data"):
        fit(linear(), {"x": X, "y": Y}, validation={"x": X, "y": Y + 1})


def test_the_split_is_seeded_and_keeps_each_classs_share():
    classes, table = np.repeat([0, 1, 2], [70, 20, 10]), Examples({}, np.arange(100))
    training, validation = table.split(0.2, 0, classes)
    assert sorted([*training.rows, *validation.rows]) == list(range(100))
    assert np.bincount(classes[validation.rows]).tolist() == [14, 4, 2]
    assert (
        list(validation.rows)
        == list(table.split(0.2, 0, classes)[1].rows)
        != list(table.split(0.2, 1, classes)[1].rows)
    )


def test_an_autoencoder_needs_only_its_input():
    assert fit(linear(4, 4), {"frames": X}, data={"target": "frames"}).report["config"]["loss"] == "mse"


def test_a_value_that_stops_a_node_is_reported_with_its_name(engine):
    text = "m (int64[n] x) => (float[n, 3] y) { ids = Add(x, x) [lookup] y = Gather(table, ids) }"
    with pytest.raises(Problem, match=r"'lookup' \(Gather\).*out of data bounds"):
        fit(make_model(text, {"table": (10, 3)}), {"x": np.arange(9), "y": Y}, engine)

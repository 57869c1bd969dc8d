"""How the jobs that run a model as it is read their data. The oracle is the model in ONNX Runtime, or NumPy."""

import json
import re

import numpy as np
import onnx
import pytest

from onnxfit.data.formats import describe_dataset
from onnxfit.jobs.example import small_cnn
from tests.data.files import parquet, png, zipped
from tests.jobs.test_predict import columns_of, numbers
from tests.support import dataset_file, fit, linear, make_model, normal, predict, refused

X = normal(12, 4).astype(np.float64)
FEATURES = ["a", "b", "c", "d"]
PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 8), dtype=np.uint8)


def table(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [header, *rows]).encode()


def evaluated(model, data, /, **config):
    return fit(model, data, task="evaluate", **config)


def predicted(model, data, /, **config):
    return fit(model, data, task="predict", **config)


def amounts(outcome):
    return numbers(columns_of(outcome), "prediction")


def with_classes(model, names):
    onnx.helper.set_model_props(model, {"class_names": json.dumps(names)})
    return model


def test_a_renamed_feature_is_refused_except_in_training():
    rows = np.c_[X, X.sum(axis=1)]
    model = fit(linear(4, 1), table([*FEATURES, "y"], rows)).model
    renamed = table(["d", "c", "b", "other", "y"], rows)
    with refused("missing_column", "'a'", "trained on"):
        evaluated(model, renamed)
    assert fit(model, renamed).report["data"]["inputs"]["x"]["features"] == ["d", "c", "b", "other"]


def test_a_double_input_keeps_its_precision():
    model = make_model("m (double[n, 1] x) => (double[n, 1] y) { y = Sub(x, start) }", {"start": np.float64(1.7e9)})
    seconds = np.arange(12) + 0.25
    data = table(["time", "y"], np.c_[1.7e9 + seconds, seconds])
    assert evaluated(model, data).metrics["mean_absolute_error"] == 0
    np.testing.assert_array_equal(amounts(predicted(model, data))[:, 0], seconds)


def test_a_double_input_is_scaled_in_float64():
    model = make_model("m (double[n, 1] x) => (double[n, 1] y) { y = Identity(x) }")
    times = 1_700_000_000 + np.arange(12, dtype=np.int32)[:, None]
    outcome = predicted(model, {"x": times}, data={"mean": 1.7e9, "std": 2})
    np.testing.assert_array_equal(amounts(outcome)[:, 0], np.arange(12) / 2)


def test_a_recorded_scaling_that_is_not_applied_is_reported_with_the_settings_that_apply_it():
    arrays = {"x": X, "y": X.sum(axis=1)}
    text = table([*FEATURES, "y"], np.c_[X, arrays["y"]])
    model = fit(linear(4, 1), text, data={"mean": [1, 2, 3, 4], "std": 2}).model
    expected = evaluated(model, text)
    assert "scaling_not_applied" not in expected.warnings

    detail = evaluated(model, arrays).warnings["scaling_not_applied"]
    settings = {key: json.loads(value) for key, value in re.findall(r"`data\.(\w+)` to (\[.*?\]|\d+)", detail)}
    mended = evaluated(model, arrays, data=settings)
    assert mended.metrics == expected.metrics
    assert "scaling_not_applied" not in mended.warnings
    assert "scaling_not_applied" in predicted(model, text, data={"std": 2}).warnings
    assert "scaling_not_applied" not in evaluated(linear(4, 1), arrays).warnings


@pytest.mark.parametrize(
    "arrays",
    [
        {"x_train": X[:5], "y_train": X[:5, 0], "x_test": X[5:]},
        {"X_test": X[9:], "y_test": X[9:, 0], "X_val": X[5:9], "y_val": X[5:9, 0], "X_train": X[:5]},
        {"test_points": X[5:].astype(np.float32), "val_points": np.asfortranarray(X[:5]), "val_y": X[:5, 0]},
        {"x": X[:5], "y": X[:5, 0], "x_val": X[:0], "x_test": X[5:]},
    ],
    ids=["unlabelled test", "three splits", "no training", "an empty split"],
)
def test_the_rows_of_all_splits_are_predicted_in_order(arrays):
    outcome = predicted(linear(4, 1), arrays)
    np.testing.assert_allclose(amounts(outcome), predict(linear(4, 1), x=X.astype(np.float32)), atol=1e-6)
    assert outcome.warnings["rows_joined"].startswith("The rows are 5 of")
    assert "data_unused" not in outcome.warnings


def test_one_split_can_be_chosen_where_they_do_not_join():
    arrays = {"x_train": X[:5, :3], "x_test": X[5:]}
    with refused("shape_mismatch", "'x_train'", "`data.features`"):
        predicted(linear(4, 1), arrays)
    with refused("ambiguous_scaling", "different types"):
        predicted(linear(4, 1), {"x_train": PIXELS[0, :, :4], "x_test": X})
    assert len(amounts(predicted(linear(4, 1), arrays, data={"features": ["x_test"]}))) == 7


def test_the_splits_of_several_inputs_must_line_up():
    model = make_model("m (float[n, 1] a, float[n, 1] b) => (float[n, 1] y) { y = Sub(a, b) }")
    arrays = {"a_train": X[:5, :1], "a_test": X[5:, :1], "b_train": X[:5, 1:2]}
    outcome = predicted(model, arrays | {"b_test": X[5:, 1:2]})
    np.testing.assert_allclose(amounts(outcome)[:, 0], X[:, 0] - X[:, 1], atol=1e-6)
    with refused("row_mismatch", "'b_val'"):
        predicted(model, arrays | {"b_val": X[5:, 1:2]})


def test_several_target_columns_come_from_the_metadata():
    targets = X[:, :2] * [2, -3]
    training = table([*FEATURES, "u", '"v, m/s"'], np.c_[X, targets])
    model = fit(linear(4, 2), training, data={"target": ["u", "v, m/s"]}, loss="mse").model
    outcome = evaluated(model, table(['"v, m/s"', "u", *FEATURES], np.c_[targets[:, ::-1], X]))
    errors = predict(model, x=X.astype(np.float32)) - targets
    assert outcome.metrics["mean_absolute_error"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
    with refused("missing_column", "trained on"):
        evaluated(model, table([*FEATURES, "u"], np.c_[X, targets[:, 0]]))


def imputer():
    text = "m (float[n, 4] x) => (float[n, 1] y) { gap = IsNaN(x) filled = Where(gap, fill, x) y = MatMul(filled, w) }"
    return make_model(text, {"fill": np.float32(7), "w": np.ones((4, 1), np.float32)})


GAPS = X.copy()
GAPS[[0, 3, 3], [1, 1, 2]] = np.nan
SUMS = np.nan_to_num(GAPS, nan=7).sum(axis=1)
GAPS_AS_TEXT = table([*FEATURES, "y"], np.c_[GAPS, SUMS])
NULLS = {name: [None if np.isnan(x) else x for x in column] for name, column in zip(FEATURES, GAPS.T, strict=True)}


@pytest.mark.parametrize(
    "data",
    [{"x": GAPS, "y": SUMS}, GAPS_AS_TEXT, GAPS_AS_TEXT.replace(b"nan", b""), parquet(NULLS | {"y": SUMS})],
    ids=["arrays", "nan", "empty cells", "Parquet"],
)
def test_missing_inputs_reach_the_model_but_are_not_trained_on(data):
    outcome = evaluated(imputer(), data)
    assert outcome.metrics["mean_absolute_error"] < 1e-5
    assert "2 of 12 rows" in outcome.warnings["values_missing"]
    np.testing.assert_allclose(amounts(predicted(imputer(), data))[:, 0], SUMS, atol=1e-5)
    with refused("invalid_value"):
        fit(imputer(), data)


def test_words_infinities_and_missing_targets_are_still_refused():
    with refused("invalid_value", "Row 14", "'lots'"):
        predicted(imputer(), GAPS_AS_TEXT + b"1,lots,2,3,4\n")
    with refused("invalid_value", "Row 14", "'y'", "is empty"):
        evaluated(imputer(), GAPS_AS_TEXT + b"1,2,3,4,\n")
    with refused("invalid_value", "inf"):
        predicted(imputer(), {"x": np.r_[GAPS, [[1, 2, np.inf, 4]]]})
    with refused("invalid_value", "nan"):
        evaluated(imputer(), {"x": X, "y": GAPS[:, 1]})
    whole = make_model("m (int64[n, 4] x) => (float[n, 4] y) { y = Cast<to=1>(x) }")
    with refused("invalid_value", "is empty"):
        predicted(whole, table(FEATURES, [[1, 2, 3, 4], [1, "", 3, 4]]))


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (["dog"] * 3, [1, 1, 1]),
        (["pets/dog"] * 3, [1, 1, 1]),
        (["val/cat", "val/dog", "val/dog", "test/cat", "test/dog"], [0, 1, 1]),
    ],
    ids=["one class", "one class in a folder", "no training split"],
)
def test_images_are_evaluated_without_a_whole_training_set(folders, classes):
    model = with_classes(small_cnn(8, (2, 2), classes=2), ["cat", "dog"])
    outcome = evaluated(model, zipped({f"{folder}/{row}.png": png(PIXELS[row]) for row, folder in enumerate(folders)}))
    expected = evaluated(model, {"x": PIXELS[:3], "y": np.array(classes)})
    assert outcome.metrics == expected.metrics


def test_arrays_are_evaluated_without_a_training_split():
    outcome = evaluated(linear(4, 1), {"x_val": X[:5], "y_val": X[:5, 0], "x_test": X[5:], "y_test": X[5:, 0]})
    assert outcome.report["metrics"]["after"]["rows"] == 5
    assert "'x_test'" in outcome.warnings["data_unused"]


def test_masks_that_do_not_pair_stop_only_the_jobs_that_need_them(tmp_path):
    model = small_cnn(8, (2, 2), classes=2)
    data = zipped({"images/1.png": png(PIXELS[0]), "images/2.png": png(PIXELS[1]), "labels/a.png": png(PIXELS[2])})
    report = describe_dataset(dataset_file(tmp_path, data))
    assert (report["rows"], report["masks"]) == (2, False)
    assert columns_of(predicted(model, data))["file"] == ["images/1.png", "images/2.png"]
    with refused("invalid_dataset", "no mask"):
        fit(model, data)


def test_unlabelled_images_are_pointed_to_predict():
    with refused("missing_target", "`predict`"):
        evaluated(small_cnn(8, (2, 2), classes=2), zipped({"photos/1.png": png(PIXELS[0])}))


@pytest.mark.parametrize("names", [["01", "02", "10"], ["1", "01", "1.50"]])
def test_labels_that_look_like_numbers_keep_their_spelling(names):
    model = with_classes(linear(), names)
    chosen = predict(model, x=X.astype(np.float32)).argmax(axis=1)
    rows = [[*row, names[index]] for row, index in zip(X, chosen, strict=True)]
    assert evaluated(model, table([*FEATURES, "label"], rows)).metrics["accuracy"] == 1

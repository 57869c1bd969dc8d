"""The oracle is the upload in ONNX Runtime."""

import csv
import io
import json

import numpy as np
import onnx
import pytest

from onnxfit.jobs.example import small_cnn
from onnxfit.runtime.sessions import run_once
from tests.data.files import png, zipped
from tests.exports.files import export_files, loadable
from tests.jobs.test_evaluate import OWN_LABELS, labeller
from tests.support import fit, labels, linear, make_model, normal, predict, refused

X = normal(11, 4)


def predicted(model, data, /, **config):
    return fit(model, data, **{"task": "predict", "batch_size": 4} | config)


def columns_of(outcome):
    header, *rows = csv.reader(io.StringIO(outcome.files["predictions.csv"].decode("utf-8-sig"), newline=""))
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def numbers(columns, *names):
    return np.array([columns[name] for name in names], np.float32).T


def test_classes_without_names_are_numbered():
    outcome = predicted(linear(), {"x": X, "y": labels(11, 3)})
    columns, scores = columns_of(outcome), predict(linear(), x=X)
    assert list(columns) == ["row", "prediction", "score_0", "score_1", "score_2"]
    assert columns["row"] == [str(row) for row in range(11)]
    assert columns["prediction"] == [str(index) for index in scores.argmax(axis=1)]
    np.testing.assert_allclose(numbers(columns, "score_0", "score_1", "score_2"), scores, atol=1e-6)
    assert "prediction_guessed" in outcome.warnings


def test_images_are_prepared_and_named_as_the_trained_model_says():
    pixels = np.random.default_rng(0).integers(256, size=(6, 8, 8), dtype=np.uint8)
    training = zipped({f"{['=cat', 'żubr'][row % 2]}/{row}.png": png(image) for row, image in enumerate(pixels)})
    model = fit(small_cnn(8, (2, 2), classes=2), training, data={"mean": 0.4, "std": 0.2}).model
    names = ["+1.png", "b/0.png", "c.png"]
    outcome = predicted(model, zipped({name: png(image) for name, image in zip(names, pixels, strict=False)}))

    columns = columns_of(outcome)
    scores = predict(model, image=((pixels[:3, None] / 255 - 0.4) / 0.2).astype(np.float32))
    assert columns["file"] == ["'+1.png", "b/0.png", "c.png"]
    assert columns["prediction"] == [["'=cat", "żubr"][index] for index in scores.argmax(axis=1)]
    np.testing.assert_allclose(numbers(columns, "score_=cat", "score_żubr"), scores, atol=1e-5)
    assert outcome.files["predictions.csv"].startswith(b"\xef\xbb\xbf")


def test_a_tables_columns_are_found_by_the_names_that_the_model_carries():
    def table(names, rows):
        return "\n".join([names, *(",".join(map(str, row)) for row in rows)]).encode()

    training = table("a,b,c,d,u,v", np.hstack([X, normal(11, 2)]))
    model = fit(linear(4, 2), training, data={"target": ["u", "v"], "mean": 1, "std": 2}).model
    columns = columns_of(predicted(model, table("d,c,b,a", X[:, ::-1])))
    assert list(columns) == ["row", "prediction_0", "prediction_1"]
    np.testing.assert_allclose(numbers(columns, *list(columns)[1:]), predict(model, x=(X - 1) / 2), atol=1e-6)


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
def test_one_score_tells_two_classes_apart(ending):
    columns = columns_of(predicted(linear(4, 1, ending), {"x": X}, data={"classes": ["no", "yes"]}))
    assert columns["prediction"] == ["yes" if logit > 0 else "no" for logit in predict(linear(4, 1), x=X)]


def test_one_value_is_an_amount():
    columns = columns_of(predicted(linear(4, 1), {"x": X}))
    np.testing.assert_allclose(numbers(columns, "prediction"), predict(linear(4, 1), x=X), atol=1e-6)


def test_several_labels_are_joined():
    columns = columns_of(predicted(linear(then="Sigmoid"), {"x": X}, data={"classes": ["a", "b", "c"]}))
    assert columns["prediction"] == [";".join(np.array(list("abc"))[row > 0]) for row in predict(linear(), x=X)]


@pytest.mark.parametrize("name", ["mlp", "logistic_zipmap", "forest_zipmap"])
def test_scikit_learns_classifiers_give_their_own_labels(name):
    model, x = onnx.load(export_files(f"sklearn_{name}")["model"]), normal(9, 5)
    columns = columns_of(predicted(model, {"x": x}))
    assert list(columns) == ["row", "prediction", "score_ash", "score_birch", "score_cedar"]
    assert columns["prediction"] == next(iter(run_once(loadable(f"sklearn_{name}"), {"X": x}).values())).tolist()


def test_outputs_that_are_no_table_are_arrays():
    model = make_model("m (float[2, 3, 4, 4] x) => (float[2, 2, 4, 4] y) { y = Conv(x, w) }", {"w": (2, 3, 1, 1)})
    x = normal(5, 3, 4, 4)
    outcome = predicted(model, {"x": x})
    expected = np.concatenate([predict(model, x=x[[row, row]])[:1] for row in range(5)])
    assert outcome.files.keys() == {"predictions.npz", "report.json"}
    np.testing.assert_allclose(np.load(io.BytesIO(outcome.files["predictions.npz"]))["y"], expected, atol=1e-6)


def test_outputs_of_varying_shape_are_lists():
    model = make_model("m (float[n, 4] x) => (int64[2, k] y) { r = Relu(x) y = NonZero(r) }")
    entries = json.loads(predicted(model, {"x": X}).files["predictions.json"])
    assert entries == [{"row": row, "outputs": {"y": predict(model, x=X[[row]]).tolist()}} for row in range(11)]


def test_rows_that_the_file_sets_aside_follow_the_others():
    columns = columns_of(predicted(linear(4, 1), {"x_train": X[:6], "x_test": X[6:]}))
    np.testing.assert_allclose(numbers(columns, "prediction"), predict(linear(4, 1), x=X), atol=1e-6)


def test_a_row_without_a_number_has_no_class():
    model = linear(4, 2, "Sqrt")
    outcome = predicted(model, {"x": X})
    is_undefined = np.isnan(predict(model, x=X)).any(axis=1)
    assert [text == "" for text in columns_of(outcome)["prediction"]] == is_undefined.tolist()
    assert f"{is_undefined.sum()} of 11 rows" in outcome.warnings["outputs_not_finite"]


def test_settings_that_cannot_apply_are_refused():
    with refused("invalid_config", "replace_head"):
        predicted(linear(), {"x": X}, replace_head=True)
    with refused("invalid_config", "2 classes"):
        predicted(linear(), {"x": X}, data={"classes": ["a", "b"]})


@pytest.mark.parametrize("text", OWN_LABELS.values(), ids=OWN_LABELS)
def test_a_models_own_label_is_the_prediction(text):
    columns = columns_of(predicted(labeller(text), {"x": X}, data={"classes": ["a", "b", "c"]}))
    assert columns["prediction"] == ["abc"[index] for index in predict(labeller(text), x=X).reshape(11, -1)[:, 0]]
    assert "score_a" not in columns


def test_the_prediction_comes_from_the_output_that_was_trained():
    text = "m (float[n, 4] x) => (float[n, 3] h, float[n, 3] out) { h = MatMul(x, w) out = MatMul(h, v) }"
    model = fit(make_model(text, {"w": (4, 3), "v": (3, 3)}), {"x": X, "out": labels(11, 3)}).model
    scores = numbers(columns_of(predicted(model, {"x": X})), "score_0", "score_1", "score_2")
    np.testing.assert_allclose(scores, run_once(model, {"x": X})["out"], atol=1e-6)

"""scikit-learn's linear models train in place, and trees are refused by name."""

import numpy as np
import onnx
import pytest

from onnxfit.runtime.sessions import run_once
from tests.exports.files import loadable
from tests.model.ml.models import floats, form_of, ml_model, weights_of
from tests.support import LR, fit, labels, normal, numeric_gradient, refused, report_of

X = normal(12, 4)
W, B = normal(3, 4, scale=0.5), normal(3, scale=0.5)
MIRRORED = (np.stack([-W[0], W[0]]), np.array([-B[0], B[0]]))


def classifier(w=W, b=B, transform="SOFTMAX", then="Identity(s)"):
    classes = list(range(max(2, len(w))))
    return ml_model(f"""g (float[N, 4] x) => (int64[N] label, float[N, {len(classes)}] scores) {{
        [linear] label, s = ml.LinearClassifier<
            coefficients = {floats(w)}, intercepts = {floats(b)}, classlabels_ints = {classes},
            post_transform = "{transform}"
        >(x)
        scores = {then}
    }}""")


def regressor(w, b, transform="NONE"):
    return ml_model(f"""g (float[N, 4] x) => (float[N, {len(w)}] y) {{
        [linear] y = ml.LinearRegressor<
            coefficients = {floats(w)}, intercepts = {floats(b)}, targets = {len(w)}, post_transform = "{transform}"
        >(x)
    }}""")


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def stepped(loss, w, b):
    return w - LR * numeric_gradient(lambda v: loss(v, b), w), b - LR * numeric_gradient(lambda v: loss(w, v), b)


L1 = 'ml.Normalizer<norm = "L1">(s)'


@pytest.mark.parametrize(
    ("transform", "then", "unscaled"),
    [
        ("SOFTMAX", L1, np.exp),
        ("SOFTMAX_ZERO", "Identity(s)", np.exp),
        ("NONE", "Identity(s)", np.exp),
        ("LOGISTIC", L1, sigmoid),
    ],
)
def test_a_classifier_takes_the_step_of_its_cross_entropy_and_keeps_its_form(transform, then, unscaled):
    model, y = classifier(transform=transform, then=then), labels(12, 3)

    def loss(w, b):
        p = unscaled(X @ w.T + b)
        return -np.log(p[np.arange(12), y] / p.sum(axis=1)).mean()

    result = fit(model, {"x": X, "y": y}).model
    for found, expected in zip(weights_of(result), stepped(loss, W, B), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert form_of(result) == form_of(model)


@pytest.mark.parametrize("weights", [MIRRORED, (W[:1], B[:1])], ids=["mirrored", "one row"])
def test_a_binary_classifier_takes_the_step_of_logistic_regression_in_mirrored_rows(weights):
    y = labels(12, 2)
    error = sigmoid(X @ W[0] + B[0]) - y
    outcome = fit(classifier(*weights, "LOGISTIC"), {"x": X, "y": y})

    w, b = weights_of(outcome.model)
    np.testing.assert_allclose([*w[1], b[1]], [*(W[0] - LR * error @ X / 12), B[0] - LR * error.mean()], atol=1e-6)
    np.testing.assert_array_equal([*w[0], b[0]], [*-w[1], -b[1]])
    assert ("second_row_added" in outcome.warnings) == (len(weights[0]) == 1)


@pytest.mark.parametrize(
    ("targets", "transform"),
    [(1, "NONE"), (3, "NONE"), (1, "LOGISTIC"), (3, "LOGISTIC"), (3, "SOFTMAX"), (1, "PROBIT")],
)
def test_a_regressor_takes_the_step_that_the_runtime_s_own_outputs_call_for(targets, transform):
    w, b, y = W[:targets] / 20, B[:targets] / 20 + 0.3, normal(12, targets, seed=1)

    def loss(shift):
        return np.mean((run_once(regressor(w, b + shift, transform), {"x": X})["y"] - y) ** 2, dtype=float)

    outcome = fit(regressor(w, b, transform), {"x": X, "y": y}, loss="mse")
    assert outcome.baseline["loss"] == pytest.approx(loss(0), rel=1e-4)
    gradient = numeric_gradient(loss, np.zeros(targets), step=2e-3)
    np.testing.assert_allclose((b - weights_of(outcome.model)[1]) / LR, gradient, rtol=2e-3, atol=2e-4)


def test_the_report_names_what_freeze_takes():
    report = report_of(classifier(*MIRRORED, "LOGISTIC"))
    assert report["trainable"]
    assert [(item["name"], item["shape"], item["op"]) for item in report["parameters"]] == [
        ("linear.coefficients", [1, 4], "LinearClassifier"),
        ("linear.intercepts", [1], "LinearClassifier"),
    ]
    w, b = weights_of(fit(classifier(), {"x": X, "y": labels(12, 3)}, freeze=["*.coefficients"]).model)
    np.testing.assert_array_equal(w, W)
    assert (b != B).all()


@pytest.mark.parametrize(
    "model",
    [classifier(*MIRRORED, "LOGISTIC"), classifier(then=L1), loadable("sklearn_logistic_zipmap")],
    ids=["binary", "three classes", "ZipMap"],
)
def test_a_new_head_is_a_linear_classifier_with_the_new_classes(model):
    width = weights_of(model)[0].shape[1]
    y = labels(24, 4)
    x = np.eye(width, dtype=np.float32)[y]
    names = np.array(["ant", "bee", "cat", "dog"])[y]
    result = fit(model, {"x": x, "y": names}, replace_head=True, epochs=3, optimizer={"name": "sgd", "lr": 10}).model

    assert [node.op_type for node in result.graph.node] == [node.op_type for node in model.graph.node]
    assert weights_of(result)[0].shape == (4, width)
    assert list(run_once(result, {model.graph.input[0].name: x})[result.graph.output[0].name]) == list(names)


def test_a_forest_is_refused_by_name_and_still_evaluated():
    forest = loadable("sklearn_forest")
    data = {"x": normal(12, 5), "y": np.array(["ash", "birch", "cedar"])[labels(12, 3)]}
    with refused("nothing_to_train", "forest", "TreeEnsembleClassifier", "`evaluate` and `predict`"):
        fit(forest, data)
    report = report_of(forest)
    assert not report["trainable"]
    assert "cannot be trained by gradients" in report["unsupported"][0]["reason"]

    expected = (run_once(forest, {"X": data["x"]})["label"] == data["y"]).mean()
    assert fit(forest, data, task="evaluate").metrics["accuracy"] == pytest.approx(expected)


def test_of_a_scikit_learn_export_only_the_layers_are_parameters():
    text = """g (float[N, 4] x) => (float[N, 3] y) {
        projected = MatMul(x, transform_matrix)
        product = MatMul(projected, coef)
        scores = Add(product, intercept)
        y = Mul(scores, w0)
    }"""
    model = ml_model(
        text, {"transform_matrix": (4, 2), "coef": (2, 3), "intercept": np.float32([-3e4, 1, 2]), "w0": (1,)}
    )
    model.producer_name = "skl2onnx"
    assert [item["name"] for item in report_of(model)["parameters"]] == ["coef", "intercept"]


def test_a_binary_classifier_of_doubles_stays_mirrored_and_trains_its_probabilities():
    text = """g (double[N, 4] x) => (int64[N, 1] label, double[N, 2] probabilities) <int64[1] axis = {1}> {
        product = MatMul(x, coef)
        raw = Add(product, intercept)
        label = ArgMax<axis = 1>(raw)
        chances = Sigmoid(raw)
        sizes = Abs(chances)
        total = ReduceSum(sizes, axis)
        probabilities = Div(chances, total)
    }"""
    model = ml_model(text, {"coef": MIRRORED[0].T.astype(float), "intercept": MIRRORED[1][None].astype(float)})
    model.producer_name = "skl2onnx"
    y = labels(12, 2)
    outcome = fit(model, {"x": X, "y": y})

    expected = W[0] - LR * (sigmoid(X @ W[0] + B[0]) - y) @ X / 12
    np.testing.assert_allclose(outcome.tensors["coef"], np.stack([-expected, expected], axis=1), atol=1e-6)
    assert form_of(outcome.model) == form_of(model)


def test_a_binary_classifier_that_gives_one_score_trains_it_as_a_logit():
    model = classifier(*MIRRORED, "NONE", "ml.ArrayFeatureExtractor(s, second)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1]), "second"))
    model.graph.output[1].type.tensor_type.shape.dim[1].dim_value = 1
    y = labels(12, 2)
    outcome = fit(model, {"x": X, "y": y})

    expected = W[0] - LR * (sigmoid(X @ W[0] + B[0]) - y) @ X / 12
    np.testing.assert_allclose(weights_of(outcome.model)[0], [-expected, expected], atol=1e-6)
    assert "outputs_without_loss" not in outcome.warnings


def dense_regressor(outputs):
    """As skl2onnx writes an MLPRegressor's last layer."""
    text = f"g (float[N, 4] x) => (float[N, {outputs}] variable) {{ z = MatMul(x, w) variable = Add(z, b) }}"
    model = ml_model(text, {"w": W[:outputs].T, "b": B[:outputs]})
    model.producer_name = "skl2onnx"
    return model


@pytest.mark.parametrize("task", ["train", "evaluate"])
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("is_dense", [False, True])
def test_a_regressor_takes_zeros_and_ones_for_amounts(is_dense, outputs, task):
    model = dense_regressor(outputs) if is_dense else regressor(W[:outputs], B[:outputs])
    y = np.eye(3)[labels(12, 3), :outputs]
    squares = (X @ W[:outputs].T + B[:outputs] - y) ** 2
    assert fit(model, {"x": X, "y": y}, task=task).metrics["loss"] == pytest.approx(squares.mean(), rel=1e-5)


def test_a_regressor_predicts_amounts_until_it_is_trained_on_classes():
    def header(model):
        return fit(model, {"x": X}, task="predict").files["predictions.csv"].splitlines()[0]

    assert header(dense_regressor(3)) == b"row,prediction_0,prediction_1,prediction_2"
    classifier = fit(dense_regressor(3), {"x": X, "y": labels(12, 3)}).model
    assert header(classifier) == b"row,prediction,score_0,score_1,score_2"

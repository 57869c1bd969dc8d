"""Models that choose a class themselves. The oracle is the result's own output in ONNX Runtime."""

import ast

import numpy as np
import onnx
import pytest

from onnxfit.adapters.adapter import Adapted
from onnxfit.jobs.choice import own_choice
from onnxfit.model.network import Network
from onnxfit.objectives.registry import decide
from onnxfit.objectives.request import Request
from onnxfit.runtime.sessions import open_session
from tests.exports.files import export_files
from tests.support import fit, labels, linear, make_model, normal, predict, refused, spec_of, tensors_of

X = normal(24, 4)
BEST = X[:, :3].argmax(axis=1)
SURE = np.eye(4, 3, dtype=np.float32) * 5
ML = ', "ai.onnx.ml": 2'
QUICKLY = {"epochs": 15, "optimizer": {"name": "adamw", "lr": 0.3}}
INDEX = "p = Softmax(z) i = ArgMax<axis = 1, keepdims = 0>(p)"
GATHER = "c = Gather(table, i) label = Cast<to = 7>(c)"
EXTRACT = "c = ai.onnx.ml.ArrayFeatureExtractor(table, i) f = Reshape(c, flat) label = Cast<to = 7>(f)"
TABLES = {
    "scikit-learn's": f"{INDEX} {EXTRACT}",
    "gathered": f"{INDEX} {GATHER}",
    "indexed": "p = Softmax(z) i = ArgMax<axis = 1>(p) c = GatherND(table, i) label = Cast<to = 7>(c)",
    "encoded": f"{INDEX} label = ai.onnx.ml.LabelEncoder<keys_int64s = [0, 1, 2], values_int64s = [1, 2, 3]>(i)",
}


def classifier(nodes=TABLES["scikit-learn's"], outputs="int64[n] label, float[n, 3] p", table=(1, 2, 3), w=SURE):
    tensors = {"w": w, "table": np.int32(table), "flat": [-1], "one": np.float32(1)}
    text = f"m (float[n, 4] x) => ({outputs}) {{ z = MatMul(x, w) {nodes} }}"
    return make_model(text, {name: value for name, value in tensors.items() if name in text}, imports=ML)


def outputs_of(model, x):
    model.ir_version = min(model.ir_version, 10)
    return open_session(model).run(None, {model.graph.input[0].name: x})


@pytest.mark.parametrize("nodes", TABLES.values(), ids=TABLES)
def test_labels_are_numbered_by_the_table(nodes):
    x, y = X[BEST < 2], BEST[BEST < 2] + 1
    outcome = fit(classifier(nodes), {"x": x, "y": y})
    assert outcome.baseline["accuracy"] == 1
    assert (predict(outcome.model, x=x) == y).all()
    assert not outcome.warnings


@pytest.mark.slow
@pytest.mark.parametrize("nodes", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("names", [["nuß", "ash", "oak", "elm"], [40, -1]], ids=["texts", "numbers"])
def test_a_new_head_rewrites_the_table(nodes, names):
    y = np.array(names)[X[:, : len(names)].argmax(axis=1)]
    outcome = fit(classifier(nodes), {"x": X, "y": y}, replace_head=True, **QUICKLY)
    label, chances = outputs_of(outcome.model, X)
    assert chances.shape == (24, len(names))
    assert (label == y).mean() == outcome.report["metrics"]["after"]["accuracy"] > 0.8


def test_labels_that_the_table_lacks_are_not_taken_for_positions():
    with refused("label_out_of_range", "'0'") as caught:
        fit(classifier(), {"x": X, "y": BEST})
    assert len(caught.value.remedies) == 2
    for remedy in caught.value.remedies:
        assert (
            predict(fit(classifier(), {"x": X, "y": BEST}, **QUICKLY | remedy.config).model, x=X) == BEST
        ).mean() > 0.8


def test_texts_may_name_a_table_of_numbers():
    named = fit(classifier(), {"x": X, "y": np.array(["a", "b", "c"])[BEST]}).model
    assert (predict(named, x=X) == BEST + 1).all()
    assert fit(named, {"x": X[BEST < 2], "y": BEST[BEST < 2] + 1}).baseline["accuracy"] == 1


@pytest.mark.parametrize(("y", "new_head"), [(BEST + 1, False), (np.array(["a", "b", "c"])[BEST], True)])
def test_the_results_label_is_read_back_as_classes(tmp_path, y, new_head):
    spec = spec_of(tmp_path, classifier(), {"x": X, "y": y}, {"replace_head": new_head})
    choice = own_choice(decide(Request(spec, Adapted(Network.load(spec.model)), trains=True)))
    assert (choice.label, choice.scores) == ("label", "p")
    assert (choice.indices(y) == BEST).all()


def test_rows_of_scores_are_in_the_tables_order():
    assert fit(classifier(), {"x": X, "y": np.eye(3)[BEST]}).baseline["accuracy"] == 1


def test_each_output_has_its_own_table():
    model = classifier(f"{TABLES['gathered']} other = MatMul(x, w)", "int64[n] label, float[n, 3] p, float[n, 3] other")
    figures = fit(model, {"x": X, "p": BEST + 1, "other": BEST}).report["metrics"]["before"]["outputs"]
    assert figures["p"]["accuracy"] == figures["other"]["accuracy"] == 1
    assert fit(model, {"x": X[BEST > 0], "other": BEST[BEST > 0]}).baseline["accuracy"] == 1


@pytest.mark.parametrize(
    ("names", "config"),
    [
        (["cedar", "ash", "birch"], {}),
        (["cedar", "ash", "birch"], {"data": {"classes": ["cedar", "birch", "ash"]}}),
        ([7, 9], {"replace_head": True}),
    ],
    ids=["its own classes", "another order", "a new head"],
)
def test_a_zipmap_is_trained_and_kept(names, config):
    model = onnx.load(export_files("sklearn_mlp_zipmap")["model"])
    x = normal(30, 5)
    data = {"x": x, "y": np.array(names)[x[:, : len(names)].argmax(axis=1)]}
    outcome = fit(model, data, **QUICKLY | config)
    result = outcome.model
    assert [y.name for y in result.graph.output] == [y.name for y in model.graph.output]
    label, dictionaries = outputs_of(result, x)
    assert [max(row, key=row.get) for row in dictionaries] == label.tolist()
    assert (label == data["y"]).mean() == outcome.report["metrics"]["after"]["accuracy"] > 0.8
    assert fit(result, data, task="evaluate").metrics["accuracy"] == (label == data["y"]).mean()


@pytest.mark.parametrize("opposite", ["s = Sigmoid(z) q = Sub(one, s)", "s = Identity(z) q = Neg(s)"])
def test_a_pair_of_classes_from_one_score_grows_to_more(opposite):
    nodes = f"{opposite} p = Concat<axis = 1>(q, s) i = ArgMax<axis = 1, keepdims = 0>(p) {GATHER}"
    model = classifier(nodes, "int64[n] label, float[n, 2] p", table=(0, 1), w=(4, 1))
    outcome = fit(model, {"x": X, "y": BEST + 5}, replace_head=True, **QUICKLY)
    label, scores = outputs_of(outcome.model, X)
    assert scores.shape == (24, 3)
    assert (label == BEST + 5).mean() > 0.8


def test_tags_from_argmax_may_have_time_first():
    text = """m (float[3, batch, 4] x) => (int64[3, batch] tags) {
        z = MatMul(x, w) t = Transpose<perm = [2, 0, 1]>(z) tags = ArgMax<axis = 0, keepdims = 0>(t) }"""
    outcome = fit(make_model(text, {"w": SURE}), {"x": X.reshape(8, 3, 4), "y": BEST.reshape(8, 3)})
    assert outcome.baseline["accuracy"] == 1


@pytest.mark.parametrize("dtype", ["int64", "float"])
def test_a_mask_from_argmax_is_trained_on_its_scores(dtype):
    """The mask is as wide as there are classes, so only ArgMax tells the axis."""
    text = f"""m (float[n, 3, 3, 4] x) => ({dtype}[n, 3, 3] mask) {{
        z = Conv(x, w) t = Transpose<perm = [0, 2, 3, 1]>(z) i = ArgMax<axis = -1, keepdims = 0>(t)
        mask = Cast<to = {getattr(onnx.TensorProto, dtype.upper())}>(i) }}"""
    model, x = make_model(text, {"w": (3, 3, 1, 2)}), normal(4, 3, 3, 4)
    data = {"x": x, "mask": predict(model, x=x)}
    outcome = fit(model, data)
    assert outcome.baseline["accuracy"] == 1
    assert outcome.model.graph.output == model.graph.output
    assert fit(outcome.model, data, task="evaluate").metrics["accuracy"] == 1
    grown = fit(model, {"x": x, "y": labels(36, 5).reshape(4, 3, 3)}, replace_head=True).model
    assert grown.graph.output == model.graph.output
    assert tensors_of(grown)["w"].shape[0] == 5


@pytest.mark.parametrize(
    "beside",
    ["float[n] s) { h = Identity(x) z = MatMul(h, w) p = Softmax(z) s = ReduceMax<axes = [1], keepdims = 0>(p)",
     "float[n, 4] h) { h = Tanh(x) z = MatMul(h, w)"],
    ids=["its confidence", "an embedding"],
)  # fmt: skip
def test_labels_train_the_class_and_not_what_stands_beside_it(beside):
    text = f"m (float[n, 4] x) => (int64[n] chosen, {beside} chosen = ArgMax<axis = 1, keepdims = 0>(z) }}"
    outcome = fit(make_model(text, {"w": SURE}), {"x": X, "y": BEST})
    assert outcome.report["metrics"]["before"]["outputs"]["chosen"]["accuracy"] == 1


@pytest.mark.parametrize(
    "nodes",
    [
        "e = Exp(z) t = ReduceSum(e, axes) y = Div(e, t)",
        "m = ReduceMax<axes = [1]>(z) s = Sub(z, m) e = Exp(s) t = ReduceSum(e, axes) r = Reciprocal(t) y = Mul(r, e)",
        "e = Exp(z) t = ReduceSum<keepdims = 0>(e, axes) c = Unsqueeze(t, axes) a = Expand(c, wide) y = Div(e, a)",
        "t = ReduceLogSumExp<axes = [1]>(z) s = Sub(z, t) y = Exp(s)",
    ],
    ids=["plain", "shifted", "expanded", "by its logarithm"],
)
def test_a_new_head_behind_a_spelled_out_softmax(nodes):
    text = f"m (float[n, 4] x) => (float[n, 3] y) {{ z = Gemm(x, w) {nodes} }}"
    y = labels(24, 5)
    outcome = fit(make_model(text, {"w": (4, 3), "axes": [1], "wide": [1, 3]}), {"x": X, "y": y}, replace_head=True)
    chances = predict(outcome.model, x=X)
    np.testing.assert_allclose(chances.sum(axis=1), 1, rtol=1e-5)
    assert outcome.report["metrics"]["after"]["loss"] == pytest.approx(
        -np.log(chances[np.arange(24), y]).mean(), rel=1e-5
    )


def test_a_new_head_that_would_break_another_output_is_refused():
    text = "m (float[n, 4] x) => (float[n, 3] y, float[n, 1] last) { y = Gemm(x, w) last = Gather<axis = 1>(y, third) }"
    with refused("no_head", "another number of classes"):
        fit(make_model(text, {"w": (4, 3), "third": [2]}), {"x": X, "y": BEST % 2}, replace_head=True)


@pytest.mark.parametrize(
    ("y", "expected"), [(np.array(["dog", "cat"])[BEST % 2], {0: "cat", 1: "dog"}), (BEST % 2, {0: "0", 1: "1"})]
)
def test_ultralytics_names_follow_a_new_head(y, expected):
    model = linear()
    onnx.helper.set_model_props(model, {"names": "{0: 'zebra', 1: 'ant', 2: 'moth'}"})
    result = fit(model, {"x": X, "y": y}, replace_head=True).model
    assert ast.literal_eval(next(item.value for item in result.metadata_props if item.key == "names")) == expected


def test_chances_that_subtract_their_logarithmic_total_share_the_label():
    chances = "t = ReduceLogSumExp<axes = [1]>(z) s = Sub(z, t) p = Exp(s)"
    nodes = f"i = ArgMax<axis = 1, keepdims = 0>(z) {EXTRACT} {chances}"
    outcome = fit(classifier(nodes), {"x": X, "y": BEST + 1})
    assert outcome.report["metrics"]["after"]["accuracy"] == 1
    assert outcome.warnings == {}


def test_scores_that_are_worked_out_behind_a_classifier_have_its_labels():
    machine = """label, s = ai.onnx.ml.SVMClassifier<classlabels_ints = [1, 2, 3], kernel_type = "LINEAR",
        kernel_params = [0., 0., 0.],
        coefficients = [1., 0., 0., 0., 1., 0., 0., 0., 1.], rho = [0., 0., 0.]>(z) p = Add(s, one)"""
    outcome = fit(classifier(machine), {"x": X, "y": BEST + 1}, task="evaluate")
    assert outcome.metrics["accuracy"] == 1

import json

import numpy as np
import pytest

from tests.support import changed, fit, labels, linear, make_model, normal, predict, refused

HEADS = {
    "gemm": ("f = Flatten(h) y = Gemm<transB = 1>(f, w, b)", {"w": (3, 16), "b": (3,)}),
    "matmul": ("f = Flatten(h) p = MatMul(f, w) z = Add(b, p) y = Softmax(z)", {"w": (16, 3), "b": (3,)}),
    "transposed": ("f = Flatten(h) t = Transpose(w) y = MatMul(f, t)", {"w": (3, 16)}),
    "conv": (
        "c = Conv(h, w, b) r = Relu(c) p = GlobalAveragePool(r) y = Reshape(p, shape)",
        {"w": (3, 4, 1, 1), "b": (3,), "shape": [-1, 3]},
    ),
    "reshaped bias": (
        "c = Conv(h, w) r = Reshape(b, shape) s = Add(c, r) p = GlobalAveragePool(s) y = Flatten(p)",
        {"w": (3, 4, 1, 1), "b": (3,), "shape": [1, 3, 1, 1]},
    ),
}
X = normal(20, 2, 2, 2)


def network(nodes, tensors, output="n, 3"):
    text = f"m (float[n, 2, 2, 2] x) => (float[{output}] y) {{ h = Conv(x, body) {nodes} }}"
    return make_model(text, {"body": (4, 2, 1, 1)} | tensors)


@pytest.mark.parametrize(("nodes", "tensors"), HEADS.values(), ids=HEADS)
def test_a_new_head_fits_the_datasets_classes(nodes, tensors):
    model, data = network(nodes, tensors), {"x": X, "y": labels(20, 5)}
    with refused("label_out_of_range", "replace_head"):
        fit(model, data)
    outcome = fit(model, data, replace_head=True, epochs=10)
    assert predict(outcome.model, x=X).shape == (20, 5)
    assert outcome.model.graph.output[0].type.tensor_type.shape.dim[1].dim_value == 5
    assert outcome.points[-1]["loss"] < outcome.points[0]["loss"]


def test_a_segmentation_head_leaves_out_the_ignored_label():
    model = network(
        "c = Conv(h, w, b) y = Resize(c, , twice)",
        {"w": (3, 4, 1, 1), "b": (3,), "twice": np.float32([1, 1, 2, 2])},
        "n, 3, 4, 4",
    )
    masks = np.resize([0, 1, 255], (20, 4, 4)).astype(np.uint8)
    outcome = fit(model, {"x": X, "y": masks}, replace_head=True, loss={"ignore_index": 255})
    assert predict(outcome.model, x=X).shape == (20, 2, 4, 4)


def test_the_new_head_trains_even_if_all_else_is_frozen():
    model = network(*HEADS["gemm"])
    assert changed(model, fit(model, {"x": X, "y": labels(20, 2)}, replace_head=True, freeze=["*"])) == {"w", "b"}


def class_names(model):
    return json.loads({entry.key: entry.value for entry in model.metadata_props}["class_names"])


def test_class_names_go_into_the_metadata_and_number_later_labels():
    x = np.tile(np.eye(4, dtype=np.float32)[:2], (8, 1))
    data = {"x": x, "y": np.tile(["zèbre", "cat"], 8)}
    first = fit(linear(), data, replace_head=True, epochs=30).model
    assert class_names(first) == ["cat", "zèbre"]
    assert predict(first, x=x[:2]).argmax(axis=1).tolist() == [1, 0]
    assert fit(first, {"x": x[::2], "y": data["y"][::2]}).baseline["accuracy"] == 1
    with refused("label_out_of_range", "'dog'"):
        fit(first, {"x": x, "y": np.full(16, "dog")})


def test_the_dataset_can_list_its_classes():
    data = {"x": normal(8, 4), "y": labels(8, 2), "classes": np.array(["b", "a", "unseen", "d"])}
    result = fit(linear(), data, replace_head=True).model
    assert class_names(result) == ["b", "a", "unseen", "d"]
    assert predict(result, x=data["x"]).shape == (8, 4)


def test_an_output_without_a_last_layer_is_explained():
    with refused("no_head", "Sin"):
        fit(linear(then="Sin"), {"x": normal(8, 4), "y": labels(8, 5)}, replace_head=True)


@pytest.mark.parametrize("one_hot", [False, True])
def test_a_token_head_changes_its_last_axis_even_if_another_has_that_size(one_hot):
    model = make_model("m (float[n, 3, 4] x) => (float[n, 3, 3] y) { y = MatMul(x, w) }", {"w": (4, 3)})
    x, y = normal(5, 3, 4), labels(15, 5).reshape(5, 3)
    result = fit(model, {"x": x, "y": np.eye(5)[y] if one_hot else y}, replace_head=True).model
    assert predict(result, x=x).shape == (5, 3, 5)


def test_two_classes_on_a_sigmoid_get_one_output():
    outcome = fit(linear(then="Sigmoid"), {"x": normal(8, 4), "y": labels(8, 2)}, replace_head=True)
    assert outcome.report["config"]["loss"] == "binary_cross_entropy"
    assert outcome.tensors["w"].shape == (4, 1)


def test_whole_amounts_are_not_taken_for_classes():
    data = {"x": normal(8, 4), "y": np.arange(8) * 1000}
    with refused("label_out_of_range", "`mse`"):
        fit(linear(), data, replace_head=True)
    assert fit(linear(), data, replace_head=True, loss="mse").tensors["w"].shape == (4, 1)


def test_a_head_that_cannot_grow_is_explained():
    text = "m (float[n, 4] x) => (float[n] y) { z = Gemm(x, w) y = Squeeze(z, axes) }"
    with refused("no_head", "another number of classes"):
        fit(make_model(text, {"w": (4, 1), "axes": [1]}), {"x": normal(8, 4), "y": labels(8, 3)}, replace_head=True)


@pytest.mark.parametrize(("outputs", "names"), [(3, ["cat", "dog"]), (1, ["a", "b", "c"])])
def test_named_classes_must_be_as_many_as_the_outputs(outputs, names):
    with refused("label_out_of_range", "replace_head", names[1]):
        fit(linear(4, outputs), {"x": normal(6, 4), "y": np.resize(names, 6)})


@pytest.mark.parametrize(
    "pick",
    [
        "y = Gather<axis = 1>(z, last)",
        "s = ReduceSum<keepdims = 0>(x, axes) i = ArgMax<axis = 1>(s) y = GatherND<batch_dims = 1>(z, i)",
    ],
    ids=["the last", "one that the data chooses"],
)
def test_a_new_head_scores_the_token_that_the_model_picks(pick):
    text = f"m (float[n, 6, 4] x) => (float[n, 3] y) {{ z = MatMul(x, w) {pick} }}"
    model = make_model(text, {"w": (4, 3), "last": -1, "axes": [2]})
    x = normal(10, 6, 4)
    outcome = fit(model, {"x": x, "y": labels(10, 5)}, replace_head=True)
    tokens = x.sum(axis=2).argmax(axis=1) if "ArgMax" in pick else -1
    np.testing.assert_allclose(predict(outcome.model, x=x), x[np.arange(10), tokens] @ outcome.tensors["w"], atol=1e-5)
    assert outcome.tensors["w"].shape == (4, 5)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("axis", [1, -1])
def test_one_column_of_the_scores_takes_no_new_head(axis, classes):
    text = f"m (float[n, 4] x) => (float[n] y) {{ z = MatMul(x, w) p = Softmax(z) y = Gather<axis = {axis}>(p, one) }}"
    model = make_model(text, {"w": (4, 2), "one": 1})
    with refused("no_head"):
        fit(model, {"x": normal(8, 4), "y": labels(8, classes)}, replace_head=True)

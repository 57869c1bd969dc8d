import ml_dtypes
import numpy as np
import onnx
import pytest

from onnxfit.core.uploads import ModelFiles
from onnxfit.jobs.model_report import describe_model
from onnxfit.model.classes import class_table
from onnxfit.model.export import write_model
from onnxfit.model.inference import open_model
from onnxfit.model.network import Network
from onnxfit.runtime.errors import RUNTIME_ERRORS
from onnxfit.runtime.memory import is_out_of_memory
from onnxfit.runtime.sessions import CPU
from tests.support import fit, labels, make_model, normal, refused, tensors_of

ML = ', "ai.onnx.ml": 1'
CLASSIFIER = """m (float[n, 2] x) => (string[n] label, float[n, 3] scores) {
    label, scores = ai.onnx.ml.LinearClassifier<
        classlabels_strings = ["cat", "dog", "émeu"],
        coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0],
        intercepts = [0.0, 0.0, 0.0]
    >(x)
}"""
ZIPMAP = """m (float[n, 4] x) => (seq(map(int64, float)) scores) {
    z = MatMul(x, w)
    scores = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 8, 9]>(z)
}"""


@pytest.fixture
def loaded(tmp_path):
    def load(model):
        onnx.save(model, tmp_path / "m.onnx")
        return Network.load(ModelFiles(tmp_path / "m.onnx"))

    return load


@pytest.mark.parametrize("opset", [17, onnx.defs.onnx_opset_version()])
@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_feeds_are_cast_and_only_the_needed_ones_are_asked_for(loaded, tmp_path, kind, dtype, opset):
    text = f"""m ({kind}[n, 40] x, float[n] other) => ({kind}[n, 50] y, float[n] z) {{
        y = MatMul(x, w)
        z = Neg(other)
    }}"""
    weight = normal(40, 50).astype(dtype)
    model = loaded(make_model(text, {"w": weight}, opset, onnx.IR_VERSION)).inference_model
    run = open_model(model, ["y"], CPU, tmp_path)
    results = run({"x": np.eye(40, dtype=np.float64)})
    assert list(results) == ["y"]
    np.testing.assert_array_equal(results["y"], weight, strict=True)
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4])
def test_a_quantised_model_runs(loaded, dtype):
    text = "m (float[n, 41] x) => (float[n, 51] y) { w = DequantizeLinear(q, scale) y = MatMul(x, w) }"
    steps = np.random.default_rng(0).integers(-8, 8, (41, 51))
    model = make_model(text, {"q": steps.astype(dtype), "scale": np.float32(0.5)}, opset=21, ir_version=10)
    run = open_model(loaded(model).inference_model, ["y"], CPU)
    np.testing.assert_allclose(run({"x": np.eye(41)})["y"], steps / 2, atol=1e-5)


def test_an_input_that_only_an_unneeded_branch_reads_is_not_asked_for(loaded):
    text = """m (float[n] x, float[n] other, bool switch) => (float[n] y, float[n] z) {
        y = Neg(x)
        z = If(switch)<
            then_branch = a () => (float[n] p) { p = Add(other, w) },
            else_branch = b () => (float[n] q) { q = Neg(y) }
        >
    }"""
    run = open_model(loaded(make_model(text, {"w": (1,)})).inference_model, ["y"], CPU)
    assert run({"x": np.ones(1)})["y"] == [-1]


def test_zipmap_gives_dictionaries_and_survives_writing(loaded, tmp_path):
    model = make_model(ZIPMAP, {"w": (4, 3)}, imports=ML)
    network = loaded(model)
    first_row = dict(zip([7, 8, 9], tensors_of(model)["w"][0], strict=True))
    assert open_model(network.inference_model, ["scores"], CPU)({"x": np.eye(4)})["scores"][0] == first_row
    assert class_table(network.model) == ["7", "8", "9"]
    assert describe_model(network)["warnings"] == []
    write_model(network.inference_model, {}, tmp_path / "written.onnx")
    assert onnx.load(tmp_path / "written.onnx").graph.output == model.graph.output


@pytest.mark.parametrize("standard_opset", [None, 1, 17])
def test_a_model_without_standard_operators_runs(loaded, standard_opset):
    model = make_model(CLASSIFIER, opset=standard_opset or 1, imports=ML)
    if standard_opset is None:
        del model.opset_import[0]
    network = loaded(model)
    run = open_model(network.inference_model, ["label"], CPU)
    assert list(run({"x": np.array([[0, 1], [-1, -1]])})["label"]) == ["dog", "émeu"]
    assert class_table(network.model) == ["cat", "dog", "émeu"]
    assert describe_model(network)["trainable"]


def test_a_model_without_standard_operators_trains():
    model = make_model(CLASSIFIER, imports=ML)
    del model.opset_import[0]
    (node,) = fit(model, {"x": normal(6, 2), "y": labels(6, 3)}).model.graph.node
    assert all(onnx.helper.get_node_attr_value(node, "intercepts"))


@pytest.mark.parametrize(
    ("index", "expected"),
    [("best = ArgMax<axis = 1>(x)", ["3", "1", "2"]), ("best = Cast<to = 7>(x)", None)],
)
def test_a_table_is_of_classes_only_if_an_argmax_indexes_it(loaded, index, expected):
    text = f"""m (float[n, 3] x) => (int32[a, b] y) {{
        {index}
        flat = Flatten(best)
        y = ai.onnx.ml.ArrayFeatureExtractor(table, flat)
    }}"""
    assert class_table(loaded(make_model(text, {"table": np.int32([3, 1, 2])}, imports=ML)).model) == expected


def test_an_operator_that_the_runtime_lacks_is_refused(loaded):
    model = make_model("m (float[n] x) => (float[n] y) { y = ours.Secret(x) }", imports=', "ours": 1')
    with refused("model_does_not_run", "Secret"):
        open_model(loaded(model).inference_model, ["y"], CPU)


def test_a_failing_batch_is_refused_but_a_missing_feed_is_our_fault(loaded):
    model = make_model("m (int64[n] ids) => (float[n, 2] y) { y = Gather(table, ids) }", {"table": (3, 2)})
    run = open_model(loaded(model).inference_model, ["y"], CPU)
    with refused("model_does_not_run", "Gather"):
        run({"ids": np.array([3])})
    with pytest.raises(KeyError):
        run({})


def test_running_out_of_memory_is_no_refusal(loaded):
    model = make_model("m (int64[1] size) => (float[n] y) { y = ConstantOfShape(size) }")
    run = open_model(loaded(model).inference_model, ["y"], CPU)
    with pytest.raises(RUNTIME_ERRORS) as caught:
        run({"size": np.array([2**50])})
    assert is_out_of_memory(caught.value)

import numpy as np
import onnx
import pytest

from tests.support import changed, fit, labels, make_model, normal, predict, refused


def test_average_pool_in_ceil_mode_divides_as_pytorch_does():
    pool = "AveragePool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1, count_include_pad=1>"
    text = (
        f"m (float[n, 1, 6, 6] x) => (float[n, 1, 1, 4] y) {{ c = Conv(x, w) p = {pool}(c) y = Slice(p, a, b, axis) }}"
    )
    model = make_model(text, {"w": np.ones((1, 1, 1, 1), np.float32), "a": [-1], "b": [9], "axis": [2]})
    last_row_in_pytorch = np.array([[[[61 / 6, 16, 17, 8.75]]]], np.float32)
    data = {"x": np.arange(36, dtype=np.float32).reshape(1, 1, 6, 6), "y": last_row_in_pytorch}
    assert fit(model, data, loss="l1").metrics["loss"] < 1e-5


def test_free_axes_take_the_size_of_the_data_and_stay_free():
    text = 'm (float[n, 2, h, w] x) => (float[n, 3, h, w] y) { y = Conv<auto_pad = "SAME_UPPER">(x, k) }'
    outcome = fit(
        make_model(text, {"k": (3, 2, 3, 3)}), {"x": normal(4, 2, 5, 7), "y": labels(140, 3).reshape(4, 5, 7)}
    )
    assert predict(outcome.model, x=normal(1, 2, 9, 4)).shape == (1, 3, 9, 4)


def test_data_that_does_not_fit_a_free_axis_names_the_node():
    text = "m (float[n, 2, length] x) => (float[n, 3] y) { f = Flatten(x) [head] y = Gemm(f, w) }"
    with refused("shape_mismatch", "'head'"):
        fit(make_model(text, {"w": (10, 3)}), {"x": normal(4, 2, 6), "y": labels(4, 3)})


EMBEDDING = """m (int64[n, t] ids, bool[n, t] mask) => (float[n, 3] y) {
    [lookup] e = Gather(table, ids) m = Cast<to = 1>(mask) u = Unsqueeze(m, last) kept = Mul(e, u)
    y = ReduceMean<axes = [1], keepdims = 0>(kept)
}"""


def test_several_inputs_of_integer_and_boolean_types(engine):
    model = make_model(EMBEDDING, {"table": (6, 3), "last": [-1]})
    data = {"ids": np.array([[0, 1, 5], [1, 2, 5]], np.int32), "mask": np.array([[1, 1, 0]] * 2), "y": labels(2, 3)}
    moved = (fit(model, data, engine).tensors["table"] != onnx.numpy_helper.to_array(model.graph.initializer[0])).any(1)
    assert moved.tolist() == [True, True, True, False, False, False]


def test_an_id_beyond_the_table_is_refused_before_training():
    data = {"ids": np.array([[0, 1], [6, 2]]), "mask": np.ones((2, 2), bool), "y": labels(2, 3)}
    with refused("invalid_value", "'ids'", "row 1", "'lookup'"):
        fit(make_model(EMBEDDING, {"table": (6, 3), "last": [-1]}), data)


def test_if_on_a_shape_trains_the_branch_that_is_taken():
    text = """m (float[n, 4] x) => (float[n, 3] y) {
        width = Shape<start = 1>(x) wide = Equal(width, four)
        y = If(wide) <then_branch = a () => (float[n, 3] p) { p = Gemm(x, taken) },
                      else_branch = b () => (float[n, 3] q) { q = Gemm(x, other) }>
    }"""
    model = make_model(text, {"taken": (4, 3), "other": (4, 3), "four": [4]})
    outcome = fit(model, {"x": normal(5, 4), "y": labels(5, 3)})
    assert changed(model, outcome) == {"taken"}
    assert "'other'" in outcome.warnings["no_gradient"]


@pytest.mark.parametrize("opset", [20, onnx.defs.onnx_opset_version()])
def test_a_model_newer_than_the_runtime_trains_and_keeps_its_opset(opset, engine):
    text = "m (float[n, 4] x) => (float[n, 3] y) { h = Gemm(x, w) y = Gelu(h) }"
    model = make_model(text, {"w": (4, 3)}, opset, onnx.IR_VERSION)
    outcome = fit(model, {"x": normal(5, 4), "y": labels(5, 3)}, engine)
    assert changed(model, outcome) == {"w"}
    assert (outcome.model.opset_import[0].version, outcome.warnings) == (opset, {})

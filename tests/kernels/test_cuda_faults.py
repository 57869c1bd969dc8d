"""Graphs for CUDA, in ONNX's own evaluator with operators that have the faults of CUDA's kernels."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from onnxfit.compiler.backend import PLAIN
from onnxfit.compiler.builder import Builder
from onnxfit.compiler.tape import Origin
from onnxfit.compiler.tensor import FLOAT, INT64
from onnxfit.core.errors import Problem
from onnxfit.jobs.example import small_cnn
from onnxfit.runtime.sessions import node_failures_explained, run_once
from onnxfit.training.evaluation import evaluation_graph
from tests.compiler.gradients.cases import case, x
from tests.kernels.cuda_graphs import STANDARD, case_graph, operators
from tests.support import ONE_STEP, compiled, labels, make_model, normal, spec_of


class MaxPool(OpRun):
    """In two dimensions. With indices or dilation it has both faults; without, it stands for cuDNN."""

    op_domain = ""

    def _run(self, x, kernel_shape, strides, dilations, pads, storage_order, **others):
        is_cudnn = len(self.output) == 1 and set(dilations) == {1}
        assert not is_cudnn or pads[:2] == pads[2:]
        taps = []
        for length, kernel, stride, dilation, before, after in zip(
            x.shape[2:], kernel_shape, strides, dilations, pads[:2], pads[2:], strict=True
        ):
            span = (kernel - 1) * dilation + 1
            starts = range(-before, length + after - span + 1, stride)
            taps.append([range(max(start, 0), min(start + span, length), dilation) for start in starts])
        y = np.empty((*x.shape[:2], *map(len, taps)), np.float32)
        indices = np.empty(y.shape, np.int64)
        height, width = x.shape[2:]
        for n, c, i, j in np.ndindex(y.shape):
            window = list(itertools.product(taps[0][i], taps[1][j]))
            row, column = max(window, key=lambda place: x[n, c][place])
            if not is_cudnn and not x[n, c, row, column] > x[n, c][window[0]] - np.float32(1):
                row = column = -1
            start = (n * x.shape[1] + c) * height * width
            y[n, c, i, j] = x.ravel()[start + row * width + column]
            indices[n, c, i, j] = start + (column * height + row if storage_order else row * width + column)
        return (y, indices)[: len(self.output)]


def differing(graph, plain, feeds):
    names = [output.name for output in graph.graph.output]
    found = dict(zip(names, ReferenceEvaluator(graph, new_ops=[MaxPool]).run(None, feeds), strict=True))
    return [name for name, value in run_once(plain, feeds).items() if not np.allclose(found[name], value, atol=1e-6)]


IMAGE = normal(2, 2, 6, 7)
MASKED = np.where(np.arange(7) < 4, IMAGE, np.float32(-1e9))
DILATED = {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 1, 2, 0]}
POOLS = {
    "masked": (MASKED, {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "masked, with uneven padding": (MASKED, {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}),
    "of values in the billions": (IMAGE * np.float32(1e9), {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "dilated": (IMAGE, DILATED),
    "dilated and masked": (MASKED, DILATED),
    "dilated, with its indices by column": (IMAGE, DILATED | {"outputs": 2, "storage_order": 1}),
}


@pytest.mark.parametrize(("image", "attributes"), POOLS.values(), ids=POOLS)
def test_max_pool_avoids_what_the_plain_form_gets_wrong(image, attributes):
    pool = case("MaxPool", x(*image.shape), **attributes)
    plain = case_graph(pool, PLAIN)
    assert differing(plain, plain, {"x0": image})
    assert differing(case_graph(pool, STANDARD), plain, {"x0": image}) == []


def test_evaluation_asks_for_no_indices_and_no_slots(tmp_path):
    data = {"image": normal(8, 1, 8, 8), "y": labels(8, 10)}
    config = ONE_STEP | {"optimizer": {"name": "sgd", "momentum": 0.9}}
    setup, _ = compiled(spec_of(tmp_path, small_cnn(8, (4, 4)), data, config), STANDARD)
    graph = evaluation_graph(setup, STANDARD).graph
    assert [len(node.output) for node in graph.node if node.op_type == "MaxPool"] == [1, 1]
    assert {item.name for item in graph.input} <= {name for node in graph.node for name in node.input}


@pytest.mark.parametrize("outside", [5, -6])
def test_a_computed_id_outside_its_table_fails_before_the_gather(outside):
    g = Builder(STANDARD)
    g.origin = Origin("positions", "Gather")
    table, ids = g.input("table", FLOAT, [5, 3]), g.input("ids", INT64, [2, 2])
    model = g.model([table, ids], {"y": table.take(ids + 1, 0)})
    feeds = {"table": normal(5, 3), "ids": np.array([[3, -6], [0, 1]])}
    np.testing.assert_array_equal(run_once(model, feeds)["y"], feeds["table"][feeds["ids"] + 1])
    feeds["ids"][1, 0] = outside - 1
    with pytest.raises(Problem, match=r"'positions' \(Gather\).*outside of its table"), node_failures_explained():
        run_once(model, feeds)


def test_the_datasets_own_ids_are_not_checked_again(tmp_path):
    text = "m (int64[n, 4] x) => (float[n, 3] y) { e = Gather(table, x) f = Flatten(e) y = Gemm(f, w) }"
    data = {"x": labels(32, 5).reshape(8, 4), "y": labels(8, 3)}
    setup, _ = compiled(spec_of(tmp_path, make_model(text, {"table": (5, 2), "w": (8, 3)}), data, ONE_STEP), STANDARD)
    graph = evaluation_graph(setup, STANDARD)
    assert "Gather" in operators(graph)
    assert not [node.name for node in graph.graph.node if "IdCheck" in node.name]

"""Nothing that onnxfit adds to a model may fall back to the CPU under either GPU package."""

import re
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxfit.compiler.backend import PLAIN
from onnxfit.compiler.schemas import schema_of
from onnxfit.engines.factory import ENGINES
from onnxfit.engines.program import update_graph
from onnxfit.jobs.example import small_cnn
from onnxfit.training.evaluation import evaluation_graph
from scripts.cuda_kernels import type_variables
from tests.compiler.gradients.cases import CASES
from tests.kernels.cuda_graphs import CUDNN, STANDARD, case_graph
from tests.objectives import test_mask_losses as masks
from tests.objectives.detection.models import detector, scenes, yolo_zip
from tests.objectives.test_losses import LOSSES, X
from tests.support import compiled, labels, linear, make_model, mlp, mlp_data, normal, spec_of

TRAINING, CURRENT = tomllib.loads(Path(__file__).with_name("cuda_kernels.toml").read_text()).values()
PACKAGES = {STANDARD: [TRAINING, CURRENT], CUDNN: [TRAINING]}
each_backend = pytest.mark.parametrize("backend", PACKAGES, ids=["portable", "ondevice"])


def left_to_cpu(model, backend):
    """Operators, with their types if it is those that a package lacks."""
    special = [name for node in model.graph.node if node.domain for name in node.output if name]
    model.graph.value_info.extend(onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in special)
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {item.name: item.type.tensor_type.elem_type for item in (*graph.input, *graph.value_info, *graph.output)}
    types |= {item.name: item.data_type for item in graph.initializer}
    found = set()
    for node, package in ((node, package) for node in graph.node for package in PACKAGES[backend]):
        op = node.op_type
        if node.domain or op.startswith("Sequence"):
            names = {"": "sequences", "com.microsoft": "microsoft"}.get(node.domain)
            found |= {op} - set(package.get(names, "").split())
            continue
        names = (node.input[position] for position in type_variables(schema_of(op)).values())
        signature = ",".join(onnx.TensorProto.DataType.Name(types[name]).lower() for name in names)
        if signature not in package["standard"].get(op, "").split():
            found.add(f"{op}({signature})" if op in package["standard"] else op)
        pads = next((list(attribute.ints) for attribute in node.attribute if attribute.name == "pads"), [])
        if op == "ConvTranspose" and pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
            found.add("ConvTranspose(uneven pads)")
    return found


@each_backend
def test_only_the_documented_operators_fall_back_and_only_where_the_model_has_them(backend):
    fallen = {str(case): (case.op, left_to_cpu(case_graph(case, backend), backend)) for case in CASES}
    assert {name: ops for name, (own, ops) in fallen.items() if ops - {own}} == {}
    (line,) = re.findall(r"^`\w+`(?:, `\w+`)+$", (Path(__file__).parents[2] / "docs/gpu.md").read_text(), re.M)
    assert set(re.findall(r"\w+", line)) == {op for _, ops in fallen.values() for op in ops}


def test_the_check_sees_a_missing_operator_type_or_form():
    text = "m (int64[2] i, float[1, 1, 2] x) => (int64[2] p, float[1, 1, 2] y) {{ p = Pad(i, n) y = {} }}"
    model = make_model(text.format("ConvTranspose<pads = [0, 1]>(x, x)"), {"n": np.array([0, 0])}, opset=18)
    assert left_to_cpu(model, STANDARD) == {"Pad(int64)", "ConvTranspose(uneven pads)"}
    sinh = next(case for case in CASES if case.op == "Sinh")
    assert left_to_cpu(case_graph(sinh, PLAIN), STANDARD) == {"Sinh", "Cosh"}


IMAGES = {"image": normal(8, 1, 8, 8), "y": labels(8, 10)}
EMBEDDING = "m (int64[n, 4] x) => (float[n, 3] y) { e = Gather(table, x) f = Flatten(e) y = Gemm(f, w) }"
SEGMENTER = "m (float[n, 3, 2, 3] x) => (float[n, 3, 2, 3] y) { y = Conv(x, w) }"
SGD = {"name": "sgd", "momentum": 0.9, "weight_decay": 0.01}
JOBS = {
    **{name: (linear(), {"x": X, "y": y}, {"loss": loss}) for name, (loss, y, _) in LOSSES.items()},
    **{name: (case.model, case.data, {"loss": case.loss}) for name, case in masks.CASES.items() if case.on_cuda},
    "ends in Softmax": (linear(then="Softmax"), {"x": X, "y": labels(10, 3)}, {}),
    "ends in Sigmoid": (linear(4, 1, "Sigmoid"), {"x": X, "y": labels(10, 2)}, {}),
    "dropout, AdamW, clipping": (mlp(), mlp_data(), {"clip_grad_norm": 1}),
    "micro-batches": (mlp(), mlp_data(), {"micro_batch_size": 7}),
    "dropout, SGD": (mlp(), mlp_data(), {"optimizer": SGD}),
    "CNN": (small_cnn(8, (4, 4)), IMAGES, {"batchnorm": {"variance": "sample"}}),
    "frozen norms": (small_cnn(8, (4, 4)), IMAGES, {"batchnorm": {"mode": "frozen"}, "optimizer": "sgd"}),
    "embedding": (
        make_model(EMBEDDING, {"table": (5, 2), "w": (8, 3)}),
        {"x": labels(32, 5).reshape(8, 4), "y": labels(8, 3)},
        {},
    ),
    "detection": (detector("joined_free"), yolo_zip(scenes()), {"batchnorm": {"restore_folded": False}}),
    "segmentation": (
        make_model(SEGMENTER, {"w": (3, 3, 1, 1)}),
        {"x": normal(8, 3, 2, 3), "y": labels(48, 3).reshape(8, 2, 3)},
        {},
    ),
}


@each_backend
@pytest.mark.parametrize(("model", "data", "config"), JOBS.values(), ids=JOBS)
def test_a_job_stays_on_the_gpu(model, data, config, backend, tmp_path):
    setup, program = compiled(spec_of(tmp_path, model, data, {"validation_split": 0} | config), backend)
    engine = ENGINES["ondevice" if backend.training_ops else "portable"]
    graphs = [engine.pass_graph(program), update_graph(program), evaluation_graph(setup, backend)]
    assert {op for graph in graphs for op in left_to_cpu(graph, backend)} == set()

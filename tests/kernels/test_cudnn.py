"""The graphs for cuDNN, run on the CPU's kernels of the same operators."""

import numpy as np
import pytest
from onnx import helper

from onnxfit.compiler.backend import PLAIN
from onnxfit.engines.ondevice import OnDeviceEngine
from onnxfit.jobs.example import small_cnn
from tests.compiler.gradients.cases import CASES, case, x
from tests.kernels.cuda_graphs import CUDNN, STANDARD, assert_same, case_feeds, case_graph, operators
from tests.kernels.test_cuda_forms import UNEVEN
from tests.support import ONE_STEP, compiled, labels, make_model, mlp, mlp_data, norm_tensors, normal, spec_of, stepped

CONVOLUTIONS = [item for item in CASES if item.op in ("Conv", "ConvTranspose")] + UNEVEN
CNN = (small_cnn(8, (4, 6)), {"image": normal(8, 1, 8, 8), "y": labels(8, 10)})


def as_convolutions(graph):
    """The CPU has no ConvTransposeGrad. These are the two calls that CUDA's kernel makes of cuDNN."""
    for node in graph.graph.node:
        if node.op_type == "ConvTransposeGrad":
            dy, image, weight = node.input
            if node.output[0]:
                node.op_type = "Conv"
                node.domain = ""
                node.input[:] = [dy, weight]
            else:
                node.op_type = "ConvGrad"
                node.input[:] = [image, dy, weight]
    return graph


@pytest.mark.ondevice
@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
def test_convolution_gradients(case):
    graph = case_graph(case, CUDNN)
    fused = [node for node in graph.graph.node if node.op_type == f"{case.op}Grad"]
    assert len(fused) == 2
    for node in fused:
        pads = helper.get_node_attr_value(node, "pads")
        assert pads[: len(pads) // 2] == pads[len(pads) // 2 :]
    assert_same(as_convolutions(graph), case_graph(case, PLAIN), case_feeds(case))


def test_four_spatial_axes_take_the_plain_form():
    assert "ConvGrad" not in operators(case_graph(case("Conv", x(1, 1, 2, 2, 2, 2), x(1, 1, 2, 2, 2, 2)), CUDNN))


def training_graph(folder, model, data, backend, **config):
    _, program = compiled(spec_of(folder, model, data, ONE_STEP | config), backend)
    return OnDeviceEngine.pass_graph(program)


def test_a_gradient_that_nothing_reads_is_not_computed(tmp_path):
    def computed(**config):
        nodes = training_graph(tmp_path, *CNN, CUDNN, **config).graph.node
        return [[bool(name) for name in node.output] for node in nodes if node.op_type == "ConvGrad"]

    of_input = [True]
    of_weight = [False, True]
    assert computed() == [of_input, of_weight, of_weight]
    assert computed(freeze=["conv2.*"]) == [of_input, of_weight]


def test_the_portable_engine_gets_none_of_them(tmp_path):
    assert not {"ConvGrad", "BatchNormInternal"} & set(operators(training_graph(tmp_path, *CNN, STANDARD)))


def norms(body):
    text = f"m (float[n, 3] x) => (float[n, 3] y) {{ {body.replace('@', ', n_scale, n_bias, n_mean, n_var')} }}"
    return make_model(text, norm_tensors("n", 3)), {"x": normal(8, 3) * [1, 1e-3, 30], "y": labels(8, 3)}


@pytest.mark.ondevice
@pytest.mark.parametrize(
    ("model", "data", "config", "layers"),
    [
        (*CNN, {}, 2),
        (mlp(), mlp_data(), {"batchnorm": {"variance": "sample", "momentum": 0.5}}, 1),
        (*norms("a = BatchNormalization(x@) b = Tanh(a) y = BatchNormalization(b@)"), {}, 2),
        (*norms("y = BatchNormalization<epsilon = 1e-8>(x@)"), {}, 0),
    ],
    ids=["images", "rows", "called twice", "tiny epsilon"],
)
def test_batchnorm_trains_and_keeps_statistics_as_the_plain_form(model, data, config, layers, tmp_path):
    def trained(backend):
        setup, program = compiled(spec_of(tmp_path, model, data, ONE_STEP | config), backend)
        return stepped("ondevice", setup, program, tmp_path, 3).tensors

    emitted = operators(training_graph(tmp_path, model, data, CUDNN, **config))
    assert emitted.count("BatchNormInternal") == emitted.count("BatchNormalizationGrad") == layers
    fused = trained(CUDNN)
    for name, expected in trained(PLAIN).items():
        np.testing.assert_allclose(fused[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)

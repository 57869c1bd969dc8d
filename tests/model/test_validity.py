"""An invalid upload is refused, and a fault of ours on a valid one is not."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxfit.core.errors import Refusal
from onnxfit.core.uploads import ModelFiles
from onnxfit.jobs import model_report
from onnxfit.model import network
from tests.support import make_model, mlp, norm_tensors, refused

BUSY = """busy (float[n, 2, 4, 4] x, bool switch) => (float[n, 40] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w)
    b, m, v = BatchNormalization<training_mode = 1, momentum = 0.5>(c, bn_scale, bn_bias, bn_mean, bn_var)
    u = RandomUniformLike<low = 0.0, high = 1.0>(b)
    half = Constant<value_float = 0.5>()
    kept = Less(u, half)
    mask = Cast<to = 1>(kept)
    k = Mul(b, mask)
    f = Flatten(k)
    d = local.Dense(f, large)
    y = If(switch)<
        then_branch = one () => (float[n, 40] p) { p = Dropout(d, half) },
        else_branch = other () => (float[n, 40] q) { q = Add(d, bias) }
    >
}
<domain: "local", opset_import: ["": 17]>
Dense (a, weight) => (z) { z = MatMul(a, weight) }
"""
OLD = """old (float[n, 2, 4] x) => (float[n, 2, 4] y) {
    b = BatchNormalization<is_test = 1>(x, bn_scale, bn_bias, bn_mean, bn_var)
    a = Add<broadcast = 1, axis = 1>(b, bias)
    y = Dropout<ratio = 0.5>(a)
}"""
MODELS = [
    mlp(),
    make_model(
        BUSY, {"w": (2, 2, 3, 3), "large": (32, 40), "bias": (40,)} | norm_tensors("bn", 2), imports=', "local": 1'
    ),
    make_model(OLD, {"bias": (2,)} | norm_tensors("bn", 2), opset=6),
]


def report_or_refusal(folder, content):
    path = folder / "damaged.onnx"
    path.write_bytes(content)
    try:
        return model_report.describe_model(network.Network.load(ModelFiles(path)))
    except Refusal as refusal:
        return refusal


def assert_answered(answer):
    assert answer.upload == "model" if isinstance(answer, Refusal) else "outputs" in answer


def damage(model, pick):
    """Break the model in one way. `pick` chooses one of a list."""
    graph = model.graph
    node = pick([*graph.node, *(node for function in model.functions for node in function.node)])
    tensor = pick(list(graph.initializer))
    names = ["", "nowhere", tensor.name, *(name for other in graph.node for name in other.output)]
    kind = pick(["input", "inputs", "outputs", "attributes", "attribute", "op", "dims", "type", "data", "port"])
    if kind == "input" and node.input:
        node.input[pick(range(len(node.input)))] = pick(names)  # A later node's output makes a cycle.
    elif kind == "inputs":
        del node.input[pick(range(3)) :]
    elif kind == "outputs":
        node.output[:] = pick([[], [""], [*node.output, "extra"], [pick(names)]])
    elif kind == "attributes":
        del node.attribute[:]
    elif kind == "attribute":
        name = pick([*(item.name for item in node.attribute), "value", "epsilon", "axis", "dtype"])
        value = pick(["text", -7, 0.5, [1, 2], onnx.numpy_helper.from_array(np.ones(2))])
        kept = [item for item in node.attribute if item.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, onnx.helper.make_attribute(name, value)])
    elif kind == "op":
        node.op_type = pick(["BatchNormalization", "Constant", "Cast", "Dropout", "Conv", "Loop", "Bernoulli", "Dense"])
    elif kind == "dims":
        tensor.dims[:] = pick([[], [0], [-1], [-40, -32], [2**40], [*tensor.dims, 1]])
    elif kind == "type":
        tensor.data_type = pick([0, 3, 6, 8, 9, 14, 16, 22, 99])
    elif kind == "data":
        tensor.ClearField("raw_data")
        tensor.data_location = pick([0, 1])
    elif kind == "port":
        port = pick([*graph.input, *graph.output])
        port.type.tensor_type.elem_type = pick([0, 7, 8, 16, 99])


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.graph.name)
def test_the_models_are_usable_before_the_damage(tmp_path, model):
    assert report_or_refusal(tmp_path, model.SerializeToString())["parameters"]


@settings(max_examples=200)
@given(st.sampled_from(MODELS), st.integers(1, 2), st.randoms(use_true_random=False))
def test_a_broken_graph_gives_a_report_or_a_refusal(tmp_path_factory, original, count, random):
    model = onnx.ModelProto.FromString(original.SerializeToString())
    for _ in range(count):
        damage(model, random.choice)
    assert_answered(report_or_refusal(tmp_path_factory.getbasetemp(), model.SerializeToString()))


@settings(max_examples=300)
@given(
    st.sampled_from([None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]),
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=3),
    st.none() | st.integers(0, 1000),
)
def test_damaged_bytes_give_a_report_or_a_refusal(tmp_path_factory, compression, changes, length):
    data = bytearray(mlp().SerializeToString())
    if compression is not None:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr(zipfile.ZipInfo("m.onnx"), data, compression)
        data = bytearray(buffer.getvalue())
    for position, byte in changes:
        data[position % len(data)] = byte
    assert_answered(report_or_refusal(tmp_path_factory.getbasetemp(), data[:length]))


def test_the_checker_names_what_is_wrong(tmp_path):
    model = mlp()
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("momentum", "fast"))
    onnx.save(model, tmp_path / "m.onnx")
    with refused("invalid_model", "model.onnx", "momentum"):
        network.Network.load(ModelFiles(tmp_path / "m.onnx"))


@pytest.mark.parametrize(("module", "function"), [(network, "repair_batchnorm"), (model_report, "judge_trainability")])
def test_our_own_exception_on_a_valid_model_is_no_refusal(tmp_path, monkeypatch, module, function):
    def broken(*arguments):
        raise AttributeError("ours")

    monkeypatch.setattr(module, function, broken)
    with pytest.raises(AttributeError, match="ours"):
        report_or_refusal(tmp_path, MODELS[1].SerializeToString())

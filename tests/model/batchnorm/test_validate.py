import numpy as np
import onnx
import pytest

from tests.support import fit, mlp, mlp_data, refused, report_of


def with_tensors(**tensors):
    model = mlp()
    for tensor in model.graph.initializer:
        if tensor.name in tensors:
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(tensors[tensor.name]), tensor.name))
    return model


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        ({"bn_var": [1, 1, -0.5, 1, 1]}, ["'bn_var'", "-0.5", "channel 2"]),
        ({"bn_var": [1, np.inf, 1, 1, 1]}, ["'bn_var'", "inf"]),
        ({"bn_mean": [np.nan, 0, 0, 0, 0]}, ["'bn_mean'", "nan"]),
        ({"bn_bias": [0, 1, 2]}, ["'bn_bias'", "[3]", "5 channels"]),
        ({"bn_scale": [[1, 2, 3, 4, 5]]}, ["'bn_scale'", "vector"]),
    ],
)
def test_broken_tensors_name_the_node(tensors, words):
    with refused("invalid_batchnorm", "'bn'", *words):
        report_of(with_tensors(**tensors))


@pytest.mark.parametrize(("name", "value"), [("momentum", 1.5), ("epsilon", -1.0)])
def test_broken_attributes_name_the_node(name, value):
    model = mlp()
    model.graph.node[1].attribute.append(onnx.helper.make_attribute(name, value))
    with refused("invalid_batchnorm", "'bn'", name):
        report_of(model)


def test_a_model_exported_without_its_parameters():
    model = mlp()
    tensor = model.graph.initializer.pop()
    model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    with refused("invalid_batchnorm", "'bn_var'", "no stored value"):
        report_of(model)


def test_a_batch_too_small_for_a_variance():
    with refused("batch_too_small", "'bn'", "batch_size"):
        fit(mlp(), mlp_data(), batch_size=1)


def test_a_layer_glob_that_matches_nothing():
    with refused("unmatched_glob", "'norm*'", "'bn'"):
        fit(mlp(), mlp_data(), batchnorm={"layers": {"norm*": "frozen"}})

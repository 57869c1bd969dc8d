from dataclasses import replace

import onnx
import pytest

from onnxfit.config.job import parse_config
from onnxfit.core.ports import InputSpec, Port
from onnxfit.core.uploads import ModelFiles
from onnxfit.model.edit import store, values_by_name
from onnxfit.model.network import Network
from onnxfit.model.selection import select_trained
from tests.support import mlp, normal, refused


@pytest.fixture
def files(tmp_path):
    onnx.save(mlp(), tmp_path / "m.onnx")
    return ModelFiles(tmp_path / "m.onnx")


def test_with_model_leaves_the_first_network_as_it_was(files):
    first = Network.load(files)
    assert first.parameters["head_w"].shape == (5, 3)
    model = first.model.clone()
    store(values_by_name(model)["head_w"], normal(5, 7))
    second = first.with_model(model, [replace(first.layers[0], name="added")])
    assert second.parameters["head_w"].shape == (5, 7)
    assert values_by_name(second.inference_model)["head_w"].shape == [5, 7]
    assert values_by_name(first.inference_model)["head_w"].shape == [5, 3]
    assert [layer.name for layer in second.layers] == ["bn", "added"]
    assert [layer.name for layer in first.layers] == ["bn"]


def test_a_stored_role_replaces_the_guess(files):
    assert Network.load(files).statistics == ["bn_mean", "bn_var"]
    assert Network.load(files, roles={"bn": "stateless"}).statistics == []


def test_a_glob_without_a_layer_is_the_configs_fault(files):
    with refused("unmatched_glob") as caught:
        Network.load(files, {"nothing": "frozen"})
    assert caught.value.setting == "batchnorm.layers"
    assert caught.value.upload is None


@pytest.mark.parametrize(
    ("config", "count"),
    [({"freeze": ["head*", "typo"]}, 4), ({"train_only": ["typo", "head*"]}, 2), ({"train_only": ["typo"]}, 6)],
)
def test_the_remedy_cures_an_unmatched_glob(files, config, count):
    network = Network.load(files)
    with refused("unmatched_glob", "typo") as caught:
        select_trained(network, parse_config(config))
    assert [caught.value.setting] == list(config)
    (remedy,) = caught.value.remedies
    assert len(select_trained(network, parse_config(config | remedy.config))) == count


def test_the_remedy_cures_a_size_that_the_input_does_not_take():
    shape = ("n", 3, 32, None)
    spec = InputSpec(Port("x", None, shape), shape, channel_axis=1)
    with refused("shape_mismatch") as caught:
        spec.image_size((64, 48))
    (remedy,) = caught.value.remedies
    assert spec.image_size(parse_config(remedy.config).data.size) == (32, 48)

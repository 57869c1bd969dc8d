import os
import tracemalloc

import numpy as np
import onnx
import pytest
from PIL import Image

from onnxfit import ClientError
from onnxfit.client.sidecars import find_sidecars
from onnxfit.jobs.example import small_cnn
from tests.support import mlp


def save_external(path, **options):
    path.parent.mkdir(exist_ok=True)
    onnx.save(mlp(), path, save_as_external_data=True, size_threshold=0, **options)
    return path


def naming(path, location):
    model = onnx.load(save_external(path, location="weights"), load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("options", [{"location": "ü" * 100}, {"all_tensors_to_one_file": False}])
def test_sidecars_are_sent_along(client, tmp_path, options):
    assert client.inspect(save_external(tmp_path / "net.onnx", **options)).trainable


@pytest.mark.parametrize("name", ["net.onnx.data", "net.onnx_data", "net.data"])
def test_a_renamed_sidecar_is_found_by_its_usual_names(tmp_path, name):
    model = save_external(tmp_path / "net.onnx", location="old")
    (tmp_path / "old").rename(tmp_path / name)
    assert find_sidecars(model) == {"old": tmp_path / name}


@pytest.mark.parametrize("location", ["../private", "a/../../private", "{}/private", ".env", "link", "x" * 300, "a\0"])
def test_a_model_cannot_name_what_is_not_its_own(tmp_path, location):
    model = naming(tmp_path / "models/net.onnx", location.format(tmp_path))
    for path in (tmp_path / "private", model.with_name(".env")):
        path.write_text("secret")
    model.with_name("link").symlink_to(tmp_path / "private")
    with pytest.raises(ClientError, match="missing_model_data"):
        find_sidecars(model)


def test_links_into_one_cache_folder_are_followed(tmp_path):
    naming(tmp_path / "blobs/1a2b", "net.onnx_data")
    (tmp_path / "net").mkdir()
    (tmp_path / "net/net.onnx").symlink_to("../blobs/1a2b")
    (tmp_path / "net/net.onnx_data").symlink_to("../blobs/weights")
    assert list(find_sidecars(tmp_path / "net/net.onnx")) == ["net.onnx_data"]


def test_metadata_called_location_is_no_sidecar(tmp_path):
    model = mlp()
    onnx.helper.set_model_props(model, {"location": "Lisbon"})
    onnx.save(model, tmp_path / "net.onnx")
    assert find_sidecars(tmp_path / "net.onnx") == {}


def test_a_folder_is_sent_as_it_is(client, tmp_path):
    folder, classes = tmp_path / 'my "pets"', ["cat", "d" * 120, "éléphant"]
    for name in classes:
        (folder / name).mkdir(parents=True)
        for index in range(4):
            Image.new("L", (8, 8), index).save(folder / name / f"{index}.png")
    (folder / "cat/linked.png").symlink_to("0.png")
    (folder / "cat/loop").symlink_to(folder)
    os.mkfifo(folder / ".hidden")
    onnx.save(small_cnn(side=8), tmp_path / "cnn.onnx")
    job = client.submit(tmp_path / "cnn.onnx", folder, validation=folder, config={"replace_head": True, "epochs": 1})
    assert (job.data["class_names"], job.data["training_rows"], job.data["validation_rows"]) == (classes, 13, 13)


def test_an_upload_streams(client, files, tmp_path):
    np.save(tmp_path / "large.npy", np.zeros((2_000_000, 6), np.float32))
    told = []
    tracemalloc.start()
    with pytest.raises(ClientError, match="invalid_config"):
        client.submit(files["model"], tmp_path / "large.npy", config={"epochs": 0}, on_upload=lambda *n: told.append(n))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert told[-1][0] == told[-1][1] > 48e6 > 4 * peak


def test_a_file_that_changes_meanwhile_is_refused(client, files, tmp_path):
    (large := tmp_path / "large").write_bytes(bytes(3 << 20))
    with pytest.raises(ClientError, match="changed while"):
        client.submit(files["model"], large, on_upload=lambda *_: large.write_bytes(b""))


def test_a_sidecar_of_a_constant_in_a_subgraph_is_found(tmp_path):
    tensor = onnx.numpy_helper.from_array(np.ones(4, np.float32))
    onnx.external_data_helper.set_external_data(tensor, "deep.bin")
    branch = onnx.helper.make_graph([onnx.helper.make_node("Constant", [], ["c"], value=tensor)], "branch", [], [])
    model = mlp()
    model.graph.node.append(onnx.helper.make_node("If", ["b"], ["z"], then_branch=branch))
    (tmp_path / "net.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "deep.bin").touch()
    assert list(find_sidecars(tmp_path / "net.onnx")) == ["deep.bin"]


def test_a_name_that_is_not_utf8_is_sent(client, files):
    dataset = files["dataset"].rename(files["dataset"].with_name(os.fsdecode(b"caf\xe9.npz")))
    job = client.recalibrate(files["model"], dataset, config={"batch_size": 8})
    assert (job.dataset_filename, job.config["task"], job.config["batch_size"]) == ("caf?.npz", "recalibrate", 8)


def test_a_refusal_says_where_to_look(client, files):
    with pytest.raises(ClientError) as caught:
        client.submit(**files, config={"optimizer": {"lr": -1}})
    assert (caught.value.setting, caught.value.upload) == ("optimizer.lr", None)
    with pytest.raises(ClientError) as caught:
        client.submit(**files, validation=files["model"])
    assert caught.value.upload == "validation"

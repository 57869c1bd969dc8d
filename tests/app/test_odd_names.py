"""Names as `os.listdir` gives them for a Latin-1 folder."""

import io
import json
import tarfile

import numpy as np
import onnx
import pytest
from PIL import Image

from scripts.local_service import artifact, submit, train
from tests.app.conftest import problem
from tests.support import labels, linear, make_model, normal, save

ODD = ["caf\udce9", "caf\udce8", "tea"]
MEANT = ["café", "cafè", "tea"]
X = normal(12, 4)
Y = labels(12, 3)
SAME = {
    "class names": ({"x": X, "y": Y, "class_names": ODD}, {}),
    "text labels": ({"x": X, "y": np.array(ODD)[Y]}, {"data": {"classes": ODD}}),
    "labels in bytes": ({"x": X, "y": np.array([b"caf\xe9", b"caf\xe8", b"tea"])[Y]}, {"data": {"classes": MEANT}}),
}


def assert_lists_work(client):
    assert [client.get(f"/v1/{kind}").status_code for kind in ("jobs", "datasets", "models")] == [200] * 3


@pytest.mark.parametrize(("data", "config"), SAME.values(), ids=SAME)
def test_classes_keep_their_letters(client, tmp_path, data, config):
    job = train(client, config, **save(tmp_path, linear(), data))
    assert job["data"]["class_names"] == MEANT
    metadata = {
        item.key: item.value for item in onnx.load_from_string(artifact(client, job, "model.onnx")).metadata_props
    }
    assert json.loads(metadata["class_names"]) == MEANT
    assert_lists_work(client)


def test_the_folders_of_an_archive(client, tmp_path):
    model = make_model("m (float[n, 1, 2, 2] x) => (float[n, 3] y) { f = Flatten(x) y = MatMul(f, w) }", {"w": (4, 3)})
    files = save(tmp_path, model, {}) | {"dataset": tmp_path / "images.tar"}
    with tarfile.open(files["dataset"], "w", format=tarfile.GNU_FORMAT) as archive:
        for index in range(6):
            picture = io.BytesIO()
            Image.new("L", (2, 2), 40 * index).save(picture, "PNG")
            member = tarfile.TarInfo(f"{ODD[index % 3]}/{ODD[0]}{index}.png")
            member.size = picture.tell()
            archive.addfile(member, io.BytesIO(picture.getvalue()))
    assert sorted(train(client, {}, **files)["data"]["class_names"]) == sorted(MEANT)
    assert_lists_work(client)


def test_a_models_own_names(client, tmp_path):
    model = linear()
    onnx.helper.set_model_props(model, {"class_names": json.dumps(ODD)})
    data = {"x": X, "y": np.array(MEANT)[Y]}
    assert train(client, {}, **save(tmp_path, model, data))["data"]["class_names"] == MEANT


def test_a_model_with_a_name_that_is_not_utf_8(client, tmp_path):
    model = make_model("m (float[n, 4] x) => (float[n, 3] y) { [cafX] y = MatMul(x, wcafX) }", {"wcafX": (4, 3)})
    files = save(tmp_path, model, {"x": X, "y": Y})
    files["model"].write_bytes(files["model"].read_bytes().replace(b"cafX", b"caf\xe9"))
    assert "UTF-8" in problem(submit(client, {}, **files), 422, "invalid_model")


def test_settings_and_a_jobs_name(client, files):
    assert "'café'" in problem(submit(client, {"freeze": [ODD[0]]}, **files), 422, "unmatched_glob")
    ids = {
        f"{kind}_id": client.post(f"/v1/{kind}s", content=path.read_bytes()).json()["id"]
        for kind, path in files.items()
    }
    body = json.dumps(ids | {"name": ODD[0] + "\ud83d"})
    job = client.post("/v1/jobs", content=body, headers={"Content-Type": "application/json"}).json()
    assert job["name"] == "café\ufffd"
    assert_lists_work(client)

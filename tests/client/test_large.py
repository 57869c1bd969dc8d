"""A result with a sidecar, from the service to the user's folder and back."""

import io
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import httpx
import numpy as np
import onnx
import onnxruntime
import pytest
from sqlalchemy import delete

from onnxfit.client.connection import Connection
from onnxfit.client.repaired import download_repaired
from onnxfit.core.uploads import ModelFiles
from onnxfit.model import sizes
from onnxfit.store.records import Artifact
from onnxfit.store.staging import Staged
from onnxfit.store.store import Store, StoreSettings
from tests.jobs.test_large import DATA, wide
from tests.shared_service import API_KEY
from tests.support import predict, save
from workers.checks import write_repaired


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes `wide` as the service does past 2 GiB."""
    monkeypatch.setattr(sizes, "MAX_FILE_BYTES", 4000)
    onnx.save(wide(), tmp_path / "m.onnx", save_as_external_data=True, location="m.data", convert_attribute=True)
    return lambda path: write_repaired(ModelFiles(tmp_path / "m.onnx", tmp_path / "m.data"), path)


def assert_is_wide(path):
    (y,) = onnxruntime.InferenceSession(path).run(None, {"x": DATA["x"]})
    np.testing.assert_allclose(y, predict(wide(), x=DATA["x"]), atol=1e-5)


def put_artifacts(data_dir, job, files):
    store = Store(StoreSettings(data_dir))
    staged = {name: Staged.of(path) for name, path in files.items()}
    with store.keeping(staged.values()), store.database.write() as session:
        session.execute(delete(Artifact).where(Artifact.job_id == job.id, Artifact.name.in_(staged)))
        session.add_all(Artifact(job_id=job.id, name=n, size=f.size, sha256=f.sha256) for n, f in staged.items())


@pytest.mark.slow
def test_the_sidecar_comes_with_the_model_and_both_can_be_uploaded_again(client, data_dir, written, tmp_path):
    job = client.wait(client.submit(**save(tmp_path, wide(), DATA), config={"optimizer": {"lr": 0.1}}))
    with Store(StoreSettings(data_dir)).files.scratch() as folder:
        put_artifacts(data_dir, job, written(folder / "model.onnx"))

    files = client.download(job, tmp_path / "result", names=["model.onnx"])
    assert set(files) == {"model.onnx", "model.onnx.data"}
    assert_is_wide(files["model.onnx"])
    assert client.inspect(files["model.onnx"]).trainable

    zipped = httpx.get(f"{client.url}/v1/jobs/{job.id}/model.zip", headers={"Authorization": f"Bearer {API_KEY}"})
    archive = zipfile.ZipFile(io.BytesIO(zipped.content))
    assert {name: archive.read(name) for name in archive.namelist()} == {n: p.read_bytes() for n, p in files.items()}
    (tmp_path / "model.zip").write_bytes(zipped.content)
    assert client.inspect(tmp_path / "model.zip").trainable


@pytest.fixture
def connection(tmp_path):
    """To a server of the files in `tmp_path`."""
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        connection = Connection(f"http://127.0.0.1:{server.server_port}", None, timeout=5, retry_seconds=0)
        yield connection
        connection.http.close()
        server.shutdown()


def test_a_repaired_model_finds_its_sidecar_under_the_users_name(written, connection, tmp_path):
    with zipfile.ZipFile(tmp_path / "repaired", "w") as archive:
        for name, path in written(tmp_path / "repaired.onnx").items():
            archive.write(path, name)
    destination = tmp_path / "out/modèle (2).onnx"
    download_repaired(connection, "/repaired", destination, overwrite=False)
    assert {path.name for path in destination.parent.iterdir()} == {"modèle (2).onnx", "modèle (2).onnx.data"}
    assert_is_wide(destination)

    destination.unlink()
    with pytest.raises(FileExistsError, match=r"\.data"):
        download_repaired(connection, "/repaired", destination, overwrite=False)
    assert not destination.exists()

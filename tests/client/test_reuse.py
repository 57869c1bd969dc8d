"""What the service has is named by its id, and is not sent again."""

import shutil
from pathlib import Path

import httpx
import numpy as np
import onnx
import pytest

from onnxfit import Client, ClientError
from tests.client.test_uploads import save_external
from tests.shared_service import API_KEY, proxy_to
from tests.support import mlp_data


@pytest.fixture
def stored(url):
    """Returns the ids of all the service's uploads."""

    def ids():
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {API_KEY}"}, trust_env=False) as api:
            pages = [api.get(f"/v1/{kind}?limit=1000").json() for kind in ("models", "datasets")]
        return {entry["id"] for page in pages for entry in page["data"]}

    return ids


def new_dataset(path, rows):
    np.savez(path, **mlp_data(rows))
    return path


def test_files_are_sent_once_and_a_key_still_gives_the_same_job(url, files, tmp_path):
    model = save_external(tmp_path / "net/net.onnx", location="weights")
    dataset = new_dataset(tmp_path / "once.npz", 41)
    with proxy_to(url) as proxy, Client(proxy.url, api_key=API_KEY) as client:
        first = client.evaluate(model, dataset, idempotency_key="sent once")
        assert b"filename=" in proxy.sent
        proxy.sent = b""
        assert client.evaluate(model, dataset, idempotency_key="sent once").id == first.id
        second = client.evaluate(model, shutil.copy(dataset, tmp_path / "copy.npz"))
        assert client.inspect(model).id == first.model_id
        assert b"filename=" not in proxy.sent
        assert b"DELETE" not in proxy.sent
        assert (second.model_id, second.dataset_id) == (first.model_id, first.dataset_id)
        assert (second.model_filename, second.dataset_filename) == ("net.onnx", "copy.npz")

        weights = model.with_name("weights")
        weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
        assert client.inspect(model).id != first.model_id


def test_a_damaged_copy_on_the_service_is_sent_anew(client, data_dir, trained, tmp_path):
    dataset = new_dataset(tmp_path / "damaged.npz", 42)
    client.wait(client.evaluate(trained.model_id, dataset))
    (copy,) = [path for path in data_dir.glob("files/*/*") if path.read_bytes() == dataset.read_bytes()]
    copy.write_bytes(b"rot")
    assert client.wait(client.evaluate(trained.model_id, dataset)).data["training_rows"] == 42


def test_a_refusal_leaves_neither_an_upload_nor_a_jobs_model(client, trained, stored, tmp_path):
    before = stored()
    dataset = new_dataset(tmp_path / "refused.npz", 43)
    with pytest.raises(ClientError, match="unmatched_glob"):
        client.submit(trained, dataset, config={"freeze": ["nothing"]})
    with pytest.raises(ClientError, match=r'With freeze=\["nothing"\].*unmatched_glob'):
        client.submit_sweep(trained.model_id, dataset, {"freeze": [[], ["nothing"]]})
    assert client.inspect(trained.id).job_id == trained.id
    assert stored() == before


def test_a_jobs_result_is_evaluated_and_repaired_without_a_download(client, trained, tmp_path):
    by_job = client.wait(client.evaluate(trained.id, trained.dataset_id))
    downloaded = client.download(trained, tmp_path, names="model.onnx")["model.onnx"]
    kept = client.keep_model(trained)
    assert by_job.model_id == kept.id == client.inspect(downloaded).id != trained.model_id
    client.repair(kept, tmp_path / "repaired.onnx")
    onnx.checker.check_model(tmp_path / "repaired.onnx")
    with pytest.raises(ClientError, match="no_result"):
        client.keep_model(by_job)


def test_a_file_whose_name_is_an_id_stays_a_file(client, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    new_dataset(tmp_path / "rows.npz", 44).rename(trained.dataset_id)
    assert client.evaluate(trained.model_id, trained.dataset_id).data["training_rows"] == 44
    with pytest.raises(FileNotFoundError):
        client.inspect(Path(trained.model_id))


def test_a_wrong_id_or_a_file_beside_one_is_explained(client, trained, files):
    with pytest.raises(ClientError, match="dataset_not_found"):
        client.submit(trained.model_id, "data_" + 20 * "0")
    with pytest.raises(ClientError, match="invalid_usage"):
        client.submit(trained.model_id, files["dataset"], model_data=files["model"])

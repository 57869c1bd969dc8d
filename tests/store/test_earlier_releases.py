"""Data folders as releases left them. Never change or remove one; add another when a format changes.

`format_1.tar.gz` was written by `onnxfit serve`. It has `tests.support.mlp` with a CSV, and three jobs named for their
state: `succeeded`; `cancelled` in its second epoch of four; and `queued`, for a GPU.
`expected.json` lists what the API said.
"""

import hashlib
import json
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from scripts.local_service import artifact, wait
from tests.processes import client_of, running
from tests.support import tensors_of


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    return len(new) == len(old) and all(map(contains, new, old)) if isinstance(old, list) else new == old


@pytest.mark.parametrize("archive", sorted(Path(__file__).parent.glob("format_*.tar.gz")), ids=lambda path: path.name)
def test_it_opens_whole_and_its_jobs_go_on(archive, tmp_path):
    with tarfile.open(archive) as folder:
        folder.extractall(tmp_path, filter="data")
    with running("serve", port=0, data_dir=tmp_path) as process, client_of(process) as client:
        for path, expected in json.loads((tmp_path / "expected.json").read_text()).items():
            assert contains(client.get(path).json(), expected), path
            for entry in expected["data"] if path.endswith("artifacts") else ():
                assert hashlib.sha256(client.get(entry["url"]).content).hexdigest() == entry["sha256"]

        jobs = {job["name"]: job for job in client.get("/v1/jobs").json()["data"]}
        client.post(f"/v1/jobs/{jobs['queued']['id']}/cancel")
        whole = tensors_of(onnx.load_model_from_string(artifact(client, jobs["succeeded"], "model.onnx")))
        for name in ("cancelled", "queued"):
            job = wait(client, client.post(f"/v1/jobs/{jobs[name]['id']}/resume", json={"device": "cpu"}).json())
            resumed = tensors_of(onnx.load_model_from_string(artifact(client, job, "model.onnx")))
            np.testing.assert_allclose(resumed["head_w"], whole["head_w"], atol=1e-3)
        assert "Going on from" in client.get(f"/v1/jobs/{jobs['cancelled']['id']}/events").text

import pickle

import numpy as np
import pytest

from app import schemas
from onnxfit import ClientError, SweepError
from onnxfit.client import Sweep
from tests.processes import ENDLESS
from tests.support import mlp_data


def test_a_sweep_on_files_is_started_once_cancelled_and_deleted(client, files, tmp_path):
    np.savez(tmp_path / "swept.npz", **mlp_data(45))
    arguments = (files["model"], tmp_path / "swept.npz", {"optimizer.lr": np.array([0.01, 0.001])})
    options = {"config": ENDLESS, "name": "endless", "idempotency_key": "one sweep"}
    sweep = client.submit_sweep(*arguments, **options)
    assert client.submit_sweep(*arguments, **options).id == sweep.id == next(client.sweeps()).id
    jobs = list(client.jobs(sweep=sweep))
    assert [(job.config["optimizer"]["lr"], job.dataset_filename) for job in jobs] == [
        (0.001, "swept.npz"),
        (0.01, "swept.npz"),
    ]
    assert [job.id for job in client.jobs(search="SWEPT 0.001")] == [jobs[0].id]
    with pytest.raises(TimeoutError):
        client.wait_sweep(sweep, timeout=0.1)

    client.cancel_sweep(sweep.id)
    with pytest.raises(SweepError) as caught:
        client.wait_sweep(sweep)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.sweep.counts["cancelled"], error.sweep.best_job_id) == ("cancelled", 2, None)
    client.delete_sweep(sweep)
    with pytest.raises(ClientError, match="sweep_not_found"):
        client.sweep(sweep)
    assert list(client.jobs(search="swept")) == []


@pytest.mark.parametrize("grid", [{}, {"epochs": 2}, [1], {"seed": range(65)}])
def test_a_wrong_grid_is_refused(client, files, grid):
    with pytest.raises(ClientError, match="invalid_grid"):
        client.submit_sweep(files["model"], files["dataset"], grid)


def test_every_field_of_a_sweep_is_one_of_the_apis():
    assert set(Sweep.model_fields) <= set(schemas.Sweep.model_fields)

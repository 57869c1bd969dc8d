from dataclasses import replace
from datetime import timedelta

import pytest

from onnxfit.store import housekeeping, results, sweeps
from onnxfit.store.attempts import AttemptWriter
from onnxfit.store.jobs import Submission, cancel_job
from onnxfit.store.records import Sweep
from tests.store.conftest import start

PREVIEW = {"config": {"engine": "auto", "device": "auto"}, "data": {}, "progress": {"epochs": 1}, "warnings": []}
CHECKED = sweeps.CheckedJob(Submission("point", {}), PREVIEW, [])


def test_a_sweep_is_stored_whole_and_goes_with_its_last_job(store, add_job):
    earlier = add_job()
    cancel_job(store, earlier.id)
    ids = (earlier.model_id, earlier.dataset_id, None)
    submission = sweeps.SweepSubmission(None, {"b": [1], "a": [2]}, None, "")
    with pytest.raises(KeyError):
        sweeps.add_sweep(store, submission, ids, [CHECKED, replace(CHECKED, preview=PREVIEW | {"config": {}})], {})
    assert (results.count_jobs(store), store.page(Sweep, 9, None)[0]) == ({"cancelled": 1}, [])

    sweep = sweeps.add_sweep(store, submission, ids, [CHECKED] * 2, {})
    assert list(store.get(Sweep, sweep.id).grid) == ["b", "a"]
    AttemptWriter(store, start(store)).finish("succeeded")
    sweeps.cancel_sweep(store, sweep.id)
    jobs = sweeps.jobs_by_sweep(store, [sweep.id])[sweep.id]
    assert [job.status for job in jobs] == ["succeeded", "cancelled"]
    assert sweeps.status_of(store.get(Sweep, sweep.id), jobs) == "cancelled"
    housekeeping.apply_retention(store, timedelta(0))
    assert store.page(Sweep, 9, None)[0] == []

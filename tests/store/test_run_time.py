import time
from datetime import timedelta

import pytest

from onnxfit.store import jobs, workers
from onnxfit.store.attempts import AttemptWriter, recover_lost_jobs
from onnxfit.store.records import Job
from tests.store.conftest import EXPIRED, start, worker


def test_a_lost_attempt_counts_until_its_last_heartbeat(store, add_job):
    job, attempt = add_job(), start(store)
    time.sleep(0.05)
    workers.beat(store, worker(), EXPIRED, attempt)
    counted = store.get(Job, job.id).run_seconds
    recover_lost_jobs(store)
    jobs.cancel_job(store, job.id)
    assert store.get(Job, job.id).run_seconds == counted >= 0.05


def test_a_silence_counts_only_as_far_as_the_lease(store, add_job):
    job, attempt = add_job(), start(store, timedelta(seconds=0.01))
    time.sleep(0.05)
    AttemptWriter(store, attempt).finish("succeeded")
    assert store.get(Job, job.id).run_seconds == pytest.approx(0.01)

from datetime import timedelta

import pytest

from onnxfit.store import workers
from onnxfit.store.attempts import recover_lost_jobs
from scripts.servers import until
from tests.store.conftest import LEASE, start, worker

pytestmark = pytest.mark.slow


@pytest.fixture(params=[2, -2], ids=["forward", "back"])
def jump(request, store, monkeypatch):
    clock = store.database.clock
    shift = timedelta(hours=request.param)
    return lambda: monkeypatch.setattr(store.database, "clock", lambda session: clock(session) + shift)


def test_a_jump_of_the_clock_loses_only_the_job_that_is_not_renewed(store, add_job, jump):
    _, lost = add_job(), add_job()
    healthy = start(store)
    start(store, timedelta(seconds=0.4))
    workers.beat(store, worker("dead"), LEASE, None)
    assert not recover_lost_jobs(store)
    jump()
    assert [job.id for job in until(lambda: recover_lost_jobs(store), 10)] == [lost.id]
    assert workers.beat(store, worker(), LEASE, healthy)
    assert [live.id for live in workers.live_workers(store)] == ["w"]

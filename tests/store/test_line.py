import pytest

from onnxfit.store import jobs
from onnxfit.store.attempts import queues_of
from onnxfit.store.line import queue_positions
from tests.store.conftest import start, worker

pytestmark = pytest.mark.slow


def test_only_the_jobs_that_the_same_worker_takes_first_are_ahead(store, add_job):
    running, cancelled = add_job(), add_job()
    kinds = [("auto", "cuda"), ("auto", "auto"), ("portable", "cpu"), ("auto", "cuda"), ("auto", "auto")]
    queued = [add_job(engine, device=device) for engine, device in kinds]
    assert start(store).job_id == running.id
    jobs.cancel_job(store, cancelled.id)
    on_gpu = worker()
    on_gpu.device = "cuda:0"

    def places(workers):
        served = [queues_of(live) for live in workers]
        together = queue_positions(store, queued, served)
        assert together == {job.id: queue_positions(store, [job], served)[job.id] for job in queued}
        return [together[job.id] for job in queued]

    assert places([worker()]) == [1, 1, 2, 2, 3]
    assert places([on_gpu]) == [1, 2, 1, 3, 4]
    assert places([worker(), on_gpu]) == [1, 1, 2, 3, 3]
    assert [start(store).job_id for _ in range(3)] == [queued[index].id for index in (1, 2, 4)]

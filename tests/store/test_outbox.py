from datetime import timedelta

import pytest

from onnxfit.store import jobs, outbox
from onnxfit.store.attempts import AttemptWriter
from onnxfit.store.records import Job
from tests.store.conftest import EXPIRED, LEASE, start


def test_a_message_is_stored_with_its_jobs_end_and_outlives_the_job_and_a_lost_sender(store, add_job):
    job = add_job()
    with pytest.raises(ZeroDivisionError), store.database.write() as session:  # noqa: PT012
        jobs.finish(session, session.get(Job, job.position), "succeeded")
        session.flush()
        raise ZeroDivisionError
    assert outbox.claim_due(store, 9, LEASE) == []

    AttemptWriter(store, start(store)).finish("failed", {"code": "diverged", "detail": "It did."})
    jobs.delete_job(store, job.id)
    (lost,) = outbox.claim_due(store, 9, EXPIRED)
    (again,) = outbox.claim_due(store, 9, LEASE)
    assert (again.id, again.tries) == (lost.id, 2)
    assert (again.payload["type"], again.payload["data"]["error"]["code"]) == ("job.failed", "diverged")
    assert outbox.claim_due(store, 9, LEASE) == []


def test_a_service_without_a_webhook_keeps_only_what_one_has_tried(store, add_job):
    jobs.cancel_job(store, add_job().id)
    (tried,) = outbox.claim_due(store, 9, timedelta(0))
    jobs.cancel_job(store, add_job().id)
    outbox.discard_unwanted(store)
    assert [delivery.id for delivery in outbox.claim_due(store, 9, LEASE)] == [tried.id]

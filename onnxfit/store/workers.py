"""Which workers are alive."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, or_, select

from onnxfit.store.attempts import Attempt, held_job, next_in_line, queues_of
from onnxfit.store.leases import is_current, renew
from onnxfit.store.records import Job, Worker
from onnxfit.store.run_time import run_seconds
from onnxfit.store.store import Store


def beat(store: Store, worker: Worker, lease: timedelta, attempt: Attempt | None) -> bool:
    """Renew the worker's lease and its attempt's. Return whether the job is still that attempt's, and wanted."""
    with store.database.write() as session:
        now = store.database.clock(session)
        is_stale = or_(Worker.lease_until < now, Worker.renewed_at > now)
        session.execute(delete(Worker).where(is_stale, Worker.id != worker.id))
        renew(session.merge(worker), now, lease)
        job = held_job(session, attempt) if attempt else None
        if job is None:
            return False
        job.run_seconds = run_seconds(job, now)
        renew(job, now, lease)
        return not job.cancel_requested


def retire(store: Store, worker_id: str) -> None:
    with store.database.write(from_reserve=True) as session:
        session.execute(delete(Worker).where(Worker.id == worker_id))


def live_workers(store: Store) -> Sequence[Worker]:
    with store.database.read() as session:
        known = session.scalars(select(Worker).order_by(Worker.id)).all()
        now = store.database.clock(session)
    return [worker for worker in known if is_current(worker, now)]


def running_jobs(store: Store) -> dict[str | None, str]:
    """Return the ids of the running jobs, by their worker's id."""
    with store.database.read() as session:
        return {job.worker_id: job.id for job in session.scalars(select(Job).where(Job.status == "running"))}


def waiting_for(store: Store, worker: Worker) -> Job | None:
    with store.database.read() as session:
        return next_in_line(session, queues_of(worker))

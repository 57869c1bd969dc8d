"""Which workers are alive. A worker's heartbeat is also the lease on its job."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import Select, delete, select

from onnxfit.store.attempts import requeue
from onnxfit.store.jobs import finish
from onnxfit.store.store import Store
from onnxfit.store.tables import Job, Worker, now

HEARTBEAT_SECONDS = 3
LEASE = timedelta(seconds=30)
MAX_LOST_ATTEMPTS = 3


def _alive() -> Select[Worker]:
    return select(Worker).where(Worker.seen_at > now() - LEASE)


def beat(store: Store, worker: Worker) -> None:
    with store.database.write() as session:
        session.merge(worker).seen_at = now()


def retire(store: Store, worker_id: str) -> None:
    with store.database.write() as session:
        session.execute(delete(Worker).where(Worker.id == worker_id))


def live_workers(store: Store) -> Sequence[Worker]:
    with store.database.read() as session:
        return session.scalars(_alive().order_by(Worker.id)).all()


def running_jobs(store: Store) -> dict[str | None, str]:
    """Job ids by worker id."""
    with store.database.read() as session:
        return {job.worker_id: job.id for job in session.scalars(select(Job).where(Job.status == "running"))}


def recover_lost_jobs(store: Store) -> None:
    """Take back the jobs of workers that fell silent."""
    with store.database.write() as session:
        alive = _alive().with_only_columns(Worker.id)
        lost = session.scalars(select(Job).where(Job.status == "running", Job.worker_id.not_in(alive))).all()
        for job in lost:
            job.lost_attempts += 1
            if job.lost_attempts < MAX_LOST_ATTEMPTS:
                requeue(session, job, "Its worker stopped answering.")
            else:
                detail = f"The job's worker was lost {MAX_LOST_ATTEMPTS} times. The machine may be short of memory."
                finish(session, job, "failed", {"code": "worker_lost", "detail": detail})
        session.execute(delete(Worker).where(Worker.id.not_in(alive)))

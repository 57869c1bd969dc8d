"""The webhook's messages. Each is written in the transaction that ends its job, and stays until it is accepted."""

from collections.abc import Sequence
from datetime import timedelta

from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.orm import Session

from onnxfit.store.records import LONG_AGO, Delivery, Job, new_id
from onnxfit.store.store import Store

_ANNOUNCED = (
    *("id", "name", "status", "attempt", "sweep_id", "model_id", "dataset_id", "validation_dataset_id"),
    *("metrics", "result", "error", "run_seconds"),
)
_KEPT_WITHOUT_WEBHOOK = timedelta(days=3)


def announce(session: Session, job: Job) -> None:
    """A worker does not know whether there is a webhook, so every job that ends is announced."""
    assert job.finished_at
    data = {field: getattr(job, field) for field in _ANNOUNCED}
    payload = {"type": f"job.{job.status}", "timestamp": job.finished_at.isoformat(), "data": data}
    session.add(Delivery(id=new_id("msg"), payload=payload, due_at=LONG_AGO))


def claim_due(store: Store, most: int, hold: timedelta) -> Sequence[Delivery]:
    """Count a try for each, and keep it from other processes for a while. If this one dies, it is due again."""
    with store.database.read() as session:
        if not session.scalar(select(exists().where(Delivery.due_at <= store.database.clock(session)))):
            return []
    with store.database.write(from_reserve=True) as session:
        now = store.database.clock(session)
        due = session.scalars(
            select(Delivery).where(Delivery.due_at <= now).order_by(Delivery.due_at).limit(most)
        ).all()
        for delivery in due:
            delivery.tries += 1
            delivery.due_at = now + hold
    return due


def postpone(store: Store, delivery_id: str, wait: timedelta) -> None:
    with store.database.write(from_reserve=True) as session:
        due_at = store.database.clock(session) + wait
        session.execute(update(Delivery).where(Delivery.id == delivery_id).values(due_at=due_at))


def remove(store: Store, delivery_id: str) -> None:
    with store.database.write(from_reserve=True) as session:
        session.execute(delete(Delivery).where(Delivery.id == delivery_id))


def discard_unwanted(store: Store) -> None:
    """Clear the outbox of a service without a webhook. What an earlier one has tried stays for a while."""
    with store.database.read() as session:
        is_unwanted = Delivery.due_at < store.database.clock(session) - _KEPT_WITHOUT_WEBHOOK
        if not session.scalar(select(exists().where(is_unwanted))):
            return
    with store.database.write(from_reserve=True) as session:
        session.execute(delete(Delivery).where(is_unwanted))


def count_pending(store: Store) -> int:
    """Return how many messages have been tried, and are not accepted yet."""
    with store.database.read() as session:
        return session.execute(select(func.count()).where(Delivery.tries > 0)).scalar_one()

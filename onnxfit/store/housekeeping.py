"""Frees the space that nothing needs any more."""

from contextlib import suppress
from datetime import timedelta

from sqlalchemy import exists, select

from onnxfit.core.errors import Conflict, NotFound
from onnxfit.store.jobs import delete_job
from onnxfit.store.records import UNFINISHED, Dataset, Job, Model, now
from onnxfit.store.store import Store, is_named
from onnxfit.store.uploads import delete_upload, uses

CACHE_SECONDS = 7 * 24 * 3600
_AT_ONCE = 500


def tidy(store: Store) -> None:
    """Clear this machine's unused scratch space and cache, what a killed process left behind, and unused pages."""
    store.files.clear_abandoned()
    store.collect()
    store.database.shrink()
    for sha256, idle in store.files.cached().items():
        with store.database.read() as session:
            is_needed = idle < CACHE_SECONDS and is_named(session, sha256)
        if not is_needed:
            store.files.forget(sha256)


def apply_retention(store: Store, age: timedelta) -> None:
    """Delete the jobs that finished longer ago, and the uploads of that age that no job names."""
    cutoff = now() - age
    old_jobs = select(Job.id).where(Job.finished_at < cutoff, Job.status.not_in(UNFINISHED))
    with store.database.read() as session:
        job_ids = session.scalars(old_jobs.limit(_AT_ONCE)).all()
    for job_id in job_ids:
        with suppress(NotFound, Conflict):  # it was deleted or resumed meanwhile
            delete_job(store, job_id)
    for table in (Model, Dataset):
        unused = select(table.id).where(table.created_at < cutoff, ~exists().where(uses(table.id)))
        with store.database.read() as session:
            upload_ids = session.scalars(unused.limit(_AT_ONCE)).all()
        for upload_id in upload_ids:
            with suppress(NotFound, Conflict):
                delete_upload(store, table, upload_id)

"""What a migration fills in, on both databases. The folders of earlier releases have only SQLite."""

from datetime import timedelta

import pytest
from alembic import command, config
from sqlalchemy import MetaData, Table

from onnxfit.store import results
from onnxfit.store.database import MIGRATIONS
from onnxfit.store.records import LONG_AGO, Job
from onnxfit.store.store import Store

COMMON = {
    **dict.fromkeys(("model_id", "dataset_id", "model_filename", "dataset_filename", "queue"), "x"),
    **{column: {} for column in ("requested_config", "config", "data", "progress", "metrics", "baseline")},
    "created_at": LONG_AGO,
    "lost_attempts": 0,
    "checkpoint_step": 0,
    "cancel_requested": False,
    "warnings": [],
}


def test_earlier_jobs_get_their_search_text_and_their_time_where_it_is_known(settings):
    ran = {"status": "succeeded", "started_at": LONG_AGO, "finished_at": LONG_AGO + timedelta(seconds=90.5)}
    earlier = [
        {"id": "once", "name": "Ärger", "attempt": 1} | ran,
        {"id": "twice", "attempt": 2} | ran,
        {"id": "running", "attempt": 1, "status": "running", "started_at": LONG_AGO},
        {"id": "queued", "attempt": 1, "status": "queued"},
    ]
    store = Store(settings)
    with store.database.write() as session:
        alembic = config.Config(attributes={"connection": session.connection()})
        alembic.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(alembic, "0004")
        jobs = Table("jobs", MetaData(), autoload_with=session.connection())
        for job in earlier:
            session.execute(jobs.insert().values(COMMON | job))
    store.database.migrate()

    seconds = [store.get(Job, job["id"]).run_seconds for job in earlier]
    assert seconds == [pytest.approx(90.5, abs=0.001), None, None, 0]
    assert [job.id for job in results.list_jobs(store, 9, None, None, "äRGER")[0]] == ["once"]

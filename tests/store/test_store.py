import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from onnxfit.store import jobs, uploads, workers
from onnxfit.store.attempts import Attempt, AttemptWriter, Superseded, claim
from onnxfit.store.files import Staged
from onnxfit.store.store import Store
from onnxfit.store.tables import Base, Job, Worker, now


def migrated(folder):
    store = Store(folder)
    store.database.migrate()
    return store


@pytest.fixture
def store(tmp_path):
    return migrated(tmp_path)


def staged(folder, content):
    (folder / "staged").write_bytes(content)
    return Staged.of(folder / "staged")


@pytest.fixture
def job(store, tmp_path):
    model = uploads.add_model(store, "m", staged(tmp_path, b"m"), None, {})
    dataset = uploads.add_dataset(store, "d", staged(tmp_path, b"d"), {})
    preview = {"config": {"engine": "auto"}, "data": {}, "progress": {}, "warnings": []}
    return jobs.add_job(store, None, (model.id, dataset.id, None), {}, preview)


def worker(name="w"):
    return Worker(id=name, engines=["portable"], runtime="onnxruntime", runtime_version="1", device="cpu")


def test_the_migrations_build_the_tables_that_the_code_uses(store):
    with store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_processes_may_migrate_at_once(tmp_path):
    processes = [multiprocessing.get_context("spawn").Process(target=migrated, args=[tmp_path]) for _ in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]


def test_only_one_worker_claims_a_job(store, job):
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda name: claim(store, job.id, worker(name)), "abcdefgh"))
    assert sum(claimed is not None for claimed in claims) == 1


def fall_silent(store):
    with store.database.write() as session:
        session.get(Worker, "w").seen_at = now() - workers.LEASE


def test_a_silent_workers_job_is_queued_again_and_it_can_write_nothing(store, job, tmp_path):
    workers.beat(store, worker())
    writer = AttemptWriter(store, Attempt(job.id, claim(store, job.id, worker()).attempt))
    writer.update([{"step": 1}], [], {})
    workers.recover_lost_jobs(store)
    assert store.get(Job, job.id).status == "running"

    fall_silent(store)
    workers.recover_lost_jobs(store)
    assert claim(store, job.id, worker("other")).attempt == 2
    assert jobs.points(store, job.id, 0, 10) == []
    with pytest.raises(Superseded):
        writer.save_artifact("checkpoint", staged(tmp_path, b"stale"))
    with pytest.raises(Superseded):
        writer.finish("succeeded")


def test_a_job_that_keeps_losing_its_worker_fails(store, job):
    for _ in range(workers.MAX_LOST_ATTEMPTS):
        workers.beat(store, worker())
        claim(store, job.id, worker())
        fall_silent(store)
        workers.recover_lost_jobs(store)
    assert store.get(Job, job.id).error["code"] == "worker_lost"


def test_a_newer_checkpoint_frees_the_older(store, job, tmp_path):
    writer = AttemptWriter(store, Attempt(job.id, claim(store, job.id, worker()).attempt))
    writer.save_artifact("checkpoint", old := staged(tmp_path, b"old"))
    writer.save_artifact("checkpoint", staged(tmp_path, b"new"))
    assert jobs.artifact_file(store, job.id, "checkpoint")[1].read_bytes() == b"new"
    assert not store.files.path(old.sha256).exists()


def test_scratch_folders_are_cleared_only_once_their_user_is_gone(store):
    with store.files.scratch() as in_use:
        (abandoned := in_use.with_name("abandoned")).mkdir()
        for folder in (in_use, abandoned):
            os.utime(folder, (0, 0))
        store.files.clear_abandoned()
        assert (in_use.exists(), abandoned.exists()) == (True, False)

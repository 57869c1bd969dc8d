import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text, update

from onnxfit.core.errors import Fault, Problem
from onnxfit.store import housekeeping, integrity, results, workers
from onnxfit.store.attempts import MAX_LOST_ATTEMPTS, AttemptWriter, Superseded, claim, recover_lost_jobs
from onnxfit.store.records import LONG_AGO, Base, Dataset, Hold, Job, Model
from onnxfit.store.store import StoreSettings
from tests.store.conftest import EXPIRED, LEASE, migrated, start, worker


def is_stored(store, file):
    store.files.forget(file.sha256)
    try:
        return bool(store.files.local(file.sha256))
    except FileNotFoundError:
        return False


def test_the_migrations_build_the_tables_that_the_code_uses(store):
    with store.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


@pytest.mark.slow
def test_processes_may_migrate_at_once(settings, tmp_path):
    folders = [tmp_path / str(i * bool(settings.database_url)) for i in range(3)]  # as on three machines
    context = multiprocessing.get_context("spawn")
    processes = [context.Process(target=migrated, args=[StoreSettings(f, settings.database_url)]) for f in folders]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]


def test_a_database_from_a_later_release_is_left_alone(store):
    with store.database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Problem, match="newer onnxfit"):
        store.database.migrate()


def test_each_job_is_claimed_once_in_order_by_a_worker_that_can_run_it(store, add_job):
    first, _, second = add_job(), add_job("ondevice"), add_job("portable", name="zero\0byte")
    assert claim(store, worker(), LEASE).id == first.id
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda name: claim(store, worker(name), LEASE), "abcdefgh"))
    assert [job.id for job in claims if job] == [second.id]


@pytest.mark.parametrize("damage", ["progress = '{}'", "config = '{}'", """progress = '"text"'"""])
def test_a_damaged_job_fails_and_holds_up_no_other(store, add_job, damage):
    damaged, behind = add_job(), add_job()
    with store.database.write() as session:
        session.execute(text(f"UPDATE jobs SET {damage} WHERE id = :id"), {"id": damaged.id})
    assert claim(store, worker(), LEASE).id == behind.id
    failed = store.get(Job, damaged.id)
    assert (failed.status, failed.error["detail"]) == ("failed", "The job's record is damaged.")


def test_a_job_whose_lease_ran_out_is_queued_again_and_its_attempt_can_write_nothing(store, add_job, staged):
    job, attempt = add_job(), start(store, EXPIRED)
    writer = AttemptWriter(store, attempt)
    writer.update([{"step": 1}, {"step": 2}], [], {})
    writer.save({"checkpoint": staged(b"first")}, step=1)
    assert workers.beat(store, worker(), LEASE, attempt)
    assert not recover_lost_jobs(store)

    workers.beat(store, worker(), EXPIRED, attempt)
    recover_lost_jobs(store)
    assert start(store).number == 2
    assert not workers.beat(store, worker(), LEASE, attempt)
    stale = staged(b"stale")
    writes = {"update": ([{"step": 9}], [], {}), "save": ({"checkpoint": stale}, 2), "finish": ("succeeded",)}
    for method, arguments in (writes | {"warn": ("a", "b"), "crashed": (Problem("a", "b"),), "hand_back": ()}).items():
        with pytest.raises(Superseded):
            getattr(writer, method)(*arguments)
    assert results.points(store, job.id, 0, 10) == [{"step": 1}]
    assert results.artifact_file(store, job.id, "checkpoint")[1].read_bytes() == b"first"
    assert not is_stored(store, stale)


def test_only_lost_attempts_count_towards_the_limit(store, add_job):
    job = add_job()
    for _ in range(MAX_LOST_ATTEMPTS):
        AttemptWriter(store, start(store)).hand_back()
        start(store, EXPIRED)
        recover_lost_jobs(store)
    assert store.get(Job, job.id).error["code"] == "worker_lost"


@pytest.mark.parametrize(("steps", "status"), [([1, 2, 3, 4], "queued"), ([1, 2, 2, 2], "failed")])
def test_a_job_that_gets_further_may_be_lost_again(store, add_job, staged, steps, status):
    job = add_job()
    for step in steps:
        AttemptWriter(store, start(store, EXPIRED)).save({"checkpoint": staged(b"state")}, step)
        recover_lost_jobs(store)
    assert store.get(Job, job.id).status == status


def test_a_newer_checkpoint_frees_the_older(store, add_job, staged):
    add_job()
    writer = AttemptWriter(store, start(store))
    writer.save({"checkpoint": (old := staged(b"old")), "resume/best": (best := staged(b"best"))}, 1)
    writer.save({"checkpoint": (new := staged(b"new")), "resume/last": new, "resume/best": staged(b"best")}, 2)
    assert [is_stored(store, file) for file in (old, best, new)] == [False, True, True]


def test_a_gallery_stays_with_its_report_and_goes_with_it(store, add_job, staged):
    add_job()
    writer = AttemptWriter(store, start(store))
    writer.save({"report.json": staged(b"first"), "gallery.png": (gallery := staged(b"gallery"))}, 1)
    writer.save({"checkpoint": staged(b"on the way")}, 2)
    assert is_stored(store, gallery)
    writer.save({"report.json": staged(b"second")}, 3)
    assert not is_stored(store, gallery)


def test_a_file_whose_process_died_before_its_record_goes_in_time(store, staged):
    keeping = store.keeping([file := staged(b"orphan")])
    keeping.__enter__()
    housekeeping.tidy(store)
    assert is_stored(store, file)
    with store.database.write() as session:
        session.execute(update(Hold).values(until=LONG_AGO))
    housekeeping.tidy(store)
    assert not is_stored(store, file)


def test_retention_spares_what_is_unfinished_or_recent(store, add_job, staged):
    old, recent, waiting = (add_job() for _ in range(3))
    for _ in (old, recent):
        AttemptWriter(store, start(store)).finish("succeeded")
    with store.database.write() as session:
        session.execute(update(Job).where(Job.id == old.id).values(finished_at=LONG_AGO))
        for table in (Job, Model, Dataset):
            session.execute(update(table).values(created_at=LONG_AGO))
    housekeeping.apply_retention(store, timedelta(days=1))
    assert [job.id for job in store.page(Job, 9, None)[0]] == [waiting.id, recent.id]
    assert [model.id for model in store.page(Model, 9, None)[0]] == [waiting.model_id, recent.model_id]
    assert is_stored(store, staged(b"m"))


def test_scratch_folders_and_caches_are_cleared_only_once_nothing_needs_them(store, add_job, staged):
    add_job()
    named, unnamed = (store.files.cache(staged(content).sha256) for content in (b"d", b"other"))
    with store.files.scratch() as in_use:
        for folder in (abandoned := in_use.with_name("abandoned"), named, unnamed):
            folder.mkdir(exist_ok=True)
        for folder in (in_use, abandoned):
            os.utime(folder, (0, 0))
        housekeeping.tidy(store)
        assert [folder.exists() for folder in (in_use, abandoned, named, unnamed)] == [True, False, True, False]


def test_a_damaged_file_is_found_and_a_buckets_copy_is_fetched_again(store, settings, add_job):
    job = add_job()
    integrity.verify_job_files(store, job)
    sha256 = store.get(Dataset, job.dataset_id).sha256
    converted = store.files.cache(sha256) / "converted"
    converted.parent.mkdir(exist_ok=True)
    converted.touch()
    store.files.local(sha256).write_bytes(b"e")
    with pytest.raises(Fault) as caught:
        integrity.verify_job_files(store, job)
    assert (caught.value.code, caught.value.upload, converted.exists()) == ("file_damaged", "dataset", False)
    assert store.files.verify(sha256) == bool(settings.files_url)

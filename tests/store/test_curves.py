"""A long curve is packed without loss, and gives its space back."""

import json
import random
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import text

from onnxfit.core.errors import DiskFull
from onnxfit.store import jobs, results, uploads
from onnxfit.store.attempts import AttemptWriter
from onnxfit.store.records import Job, Model
from onnxfit.store.store import StoreSettings
from tests.small_disk import fill, small_disk
from tests.store.conftest import migrated, start

pytestmark = pytest.mark.slow
PER_EPOCH = 700


def curve(first, last):
    chance = random.Random(first)
    points = []
    for step in range(first, last + 1):
        point = {"step": step, "epoch": (step - 1) // PER_EPOCH + 1, "loss": chance.random(), "lr": 1 / step}
        if step % PER_EPOCH == 0:
            point |= {"val_loss": chance.random(), "val_accuracy": None}
        points.append(point)
    return points


def progress(step):
    return {"progress": {"epochs": 1000, "steps": 1000 * PER_EPOCH, "step": step}}


def write_curve(writer, steps, at_once):
    for first in range(1, steps, at_once):
        writer.update(curve(first, first + at_once - 1), [f"From step {first}"], {})


def size(folder):
    return sum(path.stat().st_size for path in folder.glob("onnxfit.db*"))


def test_every_step_comes_back_as_it_was_written(store, add_job):
    job, writer = add_job(), AttemptWriter(store, start(store))
    points = curve(1, 7000)
    for first, last in ((0, 3), (3, 1500), (1500, 6900), (1500, 6900), (6900, 7000)):  # a write may be repeated
        writer.update(points[first:last], [], progress(last))
    with store.database.read() as session:
        assert session.scalar(text("SELECT count(*) FROM points")) < 1500
    for after in (0, 255, 256, 257, 5887, 5888, 6999, 7000):
        for limit in (1, 256, 1000, 100_000):
            assert results.points(store, job.id, after, limit) == points[after:][:limit], (after, limit)
    sample = results.points(store, job.id, 100, 100_000, sample=50)
    assert sample == [points[point["step"] - 1] for point in sample]
    assert [point["step"] for point in sample] == sorted({*range(101, 7000, 138), *range(700, 7001, 700)})


@pytest.mark.parametrize("checkpoint", [0, 256, 700])
def test_a_new_attempt_cuts_the_blocks_back_to_its_checkpoint(store, add_job, checkpoint):
    job, writer = add_job(), AttemptWriter(store, start(store))
    first, second = curve(1, 3000), curve(checkpoint + 1, 2500)
    writer.update(first, [], progress(3000) | {"checkpoint_step": checkpoint})
    writer.hand_back()
    assert results.points(store, job.id, 0, 100_000) == first[:checkpoint]
    AttemptWriter(store, start(store)).update(second, [], {})
    assert results.points(store, job.id, 0, 100_000) == first[:checkpoint] + second


def test_a_long_curve_takes_little_space_and_its_job_gives_all_back(store, settings, add_job, tmp_path):
    job, writer = add_job(), AttemptWriter(store, start(store))
    write_curve(writer, 30_000, 5000)
    writer.finish("succeeded")
    with store.database.read() as session:
        assert session.scalar(text("SELECT sum(length(packed)) FROM curve_blocks")) < 25 * 30_000
    jobs.delete_job(store, job.id)
    with store.database.read() as session:
        for table in ("points", "curve_blocks", "events", "jobs"):
            assert session.scalar(text(f"SELECT count(*) FROM {table}")) == 0
    assert settings.database_url or size(tmp_path) < 300_000


def old_folder_with_a_long_curve(folder, steps):
    """Return the id of a job in a released folder, whose curve is made longer in that release's way."""
    with tarfile.open(Path(__file__).with_name("format_1.tar.gz")) as tar:
        tar.extractall(folder, filter="data")
    with closing(sqlite3.connect(folder / "onnxfit.db")) as database, database:
        (job_id,) = database.execute("SELECT id FROM jobs WHERE name = 'succeeded'").fetchone()
        rows = [(job_id, point["step"], json.dumps(point)) for point in curve(1, steps)]
        database.executemany("INSERT OR REPLACE INTO points VALUES (?, ?, ?)", rows)
    return job_id


def test_a_database_from_an_earlier_release_shrinks_even_on_a_full_disk(tmp_path):
    with small_disk(tmp_path / "disk", 16) as disk:
        job_id = old_folder_with_a_long_curve(disk, 30_000)
        store = migrated(StoreSettings(disk))
        others = {job.id: results.points(store, job.id, 0, 1000) for job in store.page(Job, 9, None)[0]}
        assert others.pop(job_id) == curve(1, 1000)
        assert size(disk) > 4_000_000
        fill(disk)
        jobs.delete_job(store, job_id)
        assert size(disk) < 300_000
        store.check_room()
        assert {job.id: results.points(store, job.id, 0, 1000) for job in store.page(Job, 9, None)[0]} == others


class TestACurveThatFillsTheDisk:
    @pytest.fixture
    def tmp_path(self, tmp_path):
        with small_disk(tmp_path / "disk", 4) as disk:
            yield disk

    @pytest.fixture
    def settings(self, tmp_path):
        return StoreSettings(tmp_path)

    def test_starting_and_deleting_still_work(self, store, settings, add_job, tmp_path):
        job, writer = add_job(), AttemptWriter(store, start(store))
        (tmp_path / "ballast").write_bytes(bytes(2 << 20))
        with pytest.raises(DiskFull):
            write_curve(writer, 1_000_000, 500)
        writer.finish("failed", DiskFull().describe())
        store.database.engine.dispose()  # the last connection takes SQLite's log with it, and that space is lost too
        fill(tmp_path)

        store = migrated(settings)
        uploads.delete_upload(store, Model, job.model_id)
        with pytest.raises(DiskFull):
            add_job()
        jobs.delete_job(store, job.id)
        assert size(tmp_path) < 300_000
        store.database.check_room()


@pytest.mark.parametrize(("figures", "steps"), [({}, [1]), ({"val_loss": 1.0}, [1, 2])])
def test_a_step_whose_validation_was_cancelled_comes_again_after_a_resume(store, add_job, staged, figures, steps):
    job, writer = add_job(), AttemptWriter(store, start(store))
    fields = {"data": {"validation_rows": 5}, "config": job.config | {"epochs": 2}}
    writer.update([{"step": 1}, {"step": 2} | figures], [], fields)
    writer.save({"checkpoint": staged(b"state")}, step=2)
    writer.finish("cancelled")
    assert len(results.points(store, job.id, 0, 9)) == 2
    jobs.resume_job(store, job.id, {})
    assert [point["step"] for point in results.points(store, job.id, 0, 9)] == steps

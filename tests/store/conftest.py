from datetime import timedelta

import pytest

from onnxfit.store import jobs, uploads
from onnxfit.store.attempts import Attempt, claim
from onnxfit.store.records import Worker
from onnxfit.store.staging import Staged
from onnxfit.store.store import Store, StoreSettings

LEASE, EXPIRED = timedelta(hours=1), timedelta(seconds=-1)


def migrated(settings):
    store = Store(settings)
    store.database.migrate()
    return store


@pytest.fixture(params=["embedded", pytest.param("PostgreSQL and S3", marks=pytest.mark.slow)])
def settings(request, tmp_path):
    return StoreSettings(tmp_path, **({} if request.param == "embedded" else request.getfixturevalue("remote")))


@pytest.fixture
def store(settings):
    return migrated(settings)


@pytest.fixture
def staged(tmp_path):
    def stage(content):
        (path := tmp_path / content.hex()).write_bytes(content)
        return Staged.of(path)

    return stage


@pytest.fixture
def add_job(store, staged):
    def add(engine="auto", name=None, device="auto"):
        model = {"model": uploads.NamedFile(staged(b"m"), "m")}
        new = [uploads.new_model(model, {}), uploads.new_dataset("d", staged(b"d"), {})]
        progress = {"epochs": 2, "steps": 4}
        preview = {"config": {"engine": engine, "device": device}, "data": {}, "progress": progress, "warnings": []}
        return jobs.add_job(store, jobs.Submission(name, {}), (new[0].record.id, new[1].record.id, None), preview, new)

    return add


def worker(name="w"):
    return Worker(id=name, engines=["portable"], runtime="onnxruntime", runtime_version="1", device="cpu")


def start(store, lease=LEASE):
    job = claim(store, worker(), lease)
    return Attempt(job.id, job.attempt)

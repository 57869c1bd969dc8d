import pytest
from sqlalchemy import text

from onnxfit.core.server_paths import without_paths
from onnxfit.core.unicode import valid_text
from onnxfit.store import jobs, results
from onnxfit.store.attempts import AttemptWriter
from onnxfit.store.records import Dataset, Job
from tests.store.conftest import start

HASH = "ab" * 32


def test_names_that_differ_in_any_byte_stay_apart():
    assert len({valid_text(bytes([byte])) for byte in range(256)}) == 256


@pytest.mark.slow
def test_only_valid_text_is_stored_and_read(store, add_job):
    job = add_job(name="caf\udce9")
    fields = {"data": {"caf\udce9": ("\ud800", "😀", "\\ud800")}}
    AttemptWriter(store, start(store)).update([], ["caf\udce9"], fields)
    with store.database.write() as session:
        assert "udce9" not in session.scalar(text("SELECT CAST(data AS TEXT) FROM jobs"))
        for statement in ("datasets SET report", "jobs SET plan"):  # as earlier releases stored it
            session.execute(text(f"""UPDATE {statement} = '{{"classes": ["caf\\udce9"]}}'"""))
    stored = store.get(Job, job.id)
    assert (stored.name, stored.data) == ("café", {"café": ["\ufffd", "😀", "\\ud800"]})
    assert results.events(store, job.id, 0, 9)[-1]["message"] == "café"
    assert store.get(Dataset, job.dataset_id).report == jobs.stored_plan(store, job.id) == {"classes": ["café"]}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"No such file: '/srv/my data/files/ab/{HASH}'", "No such file: '<file>'"),
        (f"Node /a/Conv in /srv/my data/cache/{HASH}/x.npy failed: bad.", "Node /a/Conv in <file> failed: bad."),
        ("Cannot write onnxfit-data/scratch/tmpx_1/a.onnx.", "Cannot write <file>."),
        ("In (/opt/lib/site-packages/onnx/a.so): no", "In (<file>): no"),
        ("The node '/layer1/files/Conv' reads train/cat/1.png.", None),
    ],
)
def test_the_servers_paths_are_taken_out_of_a_message(message, expected):
    assert without_paths(message) == (expected or message)

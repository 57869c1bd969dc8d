import json
import re

import pytest

from app.cli.terminal import duration
from tests.processes import until


def test_a_job_that_was_trained_on_and_cancelled_shows_and_lends_its_old_model(onnxfit, client):
    flags = ["--validation", "data.npz", "--epochs", 1, "--lr", 0.01, "--name", "Trained further"]
    job = client.job(json.loads(onnxfit("train", "model.onnx", "data.npz", *flags, "--json").stdout)["id"])
    old_loss = f"{job.metrics['val_loss']:.4g}"
    client.resume(job, epochs=1_000_000)
    until(lambda: client.job(job).metrics["val_loss"] < 0.9 * job.metrics["val_loss"])
    for shown in (onnxfit("jobs", "cancel", job.id).stdout, onnxfit("jobs", "show", job.id).stdout):
        assert re.search(rf"Before +model.onnx\n(.*\n)? +validation loss +\S+ +{old_loss}\n", shown)
        assert "from an earlier run, at step 1." in shown
        assert f"after {duration(client.job(job).run_seconds)}" in shown
    (listed,) = onnxfit("jobs", "list", "further", "trained").stdout.splitlines()[1:]
    assert f"accuracy {job.metrics['val_accuracy']:.1%} at step 1 " in listed

    evaluated = onnxfit("evaluate", job.id, job.dataset_id, "--json")
    assert "made earlier, at step 1." in evaluated.stderr
    evaluation = json.loads(evaluated.stdout)
    assert evaluation["metrics"]["loss"] == pytest.approx(job.metrics["val_loss"], rel=1e-5)
    assert onnxfit("jobs", "keep-model", job.id).stdout.strip() == evaluation["model_id"]

"""A job's page says which model its figures and its downloads belong to."""

import hashlib
import re
from datetime import timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from onnxfit.store import records
from onnxfit.store.store import Store, StoreSettings, require
from scripts.local_service import artifact, wait
from tests.processes import get_job, until
from tests.support import mlp, mlp_data, save
from tests.web.steps import (
    assert_usable,
    card,
    download,
    expect_status,
    field,
    open_new_job,
    press,
    shown_job,
    start_job,
    tile,
)


def download_row(page, name):
    return card(page, "Downloads").get_by_role("listitem").filter(has=page.get_by_role("link", name=name, exact=True))


def test_after_a_cancelled_longer_run_the_figures_are_those_of_the_model(page, client, trained):
    job = wait(client, start_job(client, trained, epochs=1, batch_size=18, optimizer={"lr": 0.002}))
    model, accuracy = artifact(client, job, "model.onnx"), job["metrics"]["val_accuracy"]
    page.goto(f"/#/jobs/{job['id']}")
    press(page, "Train longer")
    field(page, "Epochs in all").fill("100000")
    press(page, "Continue")
    until(lambda: get_job(client, job)["metrics"]["val_accuracy"] > accuracy + 0.2)
    press(page, "Cancel")
    expect_status(page, "Cancelled")

    expect(page.get_by_text(f"from the earlier run: epoch 1 (step 10), with {accuracy:.1%} accuracy")).to_be_visible()
    expect(tile(page, "Validation accuracy").locator("strong")).to_have_text(f"{accuracy:.1%}")
    expect(download_row(page, "model.onnx")).to_contain_text(f"earlier run · Step 10 · {accuracy:.1%} accuracy")
    expect(download_row(page, "checkpoint")).to_contain_text(f"Step {get_job(client, job)['progress']['step']:,}")
    assert download(page, "model.onnx") == model
    assert_usable(page)
    page.goto(f"/#/jobs?q={job['id']}")
    expect(page.locator(".jobs li")).to_contain_text(f"{accuracy:.1%} accuracy, from an earlier run")


def test_took_leaves_out_the_time_between_runs(page, client, trained, data_dir):
    job = wait(client, start_job(client, trained, epochs=1))
    with Store(StoreSettings(data_dir)).database.write() as session:
        record = require(session, records.Job, job["id"])
        record.started_at -= timedelta(hours=3)
        record.finished_at -= timedelta(hours=3)
    job = wait(client, client.post(f"/v1/jobs/{job['id']}/resume", json={"epochs": 2}).json())
    page.goto(f"/#/jobs/{job['id']}")
    expect(tile(page, "Took").locator("strong")).to_have_text(f"{max(1, round(job['run_seconds']))} s")


def test_a_cancel_during_validation_loses_no_epoch_of_the_curve(page, client, tmp_path):
    def cancel_after(epoch):
        until(lambda: get_job(client, job)["progress"]["epoch"] > epoch)
        client.post(f"/v1/jobs/{job['id']}/cancel")
        return wait(client, job)["progress"]["epoch"]

    # An epoch is one step, and then a thousand batches of validation.
    config = {"epochs": 10_000, "batch_size": 4, "validation_split": 0.999}
    job = open_new_job(page, client, config, save(tmp_path, mlp(), mlp_data(4000)))
    interrupted = cancel_after(1)
    expect_status(page, "Cancelled")
    press(page, "Resume")
    cancel_after(interrupted + 1)
    expect(page.get_by_text("attempt 2")).to_be_visible()
    expect_status(page, "Cancelled")
    path = card(page, "Validation accuracy").locator("path.line").get_attribute("d")
    gaps = np.diff([float(x) for x in re.findall(r"[ML]([\d.]+)", path)])
    assert len(gaps) > interrupted
    assert np.ptp(gaps) < 0.3


def test_a_job_that_stopped_early_says_so(page, client, trained):
    job = wait(client, start_job(client, trained, epochs=500, optimizer={"lr": 0.1}, early_stopping={"patience": 2}))
    ran = job["progress"]["epoch"]
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.get_by_text(f"stopped early, after epoch {ran} of 500. The files hold epoch {ran - 2}")).to_be_visible()
    expect(tile(page, "Training loss")).to_contain_text(f"in epoch {ran - 2}")
    press(page, "Train longer")
    expect(page.get_by_role("dialog")).to_contain_text(f"after {ran} of its 500 epochs. It goes on from epoch {ran},")


def test_a_recalibrated_model_has_its_own_point_beside_the_curve(page, client, trained):
    job = wait(client, start_job(client, trained, epochs=1, batchnorm={"recalibrate_after": True}))
    on_curve = client.get(f"/v1/jobs/{job['id']}/metrics").json()["data"][-1]["val_loss"]
    figures = [f"{loss:#.3g}" for loss in (on_curve, job["metrics"]["val_loss"])]
    assert figures[0] != figures[1]
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.get_by_text("statistics were estimated again after training")).to_be_visible()
    expect(tile(page, "Validation loss").locator("strong")).to_have_text(figures[1])
    card(page, "Loss").get_by_role("img").press("End")
    expect(card(page, "Loss").get_by_role("status")).to_contain_text("Validation{}Model to download{}".format(*figures))


def test_a_result_becomes_the_model_of_the_next_job(page, client, trained):
    first = wait(client, start_job(client, trained, epochs=1, seed=5, validation_split=0.3, standardize_features=True))
    page.goto(f"/#/jobs/{first['id']}")
    press(page, "Use this model")
    press(page, "Set up the job")
    press(page, "Start the job")
    expect_status(page, "Succeeded")
    further = shown_job(page, client)
    stored = client.get(f"/v1/models/{further['model_id']}").json()
    assert stored["sha256"] == hashlib.sha256(artifact(client, first, "model.onnx")).hexdigest()
    assert further["dataset_id"] == first["dataset_id"]
    assert further["baseline"]["val_loss"] == pytest.approx(first["metrics"]["val_loss"], rel=1e-4)  # the same rows
    assert not further["config"]["standardize_features"]

    press(page, "Use this model")
    field(page, "What next").select_option("Predict with it")
    press(page, "Set up the job")
    expect(field(page, "Task").locator("option:checked")).to_have_text("Predict")

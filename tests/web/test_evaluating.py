"""Evaluations, predictions, and metrics that the page has never heard of."""

import csv
import io

import numpy as np
from playwright.sync_api import expect

from scripts.local_service import artifact, train
from tests.data.files import png, zipped
from tests.stored_metrics import invent_metrics
from tests.support import linear, make_model, mlp, mlp_data, normal, predict, save
from tests.web.steps import (
    assert_usable,
    card,
    cells,
    choose,
    download,
    expect_status,
    field,
    named,
    open_new_job,
    shown_job,
    start_with,
    tile,
)


def test_an_evaluation_shows_its_figures_by_class(page, client, files):
    data = mlp_data(40)
    is_right = predict(mlp(), x=data["x"]).argmax(axis=1) == data["y"]
    page.goto("/")
    page.get_by_text("More settings").click()
    field(page, "Replace the head").check()
    field(page, "Task").select_option("Evaluate")
    for label in ("Epochs", "Replace the head", "Micro-batch size", "Seed", "Statistics", "Engine"):
        expect(field(page, label)).to_be_hidden()
    start_with(page, **files)
    expect_status(page, "Succeeded")

    expect(tile(page, "Accuracy")).to_contain_text(f"{is_right.mean():.1%}")
    header, *rows = cells(card(page, "By class"))
    assert header == ["Class", "Precision", "Recall", "F1", "Support"]
    by_class = [is_right[data["y"] == label] for label in range(3)]
    assert [(row[2], row[4]) for row in rows] == [(f"{hits.mean():.1%}", str(len(hits))) for hits in by_class]
    expect(card(page, "Confusion matrix")).to_contain_text("on 40 rows")
    expect(card(page, "Loss")).to_be_hidden()
    assert_usable(page)
    assert download(page, "Download the report") == artifact(client, shown_job(page, client), "report.json")


def test_predictions_are_previewed_and_downloaded(page, client, files):
    text = "m (float[n, 3, 8, 8] x) => (float[n, 2] y) { p = GlobalAveragePool(x) f = Flatten(p) y = Gemm(f, k) }"
    model = make_model(text, {"k": (3, 2)}).SerializeToString()
    photos = {f'{i}, "é" <b>.png': png(np.full((8, 8, 3), 20 * i, np.uint8)) for i in range(12)}
    page.goto("/")
    choose(page, "validation dataset", files["dataset"])  # the service would refuse it for this task
    field(page, "Task").select_option("Predict")
    start_with(page, named("model.onnx", model), named("photos.zip", zipped(photos)))
    expect_status(page, "Succeeded")

    saved = download(page, "Download the predictions").decode("utf-8-sig")
    assert cells(card(page, "Predictions")) == list(csv.reader(io.StringIO(saved)))[:11]
    expect(tile(page, "Predicted")).to_contain_text("12")
    assert_usable(page)
    served = client.head(f"/v1/jobs/{shown_job(page, client)['id']}/artifacts/predictions.csv")
    assert served.headers["content-type"] == "text/csv; charset=utf-8"


def test_a_preview_takes_only_the_start_of_a_large_file(page, client, tmp_path):
    files = save(tmp_path, linear(4, 4000), {"x": normal(20, 4)})
    with page.expect_response("**/predictions.csv") as fetched:
        open_new_job(page, client, {"task": "predict"}, files)
    assert fetched.value.status == 206
    expect(card(page, "Predictions")).to_contain_text("12 of its 4,002 columns")
    whole_lines = fetched.value.body().count(b"\n")
    assert 1 < len(cells(card(page, "Predictions"))) == whole_lines < 11


def test_predictions_that_are_no_table_have_no_preview(page, client, tmp_path):
    model = make_model("m (float[n, 2, 3] x) => (float[n, 2, 3] y) { y = Neg(x) }", {})
    job = open_new_job(page, client, {"task": "predict"}, save(tmp_path, model, {"x": normal(5, 2, 3)}))
    assert download(page, "Download the predictions") == artifact(client, job, "predictions.npz")
    expect(card(page, "Predictions")).to_have_count(0)


def test_invented_metrics_have_their_labels_formats_and_directions(page, client, files, data_dir):
    job = train(client, {}, **files)
    invent_metrics(data_dir, job["id"])
    page.goto(f"/#/jobs/{job['id']}")
    expect(tile(page, "Validation wobble rate")).to_contain_text("37.5%up from 12.5%")
    assert cells(card(page, "All metrics"))[1:] == [
        ["Loss", "2.00", "1.00", "down"],
        ["Wobble rate", "12.5%", "37.5%", "up"],
        ["ZQ score", "0.250", "0.750", "up"],
    ]
    expect(card(page, "All metrics").locator("span")).to_have_class(["better", "worse", "better"])

    expect(card(page, "Validation wobble rate")).to_be_visible()
    field(page, "Metric to draw").select_option("ZQ score")
    card(page, "Validation ZQ score").get_by_role("img").press("End")
    expect(card(page, "Validation ZQ score").locator(".readout b")).to_have_text("0.750")
    page.goto("/#/jobs")
    expect(page.locator(".jobs li").first).to_contain_text("37.5% wobble rate")

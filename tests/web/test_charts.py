"""Axes, readouts and tables, which must be read rightly on any screen."""

import json
import math

import numpy as np
import pytest
from playwright.sync_api import expect

from scripts.local_service import artifact, train
from tests.support import linear, make_model, normal, save
from tests.web.steps import card, cells, field, open_new_job

LABELS = """svg => [...svg.querySelectorAll("text")].map((text) => {
    const [box, frame] = [text.getBoundingClientRect(), svg.getBoundingClientRect()];
    const isWhole = box.left >= frame.left && box.right <= frame.right;
    return { text: text.textContent, isUpright: text.getAttribute("text-anchor") === "end", isWhole };
})"""


def curve_of(client, job):
    return client.get(f"/v1/jobs/{job['id']}/metrics").json()["data"]


def readout(region):
    return region.get_by_role("status")


def test_a_readout_names_the_step_of_each_value(page, client, trained):
    steps = curve_of(client, trained)
    page.goto(f"/#/jobs/{trained['id']}")
    loss = card(page, "Loss")
    loss.get_by_role("img").press("End")
    last = steps[-1]
    expect(readout(loss)).to_have_text(f"step 40Training{last['loss']:#.3g}Validation{last['val_loss']:#.3g}")
    loss.get_by_role("img").press("ArrowLeft")
    earlier = f"step 39Training{steps[-2]['loss']:#.3g}Validation at step 40{last['val_loss']:#.3g}"
    expect(readout(loss)).to_have_text(earlier)
    loss.get_by_role("img").press("Home")
    expect(readout(loss)).to_have_text(f"step 0Validation{trained['baseline']['val_loss']:#.3g}")


def test_a_tap_reads_a_chart_until_the_next_tap_elsewhere(phone, trained):
    phone.goto(f"/#/jobs/{trained['id']}")
    accuracy = card(phone, "Validation accuracy")
    accuracy.get_by_role("img").tap()
    expect(readout(accuracy)).to_contain_text("epoch 2")
    accuracy.get_by_role("heading").tap()
    expect(readout(accuracy)).to_have_count(0)


def test_close_values_have_different_labels_that_are_not_cut(phone, client, tmp_path):
    files = save(tmp_path, linear(4, 1), {"x": normal(64, 4), "y": normal(64, 1) + 251_000})
    job = train(client, {"loss": "mse", "optimizer": {"lr": 0.5}}, **files)
    phone.goto(f"/#/jobs/{job['id']}")
    error = card(phone, "Validation mean absolute error")
    expect(error.locator("path.line")).to_have_count(1)
    labels = error.get_by_role("img").evaluate(LABELS)
    heights = [float(label["text"].removesuffix("K")) * 1000 for label in labels if label["isUpright"]]
    assert len(set(heights)) == len(heights) > 2
    assert min(heights) <= job["metrics"]["val_mean_absolute_error"] <= max(heights)
    field(phone, "Log scale").check()
    assert all(label["isWhole"] for label in labels + card(phone, "Loss").get_by_role("img").evaluate(LABELS))


def test_the_drift_says_which_way_a_variance_went(phone, client, tmp_path):
    ending = "/of/a/layer/with/a/long/path/BatchNormalization"
    text = """m (float[n, 2] x) => (float[n, 2] y) {
        a = BatchNormalization(x, one, zero, mean0, wide)
        b = BatchNormalization(a, one, zero, mean1, narrow)
        y = BatchNormalization(b, one, zero, mean2, mixed)
    }"""
    pairs = {"one": [1, 1], "zero": [0, 0], "wide": [50, 50], "narrow": [0.1, 0.1], "mixed": [0.25, 4]}
    pairs |= {f"mean{index}": [0, 0] for index in range(3)}
    model = make_model(text, {name: np.float32(pair) for name, pair in pairs.items()})
    for index, node in enumerate(model.graph.node):
        node.name = f"/block{index}{ending}"
    job = train(client, {"task": "recalibrate"}, **save(tmp_path, model, {"x": normal(200, 2)}))
    layers = json.loads(artifact(client, job, "report.json"))["batchnorm"]
    factors = [math.exp(layer["drift"]["variance"]) for layer in layers]
    assert factors == pytest.approx([50, 10, 4], rel=0.3)

    phone.goto(f"/#/jobs/{job['id']}")
    drift = phone.get_by_role("group", name="Drift of each layer")
    ways = ["lower", "higher", "both ways"]
    assert [row[2] for row in cells(drift)[1:]] == [f"{x:#.3g}× {way}" for x, way in zip(factors, ways, strict=True)]
    assert drift.get_by_role("button").evaluate_all("all => all.every((one) => one.scrollWidth <= one.clientWidth)")


def test_a_phone_tells_long_class_names_apart_and_says_that_a_table_scrolls(phone, client, tmp_path):
    classes = [f"a class with a long name, number {index:02}" for index in range(14)]
    files = save(tmp_path, linear(4, 14), {"x": normal(28, 4), "y": np.arange(28) % 14})
    open_new_job(phone, client, {"task": "evaluate", "data": {"classes": classes}}, files)
    matrix = card(phone, "Confusion matrix")
    expect(matrix.get_by_role("rowheader")).to_have_text([f"{name} #{index}" for index, name in enumerate(classes)])
    expect(matrix.get_by_role("columnheader")).to_have_text([f"#{index}" for index in range(14)])
    assert matrix.locator("th span").evaluate_all("all => all.every((one) => one.scrollWidth <= one.clientWidth)")
    expect(matrix.get_by_text("Scroll sideways for more")).to_be_visible()
    expect(card(phone, "By class").get_by_text("Scroll for more")).to_be_visible()
    phone.set_viewport_size({"width": 760, "height": 800})
    expect(matrix.get_by_text("Scroll sideways for more")).to_be_hidden()

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from scripts.local_service import artifact, train
from tests.data.files import png, written, zipped
from tests.support import labels, linear, make_model, mlp, mlp_data, norm_tensors, normal, save
from tests.web.steps import (
    assert_usable,
    card,
    choose,
    download,
    expect_status,
    field,
    named,
    press,
    shown_job,
    start_with,
)

HOSTILE = "<img src=x onerror=alert(1)>"


def test_the_example_goes_from_no_files_to_a_trained_model(page, client):
    page.goto("/")
    press(page, "Try an example")
    expect(card(page, "Model")).to_contain_text("2 layers with running statistics")
    expect(card(page, "Dataset")).to_contain_text("circle, ring")
    page.get_by_text("More settings").click()
    assert_usable(page)
    press(page, "Start the job")
    expect_status(page, "Succeeded")
    job = shown_job(page, client)
    assert job["metrics"]["val_accuracy"] > 0.95
    assert job["warnings"] == []

    page.reload()
    expect(page.locator(".tile").first).to_contain_text(f"{job['metrics']['val_accuracy']:.1%}")
    expect(card(page, "Confusion matrix").get_by_role("rowheader")).to_have_text(job["data"]["class_names"])
    assert sum(map(int, card(page, "Confusion matrix").locator("tbody td").all_inner_texts())) == 300
    expect(card(page, "By class").locator("tbody td:first-child")).to_have_text(job["data"]["class_names"])
    expect(card(page, "BatchNorm statistics").get_by_role("rowheader")).to_have_text(["bn1", "bn2"])
    press(page, "bn1")
    expect(page.get_by_role("heading", name="Variance in bn1")).to_be_visible()
    card(page, "Validation accuracy").get_by_role("img").press("Home")
    expect(card(page, "Validation accuracy")).to_contain_text(f"{job['baseline']['val_accuracy']:.1%}")
    expect(card(page, "Log")).to_contain_text("Epoch 8")
    assert_usable(page)
    assert download(page, "Download the model") == artifact(client, job, "model.onnx")


def test_names_stay_text_and_more_classes_are_offered_a_new_head(refused_page, client):
    page, model = refused_page, mlp()
    model.graph.node[1].name = f"{HOSTILE}node"
    rows = [f"{','.join(map(str, x))},{HOSTILE}{i % 4}" for i, x in enumerate(mlp_data(40)["x"])]
    table = "\n".join([f"{HOSTILE}column,b,c,d,e,f,label", *rows]).encode()
    page.goto("/")
    start_with(page, named(f"{HOSTILE}.onnx", model.SerializeToString()), named(f"{HOSTILE}.csv", table))
    expect(field(page, "Replace the head")).to_be_focused()
    expect(page.get_by_role("alert")).to_contain_text("4 classes")
    expect(card(page, "Dataset")).to_contain_text(f"{HOSTILE}column")
    assert_usable(page)
    press(page, "Replace the head")
    expect_status(page, "Succeeded")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{HOSTILE}.onnx on {HOSTILE}.csv")
    expect(card(page, "Confusion matrix")).to_contain_text(f"{HOSTILE}3")
    expect(card(page, "BatchNorm statistics")).to_contain_text(f"{HOSTILE}node")
    expect(page.locator("main img")).to_have_count(0)
    assert_usable(page)


def table_case(header, row):
    return linear(2, 2), "\n".join([header, *map(row, range(12))]).encode()


def photos_case():
    text = "m (float[n, 3, h, w] x) => (float[n, 2] y) { p = GlobalAveragePool(x) f = Flatten(p) y = Gemm(f, k) }"
    photos = {f"{'ab'[i % 2]}/{i}.png": png(np.full((8 + i, 8, 3), 20 * i, np.uint8)) for i in range(8)}
    return make_model(text, {"k": (3, 2)}), zipped(photos)


def blocked_case():
    text = "m (float[n, 2] x) => (float[n, 2] y) { h = Gemm(x, w) g = com.microsoft.SampleOp(h) y = Gemm(g, k) }"
    model = make_model(text, {"w": (2, 2), "k": (2, 2)}, imports=', "com.microsoft": 1')
    return model, table_case("a,b,label", lambda i: f"{i},{i % 3},{i % 2}")[1]


REMEDIES = {
    "Resize to 224 × 224": photos_case(),
    "Predict class": table_case("class,b,label", lambda i: f"{i % 2},{i % 3},{i % 5}"),
    "1.5 is one and a half": table_case("a;b;label", lambda i: f"{i + 1}.234;{i % 3 + 1}.567;{i % 2}"),
    "Freeze these": blocked_case(),
}


@pytest.mark.parametrize("remedy", REMEDIES)
def test_an_offered_remedy_starts_the_job_without_another_upload(refused_page, remedy):
    page, (model, dataset) = refused_page, REMEDIES[remedy]
    page.goto("/")
    start_with(page, named("model.onnx", model.SerializeToString()), named("dataset", dataset))
    expect(page.locator("[aria-invalid]")).to_be_focused()
    posted = []
    page.on("request", lambda request: request.method == "POST" and posted.append(request.url.rpartition("/")[2]))
    press(page, remedy)
    expect_status(page, "Succeeded")
    assert [path for path in posted if path != "preview"] == ["jobs"]


def test_a_missing_or_wrong_file_is_said_at_its_place(refused_page, tmp_path):
    page, files = refused_page, save(tmp_path, mlp(), mlp_data(40))
    onnx.save(mlp(), files["model"], save_as_external_data=True, location="weights.data", size_threshold=0)
    page.goto("/")
    press(page, "Start the job")
    expect(page.get_by_role("alert")).to_have_text(["Choose a model.", "Choose a dataset."])
    choose(page, "model", named("notes.onnx", b"not a model"))
    expect(card(page, "Model").get_by_role("alert")).to_contain_text("not an ONNX model")
    choose(page, "model", files["model"])
    field(page, "Add the weights file").set_input_files(tmp_path / "weights.data")
    expect(card(page, "Model")).to_contain_text("It can be trained")


def test_run_again_asks_for_the_same_job(page, client, files):
    config = {
        "epochs": 2,
        "micro_batch_size": 16,
        "optimizer": {"name": "sgd", "weight_decay": 0.01},
        "loss": {"label_smoothing": 0.1},
        "freeze": ["body_*"],
        "early_stopping": {"patience": 3},
        "batchnorm": {"layers": {"bn*": "frozen"}, "variance": "sample"},
        "data": {"mean": [0.5]},
    }
    first = train(client, config, **files)
    page.goto(f"/#/jobs/{first['id']}")
    page.get_by_role("link", name="Run again").click()
    expect(field(page, "Freeze")).to_have_value("body_*")
    expect(field(page, "Micro-batch size")).to_have_value("16")
    expect(card(page, "Dataset")).to_contain_text("Rows")
    press(page, "Start the job")
    expect_status(page, "Succeeded")
    second = shown_job(page, client)
    assert second["id"] != first["id"]
    assert all(second[key] == first[key] for key in ("requested_config", "model_id", "dataset_id"))


def test_recalibrating_earlier_uploads_shows_the_drift_and_no_curve(page, client, files):
    for kind, file in files.items():
        client.post(f"/v1/{kind}s", files={"file": file.read_bytes()}).raise_for_status()
    page.goto("/")
    for kind in files:
        field(page, f"Or use an earlier {kind}").select_option(index=1)
    field(page, "Task").select_option(index=1)
    expect(field(page, "Epochs")).to_be_hidden()
    press(page, "Start the job")
    expect_status(page, "Succeeded")
    expect(card(page, "BatchNorm statistics")).to_be_visible()
    expect(card(page, "Loss")).to_be_hidden()


def test_repairs_are_listed_and_many_classes_show_only_their_mistakes(page):
    text = """m (float[n, 6] x) => (float[n, 25] y) {
        h = Gemm(x, w)
        [bn] y, mean, variance = BatchNormalization<training_mode = 1>(h, bn_scale, bn_bias, bn_mean, bn_var)
    }"""
    model = make_model(text, {"w": (6, 25)} | norm_tensors("bn", 25))
    dataset = written(lambda buffer: np.savez(buffer, x=normal(250, 6), y=labels(250, 25)))
    page.goto("/")
    choose(page, "model", named("model.onnx", model.SerializeToString()))
    page.get_by_text("1 repair will be made").click()
    repaired = onnx.load_from_string(download(page, "Download the repaired model"))
    assert len(repaired.graph.node[-1].output) == 1
    choose(page, "dataset", named("data.npz", dataset))
    press(page, "Start the job")
    expect(card(page, "Most common mistakes").locator("tbody tr")).to_have_count(10)

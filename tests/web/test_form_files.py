"""Each file goes to its place on the form, and stays there."""

import onnx
from playwright.sync_api import expect

from tests.data.files import zipped
from tests.support import mlp
from tests.web.form_steps import drop, graded_table, open_form, started
from tests.web.steps import card, choose, field, named, press


def two_files(folder, scale=1):
    """The graph is the same for every scale, and only the weights differ."""
    model = mlp()
    first = model.graph.initializer[0]
    first.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(first) * scale, first.name))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "net.onnx", save_as_external_data=True, location="net.onnx.data", size_threshold=0)
    return folder / "net.onnx", folder / "net.onnx.data"


def test_files_that_are_dropped_together_go_to_their_places(page, tmp_path):
    model, weights = two_files(tmp_path)
    files = {
        "iris.data": graded_table(),
        "val.csv": graded_table(),
        **{x.name: x.read_bytes() for x in (weights, model)},
    }
    page.goto("/")
    drop(card(page, "Model").locator(".drop"), files)
    expect(card(page, "Model")).to_contain_text("It can be trained")
    expect(card(page, "Model").locator(".file strong")).to_have_text(["net.onnx", "net.onnx.data"])
    expect(card(page, "Dataset").locator(".file strong")).to_have_text(["iris.data"])
    expect(card(page, "Settings").get_by_text("val.csv", exact=True)).to_be_visible()


SORT = """async ([files, place]) => {
    const { sorted } = await import("/static/new/sorting.js");
    const given = Object.entries(files).map(([name, bytes]) => new File([new Uint8Array(bytes)], name));
    const places = Object.entries(await sorted(given, place, false));
    const names = ({ form }) => (form ? Object.values(form).map(({ name }) => name).join(" ") : "complaint");
    return Object.fromEntries(places.map(([slot, found]) => [slot, names(found)]));
}"""
CONTENTS = {"hub.zip": zipped({"onnx/model.onnx": b"1"}), "photos.zip": zipped({"a/1.png": b"1"}), "iris.data": b"1,2"}
DROPS = [
    ("dataset", "m.onnx photos.zip", {"model": "m.onnx", "dataset": "photos.zip"}),
    ("model", "photos.zip hub.zip", {"model": "hub.zip", "dataset": "photos.zip"}),
    (None, "w.bin tokenizer.json m.onnx d.json", {"model": "m.onnx w.bin tokenizer.json", "dataset": "d.json"}),
    ("model", "m.onnx d.xlsx", {"model": "m.onnx", "dataset": "d.xlsx"}),
    ("dataset", "m.onnx.data", {"model": "m.onnx.data"}),
    ("dataset", "iris.data", {"dataset": "iris.data"}),
    ("validation", "d.npz", {"validation": "d.npz"}),
    ("model", "m.safetensors", {"model": "m.safetensors"}),
    ("model", "a.onnx b.onnx a.csv b.csv", {"model": "complaint", "dataset": "complaint"}),
]


def test_names_and_contents_tell_where_a_file_belongs(page):
    page.goto("/")
    for place, names, expected in DROPS:
        files = {name: list(CONTENTS.get(name, b"\0\1")) for name in names.split()}
        assert page.evaluate(SORT, [files, place]) == expected, names


def test_weights_join_their_model_later_and_tell_earlier_models_apart(refused_page, client, tmp_path):
    page, (model, weights) = refused_page, two_files(tmp_path / "first", 2)
    page.goto("/")
    choose(page, "model", model)
    expect(card(page, "Model").get_by_role("alert")).to_contain_text("keeps its weights in 'net.onnx.data'")
    press(page, "Start the job")
    expect(card(page, "Dataset").get_by_role("alert")).to_have_text("Choose a dataset.")
    expect(card(page, "Model").get_by_role("alert")).to_contain_text("keeps its weights")
    drop(card(page, "Model").locator(".drop"), {weights.name: weights.read_bytes()})
    expect(card(page, "Model")).to_contain_text("It can be trained")

    other_model, other_weights = two_files(tmp_path / "second", 3)
    press(page, "Change the model")
    choose(page, "model", other_weights)
    expect(card(page, "Model")).to_contain_text("Waits for its model")
    choose(page, "model", other_model)
    expect(card(page, "Model")).to_contain_text("It can be trained")

    second, first = client.get("/v1/models", params={"limit": 2}).json()["data"]
    assert first["sha256"] == second["sha256"]
    press(page, "Change the model")
    menu = field(page, "Or use an earlier model")
    expect(menu.locator("option").nth(1)).to_contain_text(second["id"][-4:])
    expect(menu.locator("option").nth(2)).to_contain_text(first["id"][-4:])
    menu.select_option(index=2)
    expect(card(page, "Model").locator(".file strong")).to_have_text(["net.onnx", "net.onnx.data"])


def test_a_refused_validation_file_stops_the_job_until_it_is_left_out(refused_page, client):
    page = refused_page
    open_form(page, client)
    choose(page, "validation dataset", named("held.bin", b""))
    expect(page.get_by_role("alert")).to_contain_text("held.bin is empty.")
    choose(page, "validation dataset", named("held.bin", b"\0\1\2 no dataset"))
    expect(page.get_by_role("alert")).not_to_contain_text("is empty")
    refusal = page.get_by_role("alert").inner_text()
    page.get_by_text("More settings").click()
    press(page, "Start the job")
    expect(page.get_by_role("alert")).to_be_visible()
    assert page.get_by_role("alert").inner_text() == refusal
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("held.bin was not uploaded")
    press(page, "Go on without it")
    assert started(page)["validation_dataset_id"] is None

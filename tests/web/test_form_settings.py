"""What the form shows is what it sends."""

import re

from playwright.sync_api import expect

from tests.web.form_steps import JSON_BOX, open_form, shown_config, started
from tests.web.steps import assert_usable, card, field, press


def chosen(page, label):
    return field(page, label).locator("option:checked")


def test_the_fields_and_the_json_are_one_config(page, client):
    open_form(page, client)
    page.get_by_text("More settings").click()
    field(page, JSON_BOX).fill('{"optimizer": "sgd", "lora": true, "loss": {"label_smoothing": 0.1}}')
    expect(chosen(page, "Optimizer")).to_have_text("SGD")
    expect(field(page, "Rank")).to_have_attribute("placeholder", "8")
    field(page, "Learning rate").press_sequentially("0.050")
    field(page, "Loss").select_option("Cross-entropy")
    loss = {"label_smoothing": 0.1, "name": "cross_entropy"}
    config = {"optimizer": {"name": "sgd", "lr": 0.05}, "lora": {}, "loss": loss}
    assert shown_config(page) == config

    field(page, "Task").select_option("Evaluate")
    assert shown_config(page) == {"task": "evaluate", "loss": loss}
    field(page, "Task").select_option("Train")
    assert shown_config(page) == config

    field(page, JSON_BOX).fill('{"optimizer": "sgd"')
    field(page, "Learning rate").fill("0.02")
    field(page, JSON_BOX).press("End")
    field(page, JSON_BOX).press("}")
    optimizer = started(page)["requested_config"]["optimizer"]
    assert (optimizer["name"], optimizer["lr"]) == ("sgd", 0.02)


def test_what_the_schema_gains_appears_on_the_form(page, client):
    document = client.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    optimizer = schemas["OptimizerConfig"]["properties"]
    optimizer["name"]["enum"].append("lion")
    optimizer["roar"] = {"type": "integer", "minimum": 2, "maximum": 9, "default": 5, "description": "How loud."}
    schemas["Config"]["properties"]["loss"]["oneOf"][0]["enum"].append("log_cosh")
    page.route("**/openapi.json", lambda route: route.fulfill(json=document))
    page.goto("/")
    page.get_by_text("More settings").click()
    page.get_by_text("Rarer settings", exact=True).first.click()
    field(page, "Optimizer").select_option("Lion")
    field(page, "Loss").select_option("Log cosh")
    expect(field(page, "optimizer.roar")).to_have_attribute("placeholder", "5")
    expect(field(page, "optimizer.roar")).to_have_accessible_description("How loud.")
    field(page, "optimizer.roar").fill("10")
    assert shown_config(page) == {"optimizer": {"name": "lion", "roar": 10}, "loss": "log_cosh"}
    press(page, "Start the job")
    expect(page.get_by_role("alert")).to_contain_text("a whole number from 2 to 9")


MISTAKES = [
    ("Epochs", "0", "a whole number from 1 to 1,000,000"),
    ("Learning rate", "0,01", "with a decimal point"),
    ("Share held out", "1", "at least 0 and below 1"),
    ("Image size", "1, 2, 3", "at most 2 values"),
    ("Freeze", "nothing.*", "nothing.*"),
    ("SGD momentum", "0.9", "momentum"),
    ("Classes", "a, a", "listed twice"),
    (JSON_BOX, "{", "not valid JSON"),
    (JSON_BOX, '{"epocs": 1}', "Did you mean"),
]


def test_each_mistake_stands_at_its_field_in_plain_words(refused_page, client):
    page = refused_page
    open_form(page, client)
    page.get_by_text("More settings").click()
    for label, text, message in MISTAKES:
        field(page, label).fill(text)
        press(page, "Start the job")
        expect(field(page, label)).to_have_accessible_error_message(re.compile(re.escape(message)))
        expect(field(page, label)).to_be_focused()
        assert not re.search(r"Input should|In config|curl|--\w", page.get_by_role("alert").inner_text())
        field(page, label).fill("")
        expect(page.get_by_role("alert")).to_have_count(0)


def test_no_job_starts_on_a_guessed_target_that_was_not_shown(page, client):
    held = []
    page.route("**/v1/jobs/preview", lambda route: held.append(route), times=1)
    with page.expect_request("**/v1/jobs/preview"):
        open_form(page, client, "table")
    press(page, "Start the job")
    held[0].continue_()
    expect(field(page, "Target")).to_have_accessible_error_message(re.compile("would be “grade”"))
    expect(chosen(page, "Target")).to_have_text("Automatic: grade")
    expect(card(page, "Settings")).to_contain_text("positions among 3 classes: 0 is the first, and 2 the last")

    field(page, "Target").select_option("kind")
    field(page, "Replace the head").check()
    expect(card(page, "Settings")).to_contain_text("positions among 4 classes")
    expect(card(page, "Settings")).to_contain_text("No row has the label 0")
    field(page, "Classes").fill("1, 2, 3")
    expect(card(page, "Settings")).to_contain_text("in the model’s order: “1”, “2”, “3”")
    page.get_by_text("More settings").click()
    page.get_by_text("The model’s 3 layers").click()
    press(page, "Freeze body")
    press(page, "Freeze bn")
    expect(field(page, "Freeze")).to_have_value("body, bn")
    assert_usable(page)
    job = started(page)
    assert (job["data"]["targets"], job["data"]["class_names"]) == ({"y": "kind"}, ["1", "2", "3"])
    assert job["config"]["freeze"] == ["body", "bn"]


def test_edits_outlast_back_and_a_reload_and_an_example_asks_first(page, client):
    open_form(page, client, more="&task=evaluate")
    expect(chosen(page, "Task")).to_have_text("Evaluate")
    field(page, "Batch size").fill("7")
    field(page, "Name").fill("mine")

    def expect_edits():
        expect(field(page, "Batch size")).to_have_value("7")
        expect(field(page, "Name")).to_have_value("mine")
        expect(page.locator(".file strong")).to_have_text(["mlp.onnx", "arrays.npz"])

    page.get_by_role("link", name="Jobs").click()
    page.go_back()
    expect_edits()
    page.reload()
    expect_edits()
    press(page, "Try an example")
    press(page, "Back")
    expect_edits()

    first = started(page)
    assert (first["name"], first["config"]["task"], first["config"]["batch_size"]) == ("mine", "evaluate", 7)
    page.get_by_role("link", name="New job").click()
    expect(field(page, "Name")).to_have_value("")
    page.go_back()
    page.go_back()
    expect_edits()
    assert started(page)["id"] != first["id"]
    page.go_back()
    press(page, "Clear")
    press(page, "Clear the form")
    expect(page.locator(".file")).to_have_count(0)
    expect(field(page, "Batch size")).to_have_value("")


def test_an_address_with_a_deleted_upload_says_so_at_its_place(refused_page):
    refused_page.goto("/#/?model=gone")
    expect(card(refused_page, "Model").get_by_role("alert")).to_contain_text("has been deleted")

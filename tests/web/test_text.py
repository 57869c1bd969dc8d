from playwright.sync_api import expect

from onnxfit.jobs.text_example import text_classifier, word_tokenizer
from tests.web.steps import assert_usable, card, choose, expect_status, field, named, press, shown_job


def test_the_text_example_learns(page, client):
    page.goto("/")
    press(page, "Try a text example")
    expect(card(page, "Model")).to_contain_text("Takes plain text")
    expect(card(page, "Dataset")).to_contain_text("text, label")
    page.get_by_text("More settings").click()
    field(page, "Text columns").fill("text")
    field(page, "Most tokens").fill("40")
    press(page, "Start the job")
    expect_status(page, "Succeeded")
    job = shown_job(page, client)
    assert job["baseline"]["val_accuracy"] < 0.5 and job["metrics"]["val_accuracy"] > 0.95
    assert (job["config"]["data"]["max_length"], job["warnings"]) == (40, [])


def test_a_tokenizer_is_added_to_a_model_that_lacks_one(refused_page):
    page = refused_page
    page.goto("/")
    model = named("model.onnx", text_classifier().SerializeToString())
    choose(page, "model", [named("config.json", b"{}"), model])
    expect(card(page, "Model")).to_contain_text("Put these files into one zip")
    choose(page, "model", model)
    field(page, "Add the tokenizer").set_input_files(named("vocab.json", b'{"a": 0}'))
    expect(card(page, "Model")).to_contain_text("cannot be loaded")
    assert_usable(page)
    field(page, "Add another tokenizer").set_input_files(named("tokenizer.json", word_tokenizer().to_str().encode()))
    expect(card(page, "Model")).to_contain_text("Takes plain text")
    expect(card(page, "Model")).not_to_contain_text("Add the tokenizer")

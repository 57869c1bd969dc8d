from playwright.sync_api import expect

from tests.support import mlp, mlp_data, save
from tests.web.steps import card, expect_status, field, shown_job, start_with


def test_an_empty_rate_is_chosen_and_the_heads_is_sent(page, client, tmp_path):
    page.goto("/")
    expect(field(page, "Learning rate")).to_have_attribute("placeholder", "Automatic")
    page.get_by_text("More settings").click()
    field(page, "The head’s rate").fill("0.0123")
    files = save(tmp_path, mlp(), mlp_data())
    start_with(page, files["model"], files["dataset"])
    expect_status(page, "Succeeded")

    job = shown_job(page, client)
    assert job["requested_config"]["optimizer"]["lr"] is None
    rate = job["config"]["optimizer"]["lr"]
    expect(card(page, "Settings")).to_contain_text(f"AdamW at {rate} and the head at 0.0123")
    expect(card(page, "Settings")).to_contain_text(job["data"]["rate_chosen"])

import re

from playwright.sync_api import expect

from tests.web.form_steps import open_form, started
from tests.web.steps import assert_usable, card, field, press


def test_the_form_counts_a_sweeps_jobs_and_starts_them(refused_page, client):
    page = refused_page
    open_form(page, client)
    field(page, "Epochs").fill("1")
    page.get_by_text("Sweep: try several values").click()
    for label in ("Optimizer", "Learning rate"):
        field(page, "Add a setting to sweep").select_option(label=label)
    rates = field(page, "Values of Learning rate")
    expect(field(page, "Learning rate")).to_be_hidden()
    field(page, "AdamW").check()
    field(page, "SGD").check()

    for text, message in (
        ("", "Give it values"),
        ("0.1, -1", "a number from 0"),
        (", ".join(str(n / 100) for n in range(33)), "66 jobs, and a sweep has at most 64"),
    ):
        rates.fill(text)
        press(page, "Start the sweep")
        expect(rates).to_have_accessible_error_message(re.compile(message))
    assert_usable(page)

    rates.fill("0.01")
    field(page, "Add a setting to sweep").select_option(label="Freeze")
    field(page, "Values of Freeze").fill("nothing; []")
    press(page, "Start the sweep")
    expect(field(page, "Values of Freeze")).to_have_accessible_error_message(re.compile("matches no parameter"))
    field(page, "Values of Freeze").fill("body, bn")
    page.reload()
    expect(card(page, "Settings").get_by_role("status")).to_have_text("2 × 1 × 1 = 2 jobs. A sweep has at most 64.")

    sweep = started(page, "Start the sweep")
    assert page.url.endswith(f"#/sweeps/{sweep['id']}")
    configs = [client.get(f"/v1/jobs/{job}").json()["config"] for job in sweep["job_ids"]]
    settings = [(x["optimizer"]["name"], x["optimizer"]["lr"], x["freeze"], x["epochs"]) for x in configs]
    assert settings == [("adamw", 0.01, ["body", "bn"], 1), ("sgd", 0.01, ["body", "bn"], 1)]

"""The list of jobs."""

import pytest
from playwright.sync_api import expect

from tests.processes import ENDLESS
from tests.web.steps import assert_usable, card, expect_status, field, press, start_job


@pytest.fixture(scope="module")
def waiting(service, trained):
    """One job more than a page holds. No worker takes them."""
    jobs = [start_job(service, trained, f"Waiting {number}", device="cuda") for number in range(21)]
    yield jobs
    for job in jobs:
        service.post(f"/v1/jobs/{job['id']}/cancel")


def names(page):
    return page.locator(".jobs .whole")


def status_filter(page, label):
    return page.get_by_role("navigation", name="Filter by status").get_by_role("link", name=label)


def test_the_list_is_live(page, client, trained):
    job = start_job(client, trained, **ENDLESS)
    page.goto("/#/jobs?status=running")
    expect(page.locator(".jobs li")).to_contain_text(["left"])
    expect(status_filter(page, "Running")).to_have_text("Running 1")
    expect(card(page, "Workers")).to_contain_text("Running a job")
    client.post(f"/v1/jobs/{job['id']}/cancel")
    expect(page.get_by_text("No running jobs")).to_be_visible()
    expect(status_filter(page, "Running")).to_have_text("Running 0")


def test_a_search_narrows_the_list_and_its_counts(page, waiting):
    page.goto("/#/jobs")
    field(page, "Search the jobs").fill("wAITING 2")
    expect(names(page)).to_have_text(["Waiting 20", "Waiting 12", "Waiting 2"])
    expect(status_filter(page, "All")).to_have_text("All 3")
    expect(field(page, "Search the jobs")).to_be_focused()
    status_filter(page, "Failed").click()
    expect(page.get_by_text("No failed jobs match")).to_be_visible()

    odd = "50% & more? #1"
    field(page, "Search the jobs").fill(odd)
    expect(status_filter(page, "All")).to_have_text("All 0")
    page.reload()
    expect(field(page, "Search the jobs")).to_have_value(odd)


def test_the_list_keeps_its_filter_its_page_and_its_place(page, waiting):
    page.goto("/#/jobs?status=queued&q=waiting")
    expect(names(page)).to_have_count(20)
    low = page.get_by_role("link", name="Waiting 3", exact=True)
    low.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    assert place > 500
    low.press("Enter")
    expect_status(page, "Queued")
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(low).to_be_in_viewport()
        assert page.evaluate("scrollY") == place

    page.get_by_role("link", name="Older").click()
    page.reload()
    expect(names(page)).to_have_text(["Waiting 0"])
    names(page).click()
    expect_status(page, "Queued")
    page.get_by_role("link", name="Jobs", exact=True).click()
    expect(names(page)).to_have_text(["Waiting 0"])
    page.get_by_role("link", name="Newer").click()
    expect(names(page)).to_have_count(20)


def test_several_jobs_are_deleted_and_an_unfinished_one_stays(refused_page, client, trained):
    page = refused_page
    first, kept, *others = (start_job(client, trained, f"Doomed {n}", device="cuda") for n in range(4))
    for job in (first, *others):
        client.post(f"/v1/jobs/{job['id']}/cancel")
    page.goto("/#/jobs?q=doomed")
    field(page, "Choose all on this page").check()
    field(page, "Choose Doomed 3").uncheck()
    assert_usable(page)
    status_filter(page, "Queued").click()
    expect(page.locator(".selection")).to_contain_text("3 chosen 2 not on this page")

    press(page, "Delete")
    expect(page.get_by_role("dialog").get_by_role("listitem")).to_have_text(["Doomed 2", "Doomed 1", "Doomed 0"])
    press(page, "Delete 3 jobs")
    expect(page.get_by_role("alert")).to_contain_text("must be cancelled first: Doomed 1.")
    expect(status_filter(page, "All")).to_have_text("All 2")
    left = client.get("/v1/jobs", params={"q": "doomed"}).json()["data"]
    assert [job["name"] for job in left] == ["Doomed 3", "Doomed 1"]
    client.post(f"/v1/jobs/{kept['id']}/cancel")


def test_a_phone_shows_long_names_whole(phone, client, trained):
    name = "A long name for a job whose only difference from the others is at its very end, number 1"
    job = start_job(client, trained, name, device="cuda")
    client.post(f"/v1/jobs/{job['id']}/cancel")
    phone.goto(f"/#/jobs?q={job['id']}")
    expect(names(phone)).to_have_text([name])
    assert names(phone).evaluate("link => link.getClientRects().length") > 1
    assert phone.evaluate("document.documentElement.scrollWidth") == 390

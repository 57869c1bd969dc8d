import re

from playwright.sync_api import expect

from scripts.local_service import submit
from tests.processes import ENDLESS, client_of, get_job, running, until
from tests.support import make_model, normal, save
from tests.web.conftest import open_page
from tests.web.steps import assert_usable, card, download, expect_status, field, open_new_job, press

HIDE_TAB = "hidden => Object.defineProperty(document, 'hidden', { value: hidden, configurable: true }) && null"


def requests_of(page):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    return urls


def drawn_steps(page):
    """Where the points of the loss curve lie, from left to right."""
    path = card(page, "Loss").locator("path.faint").first.get_attribute("d")
    return [float(x) for x in re.findall(r"[ML]([\d.]+)", path)]


def test_a_job_is_watched_cancelled_and_resumed(page, client, files):
    urls = requests_of(page)
    job = open_new_job(page, client, {"epochs": 100_000, "batch_size": 2}, files)
    expect(page.locator(".progress-line")).to_contain_text("left")
    page.wait_for_event("request", lambda request: re.search(r"/metrics\?after=[1-9]", request.url))
    assert_usable(page)
    until(lambda: get_job(client, job)["progress"]["step"] > 3000)
    press(page, "Cancel")
    expect_status(page, "Cancelled")
    assert download(page, "checkpoint")
    stopped_at = get_job(client, job)["progress"]["step"]

    press(page, "Resume")
    expect_status(page, "Running")
    until(lambda: get_job(client, job)["progress"]["step"] > stopped_at)
    press(page, "Cancel")
    expect_status(page, "Cancelled")
    expect(page.get_by_text("attempt 2")).to_be_visible()
    steps = drawn_steps(page)
    assert steps == sorted(steps)
    assert 100 < len(steps) <= 1000
    card(page, "Loss").get_by_role("img").press("End")
    expect(card(page, "Loss")).to_contain_text(f"step {get_job(client, job)['progress']['step']:,}")

    page.wait_for_timeout(300)
    urls.clear()
    page.wait_for_timeout(1500)
    assert urls == []


def test_a_queued_job_moves_up_in_line(page, client, files):
    ahead = submit(client, {"device": "cuda"}, **files).json()
    job = open_new_job(page, client, {"device": "cuda"}, files)
    expect(page.locator(".progress-line")).to_contain_text("number 2 in line")
    client.post(f"/v1/jobs/{ahead['id']}/cancel")
    expect(page.locator(".progress-line")).to_contain_text("next in line")
    client.post(f"/v1/jobs/{job['id']}/cancel")


def test_a_hidden_tab_rests_until_it_is_shown(page, client, files):
    job = open_new_job(page, client, {"device": "cuda"}, files)
    expect(page.get_by_text("The job waits for a worker with the device 'cuda'")).to_be_visible()
    expect(page.locator(".progress-line")).to_contain_text("in line")
    page.evaluate(HIDE_TAB, True)
    page.wait_for_timeout(1200)
    client.post(f"/v1/jobs/{job['id']}/cancel")
    page.wait_for_timeout(1500)
    expect_status(page, "Queued")
    page.evaluate(HIDE_TAB, False)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator(".title .badge")).to_have_text("Cancelled", timeout=5000)


def test_a_finished_job_trains_longer_and_is_deleted(refused_page, client, files):
    page = refused_page
    job = open_new_job(page, client, {"epochs": 2, "validation_split": 0}, files)
    expect(page.get_by_text("these figures are from training rows")).to_be_visible()
    press(page, "Train longer")
    field(page, "Epochs in all").fill("5")
    press(page, "Continue")
    expect(page.locator(".tile").last).to_contain_text("5 epochs, 5 steps")
    assert len(drawn_steps(page)) == 5
    press(page, "Delete")
    press(page, "Delete the job")
    expect(page.get_by_role("heading", name="Jobs", exact=True)).to_be_visible()
    page.goto(f"/#/jobs/{job['id']}")
    expect(page.get_by_text("There is no such job")).to_be_visible()


def test_a_failed_job_says_why(page, client, files):
    open_new_job(page, client, {"epochs": 50, "optimizer": {"name": "sgd", "lr": 1e9, "weight_decay": 1}}, files)
    expect_status(page, "Failed")
    expect(page.get_by_role("alert")).to_contain_text("Lower optimizer.lr")
    field(page, "Log scale").check()


def test_the_list_is_live_and_has_a_filter_and_pages(page, client, files):
    first = submit(client, ENDLESS, **files).json()
    page.goto("/#/jobs?status=running")
    expect(page.locator(".jobs li")).to_contain_text(["left"])
    expect(card(page, "Workers")).to_contain_text("Running a job")
    assert_usable(page)
    client.post(f"/v1/jobs/{first['id']}/cancel")
    expect(page.get_by_text("No running jobs")).to_be_visible()

    body = {key: first[key] for key in ("model_id", "dataset_id")} | {"config": {"device": "cuda"}}
    for number in range(21):
        client.post("/v1/jobs", json=body | {"name": f"waiting {number}"}).raise_for_status()
    page.get_by_role("link", name="Queued").click()
    expect(page.locator(".jobs li")).to_have_count(20)
    page.get_by_role("link", name="Older").click()
    page.reload()
    expect(page.locator(".jobs a")).to_have_text(["waiting 0"])
    page.get_by_role("link", name="Newer").click()
    page.get_by_role("link", name="waiting 20").press("Enter")
    expect_status(page, "Queued")


def test_a_failed_jobs_remedy_opens_the_form_with_its_change(browser, tmp_path):
    text = "m (float[n, 1] x) => (float[n, 1] y) { z = Gemm(x, w) e = Expand(z, s) y = ReduceMax<axes = [1]>(e) }"
    files = save(tmp_path, make_model(text, {"w": (1, 1), "s": [1, 500_000]}), dict.fromkeys("xy", normal(999, 1)))
    with (
        running("serve", port=0, data_dir=tmp_path / "data", job_memory_gib=0.5) as process,
        client_of(process) as client,
        open_page(browser, client.base_url) as page,
    ):
        open_new_job(page, client, {"batch_size": 800, "epochs": 7}, files)
        page.get_by_role("link", name="Use batches of 400").click()
        expect(field(page, "Batch size")).to_have_value("400")
        expect(field(page, "Epochs")).to_have_value("7")

import re

from playwright.sync_api import expect

from scripts.local_service import submit, wait
from tests.processes import client_of, get_job, running, until
from tests.support import make_model, normal, save
from tests.web.conftest import open_page
from tests.web.steps import (
    assert_usable,
    card,
    download,
    expect_status,
    field,
    look_again,
    open_new_job,
    press,
    start_job,
    tile,
)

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
    assert set(urls) <= {f"{client.base_url}/v1/jobs/{job['id']}"}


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
    look_again(page)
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


def test_a_finished_jobs_page_notices_what_is_done_elsewhere(refused_page, client, trained):
    page = refused_page
    job = wait(client, start_job(client, trained, epochs=1))
    page.goto(f"/#/jobs/{job['id']}")
    expect(tile(page, "Took")).to_contain_text("1 epoch,")
    wait(client, client.post(f"/v1/jobs/{job['id']}/resume", json={"epochs": 2}).json())
    expect(tile(page, "Took")).to_contain_text("2 epochs,")

    press(page, "Train longer")
    client.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    look_again(page)
    expect(page.get_by_text("This job has been deleted")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_an_outages_error_goes_when_the_service_is_back(refused_page, client, trained):
    page = refused_page
    job = start_job(client, trained, device="cuda")
    page.goto(f"/#/jobs/{job['id']}")
    expect_status(page, "Queued")
    page.context.set_offline(True)
    press(page, "Cancel")
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "Cancel")
    expect_status(page, "Cancelled")


def test_a_failed_job_says_why(page, client, files):
    open_new_job(page, client, {"epochs": 50, "optimizer": {"name": "sgd", "lr": 1e9, "weight_decay": 1}}, files)
    expect_status(page, "Failed")
    expect(page.get_by_role("alert")).to_contain_text("Lower optimizer.lr")
    field(page, "Log scale").check()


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

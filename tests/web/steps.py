"""What a person does on the page."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from scripts.local_service import submit

LOOKS = {"light": {"width": 1200, "height": 800}, "dark": {"width": 360, "height": 740}}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def field(page, label):
    return page.get_by_label(label, exact=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def cells(table):
    expect(table).to_be_visible()
    return [row.locator("th, td").all_inner_texts() for row in table.locator("tr").all()]


def tile(page, title):
    return page.locator(".tile").filter(has=page.get_by_text(title, exact=True))


def choose(page, noun, file):
    field(page, f"Choose the {noun}").set_input_files(file)


def named(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def start_with(page, model, dataset):
    choose(page, "model", model)
    choose(page, "dataset", dataset)
    press(page, "Start the job")


def expect_status(page, status):
    expect(page.locator(".title .badge")).to_have_text(status)


def shown_job(page, client):
    return client.get(f"/v1/jobs/{page.url.rpartition('/')[2]}").raise_for_status().json()


def open_new_job(page, client, config, files):
    job = submit(client, config, **files).raise_for_status().json()
    page.goto(f"/#/jobs/{job['id']}")
    return job


def start_job(client, like, name=None, **config):
    """Start a job on the uploads of another."""
    body = {key: like[key] for key in ("model_id", "dataset_id")} | {"name": name, "config": config}
    return client.post("/v1/jobs", json=body).raise_for_status().json()


def look_again(page):
    """Come back to the tab, which spares the wait for its next request."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def download(page, link):
    with page.expect_download() as started:
        page.get_by_role("link", name=link, exact=True).click()
    return started.value.path().read_bytes()


def assert_usable(page):
    """Narrow and dark, then wide and light: axe finds nothing serious, and nothing sticks out sideways."""
    for scheme, size in reversed(LOOKS.items()):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size(size)
        violations = Axe().run(page).response["violations"]
        serious = [found for found in violations if found["impact"] in ("serious", "critical")]
        assert [(found["id"], found["nodes"][0]["html"]) for found in serious] == []
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]

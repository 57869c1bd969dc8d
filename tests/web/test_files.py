import pytest
from playwright.sync_api import expect


def test_the_api_viewer_works_without_another_host(page):
    page.goto("/")
    page.get_by_role("link", name="API").click()
    page.get_by_text("/healthz", exact=True).click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"ok"')


@pytest.mark.parametrize("path", ["/", "/docs"])
def test_only_the_services_own_scripts_may_run(client, path):
    policy = client.get(path).headers["content-security-policy"]
    assert policy.startswith("default-src 'self';") and "script-src" not in policy


def test_a_browser_asks_again_for_each_module(client):
    first = client.get("/static/main.js")
    assert first.headers["cache-control"] == "no-cache"
    assert client.get("/static/main.js", headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    assert client.get("/static/missing.js").json()["code"] == "not_found"

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.service.servers import served

PATIENCE_MS = 120_000
FLAGS = ["--no-sandbox", "--disable-background-networking", "--no-proxy-server", "--disable-gpu"]


@pytest.fixture(scope="module")
def browser():
    found = [*filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))]
    if not found:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found[0], args=FLAGS)


@pytest.fixture
def service(tmp_path):
    with served(tmp_path / "store", data_root=str(tmp_path), job_lease_seconds=600) as running:
        yield running


class Visit:
    """A browser tab, with the faults seen in it: console errors, dialogs and outside requests."""

    def __init__(self, page, url):
        self.page, self.url, self.faults = page, url, []
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda line: line.type == "error" and self.faults.append(line.text))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append("a dialog"), dialog.dismiss()))
        page.route(lambda address: not address.startswith(f"{url}/"), self._refuse)

    def _refuse(self, route):
        self.faults.append(route.request.url)
        route.abort()

    def open(self, place=""):
        self.page.goto(f"{self.url}/#/{place}")

    def field(self, label):
        return self.page.get_by_label(label, exact=True).filter(visible=True)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def sees(self, text):
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    def chart(self, name):
        """Return a chart once it is drawn."""
        found = self.page.get_by_role("img", name=name)
        expect(found.locator(".main-svg").first).to_be_visible()
        return found

    def download(self, button):
        with self.page.expect_download() as waiting:
            self.press(button)
        return waiting.value.path()

    def expect_refusals(self, *statuses):
        """The browser logs each 4xx as an error, even when the page deals with it."""
        assert len(self.faults) == len(statuses), self.faults
        assert all(f"status of {s}" in f for s, f in zip(statuses, self.faults, strict=True))
        self.faults.clear()


@pytest.fixture
def visit(browser, service):
    with browser.new_context() as context:
        yield (visit := Visit(context.new_page(), service.url))
    assert visit.faults == []

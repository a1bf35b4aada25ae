import re
import shutil
import uuid

import pytest
from playwright.sync_api import TimeoutError as PageTimeout
from playwright.sync_api import expect, sync_playwright

from tests.service.servers import served

PATIENCE_MS = 60_000
DESKTOP, PHONE = {"width": 1200, "height": 800}, {"width": 360, "height": 700}
FLAGS = [
    *("--no-sandbox", "--disable-background-networking", "--no-proxy-server", "--disable-gpu"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# The browser logs each 4xx as an error, even when the page deals with it.
REFUSAL = re.compile(r"status of 4\d\d")


def draws(browser):
    with browser.new_page() as page:
        page.set_content("<button>Press</button>")
        try:
            page.click("button", timeout=20_000)
        except PageTimeout:
            return False
    return True


@pytest.fixture(scope="module")
def browser():
    found = [*filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))]
    if not found:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        # On a busy machine, a Chromium now and then starts but never draws a frame.
        for _ in range(3):
            started = playwright.chromium.launch(executable_path=found[0], args=FLAGS)
            if draws(started):
                break
            started.close()
        yield started


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def service(tmp_path_factory, data_root):
    store = tmp_path_factory.mktemp("store")
    with served(store, data_root=str(data_root), job_lease_seconds=600) as running:
        yield running


@pytest.fixture
def name():
    """A name for a collection of the test's own."""
    return uuid.uuid4().hex[:8]


class Visit:
    """A browser tab, with the faults seen in it: console errors, dialogs and outside requests."""

    def __init__(self, page, url):
        self.page, self.url, self.faults = page, url, []
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", self._note_error)
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append("a dialog"), dialog.dismiss()))
        page.on("request", self._note_outside)

    def _note_error(self, line):
        if line.type == "error" and not REFUSAL.search(line.text):
            self.faults.append(line.text)

    def _note_outside(self, request):
        if not request.url.removeprefix("blob:").startswith((f"{self.url}/", "data:")):
            self.faults.append(request.url)

    def open(self, place=""):
        self.page.goto(f"{self.url}/#/{place}")

    def field(self, label):
        return self.page.get_by_label(label, exact=True).filter(visible=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def follow(self, name):
        self.page.get_by_role("link", name=name, exact=True).click()

    def unfold(self, title):
        self.page.locator("summary", has_text=title).filter(visible=True).first.click()

    def sees(self, text):
        found = self.page.get_by_text(text).filter(visible=True).first
        expect(found).to_be_visible()
        return found

    def chart(self, name):
        """Return a chart once it is drawn."""
        found = self.page.get_by_role("img", name=name)
        expect(found.locator(".main-svg").first).to_be_visible()
        return found

    def plotted(self, name):
        """Return a chart's traces."""
        return self.chart(name).evaluate("chart => chart.data")

    def table(self, title):
        return self.page.get_by_role("group", name=title, exact=True)

    def rows(self, title):
        """Return the text of a table's cells, without its header."""
        expect(self.table(title)).to_be_visible()
        cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
        return self.table(title).locator("tbody tr").evaluate_all(cells)

    def download(self, button):
        with self.page.expect_download() as waiting:
            self.press(button)
        return waiting.value.path()

    def drop(self, files):
        """Drop files, given as their contents by name."""
        dropped = self.page.evaluate_handle(
            """(files) => {
                const transfer = new DataTransfer();
                for (const [name, bytes] of files)
                    transfer.items.add(new File([new Uint8Array(bytes)], name));
                return transfer;
            }""",
            [[name, list(content)] for name, content in files.items()],
        )
        self.page.locator(".drop:visible").last.dispatch_event("drop", {"dataTransfer": dropped})

    def tab_to(self, target):
        """Reach an element with the Tab key alone."""
        expect(target).to_be_visible()
        for _ in range(80):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"The Tab key never reaches {target}.")

    def enter(self, name):
        """Press a button by keyboard."""
        self.tab_to(self.button(name).first)
        self.page.keyboard.press("Enter")

    def type(self, label, text):
        """Replace a field's text by keyboard."""
        self.tab_to(self.field(label))
        self.page.keyboard.press("Control+a")
        self.page.keyboard.type(text)

    def fits_a_phone(self):
        expect(self.page.locator(".busy:visible")).to_have_count(0)
        self.page.set_viewport_size(PHONE)
        self.page.wait_for_function(
            f"() => document.documentElement.scrollWidth <= {PHONE['width']}"
        )
        self.page.set_viewport_size(DESKTOP)


@pytest.fixture(scope="module")
def shared_tab(browser, service):
    """Loading Plotly takes longer than most tests, so they share one tab."""
    with browser.new_context(viewport=DESKTOP, timezone_id="America/Los_Angeles") as context:
        yield Visit(context.new_page(), service.url)


@pytest.fixture
def visit(shared_tab):
    shared_tab.faults.clear()
    yield shared_tab
    shared_tab.open("nowhere")
    assert shared_tab.faults == []

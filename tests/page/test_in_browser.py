import csv
import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore_service import Settings
from tests.page.conftest import Visit
from tests.service.servers import under_prefix

COLUMN = "<b>$x$</b> &amp; %{y}"
SITE = "<img src=x onerror=alert(1)>"
POOL = "<i>pool #1 100%?"


def two_clusters(seed, shift=0.0, rows=600):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(rows, 2)) + 10 * (np.arange(rows) % 2)[:, None] + [shift, 0]
    return pd.DataFrame(points, columns=[COLUMN, "y"])


def small_spec():
    return sc.Spec.from_data(two_clusters(0), size=32, extremes=False)


def test_upload_decode_and_compare_with_markup_in_every_name(visit, tmp_path):
    page = visit.page
    for name, shift in (("a", 0), ("b", 3)):
        frame = two_clusters(shift, shift).assign(kind="=1+1", id=range(600))
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    visit.open()
    visit.sees("There is no collection yet")
    page.get_by_text("What to sketch").click()
    visit.field("By").fill("kind")
    visit.field("Collection name").fill(POOL)
    visit.field("Site").fill(SITE)
    visit.field("Table or sketch file").set_input_files(tmp_path / "a.csv")
    visit.sees('Column "id" looks like an id')
    visit.field("id").uncheck()
    visit.field("Size").fill("32")
    visit.press("Create")
    visit.sees(f"Added 600 rows to site {SITE}.")
    visit.follow(f"Open {POOL}")
    expect(page.get_by_role("heading", level=1)).to_contain_text(POOL)

    visit.follow("Add data")
    visit.field("Table or sketch file").set_input_files(tmp_path / "b.csv")
    visit.field("Site").fill("south")
    visit.press("Add")
    visit.sees("1,200 rows · 2 columns · 2 sites")
    visit.follow("Overview")
    for name in ("Rows by site", "Rows over time"):
        expect(visit.chart(name)).to_contain_text(SITE[:21])

    visit.follow("Model")
    visit.field("k").fill("2")
    visit.field("k").press("Enter")
    visit.sees("90% interval")
    expect(visit.chart("Darker cells").locator(".xtitle")).to_have_text(COLUMN)
    visit.field("Across").select_option("y")
    expect(visit.chart("Darker cells").locator(".xtitle")).to_have_text("y")
    model = sc.Model.load(visit.download("Download model"))
    assert model.columns == [COLUMN, "y"]
    assert sorted(model.centers[:, 1]) == pytest.approx([0, 10], abs=0.3)
    with visit.download("Coreset as CSV").open() as file:
        assert {row["kind"] for row in csv.DictReader(file)} == {"'=1+1"}
    visit.field("Largest k").fill("3")
    visit.press("Draw the curve")
    expect(visit.chart("Risk over k").locator(".point")).to_have_count(3)

    visit.follow("Compare")
    expect(visit.chart("between every two")).to_contain_text(SITE[:21])
    visit.press("Compare")
    visit.sees(f"{SITE} against south")
    visit.sees("They differ")
    expect(visit.chart("greater share").locator(".xtitle")).to_have_text(COLUMN)
    assert page.locator("main :is(b, i, img)").count() == 0

    page.set_viewport_size({"width": 360, "height": 700})
    for tab in ("Overview", "Model", "Compare", "Drift", "Add data"):
        visit.follow(tab)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_dropped_sketch_starts_a_collection_and_a_job_adds_to_it(visit, service, tmp_path):
    content = sc.sketch(two_clusters(0), small_spec()).to_bytes()
    visit.open()
    dropped = visit.page.evaluate_handle(
        """(bytes) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], "ward.sketch"));
            return transfer;
        }""",
        list(content),
    )
    visit.page.locator(".drop").dispatch_event("drop", {"dataTransfer": dropped})
    visit.press("Create")
    visit.follow("Open ward")
    assert sc.load(visit.download("Download sketch")).close_to(sc.Sketch.from_bytes(content))

    visit.follow("Add data")
    two_clusters(1).drop(columns="y").to_csv(tmp_path / "short.csv", index=False)
    visit.field("Table or sketch file").set_input_files(tmp_path / "short.csv")
    visit.field("Site").fill("north")
    visit.press("Add")
    expect(visit.page.get_by_role("alert")).to_contain_text('"y"')
    visit.expect_refusals(422)

    (tmp_path / "odd.csv").write_text(f"{COLUMN},y\n1,2\n3,4\n5,12-34\n")
    visit.field("Table or sketch file").set_input_files(tmp_path / "odd.csv")
    visit.press("Add")
    visit.sees("“12-34” in the field “NA” (under “How to read the file”)")
    visit.sees("“categories” (this page has no field for it")
    visit.expect_refusals(422)

    two_clusters(1).to_csv(tmp_path / "more.csv", index=False)
    visit.field("Source").fill("more.csv")
    visit.press("Start job")
    visit.sees("Added: 600 rows.")
    visit.sees("1,200 rows")


def test_a_running_job_shows_its_progress_and_can_be_cancelled(visit, service):
    service.client.create("pool", small_spec())
    jobs = Store(service.settings.store).collection("pool").jobs
    visit.open("pool/overview")
    visit.sees("No rows yet")
    job = jobs.start("north", "big.parquet")
    jobs.beat(job.id, 3, 8)
    expect(visit.field("Progress of big.parquet")).to_have_js_property("position", 3 / 8)
    visit.press("Cancel")
    visit.sees("cancelled")
    assert jobs.get(job.id).state == "cancelled"


def test_a_job_that_was_never_seen_running_updates_the_counts(visit, service):
    service.client.create("pool", spec := small_spec())
    pool = Store(service.settings.store).collection("pool")
    visit.open("pool/overview")
    visit.sees("No rows yet")
    sketch = sc.sketch(two_clusters(0), spec)
    pool.add("north", sketch, job=pool.jobs.start("north", "short.csv").id)
    visit.sees("600 rows · 2 columns")


def test_the_route_reference_needs_no_other_host(visit):
    visit.page.goto(f"{visit.url}/docs")
    visit.sees("Put Contribution")


def test_drift_names_the_day_that_changed(visit, service):
    pool = service.client.create("days", spec := small_spec())
    for day in range(12):
        start = datetime(2025, 3, 1, tzinfo=UTC) + timedelta(day)
        sketch = sc.sketch(two_clusters(day, shift=4 * (day == 9)), spec)
        pool.push(sketch, site="pump", start=start, end=start + timedelta(1))
    visit.open("days/drift")
    visit.chart("Effect size over time")
    alarms = visit.page.get_by_role("group", name="Alarms, largest first")
    expect(alarms.get_by_role("row")).to_have_text(
        [re.compile("^Window"), re.compile("^2025-03-10")]
    )


def test_a_site_signs_in_by_keyboard_and_sees_only_its_own(visit, service):
    pool = service.client.create("pool", spec := small_spec())
    for seed, site in enumerate(["mine", "theirs"]):
        pool.push(sc.sketch(two_clusters(seed), spec), site=site)
    tokens = Store(service.settings.store).tokens
    secret = tokens.create("site", collection="pool", site="mine")[0]
    page = visit.page
    visit.open("pool/overview")
    for typed, outcome in (("wrong", "unknown or revoked"), (secret, "Site mine")):
        expect(visit.field("Token")).to_be_focused()
        page.keyboard.type(f"{typed}\n")
        visit.sees(outcome)
    visit.expect_refusals(401, 401)
    visit.chart("Rows over time")
    expect(page.locator("main")).not_to_contain_text("theirs")

    page.get_by_role("link", name="Overview").focus()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    visit.field("Task").select_option("Linear regression")
    visit.field("Target").focus()
    page.get_by_role("button", name="Decode").press("Enter")
    visit.sees("The rows are this site's own.")
    visit.sees("exact")
    visit.press("Sign out")
    visit.sees("Enter a token")
    visit.expect_refusals(401)


def test_a_classifier_predicts_the_groups_with_no_target_chosen(visit, service):
    frame = two_clusters(0).assign(kind=["near", "far"] * 300)
    spec = sc.Spec.from_data(frame, by="kind", size=32, extremes=False)
    service.client.create("pool", spec).push(sc.sketch(frame, spec), site="a")
    visit.open("pool")
    visit.follow("Model")
    visit.field("Task").select_option("Linear classifier")
    visit.press("Decode")
    assert sc.Model.load(visit.download("Download model")).task == "classifier"


def test_a_site_sees_how_it_differs_from_the_rest(visit, service):
    store = Store(service.settings.store)
    store.create("pool", small_spec())
    for site, shift in (("north", 0), ("south", 3)):
        store.collection("pool").add(site, sc.sketch(two_clusters(shift, shift), small_spec()))
    token, _ = store.tokens.create("site", collection="pool", site="north")
    visit.page.add_init_script(f"sessionStorage.setItem('sketchcore-token', '{token}')")
    visit.open("pool/compare")
    visit.sees("north against all but north")
    visit.sees("They differ")
    visit.chart("Share in the change")
    expect(visit.page.get_by_role("status")).to_have_count(0)
    assert "south" not in visit.page.inner_text("main")


def test_the_page_works_under_a_path_prefix(browser, tmp_path):
    Store(tmp_path).create("pool", small_spec())
    Store(tmp_path).collection("pool").add("north", sc.sketch(two_clusters(0), small_spec()))
    with (
        under_prefix("/team/sketches", Settings(store=tmp_path)) as url,
        browser.new_context() as context,
    ):
        visit = Visit(context.new_page(), url)
        visit.open("pool")
        visit.chart("Rows by site")
        visit.follow("Model")
        visit.field("k").fill("2")
        visit.field("k").press("Enter")
        visit.sees("90% interval")
    assert visit.faults == []

"""Starting collections, adding to them, undoing that, and who may see what."""

import csv
import re

import pandas as pd
import pytest
from playwright.sync_api import expect

import sketchcore as sc
from sketchcore.storage import Policy, Store
from sketchcore_service import Settings
from tests.page.conftest import Visit
from tests.page.tables import COLUMN, by_day, csv_of, small_spec, two_clusters
from tests.service.servers import ServiceProcess, under_prefix

SITE = "<img src=x onerror=alert(1)>"
POOL = "<i>pool #1 + 100%?"
INCOME = "Income, k$"


def counts(service, name):
    sites = service.client.collection(name).summary().sites
    return {site: summary.count for site, summary in sites.items()}


def test_upload_decode_and_compare_with_markup_in_every_name(visit):
    page = visit.page
    a, b = (csv_of(two_clusters(s, s).assign(kind="=1+1", spare=two_clusters(9).y)) for s in (0, 3))
    visit.open()
    visit.sees("There is no collection yet")
    visit.unfold("What to sketch")
    for label, text in {"By": "kind", "Size": "32", "Collection name": POOL, "Site": SITE}.items():
        visit.field(label).fill(text)
    visit.field("Crosstabs").select_option("no")
    visit.drop({"a.csv": a})
    visit.field("spare").uncheck()
    visit.press("Create")
    visit.sees(f"Added 600 rows to site {SITE}.")
    visit.fits_a_phone()
    visit.follow(f"Open {POOL}")
    expect(page.get_by_role("heading", level=1)).to_contain_text(POOL)

    visit.follow("Add data")
    visit.field("Site").fill("south")
    visit.drop({"b.csv": b})
    visit.press("Add")
    visit.sees("1,200 rows · 2 columns · 2 sites")
    visit.follow("Overview")
    for chart in ("Rows by site", "Rows over time"):
        expect(visit.chart(chart)).to_contain_text(SITE[:11])

    visit.follow("Model")
    visit.field("k").fill("2")
    visit.field("k").press("Enter")
    expect(visit.chart("Darker cells").locator(".xtitle")).to_have_text(COLUMN)
    visit.field("Across").select_option("y")
    expect(visit.chart("Darker cells").locator(".xtitle")).to_have_text("y")
    model = sc.Model.load(visit.download("Download model"))
    assert model.columns == [COLUMN, "y"]
    assert sorted(model.centers[:, 0]) == pytest.approx([1.5, 11.5], abs=0.3)
    with visit.download("Coreset as CSV").open() as file:
        assert {row["kind"] for row in csv.DictReader(file)} == {"'=1+1"}

    visit.follow("Compare")
    visit.sees(f"{SITE} against south")
    visit.sees("They differ")
    expect(visit.chart("greater share").locator(".xtitle")).to_have_text(COLUMN)
    for tab in page.get_by_role("navigation").get_by_role("link").all():
        tab.click()
        visit.fits_a_phone()
    assert page.locator("main :is(b, i, img)").count() == 0


def test_three_dropped_files_make_one_collection_of_all_columns_and_three_sites(visit, service):
    towns = {
        town: two_clusters(seed, rows=100).rename(columns={COLUMN: INCOME}).assign(town=town)
        for seed, town in enumerate(["north", "south", "east"])
    }
    towns["east"].loc[:9, "y"] = None
    visit.open()
    visit.unfold("What to sketch")
    visit.field("Size").fill("16")
    visit.field("Log").fill(f'"{INCOME}"')
    visit.drop({f"{town}.csv": csv_of(rows) for town, rows in towns.items()})
    expect(visit.field("Site of east.csv")).to_have_value("east")
    visit.field("Site of east.csv").fill("orient")
    visit.field("Target").select_option(INCOME)
    visit.press("Create")
    visit.sees("east.csv: Added 100 rows to site orient.")
    assert counts(service, "north") == {"north": 100, "south": 100, "orient": 100}
    spec = service.client.collection("north").spec
    assert (spec.target, spec.missing, bool(spec.inputs[0].knee)) == (INCOME, "keep", True)
    assert sorted(spec.inputs[-1].levels) == sorted(towns)


def test_a_name_in_use_is_refused_and_a_spec_file_starts_an_empty_collection(visit, service, name):
    service.client.create(name, spec := small_spec()).push(two_clusters(0), site="a")
    visit.open()
    visit.field("Collection name").fill(name)
    visit.drop({"more.sketch": sc.sketch(two_clusters(1), spec).to_bytes()})
    visit.press("Create")
    visit.sees(f"There is already a collection named “{name}”")
    assert counts(service, name) == {"a": 600}

    visit.field("Collection name").fill("sketched")
    visit.press("Create")
    visit.sees("Open sketched")
    visit.field("Collection name").fill("")
    visit.drop({"agreed.spec.json": spec.to_json().encode()})
    visit.press("Create")
    visit.follow("Open agreed")
    visit.sees("No rows yet")
    assert service.client.collection("agreed").spec == spec
    visit.open("sketched")
    assert sc.load(visit.download("Download sketch")).close_to(sc.sketch(two_clusters(1), spec))


def test_a_file_that_was_corrected_on_disk_is_asked_for_again(visit, service, tmp_path):
    rows = two_clusters(0, rows=50).rename(columns={COLUMN: INCOME})
    (path := tmp_path / "mended.csv").write_bytes(csv_of(rows) + b"1,2,3\n")
    visit.open()
    visit.field("Files").set_input_files(path)
    visit.sees('"mended.csv", line 52')
    visit.sees("“missing” in the field “Malformed” (under “How to read the file”)")
    expect(visit.field("Malformed")).to_be_visible()
    path.write_bytes(csv_of(rows))
    visit.press("Create")
    visit.sees("mended.csv has changed since it was chosen. Choose it again.")
    visit.field("Files").set_input_files(path)
    visit.field("y").uncheck()
    visit.press("Create")
    visit.sees("Added 50 rows")
    assert service.client.collection("mended").spec.columns == [INCOME]


def test_known_sites_are_offered_and_advice_names_a_field_of_the_page(visit, service, name):
    service.client.create(name, small_spec()).push(two_clusters(0), site="south", id="first")
    visit.open(f"{name}/add")
    visit.sees("Known sites: south.")
    visit.field("Site").fill("South")
    visit.drop({"a.csv": csv_of(two_clusters(0))})
    visit.press("Add")
    visit.sees("These 600 rows were already counted for site south")

    visit.drop({"odd.csv": f"{COLUMN},y\n1,2\n3,4\n5,12-34\n".encode()})
    visit.press("Add")
    visit.sees('"odd.csv", line 4')
    visit.sees("“12-34” in the field “NA” (under “How to read the file”)")
    visit.sees("name it in “Categories” (of a new collection)")
    visit.field("NA").fill("12-34")
    visit.unfold("A file that was sent before")
    visit.field("Id").fill("first")
    visit.press("Add")
    visit.sees("“yes” in the field “Replace” (under “A file that was sent before”)")
    visit.field("Replace").select_option("yes")
    visit.press("Add")
    visit.sees("Added 3 rows to site south, in place of 600")
    assert not re.search(r"shell|\w=\w", visit.page.inner_text("form:visible >> nth=0"))


def test_a_job_on_a_grown_table_says_what_it_added(visit, service, name, data_root):
    pool = service.client.create(name, small_spec())
    two_clusters(0, rows=1000).to_csv(data_root / "grows.csv", index=False)
    service.client.wait(pool.submit("grows.csv").id)
    two_clusters(0, rows=1200).to_csv(data_root / "grows.csv", index=False)
    visit.open(f"{name}/add")
    visit.field("Source").fill("grows.csv")
    visit.button("Preview").last.click()
    visit.sees("Would add 200 rows to site default")
    assert pool.summary().count == 1000
    visit.press("Start job")
    visit.sees("Added 200 rows to site default, beside 1,000 already counted.")
    visit.sees("1,200 rows · 2 columns")


def test_a_running_job_shows_its_progress_and_can_be_cancelled(visit, service, name):
    service.client.create(name, small_spec())
    jobs = Store(service.settings.store).collection(name).jobs
    visit.open(name)
    visit.sees("No rows yet")
    job = jobs.start("north", "big.parquet")
    jobs.beat(job.id, 3, 8)
    expect(visit.field("Progress of big.parquet")).to_have_js_property("position", 3 / 8)
    visit.press("Cancel")
    visit.sees("cancelled")
    assert jobs.get(job.id).state == "cancelled"


def test_rows_are_retracted_restored_and_replaced_by_keyboard(visit, service, name, tmp_path):
    days, page = by_day(3, "Asia/Tokyo"), visit.page
    days.to_csv(path := tmp_path / "days.csv", index=False)
    pool = service.client.create(name, small_spec())
    pool.push(path, site="north", time_column="at", zone="Asia/Tokyo")
    whole = "days.csv of north, 2025-03-01 to 2025-03-03"

    begin = visit.enter

    def send(rows):
        visit.drop({"days.csv": csv_of(rows)})
        visit.tab_to(visit.field("Time column"))
        page.keyboard.type("at\n")

    visit.open(f"{name}/contributions")
    begin(f"Retract {whole}")
    visit.sees("This takes 300 rows")
    visit.fits_a_phone()
    page.keyboard.press("Escape")
    expect(visit.button(f"Retract {whole}")).to_be_focused()
    assert counts(service, name) == {"north": 300}

    visit.follow("3 periods")
    begin("Retract days.csv of north, 2025-03-02")
    begin("Retract")
    visit.sees("200 rows · 2 columns")
    begin("Restore days.csv of north, 2025-03-02")
    send(days)
    visit.sees("Added 100 rows to site north, beside 200 already counted.")

    visit.follow("Back to all contributions")
    begin(f"Retract {whole}")
    begin("Retract")
    visit.sees("Retracted 300 rows of site north.")
    begin(f"Restore {whole}")
    send(days)
    visit.sees("Added 300 rows to site north.")
    expect(visit.table("Retracted")).to_have_count(0)

    begin(f"Replace {whole}")
    visit.drop({"days.csv": csv_of(corrected := by_day(2, "Asia/Tokyo", rows=40))})
    begin("Preview")
    visit.sees("Would add 80 rows to site north, in place of 300.")
    visit.fits_a_phone()
    assert counts(service, name) == {"north": 300}
    begin("Replace")
    visit.sees("Added 80 rows to site north, in place of 300.")
    assert pool.sketch().close_to(sc.sketch(corrected, pool.spec))


def test_settings_change_the_policy_and_delete_the_collection(visit, service, name):
    pool = service.client.create(name, small_spec(), min_rows=5)
    for seed, (days, rows) in enumerate([(40, 70), (31, 50), (29, 30)]):
        end = pd.Timestamp.now("UTC") - pd.Timedelta(days=days)
        sketch = sc.sketch(two_clusters(seed, rows=rows), pool.spec)
        pool.push(sketch, site="a", start=end - pd.Timedelta(days=5), end=end)
    visit.open(f"{name}/settings")
    expect(visit.field("Min rows")).to_have_value("5")
    visit.type("Retention days", "30\n")
    visit.sees("This erases 120 of the 150 rows at once")
    visit.fits_a_phone()
    visit.enter("Erase and save")
    visit.sees("Saved the settings.")
    assert pool.summary().count == 30
    assert (pool.summary().policy.retention_days, pool.summary().policy.min_rows) == (30, 5)
    visit.press("Delete collection")
    assert pool.summary().name == name
    visit.press("Delete")
    visit.sees("New collection")
    assert name not in [each.name for each in service.client.collections()]


def test_the_page_follows_another_clients_pushes_and_deletion(visit, service, name):
    pool = service.client.create(name, small_spec())
    for seed, site in enumerate("abc"):
        pool.push(two_clusters(seed), site=site)
    visit.open(f"{name}/model?task=pca&k=1")
    visit.sees("Principal components, k = 1")
    visit.unfold("Rows to use")
    visit.field("k").fill("2")
    pool.push(two_clusters(3), site="fourth")
    expect(visit.field("fourth")).to_be_checked()
    expect(visit.page.locator(".figures")).to_contain_text("2,400")
    expect(visit.field("k")).to_have_value("2")
    expect(visit.field("k")).to_be_focused()

    pool.push(two_clusters(4), site="a")
    visit.press("Update")
    expect(visit.page.locator(".figures")).to_contain_text("3,000")
    pool.delete()
    visit.sees("This collection has been deleted.")


def test_the_printed_address_signs_the_page_in(browser, tmp_path):
    with ServiceProcess(tmp_path, no_auth=False) as service, browser.new_context() as context:
        visit = Visit(page := context.new_page(), service.url)
        visit.open()
        visit.sees("Enter a token")
        page.goto(service.signed_in)
        visit.sees("Role: admin")
        assert page.url == f"{service.url}/#/"
        page.reload()
        visit.sees("New collection")
    assert visit.faults == []


def test_the_route_reference_needs_no_other_host(visit):
    visit.page.goto(f"{visit.url}/docs")
    visit.sees("Put Contribution")


def test_a_site_under_a_path_prefix_signs_in_sees_its_share_and_is_revoked(browser, tmp_path):
    store, spec = Store(tmp_path), small_spec()
    store.create("pool", spec, Policy(allow_exact=True))
    for site, shift, rows in (("mine", 0, 5000), ("theirs", 3, 15_000)):
        store.collection("pool").add(site, sc.sketch(two_clusters(shift, shift, rows), spec))
    secret, token = store.tokens.create("site", collection="pool", site="mine")
    with (
        under_prefix("/team/sketches", Settings(store=tmp_path)) as url,
        browser.new_context() as context,
    ):
        visit = Visit(page := context.new_page(), url)
        visit.open("pool/overview")
        for typed, outcome in (("wrong", "unknown or revoked"), (secret, "Site mine")):
            expect(visit.field("Token")).to_be_focused()
            page.keyboard.type(f"{typed}\n")
            visit.sees(outcome)
        visit.sees("your 5,000 rows")
        visit.chart("Rows over time")

        visit.tab_to(page.get_by_role("link", name="Query"))
        page.keyboard.press("Enter")
        visit.tab_to(visit.field("SQL"))
        page.keyboard.press("Control+a")
        page.keyboard.type("SELECT count(*) FROM t\n")
        visit.sees("asked of 5,000 rows")

        visit.follow("Add data")
        visit.drop({"more.csv": csv_of(two_clusters(7))})
        sent = []
        page.on("request", lambda request: sent.extend([request.url] * (request.method == "POST")))
        visit.press("Add")
        visit.sees("A file leaves a site only if")
        assert sent == []
        visit.field("Exact").select_option("yes")
        visit.press("Add")
        visit.sees("Added 600 rows to site mine.")

        visit.follow("Contributions")
        assert [row[0] for row in visit.rows("Contributions")] == ["mine", "mine"]
        assert visit.rows("What leaves each site") == [["mine", "exact sums of 5,600 rows"]]
        assert "theirs" not in page.text_content("main")

        store.tokens.revoke(token.id)
        visit.sees("That token is unknown or revoked.")
        assert "Bearer" not in page.inner_text("main")
    assert visit.faults == []


def test_a_create_that_is_cut_off_is_tried_again_and_counts_each_row_once(visit, service, name):
    visit.open()
    visit.unfold("What to sketch")
    visit.field("Size").fill("16")
    visit.drop({f"{site}.csv": csv_of(two_clusters(ord(site), rows=60)) for site in "ab"})
    visit.page.route("**/sites/b/rows?*", lambda route: route.abort(), times=1)
    visit.type("Collection name", f"{name}\n")
    visit.sees("Press “Create” again to finish.")
    assert counts(service, name) == {"a": 60}
    assert visit.faults.pop().endswith("ERR_FAILED")
    visit.fits_a_phone()
    visit.enter("Create")
    visit.sees(f"Open {name}")
    assert counts(service, name) == {"a": 60, "b": 60}


def test_a_retracted_file_is_listed_once_and_its_refusal_names_restore(visit, service, name):
    pool = service.client.create(name, spec := small_spec())
    sketch = sc.sketch(two_clusters(0), spec)
    for id in ("/exports/a.sketch", "a.sketch"):
        pool.push(sketch, site="north", id=id)
        pool.retract_site("north")
    (listed,) = pool.contributions(retracted=True)
    visit.open(f"{name}/add")
    visit.drop({"a.sketch": sketch.to_bytes()})
    visit.unfold("A file that was sent before")
    visit.field("Id").fill(listed.source)
    visit.type("Site", "north\n")
    advice = visit.sees("Press “Restore” under")
    visit.fits_a_phone()
    visit.tab_to(advice.get_by_role("link"))
    visit.page.keyboard.press("Enter")
    ((_, source, when, rows, _),) = visit.rows("Retracted")
    assert (source, rows) == ("a.sketch", "600")
    visit.enter(f"Restore a.sketch of north, {when}")
    visit.drop({"a.sketch": sketch.to_bytes()})
    visit.enter("Restore")
    visit.sees("Added 600 rows to site north.")
    expect(visit.table("Retracted")).to_have_count(0)


def test_a_push_is_previewed_and_the_spec_shows_what_it_gained(visit, service, name):
    january = two_clusters(0, rows=90).rename(columns={COLUMN: "x"}).assign(plan="free")
    january.loc[::2, "plan"] = "plus"
    february = january.assign(x=january.x.to_numpy()[::-1], plan=SITE, tip=january.y / 3)
    pool = service.client.create(name, sc.Spec.from_data(january, size=16))
    pool.push(january, site="shop")
    gains = f'the level "{SITE}" of "plan"; the column "tip"'
    visit.open(f"{name}/add")
    visit.drop({"february.csv": csv_of(february)})
    visit.type("Site", "shop")
    visit.enter("Preview")
    visit.sees(f"Would add 90 rows to site shop. The spec would gain {gains}.")
    visit.fits_a_phone()
    assert (pool.summary().count, pool.summary().versions) == (90, 1)
    visit.enter("Add")
    visit.sees(f"Added 90 rows to site shop. The spec gained {gains}.")

    visit.drop({"march.csv": csv_of(january.rename(columns={"x": "total"}).assign(tip=1))})
    visit.enter("Add")
    visit.sees("“Change the columns” (under Spec): give it “x=total” in the field “Rename”")
    visit.follow("Spec")
    visit.type("Rename", "x=total\n")
    visit.sees('The spec gained the name "total" for "x".')
    pool.send_summary(sc.summarize(february.assign(plan="pro")), site="kiosk")
    visit.enter("Add their columns and levels")
    expect(visit.table("Versions").locator("tbody tr")).to_have_count(4)
    assert [added.split("\n") for _, added in visit.rows("Versions")][:3] == [
        ['the level "pro" of "plan"'],
        ['the name "total" for "x"'],
        gains.split("; "),
    ]
    expect(visit.table("Columns of the spec")).to_contain_text(f"free, plusadded {SITE}, pro")
    visit.fits_a_phone()


def test_what_leaves_each_site_and_its_budget_are_shown(visit, service, name):
    spec = sc.Spec.from_ranges({COLUMN: (-5, 15), "y": (-5, 15)}, size=16)
    pool = service.client.create(name, spec, budget_epsilon=4)
    for site, epsilon in (("north", 1), ("south", 3)):
        pool.push(sc.release(two_clusters(epsilon, rows=3000), spec, epsilon=epsilon), site=site)
    pool.retract_site("south")
    visit.open(f"{name}/contributions")
    visit.sees("Each site may spend ε = 4")
    left = [f"{pool.budget(site).spent[0].epsilon_left:g}" for site in ("north", "south")]
    assert visit.rows("What leaves each site") == [
        ["north", f"releases of about {pool.summary().count:,} rows", "1", left[0]],
        ["south", "nothing that still counts", "3", left[1]],
    ]
    visit.tab_to(visit.table("What leaves each site"))
    visit.fits_a_phone()


def test_the_questions_of_a_new_collection_are_answered_exactly(visit, service, name):
    rows = two_clusters(0).rename(columns={COLUMN: "x"})
    rows = rows.assign(
        **{
            key: (rows.index // n % 2).map("ab".__getitem__)
            for key, n in zip("pqr", (1, 2, 4), strict=True)
        }
    )
    sql = "SELECT p, q, r, avg(x) FROM t GROUP BY p, q, r"
    visit.open()
    visit.unfold("What to sketch")
    visit.field("Size").fill("16")
    visit.type("Questions", f"{sql}\nSELECT count(*) FROM t")
    visit.drop({f"{name}.csv": csv_of(rows)})
    visit.enter("Create")
    visit.sees(f"Open {name}")
    visit.fits_a_phone()
    assert service.client.collection(name).query(sql).kind == "exact"

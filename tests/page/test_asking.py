"""The views that answer: the profile, queries, models, comparisons and dates."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import sketchcore as sc
from sketchcore.storage import Store
from tests.page.conftest import Visit
from tests.page.tables import COLUMN, by_day, csv_of, small_spec, two_clusters
from tests.service.servers import served

INCOME = "Income, k$"


def as_number(text):
    return float(text.replace(",", ""))


@pytest.fixture(scope="module")
def people(service):
    """A mixed table with gaps, whose last column is a category."""
    rng = np.random.default_rng(0)
    age = rng.integers(20, 50, 400)
    rows = pd.DataFrame({"age": age, INCOME: (age + rng.normal(0, 5, 400)).round(1)})
    rows["plan"] = np.where(age > 40, "=paid", "free")
    rows.loc[:39, INCOME] = None
    spec = sc.Spec.from_data(rows, all_columns=True, size=16)
    service.client.create("people", spec).push(rows, site="a")
    return rows


@pytest.fixture(scope="module")
def tokyo(service):
    """Sixty days in Tokyo, of which 20 April is odd, and one upload with no time."""
    pool = service.client.create("tokyo", small_spec())
    pool.push(two_clusters(99), site="late")
    pool.push(by_day(60, "Asia/Tokyo", [50]), site="pump", time_column="at", zone="Asia/Tokyo")


def test_the_overview_is_a_profile_and_gives_synthetic_rows(visit, people):
    visit.open("people")
    tile = visit.page.get_by_role("region", name=INCOME)
    expect(tile).to_contain_text("10% missing")
    median = tile.locator("dl div", has_text="Median").locator("dd").inner_text()
    assert as_number(median) == pytest.approx(people[INCOME].median(), abs=0.3)
    bars = visit.page.get_by_role("img", name="Histogram of age").locator("span")
    expect(bars).to_have_count(30)
    expect(bars.first).to_have_attribute("title", f"20: about {(people.age == 20).sum()} rows")
    expect(visit.page.get_by_role("region", name="plan").get_by_role("listitem")).to_have_text(
        [f"{level}{100 * share:.3g}%" for level, share in people.plan.value_counts(True).items()]
    )
    exact = people.age.corr(people[INCOME])
    assert visit.plotted("Correlations")[0]["z"][0][1] == pytest.approx(exact, abs=0.02)

    visit.field("Synthetic rows").fill("250")
    synthetic = pd.read_csv(visit.download("Download synthetic rows"))
    assert (synthetic.shape, list(synthetic)) == ((250, 3), list(people))


def test_the_overview_splits_into_a_studys_first_table(visit, people):
    visit.open("people")
    visit.tab_to(visit.field("Split by"))
    visit.page.keyboard.press("ArrowDown")
    shown = {line: cells for line, *cells in visit.rows("Columns by group")}
    groups = [own for _, own in people.groupby("plan")]
    assert list(shown) == ["Rows", "age", INCOME, f"{INCOME}, missing"]
    assert shown["Rows"] == [f"{len(own)} ({len(own) / 4:.3g}%)" for own in groups]
    assert shown["age"] == [f"{own.age.mean():.4g} ({own.age.std():.4g})" for own in groups]
    assert shown[f"{INCOME}, missing"] == [str(own[INCOME].isna().sum()) for own in groups]
    saved = pd.read_csv(visit.download("Download table")).query("column == 'age'")
    assert list(saved["mean"]) == pytest.approx([own.age.mean() for own in groups])
    visit.fits_a_phone()


def test_the_deviation_of_twelve_rows_is_that_of_pandas(visit, service, name):
    rows = pd.DataFrame({"x": np.arange(12.0) ** 1.4})
    service.client.create(name, small_spec(rows)).push(rows, site="a")
    visit.open(name)
    expect(visit.page.get_by_role("region", name="x")).to_contain_text(
        f"Deviation{rows.x.std():.4g}"
    )


def test_a_query_is_exact_or_has_an_interval_and_lives_in_the_address(visit, people):
    visit.open("people/query")
    visit.press("By category")
    visit.sees("Every figure is exact.")
    exact = people.groupby("plan")[INCOME].agg(["size", "mean"])
    for plan, rows, mean in visit.rows("Answer"):
        assert [int(rows), float(mean)] == pytest.approx(list(exact.loc[plan]), rel=1e-5)
    assert list(pd.read_csv(visit.download("Download answer")).plan) == ["free", "'=paid"]

    visit.field("SQL").fill(
        f"""SELECT avg(age) FROM t WHERE "{INCOME}" > 33.33 AND plan = 'free'"""
    )
    visit.field("SQL").press("Enter")
    visit.sees("90% interval")
    value, low, high = map(float, re.findall(r"[\d.]+", visit.rows("Answer")[0][0]))
    chosen = people[(people[INCOME] > 33.33) & (people.plan == "free")]
    assert low < value == pytest.approx(chosen.age.mean(), abs=1) and value < high
    visit.page.go_back()
    visit.chart("mean of each group")
    expect(visit.field("SQL")).to_have_value(re.compile("GROUP BY"))


def test_a_model_lives_in_the_address_and_a_regression_predicts_a_number(visit, people):
    page = visit.page
    visit.open("people/model")
    visit.field("Task").select_option("Linear classifier")
    expect(visit.field("Target")).to_have_value("plan")
    visit.press("Decode")
    visit.sees("Linear classifier, predicting plan")
    visit.field("Task").select_option("Linear regression")
    expect(visit.field("Target")).to_have_value(INCOME)
    visit.field("plan").uncheck()
    visit.press("Decode")
    visit.sees(f"Linear regression, predicting {INCOME}")

    page.reload()
    visit.sees(f"Linear regression, predicting {INCOME}")
    expect(visit.field("plan")).not_to_be_checked()
    assert sc.Model.load(visit.download("Download model")).columns == ["age"]
    visit.follow("Query")
    visit.follow("Model")
    visit.sees("Linear regression, predicting")
    for _ in range(3):
        page.go_back()
    visit.sees("Linear classifier, predicting plan")
    expect(visit.field("Task")).to_have_value("classifier")

    visit.open("people/model?task=mlp&hidden=0")
    visit.sees("Check “Hidden” (under “More options”): it should be greater than")


def test_the_columns_that_are_ticked_are_those_that_are_clustered(visit, people):
    visit.open("people/model")
    expect(visit.field("plan")).not_to_be_checked()
    visit.field("plan").check()
    visit.press("Decode")
    visit.sees("k-means, k = 5")
    assert sc.Model.load(visit.download("Download model")).columns == ["age", INCOME, "plan"]


def test_the_curve_fits_every_k_and_a_second_decode_wins(visit, service, name):
    rng = np.random.default_rng(0)
    corners = 20 * np.array(np.unravel_index(np.arange(800) % 8, (2, 4))).T
    rows = pd.DataFrame(corners + rng.normal(size=(800, 2)), columns=["x", "y"])
    service.client.create(name, small_spec(rows, size=64)).push(rows, site="a")
    visit.open(f"{name}/model")
    held = []
    visit.page.route("**/decode?", lambda route: held.append(route), times=1)
    for k in ("3", "8"):
        visit.field("k").fill(k)
        visit.press("Decode")
    visit.sees("k-means, k = 8")
    assert [route.request.post_data_json["k"] for route in held] == [3]

    visit.field("Largest k").fill("20")
    visit.press("Draw the curve")
    (curve,) = visit.plotted("Risk over k")
    assert curve["x"] == list(range(1, 21))
    assert np.argmin(np.diff(np.log(curve["y"]))) + 2 == 8
    visit.field("Largest k").fill("200")
    visit.press("Draw the curve")
    visit.sees("That is 200 values of k, and a curve has at most 64.")


def test_digits_tell_near_values_apart_and_the_odd_site_comes_first(visit, service, name):
    rng = np.random.default_rng(0)
    sites = [
        f"the weather station on the roof of building {at} in the north campus" for at in "abc"
    ]
    latitudes = np.array([40.7061, 40.7102, 40.7143])
    tables = [
        pd.DataFrame(
            {
                "latitude": rng.normal(latitudes[np.arange(3000) % 3], 0.0002),
                "pressure": rng.normal(1013 + 0.3 * (site == sites[2]), 0.4, 3000),
            }
        )
        for site in sites
    ]
    pool = service.client.create(name, small_spec(pd.concat(tables)))
    for site, rows in zip(sites, tables, strict=True):
        pool.push(rows, site=site)

    visit.page.route(
        "**/picture?", lambda route: route.fulfill(status=429, json={"detail": "Busy."})
    )
    visit.open(f"{name}/model?task=kmeans&k=3&columns=latitude")
    visit.sees("Busy.")
    shown = sorted(float(row[-1]) for row in visit.rows("Parameters"))
    assert shown == pytest.approx(latitudes, abs=0.001)

    visit.follow("Compare")
    visit.sees(f"{sites[2]} against {sites[0]}, {sites[1]}")
    (means,) = (row[1:] for row in visit.rows("What changed") if row[0] == "Mean of pressure")
    assert list(map(as_number, means)) == pytest.approx([1013.3, 1013], abs=0.03)
    visit.unfold("Each column")
    assert [row[:2] for row in visit.rows("Each column")] == [
        ["pressure", "yes"],
        ["latitude", "no"],
    ]
    labels = visit.chart("between every two").evaluate("chart => chart.layout.yaxis.ticktext")
    assert (len(set(labels)), max(map(len, labels)) < 30) == (3, True)
    visit.chart("Share in the change")
    visit.sees("Busy.")
    visit.page.unroute("**/picture?")


def test_compare_opens_on_halves_that_have_rows(visit, service, name):
    pool = service.client.create(name, small_spec())
    pool.push(two_clusters(9), site="a")
    pool.push(by_day(4), site="a", time_column="at")
    visit.open(f"{name}/compare")
    visit.sees("up to 2025-03-02 against from 2025-03-03")
    visit.sees("200 and 800")


def test_dates_are_those_of_the_collections_zone_and_the_timeline_is_daily(visit, tokyo):
    visit.open("tokyo")
    assert ["pump", "6,000", "0", "2025-03-01", "2025-04-29"] in visit.rows("Sites")
    days = pd.date_range("2025-03-01", periods=60).strftime("%Y-%m-%d")
    assert visit.plotted("Rows over time, per day")[0]["x"] == list(days)
    visit.sees("600 rows sent with no time span are left out here.")
    visit.field("Rows per").select_option("month")
    visit.field("Rows with no time").select_option("shown")
    assert [trace["y"] for trace in visit.plotted("per month")] == [[3100, 2900], [600]]

    visit.follow("Contributions")
    visit.follow("60 periods")
    visit.sees("Showing 15 of 60 rows.")
    visit.press("Show all")
    assert [row[2] for row in visit.rows("Periods")] == list(days[::-1])


def test_days_sent_as_sketches_show_their_own_dates(visit, service, name):
    pool = service.client.create(name, spec := small_spec())
    start, end = pd.date_range("2025-03-01", periods=2, tz="Asia/Tokyo")
    pool.push(sc.sketch(two_clusters(0), spec), site="a", start=start, end=end)
    visit.open(name)
    assert visit.rows("Sites") == [["a", "600", "0", "2025-03-01", "2025-03-01"]]


def test_drift_names_the_day_keeps_its_reference_and_explains_in_view(visit, tokyo):
    page = visit.page
    visit.open("tokyo/drift")
    ((day, _, reason, _),) = visit.rows("Alarms")
    assert (day, reason.startswith(COLUMN)) == ("2025-04-20", True)
    for title in (COLUMN, "Effect size of all columns"):
        *_, limit, value, alarm = visit.plotted(f"{title} over time")
        points = zip(value["x"], value["y"], limit["y"], strict=True)
        assert [x for x, y, most in points if y > most] == alarm["x"] == [day]

    reference = page.get_by_role("group", name="Reference")
    expect(reference.get_by_label("From (Asia/Tokyo)")).to_have_value("2025-03-01")
    reference.get_by_label("To (Asia/Tokyo)").fill("2025-03-25")
    visit.press("Show drift")
    visit.sees(re.compile("^25 days"))
    page.set_viewport_size({"width": 1200, "height": 400})
    visit.press("Explain 2025-04-20")
    expect(visit.sees("Why 2025-04-20 raised an alarm")).to_be_in_viewport()
    visit.sees(answer := "2025-03-01 to 2025-03-25 against 2025-04-20")
    visit.fits_a_phone()

    page.reload()
    visit.sees(answer)
    expect(reference.get_by_label("To (Asia/Tokyo)")).to_have_value("2025-03-25")
    page.go_back()
    page.go_back()
    visit.sees(re.compile("^15 days"))


def test_a_monitor_is_saved_follows_late_rows_and_its_alarm_is_acknowledged(visit, service, name):
    pool = service.client.create(name, small_spec())
    for site, shifted in (("a", []), ("b", [20])):
        pool.push(by_day(24, shifted=shifted), site=site, time_column="at")
    visit.open(f"{name}/monitors")
    visit.sees("There is no monitor yet.")
    visit.open(f"{name}/drift?against=last&last=14&by=site&end=2025-03-24")
    assert [row[0] for row in visit.rows("Alarms")] == ["2025-03-21, b"]
    visit.press("Save as a monitor")
    expect(visit.page.get_by_role("dialog").locator("input").first).to_be_focused()
    visit.page.keyboard.type("daily\n")
    visit.sees("Each day of each site (up to 2025-03-24), against the last 14")
    visit.sees("1 open alarm")
    visit.chart("Rows over time: rows")
    visit.fits_a_phone()
    visit.press("Acknowledge 2025-03-21, b")
    expect(visit.table("Monitors").locator(".badge")).to_have_text(["cannot fire"])  # It has ended.
    assert [alarm.state for alarm in pool.alarms()] == ["acknowledged"]

    pool.push(by_day(23, shifted=[22], rows=900)[-900:], site="a", time_column="at")
    expect(visit.button("Acknowledge 2025-03-23, a")).to_be_visible()
    visit.press("Delete daily")
    visit.press("Delete")
    visit.sees("There is no monitor yet.")
    assert pool.monitors() == []


def test_trees_are_shown_as_rules_and_a_glm_as_its_table(visit, people):
    visit.open("people/model?task=boosted&target=plan&trees=3&leaves=2")
    assert visit.plotted("Importance of each column")[0]["hovertext"][0] == "age"
    visit.field("Tree").fill("2")
    rules = visit.page.locator(".tree li")
    expect(rules).to_have_text([re.compile(r"^age ≤ 40\b.* \+"), re.compile(r"^age > 40\b.* -")])
    visit.field("Tree").fill("4")
    visit.sees("Choose a tree from 1 to 3.")

    visit.field("Task").select_option("Generalised linear model")
    visit.field("Target").fill("age")
    visit.field(INCOME).uncheck()
    visit.unfold("More options")
    visit.field("Reference").fill("plan=free")
    visit.press("Decode")
    visit.sees("plan=free")
    terms = {term: cells for term, *cells in visit.rows("Parameters")}
    coefficient, _, low, high, p_value = terms["plan==paid"]
    means = people.groupby("plan").age.mean()
    assert float(low) < float(coefficient) < float(high)
    assert (float(coefficient), p_value) == (
        pytest.approx(means["=paid"] - means["free"], 0.01),
        "< 1e-9",
    )


@pytest.mark.filterwarnings("ignore:The sketch leaves")
def test_a_glm_takes_terms_and_shows_ratios_and_the_sites_score_it(visit, service, name):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.integers(20, 60, 1200), "arm": rng.choice(["a", "b"], 1200)})
    rows["years"] = rng.integers(1, 4, 1200)
    rows["falls"] = rng.poisson(rows.years * np.where(rows.arm == "b", 2, 1))
    pool = service.client.create(name, sc.Spec.from_data(rows, size=16, holdout=0.25))
    tables = {"north": rows[:600], "south": rows[600:]}
    for site, own in tables.items():
        pool.push(own, site=site)
    visit.open(f"{name}/model?task=glm&target=falls&family=poisson&offset=ln(years)")
    visit.type("Terms", "arm\nspline(age, 2)")
    expect(visit.field("years")).to_have_count(0)
    visit.enter("Decode")
    expect(visit.table("Parameters")).to_contain_text("spline(age)[2]")
    expect(visit.table("Parameters").locator("th").nth(1)).to_have_text("Rate ratio")
    ((ratio, low, high, *_),) = (r[1:] for r in visit.rows("Parameters") if r[0] == "arm=b")
    model = sc.Model.load(visit.download("Download model"))
    own = model.summary().loc["arm=b", ["rate_ratio", "ratio_low", "ratio_high"]]
    assert [float(ratio), float(low), float(high)] == pytest.approx(list(own), abs=1e-3)
    assert float(low) < 2 < float(high)
    visit.fits_a_phone()
    expect(visit.page.get_by_role("alert")).to_have_count(0)

    visit.enter("Score at the sites")
    visit.type("Name", "scores")
    visit.type("By", "site\n")
    visit.sees("--refinement 'scores'")
    with ThreadPoolExecutor() as threads:
        [*threads.map(lambda s: pool.send_updates(tables[s], site=s, id="scores"), tables)]
    visit.sees("Scores on held-out rows")
    exact = {s: sc.risk(own, model, held_out=True).metrics["rmse"] for s, own in tables.items()}
    shown = {site: float(rmse) for site, rmse, *_ in visit.rows("Scores by group")}
    assert shown == pytest.approx(exact, abs=1e-3)
    visit.fits_a_phone()


def test_rounds_are_started_followed_and_go_on_without_a_site(visit, service, name):
    pool = service.client.create(name, small_spec())
    tables = {site: two_clusters(seed) for seed, site in enumerate(["north", "south", "absent"])}
    for site, rows in tables.items():
        pool.push(rows, site=site)
    visit.open(f"{name}/model?task=kmeans&k=2")
    visit.press("Refine with the sites")
    visit.field("Name").fill("first")
    visit.press("Start")
    visit.sees("3 sites")
    visit.sees("--site SITE --refinement 'first'")
    visit.fits_a_phone()

    del tables["absent"]
    with pytest.warns(sc.SketchWarning, match="1 of the 3 sites"), ThreadPoolExecutor() as threads:
        sending = [
            threads.submit(pool.send_updates, tables[s], site=s, id="first", timeout=100)
            for s in tables
        ]
        expect(
            visit.table("Sites of the refinement").get_by_text("sent", exact=True)
        ).to_have_count(2)
        visit.press("Drop absent")
        visit.press("Drop")
        visit.sees("dropped")
    model = sc.Model.load(visit.download("Download model"))
    assert {each.result().fingerprint for each in sending} == {model.fingerprint}
    pooled = pd.concat(tables.values())
    exact = pooled.groupby(pooled.y > 5).y.mean()
    assert sorted(model.centers[:, 1]) == pytest.approx(list(exact))
    assert visit.plotted("Exact risk in each round")[0]["y"] == pool.refinement("first").losses
    assert ["absent", "dropped"] in [row[:2] for row in visit.rows("Sites of the refinement")]


def test_settings_show_and_change_what_may_leave_a_site(visit, service, name):
    pool = service.client.create(name, small_spec())
    visit.open(f"{name}/settings")
    expect(visit.field("Site epsilon")).to_have_value("8")
    expect(visit.field("Min pooled rows")).to_have_value("10")
    visit.field("Site epsilon").fill("2.5")
    visit.field("Allow exact").select_option("yes")
    visit.press("Save")
    visit.sees("Saved the settings.")
    policy = pool.summary().policy
    assert (policy.site_epsilon, policy.allow_exact, policy.min_pooled_rows) == (2.5, True, 10)


def test_a_site_asks_about_the_pool_of_releases_and_compares_itself(browser, tmp_path):
    store, spec = Store(tmp_path), small_spec()
    store.create("pool", spec)
    for site, shift in (("mine", 0), ("theirs", 3)):
        rows = two_clusters(shift, shift, 5000)
        store.collection("pool").add(site, sc.release(rows, spec, epsilon=8))
    secret, _ = store.tokens.create("site", collection="pool", site="mine")
    with served(tmp_path) as service, browser.new_context() as context:
        visit = Visit(page := context.new_page(), service.url)
        page.goto(f"{service.url}/#token={secret}")
        visit.follow("pool")
        visit.sees("These figures carry noise")
        visit.follow("Query")
        visit.press("Run")
        visit.sees(f"asked of {store.collection('pool').summary().count:,} rows")
        visit.follow("Compare")
        visit.sees("mine against all but mine")
        visit.sees("They differ")
        assert "theirs" not in page.text_content("main")
    assert visit.faults == []


def test_the_overview_shows_each_card_when_it_is_ready(visit, people):
    held = []
    visit.page.route("**/describe?", lambda route: held.append(route), times=1)
    visit.open("people")
    visit.chart("Rows over time")
    visit.tab_to(visit.button("Download sketch"))
    visit.sees("Describing the columns…")
    held[0].continue_()
    visit.chart("Correlations")
    visit.fits_a_phone()


def test_an_answer_over_time_is_a_line_in_its_band_and_doubts_are_marked(visit, service, name):
    rows = by_day(6, "Asia/Tokyo").rename(columns={COLUMN: "x"})
    rows = rows[rows["at"].dt.day != 4]
    pool = service.client.create(name, sc.Spec.from_data(rows[["x", "y"]], size=16))
    pool.push(rows, site="a", time_column="at", zone="Asia/Tokyo")
    visit.open(f"{name}/query")
    visit.enter("Over time")
    (line,) = visit.plotted("mean over day")
    means = list(rows.groupby("at").y.mean())
    assert line["y"] == pytest.approx([*means[:3], None, *means[3:]])
    assert [row[0] for row in visit.rows("Answer")] == [f"2025-03-0{day}" for day in "12356"]
    visit.tab_to(visit.field("Chart of"))
    visit.page.keyboard.press("ArrowUp")
    assert visit.plotted("n over day")[0]["y"] == [100, 100, 100, None, 100, 100]

    sql = 'SELECT date("at") AS d, avg(y) AS m FROM t WHERE x BETWEEN 1.2345 AND 1.5678 GROUP BY d'
    visit.type("SQL", f"{sql}\n")
    *bands, line = visit.plotted("m over d")
    answer = pool.query(sql)
    ends = {end for _, _, *both in answer.rows for end in both}
    assert {y for band in bands for y in band["y"]} == ends
    assert line["marker"]["symbol"].count("circle-open") == len(answer.maybe_empty) > 0
    marked = [at for at, row in enumerate(visit.rows("Answer")) if "may be empty" in row[0]]
    assert marked == answer.maybe_empty
    visit.fits_a_phone()

    visit.type("SQL", f"{sql} ORDER BY m\n")
    visit.chart("m of each group")
    sure = ["rank not proved" not in row[0] for row in visit.rows("Answer")]
    assert sum(sure) == pool.query(f"{sql} ORDER BY m").certain_ranks < len(sure)


def test_advice_can_be_followed_and_has_no_internal_word(visit, service, name):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=900), "color": rng.choice(list("DEJ"), 900)})
    pool = service.client.create(name, sc.Spec.from_data(rows, size=16))
    pool.push(rows, site="a")
    pool.push(rows.assign(x=rows.x + 4 * (rows.color == "J")), site="b")
    alert = visit.page.get_by_role("alert")

    visit.open(f"{name}/model?task=glm&target=color")
    expect(alert).to_contain_text("Give a condition as “Target”")
    visit.field("color").uncheck()
    visit.type("Target", "color = 'J'\n")
    assert "x" in [row[0] for row in visit.rows("Parameters")]
    visit.open(f"{name}/model?task=kmeans&k=2&columns=x&columns=color")
    expect(visit.table("Parameters")).to_contain_text(re.compile(r"J (9\d|100)%"))
    assert "=" not in visit.table("Parameters").inner_text()
    visit.fits_a_phone()

    visit.open(f"{name}/compare")
    assert any("color is J" in row[0] for row in visit.rows("Regions"))
    assert "color=" not in visit.page.inner_text("main")
    visit.fits_a_phone()

    visit.open(f"{name}/query")
    visit.type("SQL", "SELECT count(*) FROM t WHERE x & 3\n")
    expect(alert).to_contain_text("A query cannot have `x & 3` here.")
    visit.fits_a_phone()


def test_a_refusal_names_what_the_request_had_and_reads_as_a_sentence(visit, tokyo):
    alert = visit.page.get_by_role("alert")
    visit.open("tokyo/drift?reference.start=2025-03-09&reference.end=2025-03-01")
    expect(alert).to_have_text("The request is not valid: reference: end must come after start.")
    visit.open("tokyo/drift?against=last&start=2024-01-01&end=2024-01-05")
    expect(alert).to_contain_text("Change its start and end, or the “Window”.")
    visit.fits_a_phone()


def test_a_table_goes_to_held_out_scores_an_export_a_prediction_and_a_monitor(visit, service, name):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=1500).round(4), "arm": rng.choice(["a", "b"], 1500)})
    rows["ill"] = np.where(rng.logistic(2 * rows.x + (rows.arm == "b")) > 0, "yes", "no")
    visit.open()
    visit.unfold("What to sketch")
    visit.field("Size").fill("16")
    visit.field("Holdout").fill("0.2")
    visit.drop({"trial.csv": csv_of(rows)})
    visit.type("Collection name", f"{name}\n")
    visit.follow(f"Open {name}")
    visit.sees("20% of each table held out")
    pool = service.client.collection(name)

    visit.open(f"{name}/model?task=classifier&target=ill")
    model = sc.Model.load(visit.download("Download model"))
    model.export(exported := visit.download("Download model").with_suffix(".onnx"))
    assert visit.download("Export to ONNX").read_bytes() == exported.read_bytes()
    expect(visit.button("Export to LightGBM")).to_have_count(0)
    visit.enter("Store model")
    visit.type("Name", "risk\n")
    visit.type("x", "0.5")
    visit.tab_to(visit.field("arm"))
    visit.page.keyboard.type("b")
    visit.enter("Predict")
    chance = model.predict_proba(pd.DataFrame({"x": [0.5], "arm": ["b"]}))[0, 1]
    expect(visit.page.locator("form .figures")).to_contain_text(f"{chance:.4g}")

    visit.drop({"trial.csv": csv_of(rows)})
    predictions = pd.read_csv(visit.download("Download predictions"))
    assert list(predictions.iloc[:, 0]) == list(model.predict(rows))
    visit.unfold("More options")
    visit.field("By").fill("arm")
    visit.enter("Score")
    visit.sees("Scores on held-out rows")
    scores = sc.risk(rows, model, by="arm", held_out=True)
    assert scores.count + pool.summary().count == len(rows)
    assert {arm: float(auc) for arm, auc, *_ in visit.rows("Scores by group")} == pytest.approx(
        {arm: own.metrics["auc"] for arm, own in scores.groups.items()}, abs=1e-3
    )
    (curve,) = visit.plotted("Calibration")
    assert curve["y"] == pytest.approx([each.observed for each in scores.calibration])
    visit.fits_a_phone()

    days = pd.date_range("2025-03-01", periods=10, tz="UTC").repeat(150)
    pool.push(rows.assign(x=-rows.x, at=days), site="clinic", time_column="at")
    visit.open("nowhere")
    visit.open(f"{name}/drift?model=risk&columns=x")
    visit.enter("Save as a monitor")
    visit.type("Name", "daily\n")
    visit.table("Monitors").wait_for()
    assert pool.monitors()[0].settings.model == "risk"
    visit.follow("Predict")
    visit.enter("Delete risk")
    visit.enter("Delete")
    expect(visit.page.get_by_role("alert")).to_contain_text("daily")
    visit.fits_a_phone()

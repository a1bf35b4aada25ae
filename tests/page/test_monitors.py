"""Monitors on the page, the truth of a tree's rules, and addresses that name what is not there."""

import operator
import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import sketchcore as sc
from sketchcore_service import Selection
from tests.page.tables import COLUMN, by_day, small_spec, two_clusters


def until_yesterday(days, shifted=()):
    """Return rows of the last days, and the first moment of each day."""
    starts = pd.date_range(end=pd.Timestamp.now("UTC").floor("D"), periods=days + 1)
    rows = by_day(days, shifted=shifted)
    return rows.assign(at=rows["at"] + (starts[0] - pd.Timestamp("2025-03-01", tz="UTC"))), starts


def test_a_monitor_is_edited_and_takes_a_new_normal_by_keyboard(visit, service, name):
    pool, (rows, starts) = (
        service.client.create(name, small_spec()),
        until_yesterday(16, range(9, 16)),
    )
    pool.push(rows, site="a", time_column="at")
    usual = Selection(end=starts[8])
    before = pool.save_monitor("daily", reference=usual, delay_seconds=0, level=0.02).settings
    visit.open(f"{name}/monitors")
    visit.enter("Edit daily")
    visit.unfold("More options")
    expect(visit.field("Level")).to_have_value("0.02")
    visit.fits_a_phone()
    visit.field("Level").fill("0.005")
    visit.page.keyboard.press("Enter")
    expect(visit.page.get_by_role("dialog")).to_have_count(0)
    assert pool.monitors()[0].settings == before.copy_with(level=0.005)

    visit.enter("New normal daily")
    expect(visit.field("From (UTC)")).to_have_value(f"{starts[9]:%Y-%m-%d}")
    visit.fits_a_phone()
    visit.enter("Save")
    expect(visit.table("Monitors").locator(".badge.good")).to_have_text("0 open alarms")
    assert pool.monitors()[0].settings.reference == Selection(start=starts[9], end=starts[16])
    visit.fits_a_phone()


def test_an_undated_table_stops_no_monitor_and_one_that_cannot_fire_is_not_green(
    visit, service, name
):
    pool, (rows, starts) = service.client.create(name, small_spec()), until_yesterday(12)
    pool.push(two_clusters(99), site="a")
    pool.push(rows, site="a", time_column="at")
    visit.open(f"{name}/drift")
    visit.enter("Save as a monitor")
    visit.type("Name", "daily\n")
    badges = visit.table("Monitors").locator(".badge")
    expect(badges).to_have_class(["badge good"])
    assert pool.monitors()[0].settings.select == Selection()
    with pytest.warns(sc.SketchWarning, match="no time"):
        pool.edit_monitor("daily", select=Selection(end=starts[10]))
    expect(badges).to_have_text(["cannot fire"])
    expect(badges).to_have_class(["badge warn"])
    visit.sees("its end has passed")
    visit.fits_a_phone()


def test_explain_holds_a_day_against_its_own_weekday(visit, service, name):
    rows = by_day(43, shifted=range(0, 43, 7))  # Saturdays are always high.
    rows.loc[rows["at"] == rows["at"].max(), "y"] += 30
    service.client.create(name, small_spec()).push(rows, site="a", time_column="at")
    visit.open(f"{name}/drift?against=weekday")
    visit.enter("Explain 2025-04-12")
    visit.sees("6 spans, 2025-03-01 to 2025-04-05 against 2025-04-12")
    visit.sees("600 and 100")
    visit.unfold("Each column")
    assert dict(row[:2] for row in visit.rows("Each column")) == {"y": "yes", COLUMN: "no"}
    visit.fits_a_phone()
    expect(visit.page.get_by_role("alert")).to_have_count(0)


def test_alarms_show_everywhere_agree_with_their_count_and_keep_the_focus(visit, service, name):
    pool, rows = service.client.create(name, small_spec()), by_day(19, shifted=range(8, 19))
    pool.push(rows[rows["at"].dt.day != 15], site="a", time_column="at")
    reference, select = (Selection(end=f"2025-03-{end}T00:00:00Z") for end in ("09", "20"))
    pool.save_monitor("daily", reference=reference, select=select)
    visit.open()
    visit.page.get_by_role("row", name=name).get_by_role("link", name="11 open alarms").click()
    visit.follow("Contributions")
    visit.sees("This collection has 11 open alarms.")
    visit.follow("11 open alarms")
    assert visit.plotted("Rows over time: rows")[-1]["x"] == ["2025-03-15"]

    visit.press("Show all")
    visit.enter("Acknowledge 2025-03-11")
    visit.sees("This collection has 10 open alarms.")
    expect(visit.page.locator("dl.figures", has_text="Acknowledged")).to_have_text(
        "Open10Acknowledged1Resolved0"
    )
    assert [row[1] for row in visit.rows("Alarms")] == ["open"] * 8 + ["acknowledged"] + [
        "open"
    ] * 2
    visit.page.keyboard.press("Tab")
    expect(visit.button("Explain 2025-03-11")).to_be_focused()
    visit.fits_a_phone()


def test_a_trees_rule_is_true_of_every_row_and_its_leaves_leave_out_the_base(visit, service, name):
    carat = np.repeat([0.5, 0.99996, 1.0, 1.5], [240, 30, 15, 15])
    rows = pd.DataFrame({"carat": carat, "price": np.where(carat < 1, "cheap", "dear")})
    service.client.create(name, sc.Spec.from_data(rows, size=16)).push(rows, site="a")
    visit.open(f"{name}/model?task=boosted&target=price&trees=2&leaves=2")
    rules = visit.page.locator(".tree li")
    expect(rules).to_have_text([re.compile(r" -[\d.]+$"), re.compile(r" \+[\d.]+$")])
    _, sign, bound, _ = rules.first.inner_text().split()
    goes_left = {"≤": operator.le, "<": operator.lt}[sign](carat, float(bound))
    tree = sc.Model.load(visit.download("Download model")).trees[0]
    assert list(goes_left) == list(carat <= tree.threshold[0])
    base = re.search(r"base score of (\S+)\.$", visit.sees("base score").inner_text())[1]
    assert float(base) == pytest.approx(np.log(0.1 / 0.9), abs=0.05)
    visit.type("Tree", "3")
    visit.sees("Choose a tree from 1 to 2.")
    visit.fits_a_phone()


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("monitors?monitor=gone", "There is no monitor “gone”."),
        ("refine?id=gone", "There is no refinement “gone”."),
        (
            "model?task=linear&target=gone",
            "The address names “gone”, which “Target” does not offer.",
        ),
    ],
)
def test_an_address_that_names_what_is_not_there_says_so(visit, service, name, place, message):
    pool = service.client.create(name, small_spec())
    pool.push(two_clusters(0), site="a")
    pool.save_monitor("daily", last=7)
    visit.open(f"{name}/{place}")
    expect(visit.page.get_by_role("alert")).to_contain_text(message)
    expect(visit.button("Download model")).to_have_count(0)
    visit.fits_a_phone()

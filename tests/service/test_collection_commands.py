from pathlib import Path

import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Store
from tests.cli.conftest import shell  # noqa: F401
from tests.service.servers import served
from tests.storage.batches import batch, rows, spec


@pytest.fixture
def run(shell):  # noqa: F811
    return shell


@pytest.fixture
def url(service, pool):
    return f"{service.url}/v1/collections/{pool.name}"


def by_tokyo_day(seed):
    """Ten rows in each of four days, all in the hours at which Tokyo's date is not UTC's."""
    days = pd.date_range("2025-03-01 01:00", periods=4, tz="Asia/Tokyo")
    return rows(seed).assign(at=days.repeat(10))


def test_a_collection_is_created_shown_changed_and_deleted(run, service):
    spec().save("spec.json")
    url = f"{service.url}/v1/collections/a%20b"
    assert "Created" in run(f"collection create {url} --spec spec.json --min-rows 5")
    service.client.collection("a b").push(batch(0), site="north")
    assert "already exists" in run(f"collection create {url} --spec spec.json")
    assert "a b" in run(f"collection list {service.url}")
    shown = run(f"collection show {url}").split()
    assert (shown[shown.index("min_rows") + 1], shown[shown.index("north") + 1]) == ("5", "40")
    run(f"collection spec {url} -o copy.json")
    assert sc.Spec.load("copy.json") == spec()

    assert "erases the 0 rows" in run.refusal(f"collection set {url} --retention-days 3")
    for days, kept in (("3", 3), ("none", None)):
        policy = run.json(f"collection set {url} --retention-days {days} --yes")["policy"]
        assert (policy["retention_days"], policy["min_rows"]) == (kept, 5)
    assert "Check --min-rows N: it should be" in run.refusal(f"collection set {url} --min-rows 0")

    assert "40 rows. To go ahead, pass --yes" in run.refusal(f"collection delete {url}")
    assert "Deleted" in run(f"collection delete {url} --yes")
    assert "a b" not in [each.name for each in service.client.collections()]


def test_what_is_retracted_is_listed_until_it_is_restored(run, pool, url):
    by_tokyo_day(0).to_csv("days.csv", index=False)
    push = f"push days.csv {url} --site a --time-column at --zone Asia/Tokyo"
    run(push)
    _, line = run(f"contribution list {url}").splitlines()
    site, id, *rest = line.split()
    assert (site, id) == ("a", str(Path("days.csv").resolve()))
    assert rest == ["40", "0", "4", "2025-03-01", "00:00", "2025-03-05", "00:00"]

    (day,) = run.json(f"contribution list {url}?start=2025-03-02&end=2025-03-03")
    assert "Retracted 10 rows" in run(f"contribution retract {url} {day['id']} --site a")
    assert run.json(f"contribution list {url} --retracted") == [day]
    assert "Retracted 30 rows" in run(f"contribution retract {url} {id} --site a")
    assert "already" in run(f"contribution retract {url} {id} --site a")
    assert len(pool.contributions(retracted=True)) == 4
    run(f"{push} --id again")
    assert (pool.summary().count, pool.contributions(retracted=True)) == (40, [])

    assert "either" in run.refusal(f"contribution retract {url} --site a")
    assert "--yes" in run.refusal(f"contribution retract {url} --site a --all")
    assert "Retracted 40 rows" in run(f"contribution retract {url} --site a --all --yes")


def test_a_replaced_or_grown_table_is_not_listed_as_retracted(run, pool, url):
    for table in (rows(0, 30), pd.concat([rows(0, 30), rows(1)])):
        table.to_csv("a.csv", index=False)
        run(f"push a.csv {url} --site a")
    rows(2).to_csv("a.csv", index=False)
    run(f"push a.csv {url} --site a --replace")
    assert (pool.summary().count, pool.contributions(retracted=True)) == (40, [])


def test_a_site_that_differs_only_in_case_gets_a_warning(pool):
    pool.push(batch(0), site="south")
    assert any('beside "south"' in each for each in pool.push(batch(2), site="South").warnings)
    assert not any("beside" in each for each in pool.push(batch(1), site="south").warnings)


def test_commands_take_a_url_with_a_selection(run, pool, url):
    for seed, site in enumerate(["a", "b", "c, d"]):
        pool.push(by_tokyo_day(seed), site=site, time_column="at", zone="Asia/Tokyo")
    chosen = pd.concat([rows(0)[10:30], rows(2)[10:30]])
    part = f'{url}?sites=a,"c,+d"&start=2025-03-02&end=2025-03-03T15:00:00Z'
    assert run.json(f"info {part}")["mean"] == pytest.approx(list(chosen.mean()))
    assert run.json(f"describe {part}")["columns"][0]["std"] == pytest.approx(chosen.x.std())
    assert run.json(f"query {part}", "SELECT count(*) FROM t")["rows"] == [[40, 40, 40]]
    assert "fewer than the 50" in run.refusal(
        f"query {part} --min-rows 50", "SELECT count(*) FROM t"
    )
    run(f"decode {part} linear --target y -o line.json")
    exact = sc.risk(chosen, sc.Model.load("line.json")).estimate
    assert run.json(f"risk {part} line.json")["estimate"] == pytest.approx(exact)
    assert len(run.json(f"decode {part} pca -k 1,2")) == 2
    assert run.json(f"compare {part} {url}?sites=b&end=2025-03-04")["counts"] == [40, 30]
    run(f"coreset {part} -o points.csv")
    assert pd.read_csv("points.csv").weight.sum() == pytest.approx(40)

    assert '"site"' in run.refusal(f"info {url}?site=a")
    assert "sites" in run.refusal(f"info {url}?sites=")
    assert "start" in run.refusal(f"info {url}?start=2025-13-01")
    assert "spelling" in run.refusal(f"info {url}?sites=z")
    assert "without a selection" in run.refusal(f"collection delete {url}?sites=a --yes")


def test_a_sites_token_asks_about_and_lists_only_its_own(run, tmp_path, monkeypatch):
    with served(tmp_path / "store") as service:
        pool = service.client.create("pool", spec(), allow_exact=True)
        pool.push(batch(0), site="other", id="secret")
        url = f"{service.url}/v1/collections/pool"
        token, _ = Store(tmp_path / "store").tokens.create("site", collection="pool", site="mine")
        assert "--token" not in run.refusal(f"describe {url}")
        monkeypatch.setenv("SKETCHCORE_TOKEN", token)
        assert "only its own site" in run.refusal(f"contribution list {url}")
        monkeypatch.setenv("SKETCHCORE_SITE", "mine")
        assert run.json(f"contribution list {url}") == []
        batch(1).save("mine.sketch")
        run(f"push mine.sketch {url} --site mine --exact")
        assert [one["site"] for one in run.json(f"contribution list {url}")] == ["mine"]
        assert run.json(f"decode {url}?sites=mine pca -k 1")["risk"]["count"] == 40
        assert "exact sums of other sites" in run.refusal(f"decode {url} pca -k 1")
        assert "only its own site" in run.refusal(
            f"contribution list {url}?sites=other --retracted"
        )

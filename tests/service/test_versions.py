"""A collection whose table changes, held against pandas."""

import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore_service import Client, Selection, ServiceError
from tests.cli.conftest import shell  # noqa: F401
from tests.service.servers import refusal, served
from tests.storage.batches import day


def month(number, count=300, plans=("free", "plus")):
    rng = np.random.default_rng(number)
    return pd.DataFrame(
        {
            "amount": rng.gamma(2, 9, count),
            "items": rng.integers(1, 6, count),
            "plan": rng.choice(plans, count),
        }
    )


def with_tips(rows):
    return rows.assign(tip=rows["amount"] / 10 + rows["items"])


def pilot(**options):
    return sc.Spec.from_data(month(0), size=32, **options)


@pytest.fixture
def pool(service):
    pool = service.client.create(uuid.uuid4().hex, pilot())
    pool.push(month(0), site="a", id="0")
    return pool


def assert_holds(pool, *frames):
    rows, sketch = pd.concat(frames), pool.sketch()
    described = sc.describe(sketch).to_pandas()
    assert sketch.count == len(rows)
    for name in rows.select_dtypes("number"):
        assert described.loc[name, "count"] == rows[name].count()
        assert described.loc[name, "mean"] == pytest.approx(rows[name].mean())
    counts = sc.query(sketch, "SELECT plan, count(*) AS n FROM t GROUP BY plan").to_pandas()
    assert dict(zip(counts["plan"], counts["n"], strict=True)) == dict(rows["plan"].value_counts())


def changed():
    return with_tips(month(1, plans=("free", "pro")))


def by_python(service, pool, folder):
    return pool.push(changed(), site="a", id="1").extended


def by_file(service, pool, folder):
    changed().to_csv(path := folder / f"{pool.name}.csv", index=False)
    return pool.push(path, site="a").extended


def by_upload(service, pool, folder):
    body = changed().to_csv(index=False)
    answer = service.http.post(f"/collections/{pool.name}/sites/a/rows", content=body)
    return answer.raise_for_status().json()["extended"]


def by_job(service, pool, folder):
    changed().to_parquet(folder / f"{pool.name}.parquet")
    return service.client.wait(pool.submit(f"{pool.name}.parquet", site="a").id).extended


def by_sketch(service, pool, folder):
    return pool.push(sc.sketch(changed(), pool.spec.extend(changed())), site="a").extended


@pytest.mark.parametrize("push", [by_python, by_file, by_upload, by_job, by_sketch])
def test_an_admins_push_extends_the_spec_and_says_how(service, pool, data_root, push):
    assert sorted(push(service, pool, data_root)) == [
        'the column "tip"',
        'the level "pro" of "plan"',
    ]
    assert_holds(pool, month(0), changed())
    assert Store(service.settings.store).verify() == []


def test_a_dry_run_and_a_spec_that_named_its_columns_add_nothing(service, pool):
    assert pool.push(changed(), site="a", id="1", dry_run=True).extended
    assert pool.summary().versions == 1
    named = service.client.create(uuid.uuid4().hex, pilot(columns=["amount", "plan"]))
    with pytest.warns(sc.SketchWarning, match="are not levels in the spec"):
        assert named.push(changed(), site="a").extended == ()
    assert named.extend(changed(), ["tip"]) == ['the level "pro" of "plan"', 'the column "tip"']


def test_rows_count_once_across_versions(pool, tmp_path):
    month(5).to_csv(log := tmp_path / "log.csv", index=False)
    pool.push(log, site="a")
    pool.push(changed(), site="a", id="1")
    assert pool.push(month(0), site="a", id="0").outcome == "replayed"
    assert pool.push(month(0), site="a", id="copy").new == 0
    month(6).to_csv(log, mode="a", header=False, index=False)
    assert pool.push(log, site="a").new == 300
    assert_holds(pool, month(0), month(5), month(6), changed())
    pool.retract("a", "1")
    assert pool.sketch().close_to(sc.sketch(pd.concat(map(month, (0, 5, 6))), pool.spec))


def test_replacing_a_file_brings_a_column_that_the_spec_gained_later(service, tmp_path):
    pool = service.client.create(uuid.uuid4().hex, pilot(columns=list(month(0))))
    with_tips(month(1)).to_csv(path := tmp_path / "tips.csv", index=False)
    pool.push(path, site="a")
    pool.extend(path, ["tip"])
    assert pool.push(path, site="a", replace=True).outcome == "replaced"
    assert_holds(pool, with_tips(month(1)))


def test_a_lost_column_is_missing_and_a_renamed_one_is_never_guessed(pool):
    renamed = month(1).rename(columns={"amount": "total"})
    with pytest.raises(sc.DataError, match="--rename 'amount=total'"):
        pool.push(renamed, site="a", id="1")
    assert pool.extend(rename={"amount": "total"}) == ['the name "total" for "amount"']
    pool.push(renamed, site="a", id="1")
    pool.push(month(2), site="a", id="2")
    lost = month(3).drop(columns="items")
    assert 'lost column "items"' in pool.push(lost, site="a", id="3").extended[0]
    frames = [month(0), month(1), month(2), lost]
    assert_holds(pool, *(each.rename(columns={"amount": "total"}) for each in frames))


def test_pushes_that_race_to_extend_all_count(service, pool):
    frames = [month(n, plans=("free", f"plan {n}")) for n in range(1, 5)]

    def push(number):
        with Client(service.url) as client:
            client.collection(pool.name).push(frames[number], site=f"site {number}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(push, range(4)))
    assert_holds(pool, month(0), *frames)


def test_an_extension_of_a_stale_spec_is_refused(pool):
    stale = pool.spec.extend(with_tips(month(1)))
    pool.extend(month(2, plans=("free", "pro")))
    with pytest.raises(ServiceError, match="extend one spec in different ways"):
        pool.extend(stale)
    with pytest.raises(ServiceError, match="extend one spec in different ways"):
        pool.push(sc.sketch(with_tips(month(1)), stale), site="a")
    assert_holds(pool, month(0))


def test_a_site_is_told_what_is_left_out_and_asks_with_a_summary(tmp_path):
    store = Store(tmp_path)
    with served(tmp_path, no_auth=False) as service:
        admin = Client(service.url, token=store.tokens.create("admin")[0])
        admin = admin.create("pool", old := pilot(), allow_exact=True)
        token = store.tokens.create("site", collection="pool", site="a")[0]
        site = Client(service.url, token=token).collection("pool")
        with pytest.warns(sc.SketchWarning, match='lacks "tip"'):
            assert site.push(with_tips(month(1)), site="a", id="1", exact=True).extended == ()
        wider = sc.sketch(changed(), old.extend(changed()))
        with pytest.raises(ServiceError, match="only an admin may change"):
            site.push(wider, site="a", exact=True)
        with pytest.raises(ServiceError) as refused:
            site.extend(changed())
        assert (refused.value.status, admin.summary().versions) == (403, 1)

        rows = with_tips(month(2, 3000, ("free", "pro")))
        site.send_summary(sc.summarize(rows), site="a")
        assert admin.extend() == ['the level "pro" of "plan"', 'the column "tip"']
        assert admin.extend() == []
        site.push(rows, site="a", id="2", exact=True)
        site.push(sc.sketch(month(3), old), site="a", id="3", exact=True)
        assert_holds(admin, month(1), rows, month(3))


def test_alarms_name_what_changed_and_none_is_for_time(service):
    def dated(rows, at):
        return rows.assign(sold=day(at) + pd.to_timedelta(rows.index % 24, "h"))

    usual = [dated(month(at), at) for at in range(8)]
    pool = service.client.create(uuid.uuid4().hex, sc.Spec.from_data(usual[0], size=32))
    days = [month(8, plans=("free", "plus", "pro")), with_tips(month(9))]
    days += [month(10).drop(columns="items")]
    for at, rows in enumerate([*usual, *(dated(rows, at) for at, rows in enumerate(days, 8))]):
        pool.push(rows, site="a", id=str(at), start=day(at), end=day(at + 1))
    windows = pool.drift(Selection(end=day(7)), select=Selection(start=day(7))).windows
    messages = [" ".join(reason.message for reason in window.reasons) for window in windows]
    assert [window.alarm for window in windows] == [False, True, True, True]
    assert "pro" in messages[1]
    assert "`tip`" in messages[2]
    assert "`items`" in messages[3]


def test_the_shell_and_plain_http_extend(shell, service, pool, data_root):  # noqa: F811
    url = f"{service.url}/v1/collections/{pool.name}"
    changed().to_csv("new.csv", index=False)
    assert 'The spec gained the level "pro"' in shell(f"push new.csv {url} --site a")
    assert '"total" for "amount"' in shell(f"collection extend {url} --rename amount=total")
    changed().assign(fee=lambda rows: rows.tip * 2).to_csv(data_root / "fee.csv", index=False)
    answer = service.http.post(f"{url}/spec", json={"source": "fee.csv"})
    assert answer.json()["added"] == ['the column "fee"']
    assert refusal(service.http.post(f"{url}/spec", json={"rename": {"no": "such"}}))[0] < 500
    with_tips(month(2, 3000, ("team",))).to_csv("team.csv", index=False)
    shell("summarize team.csv -o team.json")
    shell(f"collection send-summary {url} team.json --site b")
    assert '"team" of "plan"' in shell(f"collection extend {url}")


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_collection_is_extended(tmp_path, version):
    shutil.unpack_archive(Path(__file__).with_name(f"sources-v{version}.zip"), tmp_path)
    with served(tmp_path) as service:
        pool = service.client.collection("pool")
        before = sc.describe(pool.sketch()).to_pandas()
        values = np.random.default_rng(0).random((50, 3))
        rows = pd.DataFrame(values, columns=["x", "y", "z"]).assign(kind="p")
        assert 'the column "z"' in pool.extend(rows, ["z"])
        pool.push(rows, site="new", start=day(0))
        after = sc.describe(pool.sketch()).to_pandas()
    assert after.loc["x", "count"] == before.loc["x", "count"] + 50
    assert (after.loc["z", "count"], after.loc["z", "mean"]) == (50, pytest.approx(rows.z.mean()))
    assert Store(tmp_path).verify() == []

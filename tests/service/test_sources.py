"""A table counts once as it grows, is corrected or is retracted, by whichever way it is sent."""

import json
import sqlite3
import threading
import uuid
from contextlib import closing
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore.tables import TablePart
from sketchcore_service import Selection, ServiceError
from sketchcore_service.cli import invoke
from sketchcore_service.counting import batches
from tests.service.servers import eventually
from tests.storage.batches import day, rows, spec
from tests.tables.test_lakes import new_iceberg

BY_DAY = {"time_column": "at"}
both_ways = pytest.mark.parametrize("split", [{}, BY_DAY], ids=["whole", "by day"])


def on(number, seed, count=200):
    return rows(seed, count).assign(at=day(number))


def over(days, seed, count=200):
    return rows(seed, count).assign(at=[day(at * days // count) for at in range(count)])


def holds(pool, *frames):
    return pool.sketch().close_to(sc.sketch(pd.concat(frames), pool.spec))


def save(path, *frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.concat(frames).to_csv(path, index=False)
    return path


def corrected(frame):
    return frame.assign(x=frame.x.mask(frame.index == 7, 0.25))


def refused(pool, send, cause):
    """Return a refusal's advice, having checked that it changed nothing."""
    before = pool.contributions()
    with pytest.raises(sc.SketchError, match=cause) as refusal:
        send()
    assert pool.contributions() == before
    return {option.name: option.value for option in refusal.value.advice}


@pytest.fixture
def folder(data_root, pool):
    (path := data_root / pool.name).mkdir()
    return path


@pytest.fixture(params=["shell", "python", "rows", "job"])
def push(request, service, pool, folder, capsys):
    """Save frames as a file and send it. Return the receipt, or raise the refusal."""

    def run(name, *frames, site="a", **options):
        file = save(folder / name, *frames)
        if request.param == "python":
            return pool.push(file, site=site, **options)
        if request.param == "job":
            return service.client.wait(pool.submit(f"{pool.name}/{name}", site=site, **options).id)
        if request.param == "shell":
            flags = [
                f"--{key.replace('_', '-')}" + ("" if value is True else f"={value}")
                for key, value in options.items()
            ]
            url = f"{service.url}/v1/collections/{pool.name}"
            status = invoke(["push", str(file), url, "--site", site, "--json", *flags])
            out, error = capsys.readouterr()
            if status:
                raise ServiceError(error)
            return SimpleNamespace(**json.loads(out))
        path = f"/collections/{pool.name}/sites/{site}/rows"
        answer = service.http.post(
            path, params=options | {"source": name}, content=file.read_bytes()
        )
        if answer.is_error:
            raise ServiceError(answer.json()["detail"])
        return SimpleNamespace(**answer.json())

    return run


@pytest.fixture
def opened(monkeypatch):
    """The files whose rows are read from now on."""
    parts, original = [], TablePart.open
    monkeypatch.setattr(TablePart, "open", lambda part: parts.append(part) or original(part))
    return parts


@both_ways
def test_a_file_is_added_replayed_grown_refused_replaced_and_appended(push, pool, split):
    first, more = over(4, 0), on(3, 1, 10)
    assert push("a.csv", first, **split).new == 200
    assert push("a.csv", first.sample(frac=1, random_state=0), **split).outcome == "replayed"
    receipt = push("a.csv", first, more, **split)
    assert (receipt.outcome, receipt.count, receipt.new, receipt.removed) == ("added", 210, 10, 0)
    refused(pool, lambda: push("a.csv", corrected(first), more, **split), r"a\.csv.*changed")
    dry = push("a.csv", corrected(first), more, **split, replace=True, dry_run=True)
    assert holds(pool, first, more)
    real = push("a.csv", corrected(first), more, **split, replace=True)
    assert (dry.new, dry.removed) == (real.new, real.removed) == (2 * (50 if split else 210,))
    assert holds(pool, corrected(first), more)
    for _ in range(2):
        push("a.csv", over(4, 2), **split, append=True)
        assert holds(pool, corrected(first), more, over(4, 2))
    push("a.csv", over(4, 2), **split, replace=True)
    assert holds(pool, over(4, 2))
    assert pool.retract("a", "a.csv").count == 200
    refused(pool, lambda: push("a.csv", over(4, 2), **split), "retracted")
    assert push("a.csv", over(4, 2), **split, replace=True).new == 200
    assert pool.contributions(retracted=True) == []


@both_ways
def test_a_delta_table_is_mirrored_from_its_log(pool, folder, split, opened):
    frames = [on(number, number) for number in range(5)]
    for count, frame in enumerate(frames, 1):
        write_deltalake(folder, frame, mode="append")
        pool.push(folder, site="a", **split)
        assert (pool.summary().count, len(opened)) == (200 * count, count)
    for change in (
        lambda table: table.optimize.compact(),
        lambda table: table.update({"x": "x + 1"}, predicate="y > 2"),
        lambda table: table.delete("x < -1"),
    ):
        change(DeltaTable(folder))
        position = pool.summary().position
        pool.push(folder, site="a", **split)
        assert pool.summary().position == position + 1
        assert holds(pool, DeltaTable(folder).to_pandas())
    DeltaTable(folder).delete()
    assert pool.push(folder, site="a", **split).removed > 0 == pool.summary().count


def test_a_lake_that_counts_under_another_name_is_refused(pool, folder):
    write_deltalake(folder, rows(0))
    pool.push(folder, site="a", id="orders")
    assert refused(pool, lambda: pool.push(folder, site="a"), "same rows")["id"] == "orders"
    pool.retract("a", "orders")
    refused(pool, lambda: pool.push(folder, site="a", id="orders"), "retracted")
    assert pool.push(folder, site="a", id="orders", replace=True).new == 40


def test_an_iceberg_table_is_mirrored_from_its_log(pool, folder, opened):
    table = new_iceberg(f"file://{folder}", pa.table(rows(0)).schema)
    for count, seed in enumerate((0, 0, 1), 1):
        table.append(pa.table(rows(seed)))
        assert (pool.push(table, site="a").new, len(opened)) == (40, count)
    table.delete("x > 1")
    pool.push(table.metadata_location.removeprefix("file://"), site="a")
    assert holds(pool, table.scan().to_pandas())


def test_files_and_dask_collections_are_pushed_from_a_cluster(pool, folder):
    frames = [over(2, seed) for seed in range(3)]
    with workers.connect() as cluster:
        for count in (100, 200):
            for at in range(2):
                save(folder / f"{at}.csv", frames[at][:count])
            assert pool.push(folder, site="a", cluster=cluster, **BY_DAY).new == 200
            parts = dd.from_pandas(frames[2][:count], 3)
            assert pool.push(parts, site="a", id="frame", cluster=cluster).new == 100
    assert holds(pool, *frames)


@both_ways
def test_a_folder_that_gains_a_file_in_the_middle_reads_only_that(pool, folder, split, opened):
    frames = [on(number, number) for number in range(1, 11)]
    for number, frame in enumerate(frames[:9], 1):
        save(folder / f"d{number}.csv", frame)
    pool.push(folder, site="a", **split)
    save(folder / "d10.csv", frames[9])
    receipt = pool.push(folder, site="a", **split)
    assert [(one.name, one.new) for one in receipt.sources] == [(str(folder / "d10.csv"), 200)]
    assert (receipt.count, len(opened)) == (2000, 10)
    assert holds(pool, *frames)


@both_ways
def test_a_hive_lake_gains_a_day(pool, folder, split):
    frames = {}
    for number in range(3):
        for seed, region in enumerate(["east", "west"]):
            frames[number, region] = frame = rows(2 * number + seed, 200)
            save(folder / f"region={region}/at={day(number):%Y-%m-%d}/part.csv", frame)
        if number:
            pool.push(folder, site="a", **split)
    assert pool.summary().count == 1200
    assert holds(pool, *frames.values())


@both_ways
@pytest.mark.parametrize("shared", [False, True], ids=["apart", "in shared sums"])
def test_files_of_a_folder_are_sent_alone_corrected_copied_and_deleted(
    pool, folder, split, shared, monkeypatch
):
    monkeypatch.setattr(batches, "_SPARE_SUMS", 0 if shared else 256)
    frames = {name: over(2, seed) for seed, name in enumerate("abc")}
    files = {name: save(folder / f"{name}.csv", frame) for name, frame in frames.items()}
    save(folder / "copy.csv", frames["a"])
    receipt = pool.push(folder, site="a", **split)
    assert [one.twin for one in receipt.sources if one.twin] == [str(files["a"])]
    (folder / "copy.csv").unlink()
    files["b"].touch()
    receipt = pool.push(files["b"], site="a", **split)
    assert (receipt.outcome, receipt.count, pool.summary().count) == ("replayed", 200, 600)
    frames["b"] = corrected(frames["b"])
    save(files["b"], frames["b"])
    assert "replace" in refused(pool, lambda: pool.push(folder, site="a", **split), r"b\.csv")
    if shared:
        refused(pool, lambda: pool.push(files["b"], site="a", replace=True), "Push all of")
        refused(pool, lambda: pool.retract("a", "b.csv"), "Retract all of")
    pool.push(folder if shared else files["b"], site="a", replace=True, **split)
    files["c"].rename(folder / "renamed.csv")
    files["a"].unlink()
    assert pool.push(folder, site="a", **split).outcome == "replayed"
    assert holds(pool, *frames.values())
    pool.push(folder, site="a", replace=True, **split)
    assert holds(pool, frames["b"], frames["c"])
    assert pool.retract("a", str(folder)).count == 400


def test_a_lake_of_1001_files_reads_only_its_new_one(pool, folder, opened):
    values = np.random.default_rng(0).normal(size=(1002, 12, 2)).round(6)
    for number, block in enumerate(values):
        (path := folder / f"part={number // 100}").mkdir(exist_ok=True)
        (path / f"{number}.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in block))
        if number == 1000:
            pool.push(folder, site="a")
            first, opened[:] = sum(part.size for part in opened), []
    assert pool.push(folder, site="a").new == 12
    assert 0 < sum(part.size for part in opened) <= 0.002 * first
    assert pool.push(folder / "part=10" / "1000.csv", site="a").outcome == "replayed"
    assert holds(pool, pd.DataFrame(values.reshape(-1, 2), columns=["x", "y"]))


@both_ways
def test_a_query_is_a_source(pool, tmp_path, split):
    frame = over(4, 0).astype({"at": str})
    read = sc.ReadOptions(sql="SELECT * FROM t")

    def send(**options):
        return pool.push(tmp_path / "a.sqlite", site="a", read=read, **split, **options)

    for version in (frame, corrected(frame)):
        with closing(sqlite3.connect(tmp_path / "a.sqlite")) as database:
            version.to_sql("t", database, if_exists="replace", index=False)
        if version is frame:
            assert send().batch.endswith("a.sqlite: SELECT * FROM t")
    refused(pool, send, "changed")
    send(replace=True)
    assert holds(pool, corrected(frame))


@both_ways
def test_a_newer_export_under_a_new_name_is_refused_and_the_advice_works(pool, folder, split):
    old, top = over(4, 0, 190), on(3, 1, 10)
    pool.push(save(folder / "monday.csv", old), site="a", **split)
    newer = save(folder / "tuesday.csv", top, old)
    advice = refused(pool, lambda: pool.push(newer, site="a", **split), "monday")
    pool.push(newer, site="a", replace=advice["replace"], id=advice["id"], **split)
    assert holds(pool, top, old)
    assert pool.push(newer, site="a", **split).sources[0].twin == advice["id"]


@pytest.mark.parametrize("step", [1, 7], ids=["daily", "weekly"])
@pytest.mark.parametrize("renamed", [False, True])
def test_a_rolling_week_cut_at_six_keeps_every_row(pool, folder, step, renamed):
    log = rows(0, 4400).assign(at=pd.date_range(day(0), periods=4400, freq="432s"))
    for number in range(3):
        start = day(number * step) + pd.Timedelta(hours=6)
        # The weekly export overlaps the last by some hours, within one day.
        window = log[
            log["at"].between(start, end := start + pd.Timedelta(days=7, hours=step), "left")
        ]
        file, options = save(folder / f"{number * renamed}.csv", window), {}
        if number and (step == 1 or not renamed):
            advice = refused(pool, lambda: pool.push(file, site="a", **BY_DAY), "moving window")  # noqa: B023
            assert next(iter(advice)) == "rolling"
            options = {"rolling": True, "id": advice.get("id")}
        elif number:
            options = {"rolling": True, "id": str(folder / "0.csv")}
        for _ in range(2):
            pool.push(file, site="a", **BY_DAY, **options)
            assert holds(pool, log[(log["at"] < end) & (log.index >= 50)])


def test_a_rolling_week_with_no_time_column_is_refused(pool, folder):
    pool.push(save(folder / "week.csv", rows(0, 700)[:600]), site="a")
    file = save(folder / "week.csv", rows(0, 700)[100:])
    assert "rolling" not in refused(pool, lambda: pool.push(file, site="a"), "changed")
    refused(pool, lambda: pool.push(file, site="a", rolling=True), "time_column")


@both_ways
def test_rows_with_no_name_replace_nothing(service, pool, split):
    pool.push(on(0, 0, 40), site="a", **split)
    refused(pool, lambda: pool.push(on(0, 1, 20), site="a", replace=True, **split), "no name")
    path, body = f"/collections/{pool.name}/sites/a/rows", on(0, 1, 20).to_csv(index=False)
    assert service.http.post(path, params=split | {"replace": True}, content=body).is_error
    assert pool.summary().count == 40


@both_ways
def test_a_replacement_that_already_counts_is_refused(push, pool, split):
    push("right.csv", over(2, 0), **split)
    push("wrong.csv", over(2, 1), **split)
    refused(pool, lambda: push("wrong.csv", over(2, 0), **split, replace=True), r"right\.csv")


@both_ways
def test_a_counted_file_is_refused_under_a_second_site_until_it_is_meant(push, pool, split):
    push("a.csv", over(2, 0), **split)
    for name, more in (("a.csv", []), ("b.csv", []), ("a.csv", [on(1, 1, 10)])):
        refused(pool, lambda: push(name, over(2, 0), *more, site="b", **split), 'of site \\\\?"a')  # noqa: B023
    assert push("a.csv", over(2, 0), site="b", append=True, **split).new == 200


def test_a_file_with_only_new_periods_adds_them_but_a_corrected_date_does_not(pool, folder):
    for number in range(2):
        pool.push(save(folder / "today.csv", on(number, number)), site="a", **BY_DAY)
    file = save(folder / "today.csv", on(1, 1), on(1, 2, 5))
    assert pool.push(file, site="a").new == 5
    save(file, on(9, 1), on(9, 2, 5))
    refused(pool, lambda: pool.push(file, site="a"), "changed")
    assert holds(pool, on(0, 0), on(1, 1), on(1, 2, 5))


def test_a_growing_file_with_a_new_stated_time_is_not_counted_again(pool, folder):
    pool.push(save(folder / "a.csv", rows(0, 100)), site="a", start=day(0))
    file = save(folder / "a.csv", rows(0, 150))
    refused(pool, lambda: pool.push(file, site="a", start=day(1)), "shares rows")
    assert pool.push(save(file, rows(1)), site="a", start=day(1)).new == 40


def test_the_same_file_split_another_way_is_refused(pool, folder):
    file = save(folder / "a.csv", over(4, 0))
    pool.push(file, site="a")
    refused(pool, lambda: pool.push(file, site="a", **BY_DAY), "another split")
    refused(pool, lambda: pool.push(over(4, 0), site="a", **BY_DAY), "shares rows")
    for period, count in (("day", 4), ("month", 1)):
        pool.push(file, site="a", period=period, replace=True, **BY_DAY)
        assert (pool.summary().count, pool.summary().contributions) == (200, count)


@both_ways
def test_a_newer_folder_takes_the_place_of_an_older_as_advised(pool, folder, split):
    frames = [over(2, seed) for seed in range(3)]
    for at, frame in enumerate(frames):
        save(folder / f"old/{at}.csv", frame)
        save(folder / f"new/{at}.csv", corrected(frame))
    pool.push(folder / "old", site="a", **split)
    advice = refused(pool, lambda: pool.push(folder / "new", site="a", **split), "shares rows")
    pool.push(folder / "new", site="a", replace=True, id=advice["id"], **split)
    assert holds(pool, *map(corrected, frames))


def test_a_glob_or_a_list_is_retracted_without_its_neighbours(pool, folder):
    files = [save(folder / f"{name}.csv", rows(at)) for at, name in enumerate(["a1", "a2", *"bcd"])]
    (folder / "a3.csv").touch()
    names = [pool.push(each, site="a").batch for each in (folder / "a*", files[2:4], files[4])]
    assert [pool.retract("a", name).count for name in names] == [80, 80, 40]


def test_one_day_of_a_large_table_is_refused(pool, folder):
    year = over(200, 0, 2400)
    pool.push(save(folder / "year.csv", year), site="a", **BY_DAY)
    refused(pool, lambda: pool.push(save(folder / "day.csv", year[:12]), site="a"), "shares rows")


def test_rows_that_often_repeat_are_not_refused_by_chance(pool):
    generator = np.random.default_rng(0)
    for _ in range(12):
        values = (generator.normal(size=(400, 2)) * generator.choice([3, 10])).round() / 10
        pool.push(pd.DataFrame(values, columns=["x", "y"]), site="a")
    assert pool.summary().count == 4800
    refused(
        pool, lambda: pool.push(pd.DataFrame(values[20:], columns=["x", "y"]), site="a"), "shares"
    )


def test_equal_constant_files_are_refused_rather_than_counted_once(pool, folder):
    flat = rows(0, 24).assign(x=1.0, y=2.0)
    pool.push(save(folder / "a.csv", flat), site="a")
    refused(pool, lambda: pool.push(save(folder / "b.csv", flat), site="a"), "same rows")
    assert pool.push(folder / "b.csv", site="a", append=True).new == 24


def test_a_sketch_and_its_rows_count_once_in_either_order(pool):
    for seed, order in enumerate((1, -1)):
        pair = [sc.sketch(rows(seed), spec()), rows(seed)][::order]
        assert [pool.push(one, site="a").new for one in pair] == [40, 0]


def test_only_the_period_that_is_too_small_is_held_back(pool, folder):
    pool.set_policy(min_rows=10)
    table = [on(1, 0, 300), on(0, 1, 1)]
    for new in (300, 0):
        with pytest.warns(sc.SketchWarning, match="1 rows were held back"):
            receipt = pool.push(
                folder / "a.csv" if not new else save(folder / "a.csv", *table), site="a", **BY_DAY
            )
        assert (receipt.new, receipt.held) == (new, 1)
    pool.push(save(folder / "a.csv", *table, on(0, 2, 9)), site="a")
    assert holds(pool, *table, on(0, 2, 9))


def test_a_collection_remembers_its_time_column_and_its_spec_how_to_read(push, pool):
    table = rows(0, 60).assign(at=pd.date_range("2024-01-01", periods=60, freq="D"))
    push("a.csv", table, **BY_DAY, period="month", zone="Asia/Shanghai")
    push("b.csv", table.assign(x=-table.x), site="b")
    summary = pool.summary()
    assert (summary.time_column, summary.period, summary.zone) == ("at", "month", "Asia/Shanghai")
    assert [one.count for one in pool.contributions()] == [31, 31, 29, 29]
    refused(pool, lambda: push("c.csv", rows(1)), "no column")
    assert "start" in refused(pool, lambda: pool.push(sc.sketch(rows(1), spec()), site="a"), "time")


def test_every_way_in_reads_with_the_specs_options(service, folder):
    marked = [
        rows(seed).assign(x=lambda frame: frame.x.mask(frame.index < 9, -200)) for seed in range(5)
    ]
    made = sc.Spec.from_data(marked[0], size=32, read=sc.ReadOptions(na=-200))
    pool = service.client.create(uuid.uuid4().hex, made)
    files = [save(folder / f"{number}.csv", frame) for number, frame in enumerate(marked)]
    pool.push(files[1], site="a")
    pool.follow(files[2], site="a", flush_rows=100)
    service.client.wait(pool.submit(str(files[3]), site="a").id)
    service.http.post(f"/collections/{pool.name}/sites/a/rows", content=files[4].read_bytes())
    assert (pool.summary().count, pool.sketch().missing) == (160, {"x": 36})


def test_a_selection_that_cuts_through_a_contribution_warns(pool):
    table = rows(0, 600).assign(at=pd.date_range("2024-01-01", periods=60, freq="D").repeat(10))
    pool.push(table, site="a", **BY_DAY, period="month", zone="Asia/Shanghai")
    with pytest.warns(sc.SketchWarning, match="cuts through") as caught:
        pool.info(Selection(start="2024-01-01T00:00:00Z", end="2024-02-01T00:00:00Z"))
    start, end = (str(one.message).split("Move it to ")[1].split()[0] for one in caught)
    assert pool.info(Selection(start=start, end=end)).count == 310


def test_a_file_that_was_read_in_pieces_is_seen_to_grow(pool, folder, monkeypatch):
    monkeypatch.setattr("sketchcore_workers.passes._PARTITION_BYTES", (20_000, 20_000))
    totals = []
    file = save(folder / "a.csv", rows(0, 2500))
    pool.push(file, site="a", progress=lambda _, total: totals.append(total))
    assert totals[-1] > 3
    assert pool.push(save(file, rows(0, 3000)), site="a").new == 500
    assert holds(pool, rows(0, 3000))


def test_a_dry_run_lists_each_file(service, pool, folder, capsys):
    for seed, name in enumerate("abc"):
        save(folder / f"{name}.csv", rows(seed))
    pool.push(folder, site="a")
    save(folder / "a.csv", corrected(rows(0)))
    (folder / "b.csv").unlink()
    save(folder / "d.csv", rows(4, 30))
    url = f"{service.url}/v1/collections/{pool.name}"
    assert invoke(["push", str(folder), url, "--site", "a", "--replace", "--dry-run"]) == 0
    assert capsys.readouterr().out.replace(f"{folder}", "").splitlines() == [
        "Would add 70 rows and remove 80, beside 40 already counted ().",
        "  remove /b.csv: +0 -40 rows",
        "  replace /a.csv: +40 -40 rows",
        "  add /d.csv: +30 -0 rows",
    ]
    assert pool.summary().position == 1


@pytest.mark.parametrize("kind", ["folder", "lake"])
def test_a_followed_folder_or_lake_is_kept_in_step(pool, folder, kind):
    def add(seed):
        if kind == "lake":
            write_deltalake(folder, rows(seed), mode="append")
        else:
            save(folder.parent / "next.csv", rows(seed)).rename(folder / f"{seed}.csv")

    add(0)
    stop, options = threading.Event(), {"site": "a", "tail": True, "flush_seconds": 0.1}
    thread = threading.Thread(target=pool.follow, args=[folder], kwargs=options | {"stop": stop})
    thread.start()
    try:
        add(1)
        eventually(lambda: pool.summary().count == 80)
        add(2)
        if kind == "lake":
            DeltaTable(folder).optimize.compact()
    finally:
        stop.set()
        thread.join()
    assert holds(pool, *map(rows, range(3)))

"""A table counts once as it grows, is corrected or is retracted, by whichever way it is sent."""

import json
import re
from types import SimpleNamespace

import pandas as pd
import pytest

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore_service import Selection, ServiceError
from sketchcore_service.cli import invoke
from tests.storage.batches import day, rows, spec

pytestmark = pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")

BY_DAY = {"time_column": "at"}
BY_MONTH = {"time_column": "at", "period": "month"}
WAYS = ["shell", "python", "rows", "unnamed rows", "job"]


def on(number, seed, count):
    return rows(seed, count).assign(at=day(number))


def holds(pool, *frames):
    return pool.sketch().close_to(sc.sketch(pd.concat(frames), spec()))


def answer(receipt):
    return SimpleNamespace(**receipt)


@pytest.fixture(params=WAYS)
def push(request, service, pool, data_root, capsys):
    """Save frames as a file and send it. Return the receipt, or raise ServiceError."""
    (folder := data_root / pool.name).mkdir()

    def run(name, *frames, site="a", **options):
        pd.concat(frames).to_csv(file := folder / name, index=False)
        if request.param == "python":
            return pool.push(file, site=site, **options)
        if request.param == "job":
            return service.client.wait(pool.submit(f"{pool.name}/{name}", site=site, **options).id)
        if request.param == "sums":  # All that an earlier client sends.
            period = options.get("period", "day")
            periods = workers.sketch_by_time(file, spec(), column="at", period=period)
            replace = options.get("replace", False)
            return pool.push_periods(periods, site=site, id=options.get("id"), replace=replace)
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
            return answer(json.loads(out))
        query = options | ({"source": name} if request.param == "rows" else {})
        path = f"/collections/{pool.name}/sites/{site}/rows"
        response = service.http.post(path, params=query, content=file.read_bytes())
        if response.is_error:
            raise ServiceError(response.json()["detail"])
        return answer(response.json())

    run.way = request.param
    return run


also_as_sums = pytest.mark.parametrize("push", [*WAYS, "sums"], indirect=True)


def to_retract(receipt):
    return re.search(r'retract "(.*?)"', " ".join(receipt.warnings))[1]


@also_as_sums
def test_a_replacement_touches_only_its_own_files_rows(push, pool):
    first, second = [on(0, 0, 100)], [on(1, 1, 50), on(0, 2, 1)]
    push("day1.csv", *first, **BY_DAY)
    push("day2.csv", *second, **BY_DAY)
    second.append(on(0, 3, 1))
    receipt = push("day2.csv", *second, **BY_DAY, replace=True)
    assert (pool.summary().count, receipt.new - receipt.removed) == (152, 1)
    second[1] = on(0, 4, 1)
    with pytest.raises(ServiceError, match="replace"):
        push("day2.csv", *second, **BY_DAY)
    receipt = push("day2.csv", *second, **BY_DAY, replace=True)
    assert (receipt.outcome, receipt.new, receipt.removed) == ("replaced", 2, 2)
    first = [on(0, 5, 99)]
    receipt = push("day1.csv", *first, **BY_DAY, replace=True)
    assert (receipt.new, receipt.removed) == (99, 100)
    assert holds(pool, *first, *second)


@also_as_sums
def test_replacing_with_a_new_file_removes_nothing(push, pool):
    push("day1.csv", on(0, 0, 100), **BY_DAY, replace=True)
    assert push("day2.csv", on(1, 1, 50), on(0, 2, 1), **BY_DAY, replace=True).removed == 0
    assert pool.summary().count == 151


@also_as_sums
@pytest.mark.parametrize(("first", "second"), [(None, None), ("t", "t"), (None, "new")])
def test_a_table_sent_again_adds_only_its_retracted_month(push, pool, first, second):
    table = rows(0, 480).assign(at=pd.date_range("2020-01-01", periods=48, freq="MS").repeat(10))
    push("t.csv", table, **BY_MONTH, **({"id": first} if first else {}))
    assert pool.retract("a", pool.contributions()[5].id).count == 10
    for new in (10, 0):
        receipt = push("t.csv", table, **BY_MONTH, **({"id": second} if second else {}))
        assert (receipt.new, receipt.removed, pool.summary().count) == (new, 0, 480)


@pytest.mark.parametrize("split", [{}, BY_DAY])
def test_a_file_that_has_grown_adds_its_new_rows_and_other_rows_still_add(push, pool, split):
    push("a.csv", on(0, 0, 100), **split)
    receipt = push("a.csv", on(0, 0, 110), **split)
    assert (receipt.outcome, receipt.new, receipt.removed) == ("added", 10, 0)
    assert pool.summary().count == 110
    assert push("a.csv", on(0, 1, 120), **split).new == 120
    assert push("copy.csv", on(0, 0, 115), **split).new == 5
    assert holds(pool, on(0, 0, 115), on(0, 1, 120))


@pytest.mark.parametrize("split", [{}, BY_DAY])
def test_a_table_sent_with_an_id_and_then_without_warns_and_counts_once(push, pool, split):
    push("a.csv", on(0, 0, 100), id="named", **split)
    assert '"named"' in push("a.csv", on(0, 0, 100), **split).warnings[0]
    assert pool.summary().count == 100
    pool.retract("a", to_retract(push("a.csv", on(0, 0, 110), id="other", **split)))
    assert holds(pool, on(0, 0, 110))


@pytest.mark.parametrize("push", ["python", "rows", "job"], indirect=True)
def test_a_corrected_file_replaces_its_namesake_or_says_what_to_retract(push, pool):
    push("other.csv", rows(9))
    push("a.csv", rows(0))
    assert push("a.csv", rows(1), replace=True).removed == 40
    pool.retract("a", to_retract(push("a.csv", rows(2))))
    assert holds(pool, rows(9), rows(2))
    assert [one.source.split("/")[-1][:5] for one in pool.contributions()] == ["other", "a.csv"]


@pytest.mark.parametrize("push", ["python"], indirect=True)
def test_a_replacement_drops_a_period_that_the_file_lost_but_not_a_windows_past(push, pool):
    push("a.csv", on(0, 0, 1), on(1, 1, 50), on(2, 2, 50), **BY_DAY)
    assert push("a.csv", on(1, 1, 50), on(2, 2, 50), **BY_DAY, replace=True).removed == 1
    window = [on(2, 2, 55), on(3, 3, 50)]
    warning = push("a.csv", *window, **BY_DAY, replace=True).warnings[0]
    assert holds(pool, on(1, 1, 50), *window)
    push("a.csv", *window, **BY_DAY, replace=True, id=warning.split('"')[1])
    assert holds(pool, *window)


@also_as_sums
def test_only_the_period_that_is_too_small_is_held_back(push, pool):
    pool.set_policy(min_rows=10)
    table = [on(1, 0, 3000), on(0, 1, 1)]
    assert "1 rows were held back" in push("a.csv", *table, **BY_DAY).warnings[0]
    assert pool.summary().count == 3000
    push("a.csv", *table, on(0, 2, 9), **BY_DAY)
    assert holds(pool, *table, on(0, 2, 9))


@pytest.mark.parametrize("push", ["python", "rows", "job"], indirect=True)
def test_a_collection_remembers_its_period_and_zone(push, pool):
    table = rows(0, 60).assign(at=pd.date_range("2024-01-01", periods=60, freq="D"))
    push("a.csv", table, **BY_MONTH, zone="Asia/Shanghai")
    push("b.csv", table, site="b", time_column="at")
    assert (pool.summary().period, pool.summary().zone) == ("month", "Asia/Shanghai")
    assert [one.count for one in pool.contributions()] == [31, 31, 29, 29]
    history = pool.drift(Selection())
    assert [window.start for window in history.windows] == [
        one.start for one in pool.contributions()[::2]
    ]
    assert "Asia/Shanghai" in push("c.csv", table, site="c", **BY_DAY, zone="UTC").warnings[0]


def test_a_selection_that_cuts_through_a_contribution_warns(service, pool):
    table = rows(0, 600).assign(at=pd.date_range("2024-01-01", periods=60, freq="D").repeat(10))
    pool.push(table, site="a", **BY_MONTH, zone="Asia/Shanghai")
    january = Selection(start="2024-01-01T00:00:00Z", end="2024-02-01T00:00:00Z")
    with pytest.warns(sc.SketchWarning, match="cuts through"):
        start, end = pool.info(january).warnings
    assert ("310 rows are all left out" in start, "290 rows are all included" in end) == (
        True,
        True,
    )
    moved = [re.search(r"Move it to (\S+)", message)[1] for message in (start, end)]
    advised = pool.info(Selection(start=moved[0], end=moved[1]))
    assert (advised.count, advised.warnings) == (310, [])
    for ask in (pool.sketch, pool.coreset, lambda select: pool.compare(select, Selection())):
        with pytest.warns(sc.SketchWarning, match="cuts through"):
            ask(january)
    question = {"task": "pca", "k": 1, "select": january.model_dump(mode="json")}
    model = service.http.post(f"/collections/{pool.name}/decode", json=question).json()
    assert end in model["verdict"]["warnings"]


def test_growth_is_seen_across_partitions(pool, tmp_path, monkeypatch):
    monkeypatch.setattr("sketchcore_workers.passes._PARTITION_BYTES", (50_000, 50_000))
    for count in (2500, 3000):
        rows(0, count).to_csv(tmp_path / "a.csv", index=False)
        totals = []
        pool.push(tmp_path / "a.csv", site="a", progress=lambda _, total: totals.append(total))  # noqa: B023
        assert (pool.summary().count, totals[-1] > 1) == (count, True)


def test_a_table_may_grow_from_its_sketch_and_change_its_format(pool, tmp_path):
    pool.push(sc.sketch(rows(0, 100), spec()), site="a")
    assert pool.push(rows(0, 110), site="a").new == 10
    rows(0, 120)[["y", "x"]].assign(note="text").to_parquet(tmp_path / "a.parquet")
    assert pool.push(tmp_path / "a.parquet", site="a").new == 10
    assert holds(pool, rows(0, 120))


@pytest.mark.parametrize("push", ["shell", "rows"], indirect=True)
def test_a_corrected_day_under_a_new_name_is_not_doubled_in_silence(push, pool):
    first, second, fixed = on(0, 1, 60), on(1, 2, 50), on(1, 3, 50)
    push("all.csv", first, second, **BY_DAY)
    with pytest.raises(ServiceError, match="no version of this table to replace") as refused:
        push("fixed.csv", fixed, **BY_DAY, replace=True)
    assert holds(pool, first, second)
    (warning,) = push("fixed.csv", fixed, **BY_DAY).warnings
    (advised,) = {re.search(r'retract "(\w+)"', str(text))[1] for text in (refused.value, warning)}
    pool.retract("a", advised)
    assert holds(pool, first, fixed)


@pytest.mark.parametrize("push", ["shell", "rows"], indirect=True)
@pytest.mark.parametrize("days", [(7, 8, 9), (0, 8, 9), (0, 0, 1)])
def test_a_replacement_with_corrected_times_moves_the_rows(push, pool, days):
    push("other.csv", on(1, 9, 3), **BY_DAY)
    push("a.csv", *(on(at, at, 40) for at in range(3)), **BY_DAY)
    moved = [on(number, seed, 40) for seed, number in enumerate(days)]
    push("a.csv", *moved, **BY_DAY, replace=True)
    assert holds(pool, on(1, 9, 3), *moved)
    assert {one.start for one in pool.contributions()} == {day(at) for at in (1, *days)}


@pytest.mark.parametrize("push", ["python"], indirect=True)
def test_constant_readings_on_another_day_replace_nothing(push, pool):
    for number in range(2):
        push("a.csv", on(number, 0, 24).assign(x=1.0, y=2.0), **BY_DAY, replace=True)
    assert pool.summary().count == 48


@pytest.mark.parametrize("push", ["shell", "rows"], indirect=True)
@pytest.mark.parametrize("split", [{}, BY_DAY])
def test_a_replacement_that_comes_too_late_says_what_is_still_doubled(push, pool, split):
    push("a.csv", on(0, 0, 50), **split)
    push("a.csv", fixed := on(0, 1, 50), **split)
    pool.retract("a", to_retract(push("a.csv", fixed, **split, replace=True)))
    assert holds(pool, fixed)
    assert not push("a.csv", fixed, **split, replace=True).warnings


def saved(folder, **frames):
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return sorted(folder.glob("*.csv"))


def test_a_list_of_files_grows_by_a_file(pool, tmp_path, monkeypatch):
    monkeypatch.setattr("sketchcore_workers.passes._PARTITION_BYTES", (5000, 5000))
    pool.push(saved(tmp_path, a=rows(0, 200), b=rows(1, 200)), site="a")
    assert pool.contributions()[0].source.startswith("a.csv and others#")
    assert pool.push(saved(tmp_path, c=rows(2, 200)), site="a").new == 200
    assert holds(pool, *(rows(seed, 200) for seed in range(3)))


def test_one_of_several_files_is_corrected_as_the_messages_advise(pool, tmp_path):
    def week(first, seed):
        return pd.concat([on(first + at, seed + at, 20) for at in range(7)])

    first, fixed = week(0, 0), week(7, 20)
    files = saved(tmp_path, a=first, b=week(7, 10))
    pool.push(files, site="a", **BY_DAY)
    saved(tmp_path, b=fixed)
    with pytest.raises(ServiceError, match=r'replace all of "a\.csv and others'):
        pool.push(files[1], site="a", replace=True, **BY_DAY)
    assert "replace all of" in pool.push(files[1], site="a", **BY_DAY).warnings[0]
    pool.push(files, site="a", replace=True, **BY_DAY)
    assert holds(pool, first, fixed)
    pool.push(files, site="b", id="t", replace=True, **BY_DAY)
    (warning,) = pool.push(files[1], site="b", id="t", replace=True, **BY_DAY).warnings
    assert "also held 140 rows in 7 period(s)" in warning
    pool.push(files, site="b", id="t", replace=True, **BY_DAY)
    assert holds(pool, first, fixed, first, fixed)


@pytest.mark.parametrize("push", ["python"], indirect=True)
def test_a_period_that_comes_back_in_a_later_table_belongs_to_that_one_alone(push, pool):
    first = push("a.csv", on(0, 0, 30), on(1, 1, 30), **BY_DAY).batch
    pool.retract("a", first)
    push("a.csv", on(0, 2, 30), on(1, 3, 30), **BY_DAY)
    push("a.csv", *(last := [on(0, 0, 30), on(1, 3, 31)]), **BY_DAY, replace=True)
    assert pool.retract("a", first).count == 0
    assert holds(pool, *last)


class Folder:
    """An operator's monthly files, and what following each refusal and warning leads to."""

    def __init__(self, path, pool, split):
        self.path, self.pool, self.split, self.frames = path, pool, split, {}
        for number, name in enumerate(["a", "b", "c"]):
            self.save(name, *(on(5 * number + at, 5 * number + at, 20) for at in range(5)))

    def save(self, name, *frames):
        self.frames[name] = pd.concat(frames)
        self.frames[name].to_csv(self.path / f"{name}.csv", index=False)

    def push(self, name=None, **options):
        source = self.path / f"{name}.csv" if name else self.path
        try:
            receipt = self.pool.push(source, site="a", **self.split, **options)
        except ServiceError as refusal:
            if "replace all of" in str(refusal):
                return self.push(replace=True)
            assert (refusal.advice[0].name, options) == ("replace", {})
            return self.push(name, replace=True)
        if "replace all of" in " ".join(receipt.warnings):
            assert name
            self.push(replace=True)
        return receipt

    def require_each_row_once(self):
        assert holds(self.pool, *self.frames.values())
        assert self.push().outcome == "replayed"


@pytest.fixture(params=[{}, BY_DAY], ids=["whole", "by day"])
def folder(request, tmp_path, pool):
    return Folder(tmp_path, pool, request.param)


@pytest.mark.parametrize("change", ["none", "late rows", "a value"])
def test_files_sent_singly_count_once_in_their_folder(folder, change):
    for name in "abc":
        folder.push(name)
    if change == "late rows":
        folder.save("b", folder.frames["b"], on(4, 90, 3), on(7, 91, 3))
    elif change == "a value":
        folder.save("b", folder.frames["b"][1:], on(5, 90, 1))
    folder.push()
    folder.require_each_row_once()


@pytest.mark.parametrize("replace", [{}, {"replace": True}])
@pytest.mark.parametrize("change", ["none", "a value", "the dates"])
def test_a_file_sent_after_its_folder_counts_once(folder, change, replace):
    folder.save("late", on(6, 90, 4), on(7, 91, 4))
    folder.push()
    if change == "a value":
        folder.save("b", folder.frames["b"][1:], on(5, 92, 1))
    elif change == "the dates":
        folder.save("c", folder.frames["c"].assign(at=lambda c: c["at"] + pd.Timedelta(days=365)))
    folder.push("c" if change == "the dates" else "b", **replace)
    folder.require_each_row_once()


def test_a_late_file_counts_once_when_its_folder_is_sent_again(folder):
    folder.push()
    folder.save("late", on(6, 90, 4), on(7, 91, 4))
    folder.push("late")
    folder.push()
    folder.require_each_row_once()


def test_a_file_that_was_restored_under_an_id_counts_once_in_its_folder(folder, pool):
    batches = [folder.push(name).batch for name in "abc"]
    pool.retract("a", batches[1])
    folder.push("b", id="again")
    folder.push()
    folder.require_each_row_once()

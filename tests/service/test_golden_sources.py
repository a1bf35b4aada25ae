"""Stores that hold streams and tables, which every later release must go on with.

`python -m tests.service.test_golden_sources FILE.zip` writes one through the command line. Version
1 knew rows only by their sums; later ones keep their sources. Never replace an old file.
"""

import itertools
import json
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.migrations.stores import migrate_store
from sketchcore.storage import Store, StoreError
from sketchcore.storage.backends import LocalBackend, copy_keys, open_backend
from sketchcore_service import Selection, ServiceError
from sketchcore_service.cli import invoke
from tests.service.servers import served

BY_DAY = {"time_column": "at"}


def table(start, stop):
    """Return rows, 25 a day, that are exactly the same on every machine."""
    steps = np.arange(start, stop)
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(steps // 25, "D")
    kinds = np.where(steps % 3, "p", "q")
    return pd.DataFrame({"x": steps**2 % 1009 / 1009, "y": steps % 7, "kind": kinds, "at": times})


def day_two(late):
    return pd.concat([table(25, 50), table(500, 500 + late).assign(at=table(0, 1)["at"][0])])


def write(folder):
    spec = sc.Spec.from_ranges({"x": (0, 1), "y": (0, 7)}, by="kind", size=8)
    with served(folder) as service, tempfile.TemporaryDirectory() as files:
        pool = service.client.create("pool", spec)

        def push(frame, site, flags=""):
            frame.to_csv(file := f"{files}/{site}-{len(frame)}.csv", index=False)
            url = f"{service.url}/v1/collections/pool"
            assert invoke(["push", file, url, "--site", site, "--append", *flags.split()]) == 0

        push(table(0, 100), "stream", "--flush-rows 40")
        pool.retract("stream", pool.contributions()[0].batch)
        push(table(200, 260), "stream", "--flush-rows 40")
        push(table(0, 30), "whole")
        push(table(0, 70), "dated", "--flush-rows 30 --id pump --time-column at")
        push(table(0, 25), "days", "--time-column at")
        push(day_two(1), "days", "--time-column at")


def unpack(version, folder):
    shutil.unpack_archive(Path(__file__).with_name(f"sources-v{version}.zip"), folder)
    assert json.loads((folder / "format.json").read_text())["version"] == version


@pytest.fixture(params=[1, 2, 3])
def pool(request, tmp_path):
    unpack(request.param, tmp_path / "store")
    with served(tmp_path / "store") as service:
        pool = service.client.collection("pool")
        pool.version = request.param
        yield pool
    assert Store(tmp_path / "store").verify() == []


def holds(pool, site, *frames):
    selected = pool.sketch(Selection(sites=[site]))
    return selected.close_to(sc.sketch(pd.concat(frames), pool.spec))


def test_its_streams_go_on_from_where_they_were_or_are_refused(pool):
    follow = partial(pool.follow, site="stream", flush_rows=7)
    dated = partial(pool.follow, table(0, 100), site="dated", flush_rows=7, id="pump", **BY_DAY)
    if pool.version == 1:
        for send in (partial(follow, table(0, 110)), dated):
            with pytest.raises(ServiceError, match="known only by its sums"):
                send()
        assert pool.summary().count == 271
        return
    with pytest.warns(sc.SketchWarning, match="nothing was sent"):
        assert follow(table(0, 60)) == 0
    for start, stop, added in [(0, 100, 0), (0, 110, 10), (0, 115, 5), (200, 270, 10)]:
        assert follow(table(start, stop)) == added
    assert holds(pool, "stream", table(40, 115), table(200, 270))
    assert [dated(), dated()] == [30, 0]
    assert holds(pool, "dated", table(0, 100))


def test_its_tables_count_once_when_they_are_sent_again_and_can_then_grow(pool, tmp_path):
    table(0, 25).to_csv(file := tmp_path / "moved.csv", index=False)
    assert pool.push(day_two(1), site="days", **BY_DAY).outcome == "replayed"
    for _ in range(2):
        assert pool.push(file, site="days", **BY_DAY).outcome == "replayed"
    table(0, 25).pipe(lambda old: pd.concat([old, table(50, 60)])).to_csv(file, index=False)
    if pool.version < 3:  # Then it was known only by its sums, and has taken this file's name.
        assert pool.push(file, site="days").new == 10
        assert holds(pool, "days", table(0, 25), table(50, 60), day_two(1))
    assert pool.summary().count == 271 + 10 * (pool.version < 3)


def test_a_table_that_has_changed_is_refused_and_the_advice_works(pool):
    if pool.version < 3:
        before = pool.contributions(Selection(sites="whole"))[0].start
        assert pool.push(table(0, 30), site="whole").outcome == "replayed"
        assert pool.contributions(Selection(sites="whole"))[0].start == before
    for site, frames, split in [("whole", [table(0, 40)], {}), ("days", [table(1, 25)], BY_DAY)]:
        with pytest.raises(ServiceError) as refusal:
            pool.push(frames[0], site=site, **split)
        name = next(one.value for one in refusal.value.advice if one.name == "id")
        pool.push(frames[0], site=site, id=name, replace=True, **split)
        assert holds(pool, site, *frames, *[day_two(1)] * bool(split))


@pytest.mark.parametrize("version", [1, 2])
def test_a_migration_that_is_cut_short_anywhere_is_finished_once(version, tmp_path, monkeypatch):
    unpack(version, tmp_path)
    for allowed in itertools.chain([0, 1, 1], itertools.repeat(5)):
        left = iter(range(allowed))

        def failing(original, *arguments, left=left):
            if next(left, None) is None:
                raise StoreError("The disk is full.")
            return original(*arguments)

        with monkeypatch.context() as patch, suppress(StoreError):
            for name in ("create", "delete"):
                patch.setattr(LocalBackend, name, _bound(failing, name))
            assert migrate_store(tmp_path)
            break
    assert not migrate_store(tmp_path)
    store = Store(tmp_path)
    assert (store.verify(), store.collection("pool").summary().count) == ([], 271)


def _bound(failing, name):
    original = getattr(LocalBackend, name)
    return lambda backend, *arguments: failing(original, backend, *arguments)


def test_a_backup_is_verified_and_copied_without_being_migrated(tmp_path):
    def contents(folder):
        return {key: open_backend(folder).get(key) for key in open_backend(folder).walk()}

    unpack(2, backup := tmp_path / "backup")
    before = contents(backup)
    store = Store(backup, untouched=True)
    assert store.verify() == store.copy_to(tmp_path / "copy").verify() == []
    assert contents(backup) == contents(tmp_path / "copy") == before
    next(backup.glob("collections/*/blobs/*")).unlink()
    assert "is missing" in Store(backup, untouched=True).verify()[0]


def test_a_store_on_s3_is_migrated_by_two_processes_at_once(tmp_path, s3_url):
    unpack(2, tmp_path)
    copy_keys(open_backend(tmp_path), open_backend(s3_url), last="format.json")
    with ThreadPoolExecutor(2) as threads:
        assert sorted(threads.map(migrate_store, [s3_url] * 2)) == [False, True]
    pool = Store(s3_url).collection("pool")
    assert (pool.sketch().count, pool.policy.allow_exact) == (271, True)
    assert {one.source for one in pool.contributions()} >= {"whole-30.csv", "pump"}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(scratch)
        shutil.make_archive(sys.argv[1].removesuffix(".zip"), "zip", scratch)

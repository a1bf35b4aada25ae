import errno
import itertools
import os
import time
from contextlib import suppress

import pytest

import sketchcore as sc
from sketchcore.storage import DamageError, Store, StoreError, Terms, ledger
from sketchcore.storage.backends import LocalBackend
from tests.storage.batches import batch, day, files, pooled, rows, spec, stored_file

pytestmark = pytest.mark.usefixtures("narrow_trees")


def fill(collection, count=12):
    for n in range(count):
        collection.add("a", batch(n), id=f"n{n}", start=day(n))


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("call", ["fsync", "link"])
def test_a_full_disk_at_any_step_is_an_error_and_a_retry_counts_once(
    collection, tmp_path, monkeypatch, call
):
    real = getattr(os, call)
    for step in itertools.count():
        calls = itertools.count()

        def failing(*arguments, calls=calls, step=step):
            if next(calls) >= step:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(os, call, failing)
            try:
                collection.add("a", batch(step), id=str(step))
                break
            except StoreError as error:
                assert "No space left" in str(error)
        assert Store(tmp_path).verify() == []
        collection.add("a", batch(step), id=str(step))
    assert step >= 2
    assert Store(tmp_path).collection("pool").sketch().close_to(pooled(range(step + 1)))


@pytest.mark.parametrize("harm", [flip, os.remove])
@pytest.mark.parametrize("pattern", ["blobs/*", "log/*5", "log/*00", "spec"])
def test_damage_is_named_and_never_read_as_zeros(collection, tmp_path, harm, pattern):
    fill(collection, 7)
    victim = min(tmp_path.glob(f"collections/*/{pattern}"))
    harm(victim)
    (finding,) = Store(tmp_path).verify()
    assert str(victim.relative_to(tmp_path)) in finding
    with pytest.raises(DamageError):
        Store(tmp_path).collection("pool").sketch()


def test_a_damaged_contribution_can_be_retracted(collection, tmp_path):
    fill(collection, 3)
    flip(next(p for p in files(tmp_path, "blobs") if p.read_bytes() == stored_file(1)))
    assert '"n1" of site "a"' in Store(tmp_path).verify()[0]
    collection.retract("a", "n1")
    assert Store(tmp_path).verify() == []
    assert collection.sketch().close_to(pooled([0, 2]))


def test_a_damaged_rollup_is_made_again(collection, tmp_path):
    fill(collection)
    collection.compact(thorough=True)
    flip(files(tmp_path, "rollups")[0])
    assert "rollups" in Store(tmp_path).verify()[0]
    assert Store(tmp_path).collection("pool").sketch().close_to(pooled(range(12)))
    assert Store(tmp_path).verify() == []


def test_what_a_crash_leaves_is_erased_once_it_is_old(collection, tmp_path):
    fill(collection, 1)
    (kept,) = files(tmp_path, "blobs")
    young, old = (f"{int(time.time()) - age:010x}{'0' * 16}" for age in (60, 7200))
    for name in (young, old):
        kept.with_stem(name).write_bytes(b"sums")
        (tmp_path / "scratch" / name).write_bytes(b"sums")
    collection.compact(thorough=True)
    Store(tmp_path).compact(thorough=True)
    assert {path.stem for path in files(tmp_path, "blobs")} == {kept.stem, young}
    assert [path.name for path in files(tmp_path, "scratch")] == [young]


def test_a_slow_writer_loses_nothing_to_a_trimmed_log(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "CHECKPOINT_EVERY", 2)
    collection.set_policy(retention_days=100_000)
    other, create, overtaken = Store(tmp_path).collection("pool"), LocalBackend.create, []

    def overtake(backend, key, content):
        if "/log/" in key and not overtaken:
            overtaken.append(key)
            fill(other, 4)
            other.compact()
            assert len(list(tmp_path.glob("collections/*/log/*"))) == 1
        return create(backend, key, content)

    monkeypatch.setattr(LocalBackend, "create", overtake)
    collection.add("slow", batch(4))
    assert Store(tmp_path).collection("pool").sketch().close_to(pooled(range(5)))
    assert Store(tmp_path).verify() == []


def test_a_backend_that_overwrites_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(LocalBackend, "create", lambda self, *given: self.put(*given) or True)
    with pytest.raises(StoreError, match="If-None-Match"):
        Store(tmp_path)


def test_a_store_from_a_later_release_is_refused(tmp_path):
    Store(tmp_path).create("pool", spec())
    (tmp_path / "format.json").write_text('{"format": "sketchcore.store", "version": 4}')
    with pytest.raises(StoreError, match="upgrade"):
        Store(tmp_path)


@pytest.mark.parametrize("call", ["fsync", "link"])
def test_an_extension_that_is_cut_short_comes_with_its_rows_or_not_at_all(
    tmp_path, monkeypatch, call
):
    table = rows(1).assign(z=lambda table: table.x * table.y)
    wider = spec().extend(table, ["z"])
    sketch, real = sc.sketch(table, wider), getattr(os, call)
    for step in itertools.count():
        (store := Store(tmp_path / str(step))).create("pool", spec())
        store.collection("pool").add("a", batch(0))
        calls, terms = itertools.count(), Terms(allow_spec=lambda _: None)

        def dying(*arguments, calls=calls, step=step):
            if next(calls) >= step:
                raise KeyboardInterrupt
            return real(*arguments)

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(os, call, dying)
            store.collection("pool").add("a", sketch, id="new", terms=terms)
            break
        after = Store(tmp_path / str(step)).collection("pool")
        assert (after.spec, after.sketch().count) in ((spec(), 40), (wider, 80))
        after.add("a", sketch, id="new", terms=terms)
        assert after.sketch().close_to(batch(0) + sketch)
        assert Store(tmp_path / str(step)).verify() == []
    assert step >= 3

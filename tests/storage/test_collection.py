from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.decoding import caches, decode_points
from sketchcore.storage import (
    ConflictError,
    NotFoundError,
    PolicyError,
    Selection,
    Store,
    Terms,
    sums,
)
from sketchcore.storage.backends import open_backend
from sketchcore.storage.collection import folder_of
from sketchcore.storage.sums import BlobStore, _room_for_coresets
from tests.storage.batches import (
    batch,
    day,
    files,
    pooled,
    rounded_otherwise,
    rows,
    spec,
    stored_file,
)

pytestmark = pytest.mark.usefixtures("narrow_trees")


def days(seeds):
    return {(day(n), day(n + 1)): batch(seed) for n, seed in seeds.items()}


def test_another_process_sees_every_commit(location):
    first, second = Store(location), Store(location)
    first.create("pool", spec())
    first.collection("pool").add("a", batch(0), id="one")
    second.collection("pool").add("b", batch(1), id="one")
    assert first.collection("pool").sketch().close_to(pooled([0, 1]))
    first.collection("pool").retract("a")
    assert second.collection("pool").sketch().close_to(batch(1))
    assert second.verify() == []


@pytest.mark.parametrize("id", ["one", None])
def test_the_same_rows_count_once_however_they_were_rounded(collection, tmp_path, id):
    assert collection.add("a", batch(0), id=id).outcome == "added"
    assert collection.add("a", rounded_otherwise(0), id=id).outcome == "replayed"
    assert collection.sketch().count == 40
    assert len(files(tmp_path, "blobs")) == 1


def test_rows_on_the_edge_of_a_tag_cell_count_once(collection):
    def shifted(amount):
        sums = batch(0).pooled
        moments = replace(sums.moments, mean=0 * sums.moments.mean + amount * np.eye(4)[0])
        return replace(batch(0), parts={"": replace(sums, moments=moments)})

    edge = 0.5e-6 * 2**0.5
    first = collection.add("a", shifted(edge - 1e-13))
    assert collection.add("a", shifted(edge + 1e-13)).ids == first.ids
    assert collection.sketch().count == 40


def test_other_rows_with_the_same_means_and_spreads_both_count(collection):
    paired_otherwise = sc.sketch(rows(0).assign(y=rows(0).y.to_numpy()[::-1]), spec())
    outcomes = [collection.add("a", one).outcome for one in [batch(0), paired_otherwise] * 2]
    assert outcomes == ["added", "added", "replayed", "replayed"]


def test_the_same_rows_at_another_stated_time_are_another_contribution(collection):
    collection.add("a", batch(0), start=day(0))
    assert collection.add("a", batch(0), start=day(1)).outcome == "added"


def test_an_id_holds_one_content_unless_it_is_replaced(collection, tmp_path):
    collection.add("a", batch(0), id="one")
    with pytest.raises(ConflictError, match="replace"):
        collection.add("a", batch(1), id="one")
    assert collection.add("a", batch(1), id="one", replace=True).outcome == "replaced"
    assert collection.add("a", batch(1), id="one", replace=True).outcome == "replayed"
    assert collection.sketch().close_to(batch(1))
    assert [path.read_bytes() for path in files(tmp_path, "blobs")] == [stored_file(1)]


@pytest.mark.parametrize("options", [{}, {"id": "one"}, {"id": "one", "replace": True}])
def test_a_late_replay_does_not_undo_a_retraction(collection, options):
    (id,) = collection.add("a", batch(0), **options).ids
    collection.retract("a", id)
    with pytest.raises(ConflictError, match="new id"):
        collection.add("a", rounded_otherwise(0), **options)
    assert collection.summary().count == 0
    assert collection.add("a", batch(0), id="again").outcome == "added"


def test_a_split_table_is_one_commit_and_one_id(collection):
    before = collection.summary().position
    assert collection.add("a", days({0: 0, 1: 1, 2: 2}), id="t").ids[1] == "t@2024-01-02T00:00:00Z"
    assert collection.summary().position == before + 1
    assert collection.add("a", days({0: 0, 1: 1, 2: 2}), id="t").outcome == "replayed"
    for other in ({0: 0, 1: 1}, {0: 0, 1: 1, 2: 9}):
        with pytest.raises(ConflictError):
            collection.add("a", days(other), id="t")
    collection.add("a", days({0: 0, 1: 7, 3: 3}), id="t", replace=True)
    assert collection.sketch().close_to(pooled([0, 7, 3]))
    collection.retract("a", "t@2024-01-02T00:00:00Z")
    assert collection.sketch().close_to(pooled([0, 3]))
    assert len(collection.retract("a", "t")) == 2


def test_sketches_of_further_periods_are_added_under_their_tables_name(collection):
    name = collection.add("a", days({0: 0})).batch
    with pytest.raises(ConflictError, match=name) as refused:
        collection.add("a", days({0: 0, 1: 1}))
    assert sc.Option("id", name) in refused.value.advice
    assert collection.add("a", days({0: 0, 1: 1}), id=name).new == 40
    assert collection.add("a", days({2: 2}), id=name).new == 40
    assert collection.sketch().close_to(pooled(range(3)))


CUTS = {
    "whole": lambda: pooled([0, 1]),
    "by day": lambda: days({0: 0, 1: 1}),
    "by month": lambda: {(day(0), day(31)): pooled([0, 1])},
}


@pytest.mark.parametrize(("first", "second"), [(a, b) for a in CUTS for b in CUTS if a != b])
def test_the_same_sums_split_another_way_are_refused(collection, first, second):
    collection.add("a", CUTS[first]())
    with pytest.raises(ConflictError, match="another split"):
        collection.add("a", CUTS[second]())
    assert collection.sketch().count == 80


def test_no_stored_file_holds_a_retracted_sites_sums(collection, tmp_path):
    far = sc.sketch(rows(0) + 1000, spec())
    collection.add("a", days({n: n for n in range(70)}))
    collection.add("b", {(day(n), day(n + 1)): far for n in range(70)})
    collection.compact()

    def highest():
        stored = [path.read_bytes() for path in files(tmp_path, "blobs")]
        stored += [path.read_bytes().partition(b"\n")[2] for path in files(tmp_path, "rollups")]
        return [sc.Sketch.from_bytes(one, spec()).summary().maximum[0] for one in stored]

    assert sum(value > 900 for value in highest()) > 70
    collection.retract("b")
    assert max(highest()) < 10
    assert collection.sketch().close_to(pooled(range(70)))


def test_a_rollup_made_during_a_retraction_is_taken_back(collection, tmp_path, monkeypatch):
    collection.add("a", days({n: n for n in range(8)}), id="t")
    to_bytes = sc.Sketch.to_bytes

    def retract_meanwhile(sketch):
        Store(tmp_path).collection("pool").retract("a", "t@2024-01-01T00:00:00Z")
        return to_bytes(sketch)

    monkeypatch.setattr(sc.Sketch, "to_bytes", retract_meanwhile)
    assert collection.sketch().count == 8 * 40
    assert files(tmp_path, "rollups") == []


def test_a_query_that_loses_a_file_to_a_retraction_answers_without_it(
    collection, tmp_path, monkeypatch
):
    collection.add("a", batch(0))
    collection.add("b", batch(1))
    total = BlobStore.total

    def retract_first(*arguments):
        Store(tmp_path).collection("pool").retract("b")
        return total(*arguments)

    monkeypatch.setattr(BlobStore, "total", retract_first)
    assert collection.sketch().close_to(batch(0))


def test_a_selection_reads_few_files(collection, tmp_path, monkeypatch):
    for site in "abc":
        collection.add(site, {(day(n), day(n + 1)): batch(n % 7) for n in range(300)})
    collection.compact()
    reads, from_bytes = [], sc.Sketch.from_bytes
    monkeypatch.setattr(sc.Sketch, "from_bytes", lambda *a: reads.append(1) or from_bytes(*a))
    total = Store(tmp_path).collection("pool").sketch(Selection(start=day(11), end=day(290)))
    assert total.count == 3 * 279 * 40
    assert len(reads) < 60


def test_a_selection_keeps_its_sketch_until_its_contributions_change(collection):
    only_a = Selection(sites=["a"])
    collection.add("a", batch(0))
    cached = collection.sketch(only_a)
    collection.add("b", batch(1))
    assert collection.sketch(only_a) is cached
    collection.add("a", batch(2))
    assert collection.sketch(only_a).count == 80


def test_the_cache_stays_within_its_budget(collection, tmp_path):
    collection.add("a", days({n: n for n in range(5)}))
    small = Store(tmp_path, cache_mb=1).collection("pool")
    cached = small.sketch(Selection(start=day(1)))
    small.sketch(Selection(start=day(2)))
    assert small.sketch(Selection(start=day(1)), decoding=True) is cached
    small.sketch(Selection(start=day(2)), decoding=True)
    assert small.sketch(Selection(start=day(1))) is not cached


def test_the_room_set_aside_covers_what_the_decoder_keeps():
    full = sc.Spec.from_ranges({"x": (-6, 6), "y": (-6, 6)}, by="g", size=1024)
    sketch = sc.sketch(rows(0, 2400).assign(g=[0, 1] * 1200), full)
    found = decode_points(sketch, grouped=True)
    size = found.points.nbytes + found.weights.nbytes + found.codes.nbytes
    assert 1 <= _room_for_coresets(sketch) / (caches.MAX_CACHED * size) <= 3


def test_a_retraction_erases_the_sums_from_any_backend(location):
    Store(location).create("pool", spec())
    collection, backend = Store(location).collection("pool"), open_backend(location)
    collection.add("a", days({n: n for n in range(9)}))
    collection.add("b", batch(9))
    collection.compact(thorough=True)
    folder = folder_of(collection.ref)
    assert backend.names(f"{folder}/rollups")
    collection.retract("a")
    assert [len(backend.names(f"{folder}/{kind}")) for kind in ("blobs", "rollups")] == [1, 0]
    assert Store(location).collection("pool").sketch().close_to(batch(9))


def test_superseded_rollups_do_not_pile_up(collection, tmp_path, monkeypatch):
    monkeypatch.setattr(sums, "ROLL_UP_EVERY", 1)
    for n in range(40):
        collection.add("a", batch(0), start=day(n))
        collection.compact()
    assert 4 <= len(files(tmp_path, "rollups")) <= 12


def test_a_misspelt_site_is_an_error(collection):
    collection.add("a", batch(0))
    with pytest.raises(NotFoundError, match='"A"'):
        collection.sketch(Selection(sites=["a", "A"]))


def test_a_minimum_row_count_holds_for_shells_and_selections(collection):
    collection.add("a", batch(0, 5))
    collection.set_policy(min_rows=10)
    with_outlier = pd.concat([rows(1), rows(2, 1) + 100])
    with pytest.raises(PolicyError, match="extremes=False"):
        collection.add("b", sc.sketch(with_outlier, spec()))
    collection.add("b", batch(1))
    assert collection.sketch().count == 45
    with pytest.raises(PolicyError):
        collection.sketch(Selection(sites=["a"]))


def test_one_site_cannot_make_the_pool_unmergeable(tmp_path):
    store, grouped = Store(tmp_path), spec(by="g")
    store.create("pool", grouped)
    first, second = (sc.sketch(rows(0, 200).assign(g=range(n, n + 200)), grouped) for n in (0, 99))
    store.collection("pool").add("a", first)
    with pytest.raises(PolicyError, match="groups"):
        store.collection("pool").add("b", second)
    assert store.collection("pool").sketch(Selection(groups=["3", "4"])).groups == {"3": 1, "4": 1}


def test_retention_erases_old_contributions_and_refuses_older(collection, tmp_path):
    today = datetime.now(UTC)
    for age in (1, 20, 40):
        collection.add("a", batch(age), id=str(age), start=today - timedelta(days=age))
    collection.set_policy(retention_days=10)
    assert collection.sketch().close_to(batch(1))
    assert len(files(tmp_path, "blobs")) == 1
    with pytest.raises(PolicyError, match="older"):
        collection.add("a", batch(20), id="20", start=today - timedelta(days=20))


def test_a_reused_name_inherits_nothing(collection, tmp_path):
    collection.add("a", batch(0), id="one")
    store = Store(tmp_path)
    with pytest.raises(ConflictError, match="another spec"):
        store.create("pool", spec(seed=1))
    store.delete("pool")
    assert files(tmp_path, "blobs") == []
    store.create("pool", spec(seed=1))
    assert store.collection("pool").summary().count == 0
    with pytest.raises(NotFoundError):
        collection.add("a", batch(1))


def test_a_sketch_of_another_spec_is_refused_with_the_difference(collection):
    with pytest.raises(sc.SpecMismatchError, match="seed"):
        collection.add("a", sc.sketch(rows(0), spec(seed=1)))


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "a\nb", "x" * 201])
def test_a_name_that_does_not_fit_in_a_url_is_refused(collection, name):
    with pytest.raises(sc.SketchError, match="cannot name"):
        collection.add(name, batch(0))


def test_names_never_reach_the_file_system(tmp_path):
    name = "<b>Zürich \\..\\ %2F"
    store = Store(tmp_path)
    store.create(name, spec())
    store.collection(name).add(name, batch(0), id=name)
    assert not list(tmp_path.glob("**/*rich*"))
    assert list(Store(tmp_path).collection(name).summary().sites) == [name]


def test_a_cancelled_job_cannot_commit_and_a_done_one_cannot_be_cancelled(collection):
    first, second = (collection.jobs.start("a", "a.csv").id for _ in range(2))
    collection.jobs.stop(first, "cancelled")
    with pytest.raises(ConflictError):
        collection.add("a", batch(0), terms=Terms(job=first))
    collection.add("a", batch(1), terms=Terms(job=second))
    with pytest.raises(ConflictError):
        collection.add("a", batch(2), terms=Terms(job=second))
    assert collection.jobs.stop(second, "cancelled").state == "done"
    assert collection.sketch().close_to(batch(1))


def test_the_first_query_after_large_commits_reads_no_contribution(collection, tmp_path):
    for site in (0, 1):
        collection.add(str(site), days({n: 64 * site + n for n in range(64)}))
    built = files(tmp_path, "rollups")
    for path in files(tmp_path, "blobs"):
        path.unlink()
    assert Store(tmp_path).collection("pool").sketch().close_to(pooled(range(128)))
    assert files(tmp_path, "rollups") == built

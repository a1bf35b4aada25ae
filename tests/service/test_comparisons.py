import uuid

import pytest

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore_service import Client, Selection, ServiceError
from tests.service.servers import served
from tests.storage.batches import batch, day, rows, spec


def site(name):
    return Selection(sites=[name])


def test_two_selections_compare_as_their_sketches_do(pool):
    sketches = batch(0, 300), sc.sketch(rows(1, 300) + 1, spec())
    sketches = [sc.Sketch.from_bytes(each.to_bytes()) for each in sketches]  # Files round.
    for name, sketch in zip("ab", sketches, strict=True):
        pool.push(sketch, site=name)
    line = {"task": "linear", "columns": ["x"], "target": "y", "coef": [1], "intercept": 0}
    assert pool.compare(site("a"), site("b"), model=line) == sc.compare(*sketches, model=line)
    with pytest.warns(sc.SketchWarning, match="share rows"):
        pool.compare(site("a"), Selection())
    with pytest.raises(ServiceError, match="no rows") as refused:
        pool.compare(site("a"), Selection(end=day(0)))
    assert refused.value.status == 422


def test_the_matrix_goes_across_sites_or_groups(service):
    pool = service.client.create(uuid.uuid4().hex, spec(by="kind"))
    for seed, name in enumerate("abc"):
        table = rows(seed, 200).assign(kind=["p", "q"] * 100)
        table["x"] += 2 * (name == "c")
        pool.push(table, site=name)
    matrix = pool.matrix()
    assert max(matrix.against_rest, key=lambda member: member.effect_size).name == "c"
    assert matrix.mmd[0][2] == pytest.approx(pool.compare(site("a"), site("c")).mmd)
    assert [member.count for member in pool.matrix(site("a"), across="groups").against_rest] == [
        100,
        100,
    ]


def test_drift_goes_by_local_days_and_shows_no_window_below_the_minimum(pool):
    for at in range(10):
        sketch = sc.sketch(rows(at, 30 if at == 8 else 300) + (at == 9), spec())
        pool.push(sketch, site="a", start=day(at))
    reference = Selection(end=day(7))
    history = pool.drift(reference, zone="America/New_York")
    assert history.windows[0].start == day(-19 / 24)
    assert [window.alarm for window in history.windows] == [False] * 8 + [True] * 2
    assert history.windows[8].reasons[0].message == "30 rows, usually 300"
    assert (history.reference_windows, history.reference_count) == (7, 2100)
    assert len(pool.drift(reference, select=Selection(start=day(7))).windows) == 3
    pool.set_policy(min_rows=100)
    with pytest.warns(sc.SketchWarning, match="1 of 10 are left out"):
        assert day(8) not in [window.start for window in pool.drift(reference).windows]
    for options in ({"zone": "Nowhere/Else"}, {"select": Selection(start=day(99))}):
        with pytest.raises(ServiceError) as refused:
            pool.drift(reference, **options)
        assert refused.value.status == 422


def test_the_explanation_and_local_moments_come_over_http(service):
    pool = service.client.create(uuid.uuid4().hex, spec(local_moments=(1, 1)))
    table = rows(0, 400).gt(0).astype(float)
    pool.push(table, site="a")
    pool.push(table.assign(y=table.y + 3), site="b")
    result = pool.compare(site("a"), site("b"), explain=True, at=[{"x": 0, "y": 0}])
    assert result.explanation.columns[0].column == "y"
    assert result.wasserstein.w2.estimate == pytest.approx(3 / pool.spec.scale[1], rel=0.02)
    assert result.local.points[0].moments[0].mean["y"] == pytest.approx(0.5, abs=0.2)
    for at in ([{}], [{"x": 0}], [{"x": 0, "y": "high"}, {"x": 0, "y": 1}], [{"x": 0, "y": 1e300}]):
        with pytest.raises(ServiceError) as refused:
            pool.compare(site("a"), site("b"), at=at)
        assert refused.value.status == 422


def test_a_site_is_refused_a_comparison_with_exact_sums_of_others(tmp_path):
    store = Store(tmp_path)
    store.create("pool", spec())
    for seed, name in enumerate(["mine", "theirs"]):
        store.collection("pool").add(name, batch(seed, 200))
    token, _ = store.tokens.create("site", collection="pool", site="mine")
    with served(tmp_path) as service, Client(service.url, token) as client:
        with pytest.raises(ServiceError, match="exact sums of other sites") as refused:
            client.collection("pool").compare(site("mine"), Selection(exclude_sites="mine"))
        assert refused.value.status == 403

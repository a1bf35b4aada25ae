from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

import sketchcore as sc
from sketchcore.privacy.accounting import rho_of
from sketchcore.sketching.noise import Noise
from sketchcore.storage import Policy, PolicyError, Store
from tests.storage.batches import batch, day, files, rows, spec


def released(epsilon):
    return sc.release(rows(0, 2000), spec(), epsilon=epsilon)


@pytest.fixture
def make(tmp_path):
    def made(**policy):
        Store(tmp_path).create("pool", spec(), Policy(**policy))
        return Store(tmp_path).collection("pool")

    return made


def spent(collection, site="a"):
    return {one.period: one.rho for one in collection.budget(site).spent}


def test_only_sketches_that_are_private_throughout_are_taken(make):
    pool, private = make(private=True), released(1)
    quiet = {"": replace(private.pooled, noise=Noise(1, 1, 1, 1))}
    for refused in (batch(0), private + batch(0), replace(private, parts=quiet)):
        with pytest.raises(PolicyError, match="pushing the rows with epsilon="):
            pool.add("a", refused)
    pool.add("a", private)
    assert pool.sketch().privacy == private.privacy
    assert [one.rho for one in pool.contributions()] == [private.privacy.rho]


def test_a_budget_adds_in_zcdp_and_each_site_has_its_own(make):
    pool = make(budget_epsilon=1)
    for _ in range(3):  # Under simple composition the third would not fit.
        pool.add("a", released(0.5))
    with pytest.raises(PolicyError, match="overspend"):
        pool.add("a", released(0.5))
    assert spent(pool) == {None: pytest.approx(3 * rho_of(0.5, 1e-6))}
    left = pool.budget("a").spent[0].epsilon_left
    with pytest.raises(PolicyError, match=f"epsilon {left}"):
        pool.add("a", released(left + 0.002))
    pool.add("a", released(left))
    pool.add("b", released(1))
    with pytest.raises(PolicyError, match="overspend"):
        pool.add("c", released(1) + released(0.1))
    assert pool.summary().contributions == 5


def test_a_replay_is_free_and_nothing_is_ever_refunded(make, tmp_path):
    pool, first, rho = make(budget_epsilon=1), released(0.6), rho_of(0.6, 1e-6)
    for id in ("one", "one"):
        pool.add("a", sc.Sketch.from_bytes(first.to_bytes()), id=id, start=day(0))
    assert spent(pool) == {None: rho}
    second = released(0.6)
    assert pool.add("a", second, id="one", start=day(0), replace=True).outcome == "replaced"
    assert pool.add("a", second, id="one", start=day(0), replace=True).outcome == "replayed"
    pool.retract("a")
    pool.set_policy(retention_days=1)
    for days in range(2, 600):  # Enough entries for a checkpoint, which then stands for them.
        pool.set_policy(retention_days=1 + days % 2)
    pool.compact(thorough=True)
    assert list(tmp_path.glob("collections/*/checkpoint*"))
    reopened = Store(tmp_path).collection("pool")
    assert spent(reopened) == {None: 2 * rho}
    with pytest.raises(PolicyError, match="overspend"):
        reopened.add("a", released(0.6))


def test_racing_writers_cannot_overspend(make):
    pools = [make(budget_epsilon=1) for _ in range(8)]
    sketches = [released(0.6) for _ in pools]

    def accepted(pool, sketch):
        try:
            return bool(pool.add("a", sketch))
        except PolicyError:
            return False

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(accepted, pools, sketches)) == 2
    assert pools[0].summary().contributions == 2


def test_a_release_is_charged_to_each_period_that_it_overlaps(make):
    pool = make(budget_epsilon=1, budget_period="day", budget_zone="Asia/Tokyo")
    midnight = [day(number) - timedelta(hours=9) for number in range(8)]
    with pytest.raises(PolicyError, match="must declare"):
        pool.add("a", released(1))
    pool.add("a", released(1), start=midnight[0], end=midnight[1])
    pool.add("a", released(1), start=day(1), end=day(2))
    assert list(spent(pool)) == midnight[:3]
    both = {(midnight[at], midnight[at + 1]): released(1) for at in (2, 3)}
    with pytest.raises(PolicyError, match=f"day from {midnight[2].date()}T15"):
        pool.add("a", both)
    pool.add("a", released(1), start=midnight[3])
    assert list(spent(pool)) == midnight[:4]
    for year in (1, 1800):
        with pytest.raises(sc.SketchError, match="Check the times"):
            pool.add("b", released(1), start=datetime(year, 1, 1, tzinfo=UTC), end=day(0))


def test_a_policy_cannot_change_so_as_to_undo_a_promise(make, tmp_path):
    pool = make(private=True)
    with pytest.raises(PolicyError, match="always will"):
        pool.set_policy(private=False)
    pool.add("a", released(1))
    with pytest.raises(PolicyError, match="fixed once"):
        pool.set_policy(budget_period="hour")
    pool.set_policy(budget_epsilon=1.001)
    with pytest.raises(PolicyError, match="overspend"):
        pool.add("a", released(0.1))

    store = Store(tmp_path)
    store.create("plain", spec())
    store.collection("plain").add("a", batch(0))
    with pytest.raises(PolicyError, match="from the start"):
        store.collection("plain").set_policy(budget_epsilon=1)


def test_roll_ups_keep_the_guarantee_the_noise_and_an_unbiased_count(make, tmp_path):
    pool = make(budget_epsilon=1, budget_period="day")
    quiet_days = {
        (day(at), day(at + 1)): sc.release(rows(at, 3), spec(), epsilon=1) for at in range(80)
    }
    pool.add("a", quiet_days)
    pool.compact(thorough=True)
    assert files(tmp_path, "rollups")
    assert Store(tmp_path).verify() == []
    total, parts = (
        Store(tmp_path).collection("pool").sketch(),
        [s.pooled for s in quiet_days.values()],
    )
    assert (total.privacy.releases, total.privacy.partial) == (80, False)
    assert total.pooled.noise.features == pytest.approx(80 * parts[0].noise.features)
    assert total.count == max(1, sum(part.count - part.noise.padding for part in parts))

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore.privacy.releases import Release, periods_over
from sketchcore.tables import open_table
from sketchcore_workers.passes import Pass, tally_of

pytestmark = pytest.mark.filterwarnings("ignore:.*keep them at this site:sketchcore.SketchWarning")

DECLARED = sc.Spec.from_ranges(
    {"weight": (0, 25), "price": (0, 99)}, by="site", groups=["north", "south"], size=32
)


def test_workers_give_the_very_sums_of_one_thread_and_noise_is_added_once(client, path, frame):
    job, done = Release.of(DECLARED, 1, 1e-6), []
    spread = tally_of(Pass.over(path, None, client, lambda *seen: done.append(seen), None), job)
    assert done[-1][0] > 4
    assert spread.digest() == job.tally(open_table(frame).blocks(job.request)).digest()

    private = workers.release(path, DECLARED, epsilon=1, client=client)
    alone = sc.release(frame, DECLARED, epsilon=1)
    assert (private.privacy, private.pooled.noise) == (alone.privacy, alone.pooled.noise)
    gaps = (private.pooled.features - alone.pooled.features).view(float)
    assert 0.5 < gaps.std() / np.sqrt(2 * alone.pooled.noise.features) < 1.6


def test_every_declared_period_is_released_and_no_other(client, frame):
    times = pd.to_datetime(["2024-03-08", "2024-03-10T12:00", "2024-03-12", None], format="ISO8601")
    table = frame[:4000].assign(site="north", at=np.repeat(times, 1000))
    zone = ZoneInfo("America/New_York")
    span = {
        "start": datetime(2024, 3, 9, 6, tzinfo=zone),
        "end": datetime(2024, 3, 12, tzinfo=zone),
    }
    split = {"column": "at", "period": "day", "zone": zone.key, "epsilon": 1e6, "client": client}
    split["read"] = sc.ReadOptions(malformed="missing")
    with pytest.warns(sc.SketchWarning, match="3,000 rows were left out"):
        found = workers.release_by_time(table, DECLARED, **span, **split)
    assert [(end - start) / timedelta(hours=1) for start, end in found] == [18, 23, 24]
    assert [one.groups["north"] for one in found.values()] == [1, 1000, 1]
    assert found.undated == 0
    for start, end in ((None, None), (span["end"], span["start"])):
        with pytest.raises(sc.PrivacyError, match="Declare the span"):
            workers.release_by_time(table, DECLARED, start=start, end=end, **split)
    with pytest.raises(sc.PrivacyError, match="at most 10,000"):
        workers.release_by_time(
            table, DECLARED, **span | {"start": datetime(1700, 1, 1, tzinfo=UTC)}, **split
        )


@pytest.mark.parametrize("zone", ["UTC", "America/Sao_Paulo", "Australia/Lord_Howe"])
@pytest.mark.parametrize("period", ["hour", "day", "week", "month"])
def test_periods_tile_a_year_of_clock_changes(zone, period):
    start, end = datetime(2018, 1, 5, 1, 10, tzinfo=UTC), datetime(2019, 1, 5, tzinfo=UTC)
    firsts, lasts = zip(*periods_over(start, end, period, ZoneInfo(zone)), strict=True)
    assert firsts[1:] == lasts[:-1]
    assert firsts[0] <= start < lasts[0]
    assert firsts[-1] < end <= lasts[-1]
    assert all(first < last for first, last in zip(firsts, lasts, strict=True))

import os
import re
import subprocess

import pandas as pd
import pytest

from sketchcore_service import Client
from sketchcore_service.cli.demo import ELECTRIC_FROM, FIRST_DAY, SITES, TIME, trips
from tests.service.servers import COMMAND


def test_the_demo_answers_refines_alarms_stays_to_serve_and_leaves_nothing(tmp_path):
    command = [*COMMAND, "demo", "--serve", "--rows", "50000"]
    environment = os.environ | {"TMPDIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path / "state")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as demo:
        try:
            printed = ""
            for line in demo.stdout:
                printed += line
                if line.startswith("Serving on"):
                    break
            answer, exact = re.search(r"^member +(\S+) .* (\S+)$", printed, re.M).groups()
            assert float(answer) == pytest.approx(float(exact), rel=0.05)
            clusters, trees, refined = map(float, re.findall(r"  (\d+\.\d{3})$", printed, re.M))
            assert clusters == pytest.approx(1, abs=0.05)
            assert refined < min(trees, 1.25)
            assert re.search(r"^hills +[5-7] +2025-07-2\d: ", printed, re.M)
            with Client(line.split()[2]) as client:
                (summary,) = client.collections()
                releases = client.collection(summary.name).contributions()
            assert summary.count == pytest.approx(50_000, rel=0.02)
            assert [bool(one.rho) for one in releases] == [True] * 3 * 26
        finally:
            demo.terminate()
        assert demo.wait(60) == 0
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("site", SITES)
def test_only_one_site_drifts(site):
    table = trips(site, 50_000)
    late = table[TIME] >= FIRST_DAY + pd.Timedelta(days=ELECTRIC_FROM)
    before, after = (table.km / table.minutes).groupby(late).mean()
    assert (after / before > 1.1) == (site == "hills")

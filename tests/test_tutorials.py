"""The commands in the manual, run as written.

Each `sh` and `python` block of a page runs in order, in one shell and an empty folder. Only port
8000 is changed, to a free one. A block right after the line `<!-- not run -->` is left out.
"""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Store

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```(sh|python)\n(.*?)^```", re.M | re.S)


def check_table(folder, output):
    count, fare = re.search(r"^ *([\d,]{7}) +\S+ +\S+ +(\S+) +\S+ +\S+$", output, re.M).groups()
    assert (int(count.replace(",", "")), float(fare)) == pytest.approx((2e5, 59), rel=0.01)
    model = sc.Model.load(folder / "trips-k3.json")
    assert model.centers[:, :2] == pytest.approx(np.array([[3, 10], [9, 45], [28, 35]]), rel=0.03)
    assert sc.Model.load(folder / "fare.json").coef == pytest.approx([1.5, 0.4], abs=0.005)
    clusters = pd.read_parquet(folder / "clusters.parquet").cluster
    assert clusters.value_counts().to_numpy() == pytest.approx([5e5, 3e5, 2e5], rel=0.02)


def check_sites(folder, output):
    assert sc.Model.load(folder / "model.json").means[:, 0] == pytest.approx([65, 30], abs=1)
    assert "by column: pressure" in output


def check_stream(folder, output):
    assert {"Alarm: 5 of 16 windows checked.", "exit status 3"} <= set(output.splitlines())
    received = (folder / "received.txt").read_text(encoding="utf-8")
    alarms = re.findall(
        r"^Alarm: pumps / wear, (\S+).*\n. `celsius` and `vibration`", received, re.M
    )
    assert alarms == ["2025-07-01"]
    assert json.loads((folder / "worn.json").read_text())["coef"] == pytest.approx([0.2], abs=0.01)


def check_refine(folder, output):
    import statsmodels.formula.api as smf  # `make test-lowest` loads this file without it.

    rows = pd.concat(pd.read_csv(folder / f"{site}.csv") for site in ("north", "south", "east"))
    peer = smf.logit("relapse ~ age + arm", rows.astype({"relapse": int})).fit(disp=False)
    model, terms = sc.Model.load(folder / "refined.json"), ["age", "arm[T.drug]"]
    assert (np.abs(model.coef - peer.params[terms]) < 0.01 * peer.bse[terms]).all()
    assert model.standard_errors == pytest.approx(peer.bse[terms], rel=1e-3)
    assert (model.refinement.converged, len(model.refinement.sites)) == (True, 3)
    assert "include an estimate of the sketch's own error" in output


def check_client(folder, output):
    for line in ("added 3000", "replayed", "30 days", "followed 1000", "True"):
        assert line in output.splitlines()


def check_consortium(folder, output):
    import statsmodels.formula.api as smf

    rows = pd.concat(pd.read_csv(folder / f"{site}.csv") for site in ("north", "south", "east"))
    assert re.search(r"Retracted (9[5-9]\d|1,0[0-4]\d) rows", output)
    smokers = rows[rows.smoker == "yes"]
    count, *_, mean, low, _ = re.search(r"^yes +([\d,]{6}.*)", output, re.M)[1].split()
    assert float(count.replace(",", "")) == pytest.approx(len(smokers), rel=0.05)
    assert float(low) < float(mean) == pytest.approx(smokers.pressure.mean(), abs=0.5)
    stored = Store(folder / "store").collection("visits").contributions()
    assert len(stored) == 91 and all(one.rho for one in stored)
    pooled = smf.logit("I(1 * (returns == 'yes')) ~ age + smoker + pressure", rows).fit(disp=0)
    model, terms = sc.Model.load(folder / "refined.json"), ["age", "smoker[T.yes]", "pressure"]
    assert (abs(model.coef - pooled.params[terms]) < 0.01 * pooled.bse[terms]).all()
    assert model.standard_errors == pytest.approx(pooled.bse[terms].to_numpy(), rel=0.001)
    (alarm,) = re.findall(r"^\S+ +meter .*", output, re.M)
    assert "2025-05-31" in alarm
    assert "`pressure`" in alarm


# Each page, and a check of what its text promises; None if its commands need only succeed.
PAGES = {
    "README.md": None,
    "docs/tutorial-table.md": check_table,
    "docs/tutorial-sites.md": check_sites,
    "docs/tutorial-stream.md": check_stream,
    "docs/tutorial-refine.md": check_refine,
    "docs/tutorial-consortium.md": check_consortium,
    "docs/client.md": check_client,
    "docs/page.md": None,
}


def script_of(page):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    text = re.sub(r"(--port |127\.0\.0\.1:)8000\b", rf"\g<1>{port}", (ROOT / page).read_text())
    steps = [
        code if language == "sh" else f"python -c {shlex.quote(code)}"
        for language, code in BLOCK.findall(text)
    ]
    assert steps, f"{page} has no commands"
    return "\n".join(steps)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_work_as_written(page, tmp_path):
    script = script_of(page)
    for program in ["bash", *["curl"] * ("curl " in script)]:
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not on PATH")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    (folder := tmp_path / "work").mkdir()
    with (log := tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=folder,
            env={
                **os.environ,
                "PATH": path,
                "no_proxy": "127.0.0.1",
                "XDG_STATE_HOME": str(tmp_path),
            },
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert shell.wait(900) == 0, log.read_text()
    finally:
        # A page that fails midway leaves its service running.
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    if check := PAGES[page]:
        check(folder, log.read_text())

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

import duckdb
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Store

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```(sh|python)\n(.*?)^```", re.M | re.S)


def check_dashboard(folder, output):
    assert re.search(r"^ *day.*\n *2025-01-10", output, re.M)
    assert "refused" in output.splitlines()
    assert 'The spec gained the level "pro" of "plan"' in output
    rows = pd.concat(map(pd.read_csv, sorted(folder.glob("exports/*"))))
    sql = "SELECT day[:7], plan, count(*), sum(amount), count(tip) GROUP BY ALL ORDER BY ALL"
    truth = duckdb.from_df(rows).query("t", f"FROM t {sql}").df().iloc[:, 2:].to_numpy()
    months = pd.read_csv(folder / "months.csv")
    for end in ("", "_low", "_high"):
        figures = months[[f"{name}{end}" for name in ("orders", "takings", "tipped")]]
        assert figures.to_numpy() == pytest.approx(truth, rel=1e-9)


def check_model(folder, output):
    scores = json.loads((folder / "scores.json").read_text())
    assert scores["count"] == pytest.approx(4000, rel=0.05)
    assert scores["metrics"]["auc"] == pytest.approx(0.85, abs=0.015)
    row = [{"plan": "free", "months": 3, "calls": 5}]
    own = sc.Model.load(folder / "model.json").predict_proba(row)[0, 1]
    (served,) = json.loads((folder / "served.json").read_text())["predictions"]
    exported = float(re.search(r"^onnx: yes (\S+)", output, re.M)[1])
    assert [served["probability_yes"], exported] == pytest.approx([own, own], abs=1e-5)
    (alarm,) = json.loads((folder / "alarms.json").read_text())
    assert alarm["start"].startswith("2025-07-01")
    assert "risk" in [reason["check"] for reason in alarm["reasons"]]
    assert any("`calls`" in reason["message"] for reason in alarm["reasons"])


def check_client(folder, output):
    for line in ("added 3000", "replayed", "followed 1000"):
        assert line in output.splitlines()


def check_study(folder, output):
    import statsmodels.formula.api as smf  # `make test-lowest` loads this file without it.

    rows = pd.concat(pd.read_csv(folder / f"{site}.csv") for site in ("north", "south", "east"))
    assert re.search(r"Retracted (9[5-9]\d|1,0[0-4]\d) rows", output)
    smokers = rows[rows.smoker == "yes"]
    count, *_, mean, low, _ = re.search(r"^yes +([\d,]{6}.*)", output, re.M)[1].split()
    assert float(count.replace(",", "")) == pytest.approx(len(smokers), rel=0.05)
    assert float(low) < float(mean) == pytest.approx(smokers.pressure.mean(), abs=0.5)
    stored = Store(folder / "store").collection("visits").contributions()
    assert len(stored) == 91 and all(one.rho for one in stored)
    pooled = smf.logit("I(1 * (returns == 'yes')) ~ age * smoker + pressure", rows).fit(disp=0)
    model = sc.Model.load(folder / "refined.json")
    terms = ["age", "smoker[T.yes]", "pressure", "age:smoker[T.yes]"]
    assert (abs(model.coef - pooled.params[terms]) < 0.01 * pooled.bse[terms]).all()
    assert model.standard_errors == pytest.approx(pooled.bse[terms].to_numpy(), rel=0.001)
    (alarm,) = re.findall(r"^\S+ +meter .*", output, re.M)
    assert "2025-05-31" in alarm
    assert "`pressure`" in alarm


# Each page, and a check of what its text promises; None if its commands need only succeed.
PAGES = {
    "README.md": None,
    "docs/tutorial-dashboard.md": check_dashboard,
    "docs/tutorial-study.md": check_study,
    "docs/tutorial-model.md": check_model,
    "docs/python.md": check_client,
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

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sketchcore as sc
from tests.samples import blobs
from tests.service.servers import served

MANUAL = (Path(__file__).parents[2] / "docs" / "http.md").read_text()


@pytest.fixture(scope="module")
def service(data_root):
    with served(data_root / "store", no_auth=False, data_root=str(data_root)) as running:
        yield running


def example(language, url):
    (code,) = re.findall(rf"```{language}\n(.*?)```", MANUAL, re.S)
    return code.replace("http://127.0.0.1:8000", url)


@pytest.mark.skipif(shutil.which("curl") is None, reason="curl is not on PATH")
def test_curl_alone_goes_from_a_file_to_a_model(service, data_root, monkeypatch):
    rows = blobs(4500, width=2, clusters=3)[0].set_axis(["km", "minutes"], axis=1)
    frame = rows[::3]
    for at, name in enumerate(["trips", "south"]):
        rows[at::3].to_csv(data_root / f"{name}.csv", index=False)
    monkeypatch.chdir(data_root)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    subprocess.run(["sh", "-ec", example("sh", service.url)], check=True)

    exact = sc.risk(frame, sc.Model.load("model.json")).estimate
    assert exact < 0.1 * frame.shape[1]
    assert json.loads(Path("risk.json").read_text())["estimate"] == pytest.approx(exact, rel=0.05)
    assert pd.read_csv("points.csv").weight.sum() == pytest.approx(1500)
    assert service.client.wait(json.loads(Path("job.json").read_text())["id"]).count == 1500

    trips = service.client.collection("trips")
    assert trips.risk(json.loads(example("json", ""))).kind == "exact"
    assert list(trips.summary().sites) == ["north", "south"]

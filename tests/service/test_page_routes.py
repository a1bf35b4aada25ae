import numpy as np
import pytest

import sketchcore as sc
from tests.service.servers import refusal
from tests.storage.batches import batch, spec


def test_the_page_allows_only_its_own_scripts_and_files(service):
    policy = service.http.get(f"{service.url}/").headers["content-security-policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert "unsafe" not in policy
    script = service.http.get(url := f"{service.url}/page/plotly.min.js")
    assert script.headers["content-type"] == "text/javascript"
    assert (
        service.http.get(url, headers={"If-None-Match": script.headers["etag"]}).status_code == 304
    )
    for name in ("..%2Fapp.py", "index.html", "absent.js"):
        assert refusal(service.http.get(f"{service.url}/page/{name}"))[0] == 404


def test_a_sketch_file_gives_its_spec(service):
    content = batch(0).to_bytes()
    assert sc.Spec.from_json(service.http.post("/specs", content=content).text) == spec()
    assert refusal(service.http.post("/specs?size=8", content=content))[0] == 422
    assert refusal(service.http.post("/specs", content=content[:-30]))[0] == 422


def test_a_picture_takes_a_model_from_elsewhere_and_refuses_a_misfit(service, pool):
    pool.push(batch(0), site="a")

    def ask(**question):
        return service.http.post(f"/collections/{pool.name}/picture", json=question)

    model = {"task": "kmeans", "columns": ["x", "y"], "centers": [[0, 1], [2, 3]]}
    found = ask(model=model, x="y", y="x").json()
    assert [(mark["x"], mark["y"]) for mark in found["marks"]] == [([1], [0]), ([3], [2])]
    assert np.sum(found["shares"]) == pytest.approx(1, abs=0.01)
    assert '"z"' in refusal(ask(x="z"))[1]
    assert '"z"' in refusal(ask(model=model | {"columns": ["x", "z"]}))[1]
    assert "Leave out" in refusal(ask(model=model, against={}))[1]

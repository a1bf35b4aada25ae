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


def test_a_report_lays_out_a_model_from_elsewhere(service):
    model = {"task": "linear", "columns": ["km"], "target": "fare", "coef": [4.1], "intercept": 2}
    table = service.http.post("/reports", json={"model": model}).json()["parameters"]
    assert {row[0]: row[1] for row in table[1:]}["km"] == 4.1


def test_uploads_are_summarised_for_one_spec_with_the_levels_of_all(service):
    files = [f"x,town\n{''.join(f'{x},{town}{chr(10)}' for x in range(30))}" for town in "ab"]
    summaries = [service.http.post("/summaries", content=file).json() for file in files]
    request = {"summaries": summaries, "all_columns": True, "size": 8}
    assert service.http.post("/specs", json=request).json()["inputs"][-1]["levels"] == ["a", "b"]


def test_a_list_in_the_url_is_not_split_inside_a_columns_name(service):
    table = '"Income, k$",age\n1,2\n3,5\n4,9\n'
    for columns, names in (("Income, k$", ["Income, k$"]), ("age", ["age"])):
        made = service.http.post("/specs", params={"columns": columns, "size": 8}, content=table)
        assert sc.Spec.from_json(made.text).columns == names


def test_a_wrong_value_is_named_by_its_option(service, pool):
    question = {"task": "mlp", "target": "y", "hidden": [0]}
    parts = service.http.post(f"/collections/{pool.name}/decode", json=question).json()["parts"]
    assert {"option": "hidden", "value": None} in parts
    assert "body" not in str(parts)


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ({"task": "kmeans"}, "k: a value is needed."),
        ({"task": "kmeans", "k": 0}, "k: it should be greater than or equal to 1."),
        ({"task": "pca", "select": {"sites": [""]}}, "select.sites.0: "),
        ({"task": "km"}, "'task' should be one of 'kmeans', "),
        ({}, "'task' is needed."),
        ([1], "it should be a JSON object."),
    ],
)
def test_a_refusal_has_only_the_requests_own_names(service, pool, question, cause):
    _, detail = refusal(service.http.post(f"/collections/{pool.name}/decode", json=question))
    assert detail.startswith(f"The request is not valid: {cause}")

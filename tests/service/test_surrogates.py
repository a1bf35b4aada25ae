"""JSON can write half of a surrogate pair, which is not text."""

import json

import pytest

import sketchcore as sc
from tests.service.servers import refusal
from tests.storage.batches import batch, rows, spec

HALF = "\ud800"
LINE = {"task": "linear", "columns": [HALF], "target": "y", "coef": [1], "intercept": 0}


@pytest.mark.parametrize("escaped", [True, False])
@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("POST /specs", {"levels": {"a": [HALF, "b"]}}),
        ("POST /specs", {"ranges": {HALF: [0, 1]}}),
        ("POST /specs", [{"a": HALF, "x": 1}, {"a": "b", "x": 2}]),
        ("POST /summaries", [{"a": HALF, "x": 1}, {"a": "b", "x": 2}]),
        ("POST /summaries", [{HALF: 1}, {HALF: 2}]),
        ("POST /reports", {"model": LINE}),
        ("PUT /collections/new", json.loads(spec().to_json()) | {"by": HALF}),
        ("POST {}/query", {"sql": f'SELECT count(*) AS "{HALF}" FROM t'}),
        ("POST {}/decode", {"task": "pca", "select": {"groups": [HALF]}}),
        ("POST {}/jobs", {"source": f"{HALF}.csv"}),
        ("POST {}/sites/a/rows", [{"x": HALF, "y": 1}]),
        ("POST {}/sites/a/batches", {"start": HALF}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_body_with_a_lone_surrogate_is_a_fault(service, pool, route, body, escaped):
    pool.push(batch(0), site="first")
    method, path = route.format(f"/collections/{pool.name}").split()
    content = json.dumps(body, ensure_ascii=escaped).encode(errors="surrogatepass")
    assert refusal(service.http.request(method, path, content=content))[0] in (400, 422)
    assert [each.count for each in service.client.collections() if each.name == pool.name] == [40]


def test_a_sketch_file_cannot_bring_one_as_a_groups_label(service):
    pool = service.client.create("grouped", spec(by="g"))
    sums = sc.sketch(rows(0).assign(g="a"), pool.spec).parts["a"]
    content = sc.Sketch(pool.spec, {HALF: sums}).to_bytes()
    answer = service.http.post("/collections/grouped/sites/a/contributions", content=content)
    assert (refusal(answer)[0], pool.summary().count) == (422, 0)

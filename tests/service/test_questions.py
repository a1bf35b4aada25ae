import uuid

import pytest

import sketchcore as sc
from sketchcore_service import Selection, ServiceError
from tests.questions.tables import shop, sketch_of
from tests.service.servers import refusal

FRAME = shop(1000)
SQL = "SELECT site, count(*) AS n, avg(size) AS s FROM t GROUP BY site"


@pytest.fixture
def shops(service):
    halves = [sketch_of(half, FRAME, extremes=False) for half in (FRAME[:600], FRAME[600:])]
    collection = service.client.create(uuid.uuid4().hex, halves[0].spec)
    for site, half in zip("ab", halves, strict=True):
        collection.push(half, site=site)
    return collection


def test_the_service_answers_as_the_library_does(shops):
    for select in (Selection(), Selection(sites=["b"])):
        sketch = shops.sketch(select)
        assert (
            shops.describe(select)
            .to_pandas()["count"]
            .equals(sc.describe(sketch).to_pandas()["count"])
        )
        for row, expected in zip(
            shops.query(SQL, select).rows, sc.query(sketch, SQL).rows, strict=True
        ):
            assert row == pytest.approx(expected)
    assert shops.query(SQL).to_pandas().n.sum() == len(FRAME)


def test_the_collections_minimum_applies_to_each_figure(shops):
    shops.set_policy(min_rows=200)
    with pytest.warns(sc.SketchWarning, match="fewer than 200 rows"):
        assert [row[0] for row in shops.query(SQL).rows] == ["north", "south"]
    with pytest.warns(sc.SketchWarning, match="fewer than 200 rows"):
        assert list(shops.describe().columns[-2].top) == ["north", "south"]
    with pytest.raises(ServiceError, match="fewer than the 200 rows"):
        shops.query("SELECT avg(size) FROM t WHERE site = 'east'")


def test_a_bad_query_is_a_problem_that_names_the_cause(service, shops):
    path = f"/collections/{shops.name}"
    for body, cause in (
        ({"sql": "DELETE FROM t"}, "DELETE"),
        ({"sql": "x" * 10_001}, "10000"),
        ({"sql": SQL, "min_rows": 1}, "min_rows"),
    ):
        status, detail = refusal(service.http.post(f"{path}/query", json=body))
        assert (status, cause in detail) == (422, True), detail
    assert service.http.post(f"{path}/describe").json()["count"] == len(FRAME)


def test_named_questions_and_a_first_table_stay_exact_after_a_retraction(service):
    frame = FRAME.drop(columns="site")
    sql = "SELECT colour, paid, avg(size) AS s FROM t WHERE rain < 1.234 GROUP BY colour, paid"
    made = service.http.post(
        "/specs", params={"questions": sql, "size": 16}, content=frame.to_csv(index=False)
    )
    collection = service.client.create(uuid.uuid4().hex, sc.Spec.from_json(made.text))
    for site, rows in FRAME.groupby("site"):
        collection.push(rows.drop(columns="site"), site=site, id=site)
    collection.retract("east", "east")
    rows = FRAME[FRAME.site != "east"]
    means = rows[rows.rain < 1.234].groupby(["colour", "paid"], dropna=False)["size"].mean()
    assert collection.query(sql).to_pandas().s_low.tolist() == pytest.approx(means.tolist())
    table = collection.describe(by=["paid", "site"]).to_pandas().xs("size", level="column")
    assert table.std_low.tolist() == pytest.approx(
        rows.groupby(["paid", "site"])["size"].std().tolist()
    )

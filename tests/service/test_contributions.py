import gzip
import io
import socket
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sketchcore as sc
from sketchcore.sketching.periods import sketch_periods
from sketchcore.tables import open_table
from sketchcore_service import Selection, ServiceError, Settings
from tests.service.servers import eventually, refusal, served
from tests.storage.batches import batch, day, pooled, rounded_otherwise, rows, spec


def arrow_stream(frame):
    sink, table = io.BytesIO(), pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)
    return sink.getvalue()


def csv(frame, **options):
    return frame.to_csv(index=False, **options).encode()


FORMATS = {
    "csv": csv,
    "gzip": lambda frame: gzip.compress(csv(frame)),
    "semicolons": lambda frame: csv(frame, sep=";", decimal=","),
    "parquet": lambda frame: frame.to_parquet(),
    "arrow": arrow_stream,
    "json": lambda frame: frame.to_json(orient="records", double_precision=15),
    "lines": lambda frame: frame.to_json(orient="records", lines=True, double_precision=15),
}


def test_statuses_tell_new_replayed_and_conflicting_apart(service, pool):
    path = f"/collections/{pool.name}/sites/a/contributions/one"
    sent = [batch(0), batch(0), rounded_otherwise(0), batch(1)]
    statuses = [service.http.put(path, content=one.to_bytes()).status_code for one in sent]
    assert statuses == [201, 200, 200, 409]
    assert pool.push(batch(1), site="a", id="one", replace=True).outcome == "replaced"
    assert pool.sketch().close_to(batch(1))
    assert [pool.retract("a", "one").count for _ in range(2)] == [40, 0]
    assert service.http.put(path, content=batch(1).to_bytes()).status_code == 409
    assert service.http.delete(f"{path}-never").status_code == 404


def test_a_selection_is_half_open_and_goes_by_start(pool):
    for n in range(6):
        pool.push(rows(n), site="ab"[n % 2], start=day(n), end=day(n + 3))
    with pytest.warns(sc.SketchWarning, match="cuts through"):
        assert pool.sketch(Selection(start=day(1), end=day(4))).close_to(pooled([1, 2, 3]))
        assert pool.info(Selection(sites=["a"], start=day(1))).count == 80
    assert [one.start for one in pool.contributions(Selection(sites=["b"]))] == [
        day(n) for n in (1, 3, 5)
    ]
    assert pool.retract_site("a").count == 120
    assert pool.sketch().close_to(pooled([1, 3, 5]))
    assert list(pool.summary().sites) == ["b"]


def test_a_zone_keeps_its_plus_sign_when_typed_into_a_url(service, pool):
    path = f"/collections/{pool.name}/sites/a/contributions?start=2024-01-02T09:00:00+09:00"
    service.http.post(path, content=batch(0).to_bytes())
    assert [one.start for one in pool.contributions()] == [day(1)]


def test_a_listing_does_not_show_where_sums_are_kept(service, pool):
    pool.push(batch(0), site="a")
    (listed,) = service.http.get(f"/collections/{pool.name}/contributions").json()["contributions"]
    assert not {"blob", "sha256", "tag"} & set(listed)


@pytest.mark.parametrize("kind", FORMATS)
def test_rows_in_any_format_give_the_same_sketch_once(service, pool, kind):
    path = f"/collections/{pool.name}/sites/a/rows"
    assert service.http.post(path, content=FORMATS[kind](rows(0))).status_code == 201
    assert service.http.post(path, content=csv(rows(0))).json()["outcome"] == "replayed"
    assert pool.sketch().close_to(batch(0))


def test_an_idempotency_key_names_the_rows(service, pool):
    def post(key, seed):
        path = f"/collections/{pool.name}/sites/a/rows"
        return service.http.post(path, content=csv(rows(seed)), headers={"Idempotency-Key": key})

    sent = [("k", 0), ("k", 0), ("k", 1), ("other", 0), ("other", 1)]
    assert [post(*one).status_code for one in sent] == [201, 200, 409, 200, 201]
    assert pool.summary().count == 80


def test_a_receipt_counts_skipped_rows(service):
    pool = service.client.create("skipping", spec(missing="skip"))
    path = f"/collections/{pool.name}/sites/a/rows?na=-200"
    receipt = service.http.post(path, content="x,y\n1,2\n-200,3\n2,\n0,1\n").json()
    assert (receipt["count"], receipt["skipped"]) == (2, 2)
    assert any("skipped 2 rows" in warning for warning in receipt["warnings"])


@pytest.mark.parametrize("where", ["service", "site"])
def test_a_table_is_split_into_local_days_in_one_commit(service, pool, where):
    frame = rows(0, 24 * 5).assign(at=pd.date_range("2013-03-08", periods=120, freq="h", tz="UTC"))
    frame.loc[:4, "x"] = np.nan  # All of the first local day.
    split = {"period": "day", "zone": "America/New_York"}
    if where == "service":
        path = f"/collections/{pool.name}/sites/a/rows"
        service.http.post(path, params={"time_column": "at", **split}, content=csv(frame))
    else:
        pool.push_periods(sketch_periods(open_table(frame), spec(), column="at", **split), site="a")
    assert [one.count for one in pool.contributions()] == [5, 24, 24, 23, 24, 20]
    assert (pool.summary().position, pool.summary().skipped) == (1, 0)
    short_day = Selection(start="2013-03-10T00:00:00-05:00", end="2013-03-11T00:00:00-04:00")
    assert pool.sketch(short_day).close_to(sc.sketch(frame[53:76], spec()))


def implausible():
    sums = batch(0).pooled
    return replace(batch(0), parts={"": replace(sums, features=sums.features * 100)}).to_bytes()


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("contributions", lambda: b"", 422, "not a sketch file"),
        ("contributions", lambda: batch(0).to_bytes()[:-100], 422, "cut short"),
        ("contributions", implausible, 422, "above 1"),
        ("contributions", lambda: sc.Sketch.empty(spec()).to_bytes(), 422, "no rows"),
        ("contributions", lambda: sc.sketch(rows(0), spec(seed=1)).to_bytes(), 422, "seed"),
        ("contributions", lambda: bytes(2 << 20), 413, "--max-body-mb"),
        ("contributions?start=yesterday", lambda: batch(0).to_bytes(), 422, "start"),
        ("contributions?start=20130301", lambda: batch(0).to_bytes(), 422, "2013-03-01T"),
        ("contributions?replace=true", lambda: batch(0).to_bytes(), 422, "id"),
        ("rows", lambda: "x,z\n1,2\n", 422, '"y"'),
        ("rows", lambda: "x,y\n1,2\n3,4\n5,oops\n", 422, "oops"),
        ("rows", lambda: "x,y\n", 422, "no rows"),
        ("rows", lambda: rows(0).to_parquet()[:-9], 422, "Parquet"),
        ("rows?time_column=x&zone=Mars", lambda: "x,y\n1,2\n", 422, "time zone"),
        ("rows?colums=x", lambda: "x,y\n1,2\n", 422, "colums"),
        ("rows", lambda: iter([b"x,y\n", *[b"1,2\n" * 2**18] * 9]), 413, "--max-rows-mb"),
        ("batches", lambda: '{"start": 1}', 422, "line 1"),
    ],
)
def test_a_bad_upload_is_refused_by_cause_and_stores_nothing(
    service, pool, route, body, status, cause
):
    answer = refusal(service.http.post(f"/collections/{pool.name}/sites/a/{route}", content=body()))
    assert answer[0] == status
    assert cause in answer[1]
    assert pool.summary().position == 0


def half_an_upload(running, name):
    link = socket.create_connection(("127.0.0.1", running.http.base_url.port))
    head = f"POST /v1/collections/{name}/sites/a/rows HTTP/1.1\r\nHost: localhost\r\n"
    link.sendall(f"{head}Content-Length: 1000\r\n\r\nx,y\n1,2\n3,4\n".encode())
    return link


def test_an_upload_that_breaks_off_or_stalls_adds_nothing(tmp_path):
    with served(tmp_path, stall_seconds=0.5) as running:
        pool = running.client.create("pool", spec())
        with half_an_upload(running, "pool") as link:
            assert b"408" in link.recv(100)
        half_an_upload(running, "pool").close()
        eventually(lambda: 'status="400"' in running.http.get(f"{running.url}/metrics").text)
        assert pool.summary().position == 0


def test_collections_are_created_once_listed_changed_and_deleted(service):
    name = "<i>Zürich ?#% 1"
    pool = service.client.create(name, spec(), min_rows=50)
    assert service.client.create(name, spec()).spec == spec()
    with pytest.raises(ServiceError, match="another spec"):
        service.client.create(name, spec(seed=1))
    with pytest.raises(ServiceError, match="50 rows"):
        pool.push(batch(0), site=name)
    assert pool.set_policy(retention_days=30).policy.min_rows == 50
    pool.set_policy(min_rows=1)
    pool.push(batch(0), site=name, id=name)
    assert {one.name: one.count for one in service.client.collections()}[name] == 40
    pool.delete()
    with pytest.raises(ServiceError, match="no collection") as error:
        pool.summary()
    assert error.value.status == 404


def test_a_body_that_lost_its_line_ends_gets_the_curl_flag(service, pool):
    for route in ("specs", f"collections/{pool.name}/sites/a/rows"):
        answer = service.http.post(f"/{route}", content=csv(rows(0)).replace(b"\n", b""))
        assert (answer.status_code, "--data-binary" in answer.text) == (422, True)


def test_the_client_takes_the_paths_of_a_spec_and_a_sketch(service, tmp_path):
    spec().save(tmp_path / "spec.json")
    batch(0).save(tmp_path / "a.sketch")
    made = service.client.create("from files", tmp_path / "spec.json")
    made.push(tmp_path / "a.sketch", site="a")
    assert made.sketch().close_to(batch(0))


@pytest.mark.parametrize(
    ("cell", "spelled"), [("12-34", "na=12-34"), ("a&b #1", "na=a%26b%20%231")]
)
def test_advice_is_a_query_parameter_that_works(service, pool, cell, spelled):
    route, body = f"/collections/{pool.name}/sites/a/rows", f"x,y\n1,2\n3,4\n5,{cell}\n"
    problem = service.http.post(route, content=body).json()
    assert spelled in problem["detail"]
    assert {"option": "na", "value": cell} in problem["parts"]
    receipt = service.http.post(f"{route}?{spelled}", content=body).json()
    assert (receipt["count"], pool.sketch().missing) == (3, {"y": 1})


def test_a_refusal_without_advice_has_no_parts(service):
    assert set(service.http.get("/collections/none").json()) == {
        "type",
        "title",
        "status",
        "detail",
    }


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"start": "2013-03-01T00:00:00"}, "add the zone"),
        ({"start": "2013-03-02T00:00:00Z", "end": "2013-03-01T00:00:00Z"}, "end must come after"),
        ({"site": "a"}, "no such name"),
    ],
)
def test_a_bad_selection_names_its_fix_in_python_and_over_http(service, pool, fields, fix):
    with pytest.raises(sc.SketchError, match=fix) as error:
        Selection(**fields)
    assert isinstance(error.value, ValueError)
    for answer in (
        service.http.get(f"/collections/{pool.name}/info", params=fields),
        service.http.post(f"/collections/{pool.name}/coreset", json={"select": fields}),
    ):
        status, detail = refusal(answer)
        assert (status, fix in detail, "Invalid Selection" in detail) == (422, True, False)


def test_python_may_pass_one_name_any_collection_or_a_path(tmp_path):
    assert Selection(sites="north", groups=pd.Index([1, 2])) == Selection(
        sites=["north"], groups=["1", "2"]
    )
    assert Settings(store=tmp_path).store == str(tmp_path)

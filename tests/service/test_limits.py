"""Bodies that would unpack to gigabytes get an answer with advice, and add nothing."""

import gzip
import io
import json
import uuid

import pandas as pd
import pytest

import sketchcore as sc
from sketchcore.storage import Policy, Store
from tests.service import oversize
from tests.service.servers import refusal, served

SPEC = oversize.grouped_spec()
HOURLY = {"time_column": "t", "period": "hour"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with served(tmp_path_factory.mktemp("store"), max_decoded_mb=1) as running:
        yield running


@pytest.fixture
def pool(service):
    return service.client.create(uuid.uuid4().hex, SPEC)


def send(service, pool, body, route="rows", **query):
    path = f"/collections/{pool.name}/sites/a/{route}"
    return service.http.post(path, content=body, params=query)


def parquet(frame):
    frame.to_parquet(body := io.BytesIO())
    return body.getvalue()


def in_groups(labels):
    return pd.DataFrame({"x": 0.0, "y": 1.0, "g": labels})


REFUSED = {
    "gzip array": (lambda: oversize.padded_json(2000, as_array=True), 413, "decodes to more"),
    "gzip lines": (lambda: oversize.padded_json(2000, as_array=False), 413, "decodes to more"),
    "zstd batch": (lambda: oversize.zstd_arrow(10**7, 8), 413, "more memory or time"),
    "gzip of that": (lambda: gzip.compress(oversize.zstd_arrow(10**7, 8)), 413, "more memory"),
    "dictionary": (lambda: oversize.dictionary_parquet("g"), 413, "fewer rows or columns"),
    "own keys": (oversize.own_keys, 422, "8,003 different keys"),
    "own keys in lists": (
        lambda: oversize.own_keys(wrap=lambda entry: {"tags": [entry]}),
        422,
        "Give each row the same keys",
    ),
    "long label": (lambda: in_groups(["a" * 1001]).to_csv(), 422, "at most 1,000"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_oversize_rows_are_refused_with_advice(service, pool, case):
    make, status, advice = REFUSED[case]
    answer = refusal(send(service, pool, make()))
    assert (answer[0], advice in answer[1]) == (status, True), answer
    assert pool.summary().position == 0


def test_what_is_large_only_in_an_unused_column_is_read(service, pool):
    assert send(service, pool, oversize.dictionary_parquet("unused")).json()["count"] == 3000
    objects = oversize.own_keys(wrap=lambda entry: {"tags": entry})
    assert send(service, pool, objects).json()["count"] == 8000


def test_long_json_rows_are_read_a_few_at_a_time():
    body = gzip.decompress(oversize.padded_json(30, as_array=True))
    blocks = list(sc.tables.open_table(io.BytesIO(body)).blocks(SPEC.request))
    assert (sum(map(len, blocks)), max(map(len, blocks)) <= 10) == (30, True)


def test_a_year_of_hours_in_twelve_groups_is_refused_and_the_advice_works(service, pool):
    body = oversize.hourly_year()
    status, detail = refusal(send(service, pool, body, **HOURLY))
    assert (status, "longer period=" in detail, pool.summary().position) == (413, True, 0)
    assert send(service, pool, body, time_column="t", period="month").json()["count"] == 8760 * 12


def test_another_process_gives_the_same_sums_and_errors(service, pool):
    frame = in_groups(["a", "b", "a"]).assign(x=["1", "2", None], t="2024-01-01 10:00")
    receipt = send(service, pool, parquet(frame), **HOURLY).json()
    assert pool.sketch().close_to(sc.sketch(frame, SPEC))
    assert (receipt["count"], receipt["skipped"], pool.sketch().missing["x"]) == (3, 0, 1)
    status, detail = refusal(send(service, pool, parquet(frame.assign(x=["1", "?", "3"]))))
    assert (status, "row 2" in detail, "na=?" in detail) == (422, True, True)


def test_sketch_files_that_inflate_are_refused(service, pool):
    batch = oversize.batch_of(oversize.constant_sketch(SPEC, 64), 100)
    assert refusal(send(service, pool, batch, "batches"))[0] == 413
    huge = oversize.sketch_with_a_huge_spec(SPEC, 8)
    assert "far larger" in refusal(send(service, pool, huge, "contributions"))[1]
    labelled = sc.sketch(in_groups(["a" * 1001]), SPEC).to_bytes()
    assert "at most 1,000" in refusal(send(service, pool, labelled, "contributions"))[1]
    assert pool.summary().position == 0


def test_sums_past_their_memory_are_refused_in_rows_batches_and_the_pool(tmp_path):
    with served(tmp_path, max_sums_mb=1) as service:
        pool = service.client.create("pool", SPEC)
        assert "at most about" in service.http.put("/collections/pool", content=SPEC.to_json()).text
        assert refusal(send(service, pool, in_groups(range(40)).to_csv()))[0] == 413
        batch = oversize.batch_of(sc.sketch(in_groups(["a"]), SPEC).to_bytes(), 40)
        assert "--max-sums-mb" in refusal(send(service, pool, batch, "batches"))[1]
        assert send(service, pool, in_groups(range(20)).to_csv()).status_code == 201
        assert refusal(send(service, pool, in_groups(range(20, 40)).to_csv()))[0] == 422
        assert pool.summary().count == 20


def test_a_spec_whose_sketches_would_be_refused_is_refused_at_once(tmp_path):
    def declared(count):
        groups = [str(number) for number in range(count)]
        return sc.Spec.from_ranges({"x": (0, 1), "y": (0, 1)}, by="g", groups=groups, size=8192)

    frame = in_groups(range(24)).assign(x=range(24), y=range(0, 72, 3))
    with served(tmp_path, max_body_mb=1) as service:
        assert len(sc.sketch(frame, declared(24)).to_bytes()) > 2**20
        status, detail = refusal(service.http.put("/collections/a", content=declared(24).to_json()))
        assert (status, "--max-body-mb" in detail, service.client.collections()) == (422, True, [])
        query = {"columns": "x,y", "by": "g", "size": 8192}
        sample = service.http.post("/specs", content=frame.to_csv(), params=query)
        assert "with 24 group(s), would be refused" in refusal(sample)[1]
        assert service.client.create("a", declared(10)).push(frame[:10], site="a").count == 10


def test_one_site_cannot_use_up_the_groups(tmp_path):
    store = Store(tmp_path)
    store.create("pool", oversize.grouped_spec(8), Policy(allow_exact=True))
    store.create(
        "declared",
        sc.Spec.from_ranges({"x": (0, 1)}, by="g", groups=range(200), size=8),
        Policy(allow_exact=True),
    )
    admin = store.tokens.create("admin")[0]

    def push(site, labels, name="pool", token=None):
        token = token or store.tokens.create("site", collection=name, site=site)[0]
        path, body = f"/collections/{name}/sites/{site}/rows?exact=true", in_groups(labels).to_csv()
        return service.http.post(path, content=body, headers={"Authorization": f"Bearer {token}"})

    with served(tmp_path) as service:
        assert push("greedy", range(100)).status_code == 201
        assert "max_site_groups" in refusal(push("greedy", range(100, 129)))[1]
        assert push("greedy", range(100, 128)).status_code == 201
        assert push("other", ["its own"]).status_code == 201
        policy, bearer = json.dumps({"max_site_groups": 129}), {"Authorization": f"Bearer {admin}"}
        service.http.patch("/collections/pool", content=policy, headers=bearer).raise_for_status()
        assert push("greedy", [128]).status_code == 201
        assert push("default", range(200), token=admin).status_code == 201
        assert "more than 256" in refusal(push("early", range(200, 257), "declared"))[1]
        assert push("early", range(200), "declared").status_code == 201

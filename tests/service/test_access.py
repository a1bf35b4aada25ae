"""Every route with every role, against the table in roles.txt."""

import base64
import re
import uuid
from functools import cache
from pathlib import Path

import httpx
import pytest

import sketchcore as sc
from sketchcore.refinement import Masker
from sketchcore.storage import MonitorSettings, Policy, RoundsPlan, Store
from sketchcore_service import Settings, create_app
from sketchcore_service.server.watching import evaluate
from tests.service.servers import refusal, served
from tests.storage.batches import batch, day, rows, spec

ROLES = Path(__file__).with_name("roles.txt").read_text()
LINES = re.findall(r"^(\w+) +(\w+) +(\w+) +(.+)", ROLES, re.M)
TABLE = {
    route: dict(zip(("admin", "reader", "site"), cells, strict=True)) for *cells, route in LINES
}
LINE = {"task": "linear", "columns": ["x"], "target": "y", "coef": [1], "intercept": 0}
UPDATE = sc.update(rows(0), sc.Model.from_dict(LINE)).to_bytes()
REFINING = {"model": LINE, "updates": [base64.b64encode(UPDATE).decode()], "any_count": True}
QUESTIONS = {
    "refine": lambda select: REFINING | {"select": select},
    "decode": lambda select: {"task": "pca", "select": select},
    "sweep": lambda select: {"task": "pca", "k": [1], "select": select},
    "risk": lambda select: {"model": LINE, "select": select},
    "coreset": lambda select: {"select": select},
    "describe": lambda select: {"select": select},
    "query": lambda select: {"sql": "SELECT count(*) FROM t", "select": select},
    "compare": lambda select: {"first": OWN, "second": select},
    "matrix": lambda select: {"select": select},
    "drift": lambda select: {"reference": OWN, "select": select},
    "picture": lambda select: {"select": select},
}
OWN = {"sites": ["mine"]}
EXACT = {"params": {"exact": True}}
PUBLIC = sc.Spec.from_ranges({"x": (-4, 4), "y": (-4, 4)}, size=16)


@cache
def release(seed):
    return sc.release(rows(seed, 2000), PUBLIC, epsilon=8)


def bearer(token):
    return {"Authorization": f"Bearer {token}"} if token else {}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory, data_root):
    store = Store(folder := tmp_path_factory.mktemp("guarded"))
    store.tokens.create("admin")
    rows(7).to_csv(data_root / "rows.csv", index=False)
    with served(folder, data_root=str(data_root)) as running:
        yield running, store


class Consortium:
    """A new collection of two sites, and a token of each role for it."""

    def __init__(self, running, store, releases=False):
        self.http, self.store, self.name = running.http, store, uuid.uuid4().hex
        store.create(self.name, PUBLIC if releases else spec(), Policy(allow_exact=True))
        self.collection = store.collection(self.name)
        for seed, site in enumerate(["mine", "theirs"]):
            sums = release(seed) if releases else batch(seed)
            self.collection.add(site, sums, id="first", start=day(seed))
        self.job = self.collection.jobs.start("mine", "rows.csv").id
        self.tokens = {role: store.tokens.create(role)[0] for role in ("admin", "reader")}
        self.tokens["site"] = self.site_token(self.name)

    def site_token(self, name):
        return self.store.tokens.create("site", collection=name, site="mine")[0]

    def alarm(self):
        """Save a monitor, unless it is there, and return the id of an alarm on the silence."""
        monitors = self.collection.monitors
        if not monitors.all():
            evaluate(self.collection, monitors.save("daily", MonitorSettings(last=5)), [])
        return monitors.alarms()[0].id

    def send(self, route, token, site="mine", select=OWN):
        """Make a request that would succeed for an admin."""
        method, template = route.split()
        id = self.job if "jobs" in template else "first" if method == "DELETE" else "second"
        if "refinements" in template:
            id = self.collection.rounds.start("run", sc.Model.from_dict(LINE), RoundsPlan())[0].id
        if "/monitors" in template or "/alarms" in template:
            id = self.alarm()
        if "/models" in template:
            self.collection.models.save("line", sc.Model.from_dict(LINE))
        names = {"monitor": "daily", "phase": "key", "model": "line"}
        path = template.format(name=self.name, site=site, id=id, **names)
        return self.http.request(method, path, headers=bearer(token), **self.content(route, select))

    def content(self, route, select):
        method, last = route.split()[0], route.rpartition("/")[2]
        if method in ("GET", "DELETE"):
            return {"params": select if last in ("sketch", "info", "contributions") else {}}
        if "refinements" in route:
            return {"content": Masker().key} if last == "{phase}" else {"json": {"model": LINE}}
        if last == "spec":
            return {"content": spec().to_json()} if method == "PUT" else {"json": {}}
        if last == "summary":
            return {"json": sc.summarize(rows(5, 2000)).model_dump(mode="json")}
        if route.endswith("{model}/risk"):
            return {"json": [{"x": 1, "y": 2}]}
        if last in QUESTIONS:
            return {"json": QUESTIONS[last](select)}
        sketch = batch(5).to_bytes()
        period = {"start": day(3).isoformat(), "end": day(4).isoformat()}
        return {
            "specs": {"json": {"ranges": {"x": [0, 1]}, "size": 8}},
            "{name}": {"content": spec().to_json() if method == "PUT" else "{}"},
            "{monitor}": {"json": {"last": 5}},
            "normal": {"json": {"start": day(0).isoformat()}},
            "update": {"json": {"model": LINE, "source": "rows.csv"}},
            "jobs": {"json": {"source": "rows.csv"}},
            "rows": {"content": rows(5).to_csv(index=False), **EXACT},
            "summaries": {"content": rows(5).to_csv(index=False)},
            "{model}": {"json": LINE},
            "predict": {"json": [{"x": 1}]},
            "exports": {"json": {"model": LINE, "format": "onnx"}},
            "reports": {"json": {"model": LINE}},
            "batches": {"json": period | {"sketch": base64.b64encode(sketch).decode()}, **EXACT},
        }.get(last, {"content": sketch, **EXACT})


@pytest.fixture
def group(guarded):
    return Consortium(*guarded)


def test_the_table_has_every_route_and_no_other(tmp_path):
    paths = create_app(Settings(store=str(tmp_path))).openapi()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert routes - {"GET /healthz", "GET /metrics"} == {r.replace(" ", " /v1") for r in TABLE}


@pytest.mark.parametrize("route", TABLE)
def test_each_role_gets_what_the_table_says(group, route):
    position = group.collection.summary().position
    for token in (None, "skc_wrong"):
        assert refusal(group.send(route, token))[0] == 401
    for role in (role for role, cell in TABLE[route].items() if cell == "no"):
        assert refusal(group.send(route, group.tokens[role]))[0] == 403
    assert group.collection.summary().position == position
    for role in (role for role, cell in TABLE[route].items() if cell != "no"):
        answer = group.send(route, group.tokens[role])
        assert answer.is_success, (role, answer.text)


@pytest.mark.parametrize("route", [route for route in TABLE if "{name}" in route])
def test_a_site_token_reaches_no_other_collection_or_site(group, route):
    group.store.create("elsewhere", spec())
    assert refusal(group.send(route, group.site_token("elsewhere")))[0] == 403
    token, allowed = group.tokens["site"], TABLE[route]["site"]
    if allowed not in ("own", "pool"):
        return
    others = [{"sites": ["theirs"]}, {"sites": ["mine", "theirs"]}, {"exclude_sites": ["mine"]}]
    # No other site has rows before day 1, and the refusal must not show that.
    for select in ({}, *others, {"end": day(1).isoformat()}, {"groups": ["theirs"]}):
        assert refusal(group.send(route, token, "theirs", select))[0] == 403
    assert group.collection.summary().count == 80


@pytest.mark.parametrize("route", [route for route in TABLE if TABLE[route]["site"] == "pool"])
def test_a_site_is_given_releases_until_another_site_sends_exact_sums(guarded, route):
    group = Consortium(*guarded, releases=True)
    token = group.tokens["site"]
    answer = group.send(route, token, select={})
    assert answer.is_success, answer.text
    assert b"theirs" not in answer.content
    assert refusal(group.send(route, token, select={"sites": ["theirs"]}))[0] == 403
    group.collection.add("third", sc.sketch(rows(2, 1), group.collection.spec))
    assert "reader's token" in refusal(group.send(route, token, select={}))[1]
    assert group.send(route, group.tokens["reader"], select={}).is_success


def test_nothing_that_a_site_is_given_changes_with_another_sites_exact_row(group, guarded):
    def given():
        routes = [r for r in TABLE if TABLE[r]["site"] != "no" and "refinements" not in r]
        reads = [r for r in routes if r.startswith("GET") or r.rpartition("/")[2] in QUESTIONS]
        answers = [group.send(r, token, select=s).content for r in reads for s in ({}, OWN)]
        metrics = httpx.get(f"{guarded[0].url}/metrics", headers=bearer(token), trust_env=False)
        assert "rows_total" not in metrics.text
        return [re.sub(rb'"position":\d+', b"", answer) for answer in answers]

    token = group.tokens["site"]
    before = given()
    group.collection.add("theirs", sc.sketch(rows(2, 1), spec()))
    assert given() == before


def test_a_tasks_groups_option_singles_out_no_site(group):
    headers = bearer(group.tokens["site"])
    question = {"task": "pca", "groups": ["theirs"]}
    answer = group.http.post(f"/collections/{group.name}/decode", json=question, headers=headers)
    assert refusal(answer)[0] == 403


def test_a_site_is_told_of_no_other_site_or_collection(group):
    group.store.create("elsewhere", spec())
    (seen,) = group.send("GET /collections", group.tokens["site"]).json()
    assert (seen["name"], seen["count"], list(seen["sites"])) == (group.name, 40, ["mine"])
    assert "totals are your own" in seen["warnings"][0]


def test_a_site_counts_the_others_releases_as_one_site(guarded):
    group = Consortium(*guarded, releases=True)
    token = group.tokens["site"]
    seen = group.send("GET /collections/{name}", token).json()
    assert (seen["count"], list(seen["sites"])) == (group.collection.summary().count, ["mine"])
    matrix = group.send("POST /collections/{name}/matrix", token, select={}).json()
    assert matrix["names"] == ["mine", "(other sites)"]


def test_a_sites_query_tells_no_other_sites_apart(guarded):
    group = Consortium(*guarded, releases=True)
    group.collection.add("third", release(2), id="first", start=day(2), end=day(3))
    for keys in ("site", "site, time >= '2020-01-01'"):
        answer = group.http.post(
            f"/collections/{group.name}/query",
            json={"sql": f"SELECT {keys}, count(*) FROM t GROUP BY ALL"},
            headers=bearer(group.tokens["site"]),
        )
        assert {row[0] for row in answer.json()["rows"]} == {"(other sites)", "mine"}


def test_a_token_ends_with_its_revocation_or_its_collection(group):
    route = "GET /collections/{name}"
    group.store.tokens.revoke(group.store.tokens.check(group.tokens["reader"])[0].id)
    assert refusal(group.send(route, group.tokens["reader"]))[0] == 401
    group.store.delete(group.name)
    group.store.create(group.name, spec())
    assert refusal(group.send(route, group.tokens["site"]))[0] == 403


def test_metrics_count_requests_and_name_nothing(group, guarded):
    group.send("POST /collections/{name}/sites/{site}/rows", group.tokens["site"])
    text = httpx.get(f"{guarded[0].url}/metrics", trust_env=False).text
    assert re.search(r'requests_total\{method="POST",route="[^"]*/rows",status="201"\}', text)
    assert group.name not in text
    assert "rows_total" not in text
    headers = bearer(group.tokens["reader"])
    shown = httpx.get(f"{guarded[0].url}/metrics", headers=headers, trust_env=False).text
    assert re.search(r"^sketchcore_rows_total [1-9]", shown, re.M)

"""Refinement over HTTP: in one request, and in rounds over sites."""

import base64
import json
import os
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore_service import Client, Selection, ServiceError
from tests.service.servers import COMMAND, ServiceProcess, refusal, served


def site_rows(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(seed, 1, 400)
    return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(0.3 * x))})


SITES = {site: site_rows(seed) for seed, site in enumerate(["east", "north", "south"])}
SPEC = sc.Spec.from_data(pd.concat(SITES.values()), size=16, crosstabs=False, extremes=False)
LINE = {"task": "glm", "columns": ["x"], "target": "y", "terms": ["x"], "family": "poisson"}
MODEL = sc.Model.from_dict(LINE | {"coef": [0.25], "intercept": 0.1})


def filled(client, **policy):
    pool = client.create(uuid.uuid4().hex, SPEC, **policy)
    for site, rows in SITES.items():
        pool.push(rows, site=site)
    return pool


def pooled_fit(*sites):
    rows = pd.concat(SITES[site] for site in sites)
    return sm.GLM(rows.y, sm.add_constant(rows.x), sm.families.Poisson()).fit().params.to_numpy()


def released(store, spec=SPEC, sites=SITES):
    """Return the name of a collection of private releases, and each site's token."""
    store = Store(store)
    store.create(name := uuid.uuid4().hex, spec)
    for site, rows in sites.items():
        store.collection(name).add(site, sc.release(rows, spec, epsilon=8))
    tokens = {site: store.tokens.create("site", collection=name, site=site)[0] for site in sites}
    return name, tokens | {"admin": store.tokens.create("admin")[0]}


def take_part(pool, *sites, tables=SITES, **options):
    def answer(site):
        return pool.send_updates(tables[site], site=site, timeout=120, id="run", **options)

    with ThreadPoolExecutor(len(sites)) as threads:
        return list(threads.map(answer, sites))


def assert_is_fitted_to(model, *sites):
    assert model.summary().coef.to_numpy() == pytest.approx(pooled_fit(*sites), abs=1e-4)
    assert (model.risk.kind, model.risk.count) == ("exact", 400 * len(sites))


class Killed(Exception):
    pass


def test_a_site_that_loses_its_secrets_in_each_phase_loses_nothing(tmp_path):
    name, tokens = released(tmp_path)
    moments = set()

    def die_once_at_each_moment(status):
        moment = status.asks, status.phase
        if status.named("waiting") and moment not in moments:
            moments.add(moment)
            raise Killed

    def answer(site):
        report = die_once_at_each_moment if site == "east" else None
        with Client(service.url, tokens[site]) as client:
            while True:
                with suppress(Killed):
                    pool = client.collection(name)
                    return pool.send_updates(SITES[site], site=site, id="run", report=report)

    with served(tmp_path) as service, ThreadPoolExecutor() as threads:
        answers = [threads.submit(answer, site) for site in SITES]  # They may start first.
        with Client(service.url, tokens["admin"]) as admin:
            admin.collection(name).start_refinement(MODEL, id="run")
            model = admin.collection(name).refined_model("run", timeout=120)
        assert {each.result().fingerprint for each in answers} == {model.fingerprint}
    assert len(moments) == 6
    assert_is_fitted_to(model, *SITES)
    assert (model.refinement.rounds[0], model.warnings) == (list(SITES), [])
    assert len(list(tmp_path.glob("collections/*/rounds/files/*/*"))) == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Cannot reach")
def test_killing_the_service_and_a_sites_command_in_each_phase_loses_nothing(tmp_path):
    name, tokens = released(tmp_path / "store")
    SITES["east"].to_csv(tmp_path / "east.csv", index=False)
    moments, east = set(), []

    def start_east():
        url = f"{service.url}/v1/collections/{name}"
        command = [*COMMAND, "update", "east.csv", url, "--site", "east", "--refinement", "run"]
        environment = os.environ | {"SKETCHCORE_TOKEN": tokens["east"]}
        east.append(subprocess.Popen(command, cwd=tmp_path, env=environment))

    def kill_both_once_at_each_moment(status):
        moment = "stepping" if status.state == "stepping" else (status.asks, status.phase)
        if moment not in moments:
            moments.add(moment)
            service.kill()
            east[-1].kill()
            service.start()
            start_east()

    def answer(site):
        report = kill_both_once_at_each_moment if site == "north" else None
        with Client(service.url, tokens[site], patience=300) as client:
            pool = client.collection(name)
            return pool.send_updates(SITES[site], site=site, id="run", report=report, timeout=300)

    with ServiceProcess(tmp_path / "store") as service, ThreadPoolExecutor() as threads:
        with Client(service.url, tokens["admin"]) as admin:
            admin.collection(name).start_refinement(MODEL, id="run")
        start_east()
        try:
            model, _ = threads.map(answer, ["north", "south"])
            assert east[-1].wait(60) == 0
        finally:
            for process in east:
                process.kill()
                process.wait()
    assert len(moments) == 7
    assert_is_fitted_to(model, *SITES)


def test_a_missing_site_is_waited_for_or_dropped(service):
    pool = filled(service.client)
    assert pool.start_refinement(MODEL, id="run").missing == 3
    with pytest.raises(ServiceError, match="Gave up waiting"):
        pool.send_updates(SITES["east"], site="east", any=True, timeout=0.2)
    pool.drop_site("run", "south")
    with pytest.warns(sc.SketchWarning, match="1 of the 3 sites"):
        model = take_part(pool, "east", "north")[0]
    assert (model.refinement.sites, model.refinement.dropped) == (["east", "north"], ["south"])
    assert_is_fitted_to(model, "east", "north")
    with pytest.raises(ServiceError, match="was dropped"):
        take_part(pool, "south")

    pool.start_refinement(MODEL, Selection(sites=["east", "south"]), wait_seconds=0.2)
    with pytest.warns(sc.SketchWarning, match="1 of the 2 sites"):
        model = pool.send_updates(SITES["east"], site="east", any=True)
    assert model.refinement.dropped == ["south"]
    pool.cancel_refinement(pool.start_refinement(MODEL, id="last").id)
    with pytest.raises(ServiceError, match="was cancelled"):
        pool.refined_model("last")


def test_a_site_sends_nothing_until_it_has_agreed_and_checked_its_rows(tmp_path):
    name, tokens = released(tmp_path)
    east, told = SITES["east"], []
    with served(tmp_path) as service, Client(service.url, tokens["admin"]) as admin:
        pool = admin.collection(name)
        pool.start_refinement(MODEL, id="run")
        for rows, options, words in [
            (east, {}, "answers only what it agrees to"),
            (east, {"id": "other", "timeout": 0.1}, 'waiting for the refinement "other"'),
            (east, {"id": "run", "min_pooled_rows": 11}, "this site's floor is 11"),
            (east[:200], {"id": "run"}, "200 rows, and the sketch about"),
            (SITES["south"], {"id": "run"}, 'The mean of "x" differs'),
        ]:
            with pytest.raises(sc.SketchError, match=words):
                pool.send_updates(rows, site="east", tell=told.append, **options)
        assert pool.refinement("run").missing == 3
    assert "gradient and Hessian of a glm model of y from x" in told[0]
    assert "added to those of 2 other sites" in told[0]


def test_a_site_picks_the_selection_from_the_rows_that_it_pushed(service):
    tables = {site: rows.assign(arm=["a", "b"] * 200) for site, rows in SITES.items()}
    spec = sc.Spec.from_data(tables["north"], by="arm", size=16, crosstabs=False)
    pool = service.client.create(uuid.uuid4().hex, spec)
    for site, rows in tables.items():
        pool.push(rows[rows.arm == "a"] if site == "south" else rows, site=site)
    pool.start_refinement(MODEL, Selection(groups="b"), id="run")
    model = take_part(pool, "east", "north", tables=tables)[0]
    rows = pd.concat([tables["east"], tables["north"]]).query("arm == 'b'")
    peer = sm.GLM(rows.y, sm.add_constant(rows.x), sm.families.Poisson()).fit()
    assert model.summary().coef.to_numpy() == pytest.approx(peer.params, abs=1e-4)


def test_a_site_picks_the_periods_from_the_file_that_it_released(tmp_path):
    days = pd.date_range("2025-01-01", periods=400, freq="6h").strftime("%Y-%m-%d %H:%M")
    files = {site: str(tmp_path / f"{site}.csv") for site in ("east", "north")}
    store = Store(tmp_path / "store")
    store.create("pool", SPEC)
    tokens = {site: store.tokens.create("site", collection="pool", site=site)[0] for site in files}
    zone, admin = "America/New_York", store.tokens.create("admin")[0]

    def push_and_answer(site):
        with Client(service.url, tokens[site]) as client:
            pool = client.collection("pool")
            SITES[site].assign(at=days).to_csv(files[site], index=False)
            options = {"time_column": "at", "period": "month", "zone": zone}
            pool.push(files[site], site=site, outbox=tmp_path / site, **options)
            pushed.wait(120)
            return pool.send_updates(files[site], site=site, id="run", timeout=120)

    with served(tmp_path / "store") as service, ThreadPoolExecutor() as threads:
        pushed = threading.Barrier(3)
        answers = threads.map(push_and_answer, files)
        pushed.wait(120)
        spring = Selection(start="2025-02-01T00:00:00-05:00", end="2025-04-01T00:00:00-04:00")
        with Client(service.url, admin) as client:
            status = client.collection("pool").start_refinement(MODEL, spring, id="run")
        model, _ = answers
    assert all(progress.private for progress in status.sites.values())
    rows = pd.concat(SITES[site][(days >= "2025-02") & (days < "2025-04")] for site in files)
    peer = sm.GLM(rows.y, sm.add_constant(rows.x), sm.families.Poisson()).fit()
    assert model.risk.count == len(rows)
    assert model.summary().coef.to_numpy() == pytest.approx(peer.params, abs=1e-4)


def test_a_site_sees_and_sends_only_its_own(tmp_path):
    name, tokens = released(tmp_path)
    with served(tmp_path) as service, Client(service.url, tokens["admin"]) as admin:
        pool = admin.collection(name)
        pool.start_refinement(MODEL, Selection(sites=["east", "north"]), id="run", passes=1)
        take_part(pool, "east", "north")
        url = f"{service.url}/v1/collections/{name}/refinements"
        headers = {"Authorization": f"Bearer {tokens['east']}"}
        with httpx.Client(headers=headers, trust_env=False) as http:
            seen = [http.get(url + path) for path in ("", "/run", "/run/model")]
            assert all(each.is_success and "north" not in each.text for each in seen)
            assert http.put(f"{url}/run/sites/north/key", content=b"").status_code == 403
            assert http.delete(f"{url}/run/sites/north").status_code == 403
        with Client(service.url, tokens["south"]) as client:
            assert client.collection(name).refinements() == []
            with pytest.raises(ServiceError, match="no refinement"):
                client.collection(name).refined_model("run", wait=False)


def test_a_private_collection_refuses_rounds(service):
    public = sc.Spec.from_ranges({"x": (-5, 5), "y": (0, 20)}, size=16)
    private = service.client.create(uuid.uuid4().hex, public, private=True)
    with pytest.raises(ServiceError, match="updates carry no noise"):
        private.start_refinement(MODEL)


def test_one_request_refines_with_updates_or_a_source(service, data_root):
    path = f"/collections/{filled(service.client).name}"
    for site, rows in SITES.items():
        rows.to_csv(data_root / f"{site}.csv", index=False)
    body = {"model": MODEL.model_dump(mode="json")}
    files = [service.http.post(f"{path}/update", json=body | {"source": f"{s}.csv"}) for s in SITES]
    updates = [base64.b64encode(file.content).decode() for file in files]
    stepped = service.http.post(f"{path}/refine", json=body | {"updates": updates}).json()
    done = service.http.post(f"{path}/refine", json=body | {"source": "*.csv"}).json()
    assert stepped["coef"] == pytest.approx(pooled_fit(*SITES)[1:], abs=1e-3)
    assert done["coef"] == pytest.approx(pooled_fit(*SITES)[1:], abs=1e-4)
    twice = service.http.post(f"{path}/refine", json=body | {"updates": updates + updates[:1]})
    assert "count twice" in refusal(twice)[1]


def test_routes_take_a_dump_of_trees(service):
    rows = pd.concat(SITES.values())
    trees = xgboost.XGBRegressor(n_estimators=3, max_depth=2, n_jobs=1).fit(rows[["x"]], rows.y)
    dump = json.loads(trees.get_booster().save_raw("json"))
    path = f"/collections/{filled(service.client).name}/risk"
    risk = service.http.post(path, json={"model": dump | {"target": "y"}}).json()
    assert risk["low"] < np.mean((trees.predict(rows[["x"]]) - rows.y) ** 2) < risk["high"]
    assert '"target"' in refusal(service.http.post(path, json={"model": dump}))[1]
    assert (
        "not a whole XGBoost" in refusal(service.http.post(path, json={"model": {"learner": 1}}))[1]
    )

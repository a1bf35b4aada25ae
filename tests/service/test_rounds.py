"""Refinement over HTTP: in one request, and in rounds over sites."""

import base64
import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xgboost

import sketchcore as sc
from sketchcore.storage import Store
from sketchcore_service import Client, Selection, ServiceError
from tests.service.servers import eventually, refusal, served

pytestmark = pytest.mark.filterwarnings("ignore::sketchcore.SketchWarning")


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


def send(http, pool, site, update, id="run"):
    path = f"/collections/{pool.name}/refinements/{id}/sites/{site}/update"
    return http.put(path, content=update.to_bytes())


def take_part(pool, *sites):
    with ThreadPoolExecutor(len(sites)) as threads:
        return list(threads.map(lambda s: pool.send_updates(SITES[s], site=s, timeout=120), sites))


def test_an_update_counts_once_and_rounds_survive_a_restart(tmp_path):
    east = sc.update(SITES["east"], MODEL)
    with served(tmp_path) as service:
        pool = filled(service.client)
        pool.start_refinement(MODEL, id="run")
        assert pool.start_refinement(MODEL, id="run").missing == 3
        assert [send(service.http, pool, "east", east).status_code for _ in "12"] == [201, 200]
        other = MODEL.copy_with(intercept=0.0)
        for site, update, status, words in [
            ("east", sc.update(SITES["east"][1:], MODEL), 409, "counts once"),
            ("north", east, 409, 'the mean of "x" is about'),
            ("north", sc.update(SITES["north"], other), 409, "Make the update again"),
            ("north", sc.update(SITES["north"][:200], MODEL), 409, "200 rows, and the sketch 400"),
            ("west", east, 404, "takes no part"),
        ]:
            answer = refusal(send(service.http, pool, site, update))
            assert (answer[0], words in answer[1]) == (status, True), answer
        assert pool.refinement("run").named("waiting") == ["north", "south"]
    # The last updates arrive, and the service stops before it takes the step.
    rounds = Store(tmp_path).collection(pool.name).rounds
    for site in ("north", "south"):
        rounds.receive("run", site, sc.update(SITES[site], MODEL).to_bytes())
    with served(tmp_path) as service:
        pool = service.client.collection(pool.name)
        eventually(lambda: pool.refinement("run").round == 2)
        assert send(service.http, pool, "east", east).status_code == 200
        model, *others = take_part(pool, *SITES)
    assert others == [model, model]
    assert model.summary().coef.to_numpy() == pytest.approx(pooled_fit(*SITES), abs=1e-4)
    assert (model.risk.kind, model.risk.count, model.refinement.dropped) == ("exact", 1200, [])
    assert len(list(tmp_path.glob("collections/*/rounds/files/*/*"))) == 1


def test_one_sites_rows_cannot_stand_for_anothers(service):
    pool, east = filled(service.client), sc.update(SITES["east"], MODEL)
    pool.start_refinement(MODEL, id="run", any_count=True)
    assert send(service.http, pool, "east", east).status_code == 201
    assert "counted in this round already" in refusal(send(service.http, pool, "north", east))[1]


def test_a_missing_site_is_waited_for_or_dropped(service):
    pool = filled(service.client)
    pool.start_refinement(MODEL, id="run", passes=5)
    for site, rows in SITES.items():
        send(service.http, pool, site, sc.update(rows, MODEL))
    eventually(lambda: pool.refinement("run").round == 2)
    with pytest.raises(ServiceError, match="Gave up waiting"):
        pool.send_updates(SITES["east"], site="east", timeout=0.2)
    pool.drop_site("run", "south")
    model = take_part(pool, "east", "north")[0]
    assert (model.refinement.sites, model.refinement.dropped) == (["east", "north"], ["south"])
    assert model.summary().coef.to_numpy() == pytest.approx(pooled_fit("east", "north"), abs=1e-4)
    assert "1 of the 3 sites" in model.warnings[-1]
    with pytest.raises(ServiceError, match="was dropped"):
        pool.send_updates(SITES["south"], site="south", id="run")

    pool.start_refinement(MODEL, Selection(sites=["east", "south"]), wait_seconds=0.2)
    assert take_part(pool, "east")[0].refinement.dropped == ["south"]
    pool.cancel_refinement(pool.start_refinement(MODEL, id="last").id)
    with pytest.raises(ServiceError, match="was cancelled"):
        pool.refined_model("last")


def test_a_site_sees_and_sends_only_its_own(tmp_path):
    with served(tmp_path) as service:
        pool = filled(service.client)
        pool.start_refinement(MODEL, Selection(sites=["east", "north"]), id="run", passes=1)
        for site in ("east", "north"):
            send(service.http, pool, site, sc.update(SITES[site], MODEL))
        eventually(lambda: pool.refinement("run").round == 2)
        tokens = Store(tmp_path).tokens
        east, south = (
            tokens.create("site", collection=pool.name, site=s)[0] for s in ("east", "south")
        )
        url = f"{service.url}/v1/collections/{pool.name}/refinements"
        with httpx.Client(headers={"Authorization": f"Bearer {east}"}, trust_env=False) as http:
            seen = [http.get(url + path) for path in ("", "/run", "/run/model")]
            assert all(each.is_success and "north" not in each.text for each in seen)
            assert seen[2].json()["refinement"]["pending"] is None
            assert http.put(f"{url}/run/sites/north/update", content=b"").status_code == 403
            assert http.delete(f"{url}/run/sites/north").status_code == 403
        with Client(service.url, south) as client:
            assert client.collection(pool.name).refinements() == []
            with pytest.raises(ServiceError, match="no refinement"):
                client.collection(pool.name).refined_model("run", wait=False)


def test_updates_follow_the_policy(service):
    pool = filled(service.client, min_rows=10)
    model = sc.Model.from_dict({"task": "kmeans", "columns": ["x"], "centers": [[-1], [1]]})
    pool.start_refinement(model, Selection(sites="east"), id="run", passes=1)
    thin = send(service.http, pool, "east", sc.update(SITES["east"], model))
    assert "min_rows=10" in refusal(thin)[1]
    assert take_part(pool, "east")[0].refinement.sites == ["east"]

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

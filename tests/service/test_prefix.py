import httpx
import pytest

from sketchcore.storage import Store
from sketchcore_service import Client, Settings
from tests.service.servers import eventually, refusal, under_prefix
from tests.storage.batches import files, rows, spec


@pytest.mark.parametrize("mounted", [True, False])
def test_under_a_prefix_tokens_limits_links_and_upkeep_all_work(tmp_path, mounted):
    store = Store(tmp_path / "store")
    token, _ = store.tokens.create("admin")
    (tmp_path / "store/scratch" / ("0" * 26)).touch()  # As a crash left it, long ago.
    rows(0).to_csv(tmp_path / "rows.csv", index=False)
    settings = Settings(store=tmp_path / "store", data_root=tmp_path, max_body_mb=1)
    with (
        under_prefix("/team/sketches", settings, mounted=mounted) as url,
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
        Client(url, token=token) as client,
    ):
        assert refusal(http.get("/v1/collections"))[0] == 401
        http.headers["Authorization"] = f"Bearer {token}"
        pool = client.create("pool", spec())
        body = rows(1, 30_000).to_csv(index=False)
        assert http.post("/v1/collections/pool/sites/a/rows", content=body).status_code == 201
        assert refusal(http.post("/v1/collections/pool/decode", content=body))[0] == 413
        job = http.post("/v1/collections/pool/jobs", json={"source": "rows.csv"})
        assert job.headers["location"] == f"/team/sketches/v1/jobs/{job.json()['id']}"
        eventually(lambda: pool.summary().count == 30_040)
        assert "/team/sketches/openapi.json" in http.get("/docs").text
        eventually(lambda: not files(tmp_path, "scratch"))

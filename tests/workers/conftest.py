import numpy as np
import pytest
from dask import config
from distributed import Client, LocalCluster

import sketchcore as sc
from sketchcore_workers import passes
from tests.s3 import s3_server, s3_url  # noqa: F401
from tests.samples import messy

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture(scope="session")
def client():
    """Two real worker processes."""
    with (
        config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(passes, "_PARTITION_BYTES", (30_000, 30_000))
    monkeypatch.setattr(passes, "_SHIPPED_BYTES", 100_000)


@pytest.fixture(scope="session")
def frame():
    return messy(30_000).dropna().reset_index(drop=True).assign(row=lambda f: np.arange(len(f)))


@pytest.fixture(scope="session")
def spec(frame):
    return sc.Spec.from_data(frame, ["weight", "price", "items"], by="site", size=256)


@pytest.fixture(scope="session")
def path(frame, tmp_path_factory):
    file = tmp_path_factory.mktemp("rows") / "rows.parquet"
    frame.to_parquet(file, row_group_size=1000)
    return file

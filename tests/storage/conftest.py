import pytest

from sketchcore.storage import Store, state
from tests.s3 import s3_server, s3_url  # noqa: F401
from tests.storage.batches import spec


@pytest.fixture(params=["disk", "s3"])
def location(request, tmp_path):
    """An empty place for a store, on each backend."""
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path / "store")


@pytest.fixture
def narrow_trees(monkeypatch):
    """Roll up every eight contributions, so that a small collection has several levels."""
    monkeypatch.setattr(state, "_FANOUT_BITS", 3)


@pytest.fixture
def collection(tmp_path):
    """An empty collection in a local store at `tmp_path`."""
    store = Store(tmp_path)
    store.create("pool", spec())
    return store.collection("pool")

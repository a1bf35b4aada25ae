import uuid

import pytest

from tests.s3 import s3_server, s3_url  # noqa: F401
from tests.service.servers import served
from tests.storage.batches import spec


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def service(tmp_path_factory, data_root):
    """A service with no tokens, shared by a module's tests."""
    store = tmp_path_factory.mktemp("store")
    with served(store, data_root=str(data_root), max_body_mb=1, max_rows_mb=8) as running:
        yield running


@pytest.fixture
def pool(service):
    """A new collection of columns x and y."""
    return service.client.create(uuid.uuid4().hex, spec())

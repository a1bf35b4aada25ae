"""The names that the client's docstring examples may use, beside those of the top folder's."""

import pytest

from sketchcore_service import Client, Selection
from tests.service.servers import served


@pytest.fixture(scope="session")
def example_service(tmp_path_factory, example_names):
    data_root = tmp_path_factory.mktemp("data")
    example_names["rows"].to_csv(data_root / "rows.csv", index=False)
    with served(tmp_path_factory.mktemp("store"), data_root=str(data_root)) as service:
        yield service


@pytest.fixture(autouse=True)
def _give_examples_a_collection(request):
    """`trips` holds `rows`, from the sites "north" and "south". Each example gets it anew."""
    if request.path.parent.name != "client":
        yield
        return
    url = request.getfixturevalue("example_service").url
    names = request.getfixturevalue("example_names")
    with Client(url, patience=0) as client:
        trips = client.create("trips", names["spec"])
        for site, rows in names["rows"].groupby("site"):
            trips.push(rows, site=site, id="first")
        request.node.dtest.globs.update(url=url, client=client, trips=trips, Selection=Selection)
        yield
        for summary in client.collections():
            client.collection(summary.name).delete()

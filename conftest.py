"""The names that docstring examples may use without making them. docs/reference.md lists them."""

import re

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc


def pytest_collection_modifyitems(items):
    """Privacy noise cannot be seeded, so a test of it that fails gets one more draw."""
    for item in items:
        if re.search("priva|releas(e|ing)(?!d_)|nois|epsilon", item.nodeid):
            item.add_marker(pytest.mark.flaky(reruns=1))


@pytest.fixture(scope="session")
def example_names():
    """Three round clusters of 200 rows, at (0, 0), (10, 0) and (0, 10), from two sites."""
    centres = np.tile([[0.0, 0.0], [10.0, 0.0], [0.0, 10.0]], (200, 1))
    points = centres + np.random.default_rng(0).standard_normal(centres.shape)
    rows = pd.DataFrame(points, columns=["x", "y"]).assign(site=["north", "south"] * 300)
    spec = sc.Spec.from_data(rows, ["x", "y"], size=128)
    return {
        "np": np,
        "pd": pd,
        "sc": sc,
        "rows": rows,
        "spec": spec,
        "sketch": sc.sketch(rows, spec),
    }


@pytest.fixture(scope="session", autouse=True)
def _keep_coresets_and_tokens_out_of_the_home_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKETCHCORE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _run_examples_in_a_scratch_folder(request):
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    request.node.dtest.globs.update(request.getfixturevalue("example_names"))
    request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    yield

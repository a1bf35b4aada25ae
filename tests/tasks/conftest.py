import pytest

import sketchcore as sc
from tests.samples import blobs, messy, sketched_shops


@pytest.fixture(scope="session")
def clusters():
    """Five clusters with their labels as groups: the rows, and their sketch."""
    frame, labels = blobs(spread=1.5)
    frame["label"] = labels
    return frame, sc.sketch(frame, sc.Spec.from_data(frame, by="label", size=512))


@pytest.fixture(scope="session")
def mixed():
    """Logs, categories, filled values and groups all at once: the rows, and their sketch."""
    frame = messy()
    options = {"categories": ["size"], "log": ["price"], "missing": "fill", "by": "site"}
    return frame, sc.sketch(frame, sc.Spec.from_data(frame, size=512, **options))


@pytest.fixture(scope="session")
def shop_sketch():
    return sketched_shops()

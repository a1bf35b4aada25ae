import numpy as np
import pandas as pd
import pytest

from tests.s3 import s3_server, s3_url  # noqa: F401


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "São Paulo", "Xi'an"], 300),
            "unit price": (rng.normal(size=300) * 2000).round(2),
            "items": rng.integers(-5, 5000, 300),
            "share": rng.random(300).round(4),
        }
    )


@pytest.fixture
def numbers(frame):
    return frame.drop(columns="city").to_numpy()

import pickle

import numpy as np
import pandas as pd
import pytest

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables import ReadOptions, refuse_sentinels
from tests.tables.reading import read


@pytest.mark.parametrize("na", [-1, "-1", np.int64(-1), np.array([-1]), pd.Index([-1]), {"-1"}])
def test_missing_values_may_be_one_or_any_collection(na):
    assert ReadOptions(na=na).na == ("-1",)


def test_none_means_no_values():
    assert ReadOptions(na=None, text=None) == ReadOptions()


def test_help_describes_every_option():
    assert [n for n in ReadOptions.model_fields if f"{n} : " not in ReadOptions.__doc__] == []


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("mark", ["-9.99", "-9", "-1", "-7777", "999.9"])
def test_value_that_stands_apart_is_refused_and_the_advice_removes_it(mark, dtype):
    values = np.r_[np.random.default_rng(0).gamma(4, size=300), [float(mark)] * 100]
    content = pd.DataFrame({"rain": values.astype(dtype), "other": 1.0}).to_parquet()
    with pytest.raises(DataError) as caught:
        refuse_sentinels(read(content)[:, 0], (), (), "rain", str)
    advice = pickle.loads(pickle.dumps(caught.value)).advice
    assert advice == [ReadOption("na", mark), ReadOption("not_na", mark)]
    assert np.isnan(read(content, na=mark)).sum() == 100


@pytest.mark.parametrize("values", [np.arange(300.0) % 30 - 1, np.linspace(-9.99, 9, 300)])
def test_ordinary_negative_values_are_not_queried(values):
    assert refuse_sentinels(values, (), (), "z", str) is None

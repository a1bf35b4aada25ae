import pickle

import numpy as np
import pandas as pd
import pytest

from sketchcore.errors import ReadOption, SketchWarning
from sketchcore.tables import ReadOptions, warn_of_sentinels


@pytest.mark.parametrize("na", [-1, "-1", np.int64(-1), np.array([-1]), pd.Index([-1]), {"-1"}])
def test_missing_values_may_be_one_or_any_collection(na):
    assert ReadOptions(na=na).na == ("-1",)


def test_none_means_no_values():
    assert ReadOptions(na=None, text=None) == ReadOptions()


def test_help_describes_every_option():
    assert [n for n in ReadOptions.model_fields if f"{n} : " not in ReadOptions.__doc__] == []


def test_warning_carries_its_option_through_a_pickle():
    with pytest.warns(SketchWarning) as caught:
        warn_of_sentinels("air.csv", ["ozone"], np.c_[[-999.0, *range(20)]])
    assert pickle.loads(pickle.dumps(caught[0].message)).advice == [ReadOption("na", "-999")]

"""Specs and sketches of format version 3, which every later release must read, whole.

`python -m tests.golden.test_format_3 FOLDER` writes a set. Add a folder for a new format, and never
replace that of a released one.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from tests.golden.test_format_2 import assert_same_profile
from tests.golden.test_format_2 import table as short_table

FOLDER = Path(__file__).with_name("v3")
SPECS = {
    "default": {"read": sc.ReadOptions(na=-200)},
    "typed": {"by": "day", "categories": ["lot"], "target": "z"},
    "questions": {"questions": ["SELECT day, max(z), sum(price) WHERE z > 0.25 GROUP BY day"]},
}


def table():
    rows = short_table()
    days = pd.Timestamp("2024-02-28") + pd.to_timedelta(rows.index % 3, "D")
    return rows.assign(day=days.where(rows.index > 0), price=(rows.lot / 100).astype("float32"))


def write(folder):
    for name, options in SPECS.items():
        spec = sc.Spec.from_data(table(), size=16, **options)
        spec.save(folder / f"{name}.json")
        sc.sketch(table(), spec).save(folder / f"{name}.sketch")


@pytest.mark.parametrize("name", SPECS)
def test_a_stored_sketch_equals_a_new_one_made_with_the_stored_spec(name):
    old = sc.load(FOLDER / f"{name}.sketch")
    new = sc.sketch(table(), sc.Spec.load(FOLDER / f"{name}.json"))
    assert (old.spec.version, old.count, old.missing) == (3, 600, new.missing)
    assert old.spec.read == SPECS[name].get("read")
    assert old.close_to(new)
    np.testing.assert_array_equal(old.pooled.target_sums, new.pooled.target_sums)
    np.testing.assert_allclose(old.pooled.gap_squares, new.pooled.gap_squares)
    assert_same_profile(old.pooled.profile, new.pooled.profile)
    if name == "questions":
        np.testing.assert_array_equal(old.pooled.cubes.entries, new.pooled.cubes.entries)
        np.testing.assert_allclose(old.pooled.cubes.figures, new.pooled.cubes.figures, atol=1e-9)


if __name__ == "__main__":
    write(Path(sys.argv[1]))

"""Values that may or may not stand for a missing one, and the options that a spec remembers."""

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc

CLEAN = pd.DataFrame(
    {"x": np.random.default_rng(0).normal(10, 2, 100).round(2), "g": ["a", "b"] * 50}
)


def with_marker(value, rows=5):
    return CLEAN.assign(x=[value] * rows + CLEAN.x[rows:].tolist())


def as_csv(frame, **options):
    return frame.to_csv(index=False, **options).encode()


@pytest.mark.parametrize("marker", [-999, -200, -9.99, 9999, -1])
@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_sentinel_stops_a_spec_and_a_pass_until_the_user_says_which_it_is(marker, form, tmp_path):
    rows, path = with_marker(marker), tmp_path / f"t.{form}"
    getattr(rows, f"to_{form}")(path, index=False)
    shared = sc.Spec.from_data(CLEAN, size=16)
    for attempt in (lambda: sc.Spec.from_data(rows), lambda: sc.sketch(path, shared)):
        with pytest.raises(sc.DataError, match=f'"x" holds {marker},') as caught:
            attempt()
        missing, real = (sc.ReadOptions(**{o.name: o.value}) for o in caught.value.advice)
        assert sc.sketch(path, shared, read=missing).mean[0] == pytest.approx(CLEAN.x[5:].mean())
        assert sc.sketch(path, shared, read=real).mean[0] == pytest.approx(rows.x.mean())
    assert sc.sketch(path, sc.Spec.from_data(path, size=16, read=real)).count == 100


def test_a_file_of_nothing_but_a_sentinel_is_stopped_too():
    with pytest.raises(sc.DataError, match='line 2: column "x" holds -999'):
        sc.sketch(b"x,g\n-999,a\n", sc.Spec.from_data(CLEAN, size=16))


def test_a_round_value_within_a_long_tail_is_no_sentinel():
    prices = np.append(np.geomspace(1, 2000, 200).round(), 9999)
    assert sc.Spec.from_data(pd.DataFrame({"price": prices}), size=16).columns == ["price"]


def test_a_spec_remembers_how_its_pilot_was_read():
    written = {"sep": ";", "decimal": ",", "encoding": "cp1252"}
    pilot, later = (as_csv(with_marker(-200, rows), **written) for rows in (0, 20))
    read = sc.ReadOptions(na=-200, decimal=",", encoding="cp1252")
    spec = sc.Spec.from_json(sc.Spec.from_data(pilot, size=16, read=read).to_json())
    expected = pytest.approx(CLEAN.x[20:].mean())
    assert sc.sketch(later, spec).mean[0] == expected
    assert sc.sketch(with_marker(-200, 20), spec).mean[0] == expected
    # What is given wins, and the rest stays.
    assert (
        sc.sketch(
            as_csv(with_marker(-200, 20)), spec, read=sc.ReadOptions(decimal=".", na="?")
        ).mean[0]
        == expected
    )
    assert spec.fingerprint == sc.Spec.from_data(CLEAN, size=16).fingerprint


def test_na_among_codes_is_a_question_and_the_answer_lasts():
    text = b"region,x\n" + b"EU,1\nAS,2\nSA,3\nNA,4\n" * 5
    with pytest.raises(sc.DataError, match='line 5: column "region" holds "NA" among') as caught:
        sc.Spec.from_data(text)
    as_label, as_missing = (sc.ReadOptions(**{o.name: o.value}) for o in caught.value.advice)
    for read, present in ((as_label, 20), (as_missing, 15)):
        sketch = sc.sketch(text, sc.Spec.from_data(text, size=16, read=read))
        assert sc.describe(sketch).columns[0].count == present
    without = sc.Spec.from_data(text.replace(b"NA", b"EU"), size=16)
    with pytest.raises(sc.DataError, match="among codes"):
        sc.sketch(b"region,x\nNA,1\n", without)
    declared = sc.Spec.from_ranges(
        {"x": (0, 5)}, levels={"region": ["EU", "AS", "SA", "NA"]}, size=16
    )
    assert sc.sketch(text, declared).missing == {}


@pytest.mark.parametrize("others", [["Mild", "Severe"], ["1", "2", "3+", "4+"], []])
def test_none_in_a_column_of_text_is_a_label(others):
    rows = pd.DataFrame({"pain": (["None"] * 300 + others * 10), "x": 1.5})
    options = {"categories": "pain"} if "1" in others else {}
    for table in (rows, as_csv(rows)):
        sketch = sc.sketch(table, sc.Spec.from_data(table, size=16, **options))
        assert sc.describe(sketch).columns[0].top["None"] == 300


def test_a_category_may_begin_with_numbers_and_go_on_with_ranges():
    ages = [str(age) for age in range(12, 22)] + ["22-23", "24-25", "65+"]
    text = as_csv(pd.DataFrame({"age": ages, "n": np.arange(13) * 1.5}))
    with pytest.raises(sc.DataError, match="categories"):
        sc.Spec.from_data(text)
    sketch = sc.sketch(text, sc.Spec.from_data(text, categories="age", size=16))
    assert sketch.spec.inputs[0].levels == tuple(ages)
    assert sc.describe(sketch).columns[0].distinct == 13


def test_an_infinite_value_is_not_taken_for_a_missing_one():
    spec, rows = sc.Spec.from_data(CLEAN, size=16), with_marker(-np.inf)
    with pytest.raises(sc.DataError, match='row 1: column "x" holds -inf'):
        sc.sketch(rows, spec)
    assert sc.sketch(rows, spec, read=sc.ReadOptions(na="-inf")).missing == {"x": 5}

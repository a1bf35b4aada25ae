import numpy as np
import pandas as pd
import pytest

import sketchcore as sc

ROWS = 600
NUMBERS = ["amount", "heat_index", "store_id", "constant", "late"]
CATEGORIES = {"paid": ("false", "true"), "plan": ("free", "pro"), "country": ("fr",)}


@pytest.fixture(scope="module")
def frame():
    rng, rows = np.random.default_rng(0), np.arange(ROWS)
    return pd.DataFrame(
        {
            "row": rows,
            "user_id": rng.integers(10**6, size=ROWS),
            "amount": np.where(rows % 9, rng.normal(size=ROWS), np.nan),
            "heat_index": rng.normal(30, 5, ROWS),
            "store_id": rows % 4,
            "constant": 7,
            "late": np.where(rows < 400, np.nan, rng.normal(size=ROWS)),
            "paid": pd.array(np.where(rows < 250, None, rows % 2 == 0), "boolean"),
            "plan": rng.choice(["free", "pro"], ROWS),
            "country": "fr",
            "comment": [f"call number {row}" for row in rows],
            "when": pd.date_range("2024-01-01", periods=ROWS, freq="h"),
            "blank": np.nan,
            "no_text": pd.Series([None] * ROWS, dtype="string"),
        }
    )


@pytest.fixture(scope="module", params=["frame", "csv", "parquet"])
def table(request, frame, tmp_path_factory):
    if request.param == "frame":
        return frame
    path = tmp_path_factory.mktemp("tables") / f"rows.{request.param}"
    getattr(frame, f"to_{request.param}")(path, index=False)
    return path


def from_summary(table, **options):
    return sc.Spec.from_summaries([sc.summarize(table)], **options)


@pytest.mark.parametrize("make", [sc.Spec.from_data, from_summary])
def test_a_spec_takes_what_is_usable_and_names_the_rest(table, make):
    spec = make(table, size=16)
    numbers = dict.fromkeys(["row", *NUMBERS, "when", "when.hour", "when.weekday", "when.month"])
    assert {column.name: column.levels for column in spec.inputs} == numbers | CATEGORIES
    # A summary of so few rows cannot tell free text from levels that are too rare to quote.
    others = ["user_id", "comment", "blank", "no_text"]
    assert [*(column.name for column in spec.counted), *spec.left_out] == others
    assert len(spec.counted) == (1 if make is from_summary else 2)
    assert (spec.missing, sc.sketch(table, spec).count) == ("keep", ROWS)


def test_without_all_columns_a_spec_takes_the_numbers(frame):
    spec = sc.Spec.from_data(frame, all_columns=False, size=16)
    assert (spec.columns, spec.missing) == (["row", *NUMBERS, "paid"], "keep")
    assert spec.left_out["plan"] == "it is not a number"


def test_named_columns_are_taken_as_what_they_are(frame):
    spec = sc.Spec.from_data(frame, ["user_id", "plan"], size=16)
    assert spec.coordinates == ["user_id", "plan=free", "plan=pro", "plan=(other)"]


@pytest.mark.parametrize("make", [sc.Spec.from_data, from_summary])
@pytest.mark.parametrize("target", ["plan", "paid", "country", "late"])
def test_a_target_is_sketched_as_what_it_is(table, make, target):
    spec = make(table, size=16, columns=["amount"], target=target.upper(), by="store_id")
    assert (spec.columns, spec.target, spec.by) == (["amount", target], target, "store_id")
    assert spec.inputs[1].levels == CATEGORIES.get(target)


def test_a_target_that_is_by_needs_no_column(frame):
    spec = sc.Spec.from_data(frame, size=16, target="plan", by="plan")
    assert (spec.target, "plan" in spec.columns) == (None, False)


@pytest.mark.parametrize(
    ("target", "cause"), [("when", "times"), ("blank", "no value"), ("no_text", "no value")]
)
def test_a_target_that_cannot_be_predicted_is_refused(table, target, cause):
    with pytest.raises(sc.SpecError, match=cause):
        sc.Spec.from_data(table, target=target)


def test_declared_ranges_take_the_new_options():
    declared = {"ranges": {"x": (0, 1)}, "levels": {"c": ["p", "q"]}, "size": 16}
    spec = sc.Spec.from_ranges(**declared, all_columns=True, target="c")
    assert (spec.missing, spec.target) == ("keep", "c")
    assert sc.Spec.from_ranges(**declared, all_columns=True, missing="skip").missing == "skip"
    assert sc.Spec.from_ranges(**declared, crosstabs=False).crosstabs is None
    with pytest.raises(sc.SpecError, match='"y" is not a sketched column'):
        sc.Spec.from_ranges(**declared, target="y")


def test_indicators_do_not_count_towards_the_limit_on_coordinates():
    rows = np.random.default_rng(0).normal(size=(20, 600))
    assert len(sc.Spec.from_data(rows, crosstabs=False, size=8).coordinates) == 600


def test_a_table_of_categories_alone_works(frame):
    for make in (sc.Spec.from_data, from_summary):
        spec = make(frame[["plan", "country"]], all_columns=True, size=16)
        assert sc.sketch(frame, spec).mean[0] == pytest.approx((frame.plan == "free").mean())

import pickle
import pickletools
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sketchcore as sc
from tests.samples import blobs, messy

NUMBERS = ["weight", "price", "items"]


def reference_features(rows, spec):
    points = (rows - spec.centre) / spec.scale
    return np.exp(-1j * points @ spec.frequencies.on(spec.encoding.measured).matrix.T).mean(axis=0)


@pytest.mark.parametrize("kernel", ["paired", "gaussian", "matern"])
@pytest.mark.parametrize(
    ("rows", "width", "size"), [(700, 1, 128), (1025, 10, 2048), (300, 70, 300)]
)
def test_features_are_mean_complex_exponentials(kernel, rows, width, size):
    data = np.random.default_rng(0).normal(3, 2, (rows, width))
    spec = sc.Spec.from_data(data, size=size, kernel=kernel)
    assert size <= spec.size < 1.2 * size
    error = np.abs(sc.sketch(data, spec).features - reference_features(data, spec)).max()
    assert error < (6e-5 if kernel == "paired" else 2e-6)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, np.float32])
def test_moments_and_range_are_exact(layout):
    data = layout(blobs(70_000)[0].to_numpy())
    result = sc.sketch(data, sc.Spec.from_data(data, size=64))
    exact = data.astype(float)
    assert result.count == len(data)
    np.testing.assert_allclose(result.mean, exact.mean(axis=0), rtol=1e-12)
    np.testing.assert_allclose(result.covariance, np.cov(exact.T, ddof=0), rtol=1e-10)
    assert result.summary().minimum == exact.min(axis=0).tolist()
    assert result.summary().maximum == exact.max(axis=0).tolist()


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 4999), max_size=6, unique=True), st.randoms(use_true_random=False))
def test_merging_any_split_in_any_order_equals_one_pass(cuts, random):
    frame = messy()
    spec = sc.Spec.from_data(frame, NUMBERS, by="site", size=256)
    edges = [0, *sorted(cuts), len(frame)]
    pieces = [frame.iloc[start:stop] for start, stop in pairwise(edges)]
    random.shuffle(pieces)
    whole, merged = sc.sketch(frame, spec), sc.merge(sc.sketch(piece, spec) for piece in pieces)
    assert (merged.groups, merged.skipped, merged.missing) == (whole.groups, 0, {"weight": 50})
    np.testing.assert_allclose(merged.mean, whole.mean, rtol=1e-9)
    np.testing.assert_allclose(merged.covariance, whole.covariance, rtol=1e-9, atol=1e-15)
    assert np.abs(merged.features - whole.features).max() < 1e-6
    assert merged.close_to(whole)
    assert merged.smallest_part == whole.smallest_part


def test_other_rows_are_not_close():
    frame = blobs()[0]
    spec = sc.Spec.from_data(frame, size=64)
    changed = frame.copy()
    changed.iloc[0, 0] += 1
    assert not sc.sketch(frame, spec).close_to(sc.sketch(changed, spec))


def test_threads_give_the_same_bytes():
    frame = blobs()[0]
    spec = sc.Spec.from_data(frame)
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(lambda _: sc.sketch(frame, spec).to_bytes(), range(6)))) == 1


def test_a_group_equals_the_sketch_of_its_rows():
    frame = messy()
    spec = sc.Spec.from_data(frame[frame.site != "east"], NUMBERS, by="site", size=128)
    east = sc.sketch(frame, spec).select(["east"])
    rows = frame[frame.site == "east"][NUMBERS]
    assert (east.groups, east.missing) == (
        {"east": len(rows)},
        {"weight": rows.weight.isna().sum()},
    )
    assert east.spec.coordinates == ["weight", "weight=(missing)", "price", "items"]
    np.testing.assert_allclose(east.mean[[0, 2, 3]], rows.mean())
    assert east.covariance[0, 2] == pytest.approx(rows.dropna().cov(ddof=0).weight.price)
    assert east.summary().minimum[0] == rows.weight.min()
    with pytest.raises(sc.TaskError, match='no group "west"'):
        east.select(["west"])


def test_one_spelled_three_ways_is_one_group_and_a_missing_label_is_another():
    spec = sc.Spec.from_data(pd.DataFrame({"x": [1.0, 2.0], "g": [1, 2]}), by="g", size=8)
    labels = ([1, 1], [1.0, np.nan], ["1", None])
    total = sum(sc.sketch(pd.DataFrame({"x": [1.0, 2.0], "g": g}), spec) for g in labels)
    assert (total.groups, total.skipped, total.missing) == ({"(missing)": 2, "1": 4}, 0, {"g": 2})


def test_too_many_groups_are_refused():
    frame = pd.DataFrame({"x": np.arange(300.0), "g": np.arange(300)})
    with pytest.raises(sc.DataError, match="more than 256"):
        sc.Spec.from_data(frame, ["x"], by="g")
    with pytest.raises(sc.DataError, match="more than 256"):
        sc.sketch(frame, sc.Spec.from_data(frame[:5], ["x"], by="g", size=8))


@pytest.mark.parametrize(("low", "high"), [(1e9, 1e9 + 1), (-1e-9, 1e-9), (7.0, 7.0)])
def test_extreme_scales_keep_their_variance(low, high):
    data = np.repeat([[low], [high]], 40_000, axis=0)
    result = sc.sketch(data, sc.Spec.from_data(data, size=8))
    assert result.covariance[0, 0] == pytest.approx(((high - low) / 2) ** 2, rel=1e-9, abs=0)


def test_shells_hold_exactly_the_far_rows():
    data = np.random.default_rng(0).normal(size=(5000, 2))
    spec = sc.Spec.from_data(data, size=64)
    far = np.array([[30.0, 0], [31, 2], [0, 999_999]])
    shells = sc.sketch(np.vstack([data.clip(-2, 2), far]), spec).pooled.shells
    assert [shell.count for shell in shells.values()] == [2, 1]
    np.testing.assert_allclose(shells[1].moments.mean[::2] * spec.scale + spec.centre, [30.5, 1])


def test_without_extremes_a_sketch_has_no_range_and_no_far_rows():
    data = np.vstack([np.random.default_rng(0).uniform(size=(5000, 2)), [[90, 90]]])
    assert sc.sketch(data, sc.Spec.from_data(data, size=8)).smallest_part == 1
    plain = sc.sketch(data, sc.Spec.from_data(data, size=8, extremes=False))
    assert (plain.smallest_part, plain.summary().maximum) == (5001, None)


def test_missing_policies():
    frame = pd.DataFrame({"a": [1, np.nan, 3, np.inf, 8], "b": [1.0, 2, 3, 4, 5]})
    with pytest.warns(sc.SketchWarning, match=r'skipped 2 rows.*2 in "a".*missing="keep"'):
        assert sc.sketch(frame, sc.Spec.from_data(frame, size=8, missing="skip")).count == 3
    with pytest.raises(sc.DataError, match='"a" has a missing'):
        sc.sketch(frame, sc.Spec.from_data(frame, size=8, missing="error"))
    filled = sc.sketch(frame, sc.Spec.from_data(frame, size=8, missing="fill"))
    assert (filled.count, filled.skipped, filled.missing) == (5, 0, {"a": 2})
    assert dict(zip(filled.spec.coordinates, filled.mean, strict=True)) == pytest.approx(
        {"a": 4, "a=(missing)": 0.4, "b": 3, "b=(missing)": 0}
    )


def test_categories_are_one_hot_with_unseen_values_as_other():
    frame = messy()
    pilot = frame[frame["size"] != "large"]
    spec = sc.Spec.from_data(pilot, ["price"], categories=["size"], log=["price"], size=8)
    with pytest.warns(sc.SketchWarning, match="not levels in the spec"):
        result = sc.sketch(frame, spec)
    assert spec.coordinates == ["price", "size=medium", "size=small", "size=(other)"]
    shares = frame["size"].value_counts(normalize=True)[["medium", "small", "large"]]
    np.testing.assert_allclose(result.mean[1:], shares)
    assert result.mean[0] == pytest.approx(np.arcsinh(frame.price / spec.inputs[0].knee).mean())


def test_tables_with_nothing_usable_name_the_cause():
    frame = blobs(100)[0]
    spec = sc.Spec.from_data(frame, size=8)
    with pytest.raises(sc.DataError, match="no rows"):
        sc.sketch(frame[:0], spec)
    with pytest.raises(sc.DataError, match='100 in "c1"'):
        sc.sketch(frame.assign(c1=np.nan), sc.Spec.from_data(frame, size=8, missing="skip"))
    assert sc.sketch(frame.assign(c1=np.nan), spec).summary().mean[1] is None
    with pytest.raises(sc.DataError, match='"c2" holds a value too large'):
        sc.sketch(frame.assign(c2=1e200), spec)
    assert sc.sketch(iter([frame[:0], frame]), spec).count == 100


def test_a_pickle_carries_sums_and_no_caches():
    frame = blobs()[0]
    result = sc.sketch(frame, sc.Spec.from_data(frame))
    assert result.spec.frequencies.matrix.nbytes > 60_000
    sent = pickle.dumps(result)
    assert len(sent) < 45_000
    assert pickle.loads(sent).to_bytes() == result.to_bytes()


def test_names_may_come_as_one_name_or_as_any_collection():
    frame = pd.DataFrame({"a": [1.0, 2, 4], "b": [3.0, 1, 1], "g": [1, 1, 2]})
    assert sc.summarize(pd.concat([frame] * 10), frame.columns).columns == ["a", "b", "g"]
    assert sc.summarize(pd.concat([frame] * 10), "b").columns == ["b"]
    spec = sc.Spec.from_data(frame, frame.columns[:2], "g", size=8, categories=None, log="a")
    assert (spec.columns, spec.inputs[0].knee is not None) == (["a", "b"], True)
    sketch = sc.sketch(frame, spec)
    for one in (1, 1.0, "1", np.int64(1), np.array([1]), frame.g[:1]):
        assert sketch.select(one).groups == {"1": 2}


@pytest.mark.parametrize(
    "call",
    [
        lambda: sc.merge(["a.sketch"]),
        lambda: sc.merge(None),
        lambda: sc.load(None),
        lambda: sc.Spec.from_summaries(["a.json"]),
        lambda: sc.Spec.from_ranges([(0, 1)]),
        lambda: sc.Sketch.from_bytes("a.sketch"),
    ],
)
def test_an_argument_of_the_wrong_kind_gets_a_deliberate_error(call):
    with pytest.raises(sc.SketchError):
        call()


def test_a_changed_copy_of_a_spec_has_its_own_fingerprint_and_encoding():
    spec = sc.Spec.from_ranges({"a": (0, 1)}, size=8)
    before = spec.fingerprint, spec.encoding
    for deep in (False, True):
        changed = spec.model_copy(update={"by": "site"}, deep=deep)
        assert changed.fingerprint == sc.Spec.from_json(changed.to_json()).fingerprint != before[0]
        assert changed.encoding is not before[1]


def test_a_pickle_holds_the_file_and_names_no_module_that_could_move():
    sketch = sc.sketch(np.eye(3), sc.Spec.from_data(np.eye(3), size=8))
    pickled = pickle.dumps(sketch, 2)
    names = {name for step, name, _ in pickletools.genops(pickled) if step.name == "GLOBAL"}
    assert {name for name in names if "sketchcore" in name} == {
        "sketchcore.pickling restore",
        "sketchcore.pickling restore_shared",
    }
    assert pickle.loads(pickled).spec is pickle.loads(pickled).spec
    assert pickle.loads(pickled).to_bytes() == sketch.to_bytes()

import json

import numpy as np
import pandas as pd
import pytest

import sketchcore as sc
from tests.samples import blobs, messy


def test_a_saved_spec_is_the_same_spec(tmp_path):
    spec = sc.Spec.from_data(messy(), by="site", categories=["size"], log=["price"], missing="fill")
    spec.save(tmp_path / "spec.json")
    assert sc.Spec.load(tmp_path / "spec.json") == spec
    assert json.loads((tmp_path / "spec.json").read_text())["fingerprint"] == spec.fingerprint


def test_the_seed_alone_decides_the_frequencies():
    frame = blobs()[0]
    assert sc.Spec.from_data(frame, seed=1) == sc.Spec.from_data(frame, seed=1)
    assert sc.Spec.from_data(frame, seed=1) != sc.Spec.from_data(frame, seed=2)


def test_a_sorted_file_is_sampled_from_end_to_end(tmp_path):
    values = np.arange(400_000) / 7
    pd.DataFrame({"x": values}).to_parquet(tmp_path / "sorted.parquet", row_group_size=4000)
    spec = sc.Spec.from_data(tmp_path / "sorted.parquet")
    assert spec.centre[0] == pytest.approx(values.mean(), rel=0.05)
    assert spec.scale[0] == pytest.approx(values.std(), rel=0.05)


def test_a_rare_far_value_does_not_set_the_scale():
    values = np.random.default_rng(0).normal(5, 2, (20_000, 1))
    values[::500] = 123_456
    assert sc.Spec.from_data(values).scale[0] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "frequencies"),
        ({"size": 128}, "size"),
        ({"columns": ["c0"]}, "columns"),
        ({"log": ["c1"]}, 'of "c1"'),
    ],
)
def test_merging_different_specs_names_the_difference(change, named):
    frame = blobs(200)[0]
    first = sc.sketch(frame, sc.Spec.from_data(frame))
    with pytest.raises(sc.SpecMismatchError, match=named):
        first + sc.sketch(frame, sc.Spec.from_data(frame, **change))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"size": 0}, "size"),
        ({"sise": 9}, "sise"),
        ({"columns": ["nope"]}, "nope"),
        ({"columns": ["price", "price"]}, "twice"),
        ({"columns": ["items"], "by": "items"}, "both"),
        ({"log": ["size"]}, "no log scale"),
        ({"bandwidth": 2}, "named kernel"),
    ],
)
def test_bad_options_name_the_cause(options, cause):
    with pytest.raises(sc.SketchError, match=cause):
        sc.Spec.from_data(messy(200), **options)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda spec: spec["inputs"][0].update(scale=3), "changed after"),
        (lambda spec: spec.update(version=4), "upgrade"),
        (lambda spec: spec["frequencies"].update(turns="!"), "frequencies"),
        (lambda spec: spec["inputs"].pop(), "do not match"),
    ],
)
def test_an_edited_spec_is_refused(edit, cause):
    content = json.loads(sc.Spec.from_data(blobs(100)[0]).to_json())
    edit(content)
    with pytest.raises(sc.SpecError, match=cause):
        sc.Spec.from_json(json.dumps(content))


def test_summaries_give_the_pooled_mean_and_deviation():
    frame = blobs()[0].sort_values("c0")
    spec = sc.Spec.from_summaries(
        [sc.summarize(frame[:900]), sc.summarize(frame[900:].iloc[:, ::-1])]
    )
    np.testing.assert_allclose(spec.centre, frame.mean())
    np.testing.assert_allclose(spec.scale, frame.std(ddof=0))


def test_declared_ranges_need_no_rows():
    spec = sc.Spec.from_ranges(
        {"age": (0, 120)}, levels={"smoker": [0, 1]}, by="g", groups=[1, 2.0]
    )
    assert (spec.origin, spec.groups, spec.centre[0]) == ("declared", ("1", "2"), 60)
    assert spec.coordinates == ["age", "smoker=0", "smoker=1", "smoker=(other)"]
    with pytest.raises(sc.SpecError, match="above its upper"):
        sc.Spec.from_ranges({"age": (9, 0)})


def test_the_widest_table_works_and_a_wider_one_is_refused():
    data = np.random.default_rng(0).normal(size=(200, 1025))
    with pytest.raises(sc.SpecError, match="limit is 1,024"):
        sc.Spec.from_data(data)
    result = sc.sketch(data[:, 1:], sc.Spec.from_data(data[:, 1:]))
    reloaded = sc.Sketch.from_bytes(result.to_bytes())
    np.testing.assert_allclose(reloaded.covariance, np.cov(data[:, 1:].T, ddof=0), atol=1e-12)

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import sketchcore as sc
import sketchcore_workers
from sketchcore.errors import DataError, SpecError, TaskError
from sketchcore_service.cli import invoke

RNG = np.random.default_rng(0)
VECTORS = 5 + RNG.normal(size=(3, 60))[np.arange(1500) % 3] + 0.3 * RNG.normal(size=(1500, 60))
FRAME = pd.DataFrame({"x": RNG.normal(size=1500), "v": list(VECTORS)})
TABLE = pa.table(FRAME)


@pytest.fixture(scope="module")
def sketch():
    return sc.sketch(TABLE, sc.Spec.from_data(TABLE, ["v", "x"], size=1024))


@pytest.fixture(scope="module")
def model(sketch):
    fitted = sc.decode(sc.Sketch.from_bytes(sketch.to_bytes()), "kmeans", k=3, columns=["v"])
    return sc.Model.from_dict(fitted.model_dump(mode="json"))


def test_centres_predictions_and_risk_are_those_of_the_full_space(model):
    squares = cdist(VECTORS, model.centers, "sqeuclidean")
    loss = squares.min(axis=1).mean()
    assert np.array_equal(model.predict(FRAME), squares.argmin(axis=1))
    assert sc.risk(TABLE, model).estimate == pytest.approx(loss, rel=1e-9)
    assert model.risk.estimate == pytest.approx(loss, rel=0.05)
    assert loss < 1.02 * KMeans(3, n_init=3, random_state=0).fit(VECTORS).inertia_ / len(VECTORS)


def test_standardize_scales_only_the_other_columns(sketch):
    model = sc.decode(sketch, "kmeans", k=1)
    assert model.centers.shape == (1, len(model.coordinates)) == (1, 61)
    assert model.risk.estimate == pytest.approx(VECTORS.var(axis=0).sum() + 1, rel=1e-4)


def test_every_source_gives_one_sketch(sketch, tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet", row_group_size=400)
    FRAME.to_json(tmp_path / "a.jsonl", orient="records", lines=True, double_precision=15)
    lists = FRAME.assign(v=VECTORS.tolist())
    sources = [FRAME, lists, tmp_path / "a.parquet", tmp_path / "a.jsonl"]
    others = [sc.sketch(source, sketch.spec) for source in sources]
    with Client(processes=False, n_workers=1, dashboard_address=None) as client:
        others.append(sketchcore_workers.sketch(sources[2], sketch.spec, client=client))
    for other in others:
        assert other.count == 1500
        np.testing.assert_allclose(other.covariance, sketch.covariance, atol=1e-5)


def test_the_shell_sketches_and_predicts(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pq.write_table(TABLE, "a.parquet")
    model.save("m.json")
    assert invoke(["sketch", "a.parquet", "--columns", "v", "-o", "a.sketch"]) == 0
    assert sc.load("a.sketch").count == 1500
    assert invoke(["predict", "a.parquet", "m.json", "-o", "out.parquet"]) == 0
    assert np.array_equal(pq.read_table("out.parquet")["cluster"], model.predict(TABLE))


def test_a_null_vector_is_a_missing_value(sketch, model):
    rows = pa.table({"x": [1.0, 2.0, 3.0], "v": [VECTORS[0], None, VECTORS[1]]})
    with_gap = sc.sketch(rows, sketch.spec)
    assert (with_gap.count, with_gap.missing) == (3, {"v": 1})
    assert (model.predict(rows) == -1).tolist() == [False, True, False]


@pytest.mark.parametrize("bad", [[1.0] * 59, [], [None] + [1.0] * 59, [np.inf] * 60])
def test_a_bad_vector_names_its_row(sketch, bad):
    rows = pa.table({"x": [1.0] * 4, "v": [None, [0.0] * 60, bad, [1.0] * 60]})
    with pytest.raises(DataError, match="row 3"):
        sc.sketch(rows, sketch.spec)
    with pytest.raises(DataError, match="row 3"):
        sc.Spec.from_data(rows, ["v"])


def test_what_cannot_be_right_is_refused(sketch, model):
    with pytest.raises(SpecError, match="4,096"):
        sc.Spec.from_data(pa.table({"v": [[0.0] * 4097]}), ["v"])
    with pytest.raises(TaskError, match="only kmeans"):
        sc.decode(sketch, "pca")
    with pytest.raises(TaskError, match="used whole"):
        sc.decode(sketch, "kmeans", k=2, columns=["v.pc1"])
    with pytest.raises(TaskError, match="only some directions"):
        sc.compare(sketch, sketch)
    with pytest.raises(TaskError, match="model's directions"):
        sc.risk(sc.sketch(TABLE, sc.Spec.from_data(TABLE[:200], ["v"], size=8)), model)


def test_a_list_column_is_taken_only_by_name():
    spec = sc.Spec.from_data(TABLE)
    assert spec.columns == ["x"]
    assert "embedding" not in spec.model_dump_json()

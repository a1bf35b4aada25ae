import csv

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sketchcore as sc
import sketchcore_workers as workers
from sketchcore.tables import ColumnSelection, expand, open_table
from sketchcore.tables.blocks import join_blocks

LINE = {"task": "linear", "columns": ["weight"], "target": "price", "coef": [2], "intercept": 1}
MODEL = sc.Model.from_dict(LINE)


def test_exact_risk_is_the_mean_loss_over_all_partitions(client, path, frame):
    found = workers.risk(path, MODEL, client=client)
    errors = frame["price"] - 2 * frame["weight"] - 1
    assert (found.kind, found.count) == ("exact", len(frame))
    assert found.estimate == pytest.approx((errors**2).mean(), rel=1e-12)
    assert found == workers.risk(path, MODEL)


def test_confusion_matrix_counts_every_row_of_a_known_class(client, path, frame):
    shape = {"label": "size", "classes": ["small", "large"], "coef": [[1]], "intercept": [-12]}
    model = sc.Model.from_dict({"task": "classifier", "columns": ["weight"], **shape})
    with pytest.warns(sc.SketchWarning, match="not scored"):
        found = workers.risk(path, model, client=client)
    known = frame[frame["size"] != "medium"]
    expected = pd.crosstab(known["size"], np.where(known["weight"] > 12, "large", "small"))
    assert found.confusion == expected.to_dict("index")
    assert found.skipped == len(frame) - len(known)


@pytest.mark.parametrize("name", ["folder", "one.parquet"])
@pytest.mark.parametrize("kind", ["file", "Dask DataFrame"])
def test_predictions_are_in_input_order_and_null_for_gaps(client, tmp_path, frame, name, kind):
    rows = frame.assign(weight=frame["weight"].mask(frame["row"] % 100 == 0))
    rows.to_parquet(source := tmp_path / "rows.parquet", row_group_size=1000)
    source = source if kind == "file" else dd.from_pandas(rows, npartitions=3)
    with pytest.warns(sc.SketchWarning, match="297 rows lack a value"):
        written = workers.predict(source, MODEL, tmp_path / name, keep=["row"], client=client)
    assert written == workers.Predictions(len(rows), 297, ["row", "predicted_price"])
    found = pq.read_table(tmp_path / name)
    assert found["row"].to_pylist() == rows["row"].tolist()
    assert found["predicted_price"].null_count == 297
    np.testing.assert_allclose(found["predicted_price"], 2 * rows["weight"] + 1)


def test_new_predictions_replace_the_old_only_if_the_pass_succeeds(client, tmp_path, path, frame):
    def content():
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    workers.predict(path, MODEL, folder := tmp_path / "out", client=client)
    before = content()
    (torn := tmp_path / "torn.parquet").write_bytes(path.read_bytes()[:20_000])
    with pytest.raises(sc.DataError, match="torn"):
        workers.predict([path, torn], MODEL, folder, keep=["row"], client=client)
    assert content() == before
    workers.predict(frame[:5], MODEL, folder)
    assert sorted(content()) == ["_SUCCESS", "predictions-0000000.parquet"]
    assert len(pq.read_table(folder)) == 5


def test_folder_with_other_files_is_left_alone(tmp_path, frame):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(sc.SketchError, match=r"notes\.txt"):
        workers.predict(frame, MODEL, tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("held", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), "utf8")])
def test_kept_text_is_never_a_formula_in_csv(tmp_path, held):
    notes = pa.array(["=1+1", "@x", "-2+3", "-2.5", "plain"], held)
    rows = pa.table({"weight": [-9.0] * 5, "=note": notes})
    workers.predict(rows, MODEL, output := tmp_path / "out.csv", keep=["=note"])
    found = list(csv.reader(output.read_text().splitlines()))
    assert [row[0] for row in found] == ["'=note", "'=1+1", "'@x", "'-2+3", "-2.5", "plain"]
    assert found[1][1] == "-17"


def test_kept_column_is_neither_overwritten_nor_altered(tmp_path):
    first = pa.table({"weight": [1.0], "predicted_price": [7]})
    output = tmp_path / "out.parquet"
    workers.predict(first, MODEL, output, keep=["predicted_price"])
    assert [column.to_pylist() for column in pq.read_table(output).columns] == [[7], [3.0]]
    later = pa.table({"weight": [1.0], "predicted_price": ["007"]})
    with pytest.raises(sc.DataError, match="int64 at first, and later string"):
        workers.predict([first, later], MODEL, output, keep=["predicted_price"])


def test_predictions_go_to_s3_and_replace_earlier_ones(s3_url, path, frame):
    workers.predict(path, MODEL, s3_url)
    assert len(expand(s3_url)) > 8
    workers.predict(frame[:50], MODEL, s3_url, keep=["row"])
    request = ColumnSelection(("row", "predicted_price"))
    found = join_blocks(list(open_table(s3_url).blocks(request)), request).numbers
    np.testing.assert_allclose(found, np.c_[frame["row"], 2 * frame["weight"] + 1][:50])


def test_predictions_go_to_a_prefix_with_characters_that_urls_escape(s3_url, frame):
    prefix = f"{s3_url}/top 5%25 #1"
    assert workers.predict(frame[:50], MODEL, prefix).rows == 50
    assert [each.path for each in expand(prefix)] == [f"{prefix}/predictions-0000000.parquet"]

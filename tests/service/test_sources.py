import json
import sqlite3
from contextlib import closing

import deltalake
import pandas as pd
import pytest

import sketchcore as sc
from sketchcore_service import ServiceError
from tests.storage.batches import rows


def test_job_reads_a_delta_table_but_nothing_that_it_names_outside_the_root(
    service, pool, data_root, tmp_path
):
    deltalake.write_deltalake(folder := data_root / "lake", rows(0))
    deltalake.write_deltalake(folder, rows(1)[:10], mode="overwrite")
    assert service.client.wait(pool.submit("lake", site="a").id).count == 10
    rows(2).to_parquet(outside := tmp_path / "outside.parquet")
    action = {"path": str(outside), "size": outside.stat().st_size, "partitionValues": {}}
    action |= {"modificationTime": 1, "dataChange": True}
    (folder / "_delta_log" / f"{2:020}.json").write_text(json.dumps({"add": action}))
    with pytest.raises(ServiceError, match="outside the data root"):
        service.client.wait(pool.submit("lake", site="b").id)


def test_job_opens_no_database(service, pool, data_root):
    with closing(sqlite3.connect(data_root / "t.db")) as connection:
        rows(0).to_sql("t", connection)
    with pytest.raises(sc.SketchError, match="Databases are not opened here"):
        job = pool.submit("t.db", site="a", read=sc.ReadOptions(sql="select * from t"))
        service.client.wait(job.id)


def test_rows_are_split_by_the_week(pool):
    days = pd.date_range("2024-03-01", periods=len(rows(0)), freq="D")
    pool.push(rows(0).assign(day=days), site="a", time_column="day", period="week")
    weeks = sorted((each.start, each.count) for each in pool.contributions())
    assert [count for _, count in weeks] == [3, 7, 7, 7, 7, 7, 2]
    assert {start.weekday() for start, _ in weeks} == {0}

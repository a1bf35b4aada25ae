import deltalake
import polars as pl
import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

import sketchcore as sc
import sketchcore_workers as workers


@pytest.mark.parametrize("kind", ["Delta", "Iceberg"])
def test_workers_read_a_lake_tables_live_rows_for_themselves(client, tmp_path, frame, spec, kind):
    rows = pa.table(frame[[*spec.columns, "site", "row"]])
    if kind == "Delta":
        deltalake.write_deltalake(tmp_path, rows, partition_by=["site"])
        deltalake.DeltaTable(tmp_path).delete("price > 20")
    else:
        catalog = SqlCatalog("tests", uri="sqlite:///:memory:")
        catalog.create_namespace("shop")
        table = catalog.create_table("shop.rows", rows.schema, location=f"file://{tmp_path}")
        for start in range(0, len(rows), 10_000):
            table.append(rows[start : start + 10_000])
        table.delete("price > 20")
        tmp_path = table.metadata_location
    totals = []
    result = workers.sketch(tmp_path, spec, client=client, progress=lambda _, n: totals.append(n))
    assert 0 < result.count < len(frame)
    assert result.close_to(sc.sketch(frame[frame["price"] <= 20], spec))
    assert totals[-1] > 1


@pytest.mark.parametrize("lazy", [False, True])
def test_polars_text_travels_to_workers(client, frame, spec, lazy):
    days = frame.assign(day=[f"2024-03-0{1 + row % 2} 12:00:00" for row in frame["row"]])
    table = pl.from_pandas(days.assign(note="longer than a view holds")).cast(
        {"site": pl.Categorical}
    )
    source = table.lazy() if lazy else table
    result = workers.sketch_by_time(source, spec, column="day", period="day", client=client)
    first, second = result.values()
    assert first.close_to(sc.sketch(frame[::2], spec))
    assert second.close_to(sc.sketch(frame[1::2], spec))

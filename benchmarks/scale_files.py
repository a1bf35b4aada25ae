"""Large files: flights repeated, and magic_gamma standardised and resampled with noise of 0.05."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.datasets import load

GROUP_ROWS = 1_000_000
NAMES = tuple(f"x{index}" for index in range(10))


class Files:
    """Writes each file when it is first asked for. `scale` multiplies the rows."""

    def __init__(self, data: Path, scratch: Path, scale: float) -> None:
        self.data, self.scratch, self.scale = data, scratch, scale
        scratch.mkdir(parents=True, exist_ok=True)

    def rows(self, at_full_scale: float) -> int:
        return round(at_full_scale * self.scale)

    def batches(self, rows: int) -> Iterator[pa.Table]:
        base = load(self.data, "magic_gamma")
        columns = np.ascontiguousarray(((base - base.mean()) / base.std(ddof=0)).T, np.float32)
        rng = np.random.default_rng(0)
        for start in range(0, rows, GROUP_ROWS):
            drawn = columns.take(rng.integers(len(base), size=min(GROUP_ROWS, rows - start)), 1)
            drawn += 0.05 * rng.standard_normal(drawn.shape, np.float32)
            yield pa.table(dict(zip(NAMES, drawn, strict=True)))

    def large_parquet(self) -> Path:
        writer = partial(pq.ParquetWriter, use_dictionary=False)
        return self._written("magic-{}.parquet", self.rows(5e7), self.batches, writer)

    def large_csv(self) -> Path:
        return self._written("magic-{}.csv", self.rows(4e6), self.batches, pyarrow.csv.CSVWriter)

    def small_csv(self) -> Path:
        return self._written("magic-{}.csv", 5000, self.batches, pyarrow.csv.CSVWriter)

    def flights_parquet(self, rows: float = 2e7) -> Path:
        return self._written("flights-{}.parquet", self.rows(rows), self._flights, pq.ParquetWriter)

    def flights_csv(self) -> Path:
        plain = pyarrow.csv.WriteOptions(quoting_style="none")
        writer = partial(pyarrow.csv.CSVWriter, write_options=plain)
        return self._written("flights-{}.csv", self.rows(3e6), self._flights, writer)

    def _flights(self, rows: int) -> Iterator[pa.Table]:
        """Yield the 14 numbers and 3 categories that every version can take."""
        year = pq.read_table(self.data / "flights.parquet").drop_columns(["tailnum", "time_hour"])
        for start in range(0, rows, GROUP_ROWS):
            yield year.take(np.arange(start, min(start + GROUP_ROWS, rows)) % len(year))

    def _written(
        self, name: str, rows: int, batches: Callable[..., Any], writer: Callable[..., Any]
    ) -> Path:
        path = self.scratch / name.format(rows)
        if not path.exists():
            unfinished = path.with_suffix(".part")
            with writer(unfinished, next(batches(1)).schema) as file:
                for batch in batches(rows):
                    file.write_table(batch)
            unfinished.rename(path)
        return path

    def parquet_layouts(self, table: pa.Table) -> Iterator[tuple[str, Path]]:
        """Yield the same rows in one folder after another, cut up in different ways."""
        cuts = {
            "one row group": (len(table), len(table)),
            "row groups of 1,000 rows": (len(table), 1000),
            "files of 500 rows": (500, 500),
        }
        for name, (file_rows, group_rows) in cuts.items():
            with TemporaryDirectory(dir=self.scratch) as folder:
                for start in range(0, len(table), file_rows):
                    path = Path(folder, f"{start:09}.parquet")
                    rows = table.slice(start, file_rows)
                    pq.write_table(rows, path, group_rows, use_dictionary=False)
                yield name, Path(folder)

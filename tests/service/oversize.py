"""Small bodies that would take gigabytes if they were read as they ask to be."""

import base64
import gzip
import io
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import sketchcore as sc
from sketchcore.sketching.zipped_zarr import GroupReader, write_group

MEGABYTE = "a" * 2**20


def grouped_spec(size=2048):
    return sc.Spec.from_ranges({"x": (-6, 6), "y": (-6, 6)}, by="g", size=size)


def hourly_year():
    hours = pd.date_range("2023-01-01", periods=8760, freq="h").repeat(12)
    values = np.random.default_rng(0).normal(size=(2, len(hours))).round(1)
    frame = pd.DataFrame({"t": hours, "x": values[0], "y": values[1], "g": list(range(12)) * 8760})
    return frame.to_csv(index=False, date_format="%Y-%m-%dT%H:%M").encode()


def padded_json(rows, *, as_array):
    """Gzip members can be joined end to end, so one row is compressed once."""
    row = json.dumps({"x": 1, "y": 2, "g": "a", "unused": MEGABYTE}).encode()
    if not as_array:
        return gzip.compress(row + b"\n") * rows
    return gzip.compress(b"[") + gzip.compress(row + b",") * (rows - 1) + gzip.compress(row + b"]")


def zstd_arrow(rows, unused_columns):
    zeros = pa.array(np.zeros(rows))
    names = ["x", "y", "g", *(f"unused{n}" for n in range(unused_columns))]
    batch = pa.record_batch([zeros] * len(names), names)
    body, options = io.BytesIO(), pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(body, batch.schema, options=options) as writer:
        writer.write(batch)
    return body.getvalue()


def dictionary_parquet(column, rows=3000):
    long = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [MEGABYTE])
    table = pa.table({"x": np.ones(rows), "y": np.ones(rows), "g": ["a"] * rows, column: long})
    pq.write_table(table, body := io.BytesIO(), compression="zstd", store_schema=False)
    return body.getvalue()


def own_keys(rows=8000, *, as_array=True, wrap=lambda entry: entry):
    objects = [{"x": 1, "y": 2, "g": "a", **wrap({f"key{n}": 1})} for n in range(rows)]
    return (json.dumps(objects) if as_array else "\n".join(map(json.dumps, objects))).encode()


def constant_sketch(spec, groups):
    """Return a file whose features are all zero, so that it compresses to next to nothing."""
    sketch = sc.sketch(pd.DataFrame({"x": 0.0, "y": 0.0, "g": range(groups)}), spec)
    parts = {key: replace(one, features=0 * one.features) for key, one in sketch.parts.items()}
    return replace(sketch, parts=parts).to_bytes()


def batch_of(sketch, lines):
    days = pd.date_range("2000-01-01", periods=lines + 1, tz="UTC").map(pd.Timestamp.isoformat)
    text = base64.b64encode(sketch).decode()
    periods = ({"start": days[n], "end": days[n + 1], "sketch": text} for n in range(lines))
    return "\n".join(map(json.dumps, periods)).encode()


def sketch_with_a_huge_spec(spec, megabytes):
    header = GroupReader(constant_sketch(spec, 1)).attributes
    text = b"[" + b"[]," * (megabytes * 2**20 // 3) + b"[]]"
    return write_group(header, {"spec": np.frombuffer(text, np.uint8)[None]}, compressed=True)

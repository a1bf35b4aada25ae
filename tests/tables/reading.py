"""Reading a whole table into plain values, to compare with pandas."""

import pickle
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

import sketchcore as sc
from sketchcore.tables import ColumnSelection, ReadOptions, TimeParser, open_table
from sketchcore.tables.blocks import join_blocks


def numeric(table):
    return tuple(name for name, kind in table.columns.items() if kind == "number")


def read(source, columns=None, **options):
    table = open_table(source, ReadOptions(**options))
    selection = ColumnSelection(tuple(columns or numeric(table)))
    return join_blocks(list(table.blocks(selection)), selection).numbers


def read_labels(source, column, **options):
    selection = ColumnSelection(labels=(column,))
    blocks = open_table(source, ReadOptions(**options)).blocks(selection)
    labels = join_blocks(list(blocks), selection).labels[column]
    return [labels.names[code] if code >= 0 else None for code in labels.codes]


def read_in_partitions(source, columns, size, **options):
    """Return the numbers, read as workers would, and the count of partitions."""
    table = open_table(source, ReadOptions(**options))
    parts = [pickle.loads(pickle.dumps(part)) for part in table.partitions(size)]
    selection = ColumnSelection(tuple(columns))
    return np.concatenate([b.numbers for part in parts for b in part.blocks(selection)]), len(parts)


def read_times(source, column, zone="UTC", **options):
    """Return each row's wall-clock time in the zone, or None."""
    table = open_table(source, ReadOptions(**options))
    parser = TimeParser.of(table, column, ZoneInfo(zone))
    return [
        None if np.isnan(second) else f"{datetime.fromtimestamp(second, parser.zone):%F %T}"
        for block in table.blocks(ColumnSelection(raw=parser.parts))
        for second in parser.seconds(block)
    ]


def assert_sketches_as_parquet(make_source, frame, **options):
    """Check the spec made from a source, and then its sketch, against the same rows in Parquet."""
    parquet, read_options = frame.to_parquet(index=False), ReadOptions(**options)
    spec = sc.Spec.from_data(parquet, by="city", size=16)
    own = sc.Spec.from_data(make_source(), by="city", size=16, read=read_options)
    assert own.columns == spec.columns
    np.testing.assert_allclose([own.centre, own.scale], [spec.centre, spec.scale], rtol=1e-12)
    result, expected = sc.sketch(make_source(), spec, read=read_options), sc.sketch(parquet, spec)
    assert (result.groups, result.skipped) == (expected.groups, expected.skipped)
    np.testing.assert_allclose(result.mean, expected.mean, rtol=1e-12)
    np.testing.assert_allclose(result.features, expected.features, atol=1e-6)

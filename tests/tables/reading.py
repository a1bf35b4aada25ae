"""Reading a whole table into plain values, to compare with pandas."""

import pickle

import numpy as np

from sketchcore.tables import ColumnSelection, ReadOptions, open_table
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

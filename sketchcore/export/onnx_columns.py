"""A model's columns as the inputs of a graph, and the coordinates that it makes of them."""

from __future__ import annotations

from functools import reduce
from operator import and_

import numpy as np

from sketchcore.evaluation import ModelEncoding
from sketchcore.export.graph import Graph, Value
from sketchcore.sketching import MISSING, OTHER, Column, Embedding

# An ONNX string cannot be null, and runtimes turn Python's gaps into these.
GAP_TEXTS = ("", "None", "nan", "<NA>", "NaT")
_PARTS = {"hour": "0 to 23", "weekday": "0 for Sunday to 6", "month": "1 to 12"}


class GraphColumns:
    """`numbers` are in the table's units, and NaN for a gap. A category's `codes` are the positions
    of its levels, then one for other values, and then one for a gap.
    """

    def __init__(self, graph: Graph, encoding: ModelEncoding) -> None:
        self.graph, self.encoding = graph, encoding
        self.numbers: dict[str, Value] = {}
        self.codes: dict[str, Value] = {}
        for embedding in encoding.embeddings:
            self.numbers |= self._projected(embedding)
        for column in encoding.columns:
            if column.levels is not None:
                self.codes[column.name] = self._coded(column, column.levels)
            elif column.name not in self.numbers:
                self.numbers[column.name] = graph.input(column.name, np.float64, _meaning(column))

    def _projected(self, embedding: Embedding) -> dict[str, Value]:
        vectors = self.graph.input(embedding.name, np.float64, "Vectors.", embedding.length)
        leading = (centred := vectors - embedding.origin) @ embedding.axes.T
        rest = centred - leading @ embedding.axes
        outputs = [
            *map(leading.take, range(len(embedding.axes))),
            (rest * rest).sum().apply("Sqrt"),
        ]
        return dict(zip(embedding.outputs, outputs, strict=True))

    def _coded(self, column: Column, levels: tuple[str, ...]) -> Value:
        other, gap = len(levels), len(levels) + 1
        keys = column.typed(levels).to_pylist()
        if keys and all(isinstance(key, int | float) and abs(key) < 2**53 for key in keys):
            values = self.graph.input(column.name, np.float64, "A level, or NaN for a gap.")
            found = values.as_column().apply("Equal", np.array(keys, np.float64)).cast()
            codes = found @ (np.arange(other) - float(other)) + float(other)
            return values.apply("IsNaN").where(float(gap), codes).cast(np.int64)
        places = dict.fromkeys(GAP_TEXTS, gap) | {level: at for at, level in enumerate(levels)}
        return self.graph.input(column.name, object, "A level, or None for a gap.").apply(
            "LabelEncoder",
            domain="ai.onnx.ml",
            keys_strings=list(places),
            values_int64s=list(places.values()),
            default_int64=other,
        )

    def rules(self, column: Column) -> list[bool]:
        """Say for each of a category's codes whether the model has a rule for it."""
        levels = (*(column.levels or ()), OTHER, MISSING)
        return [self.encoding.has_rule(column.name, level) for level in levels]

    def scorable(self) -> Value:
        """Say which rows hold only values that the model has a rule for."""
        known, parts = self.encoding.has_rule, []
        for column in self.encoding.columns:
            if column.levels is not None:
                parts.append(self.codes[column.name].looked_up(self.rules(column)))
            else:
                parts.append(self.numbers[column.name].is_finite() | known(column.name, MISSING))
        return reduce(and_, parts)

    def points(self) -> Value:
        """Return rows x coordinates, as `ModelEncoding.encode` does."""
        parts = []
        for column in self.encoding.columns:
            if column.levels is not None:
                places = np.arange(len(self.encoding.levels(column)))
                parts.append(self.codes[column.name].as_column().apply("Equal", places).cast())
                continue
            values = self.numbers[column.name].as_column()
            modelled = (values / column.knee).asinh() if column.knee else values
            parts.append(values.is_finite().where(modelled, column.centre))
            if self.encoding.indicates(column):
                parts.append((~values.is_finite()).cast())
        return self.graph.side_by_side(parts)


def _meaning(column: Column) -> str:
    if column.part:
        return f"The {column.part} of {column.source} in the spec's zone: {_PARTS[column.part]}."
    return "Seconds since 1970." if column.time else "A number, or NaN for a gap."

"""The coreset as a product: weighted synthetic rows to export, or to fit any estimator on."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.errors import SketchWarning, TaskError
from sketchcore.files import PathLike
from sketchcore.sketching import Encoding, Sketch, require_sketch
from sketchcore.tasks.problem import sketched_columns

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from sketchcore.decoding import WeightedPoints
    from sketchcore.sketching import Spec

# Estimators that take no weights get this many equally weighted draws.
RESAMPLED_ROWS = 50_000


class Coreset:
    """Weighted synthetic rows that stand in for a table.

    `points` is n x coordinates in the table's units, and `weights` sum to the row count. `groups`
    holds each point's value of `by`, or is None.
    """

    def __init__(self, spec: Spec, cloud: WeightedPoints) -> None:
        self._spec, self._cloud, self._block = spec, cloud, cloud.as_block(spec)
        self.columns, self.coordinates, self.verdict = spec.columns, spec.coordinates, cloud.verdict
        self.points = spec.encoding.restore(cloud.points)
        numbers, at = self._block.numbers, spec.encoding.measured
        self.points[:, at] = np.where(np.isnan(numbers), self.points[:, at], numbers)
        self.weights = cloud.weights.copy()
        self.groups = None if spec.by is None else self._block.labels[spec.by].as_text()

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Coreset(points={len(self)}, rows={self.weights.sum():.0f}, columns={self.columns})"

    def to_arrow(self) -> pa.Table:
        """Return the rows as the table would hold them. The last column is the weight."""
        import pyarrow as pa

        spec, table = self._spec, self._block.as_arrow(self._spec.request)
        columns = {name: table[name] for name in [*spec.columns, *([spec.by] if spec.by else [])]}
        for column, values in zip(spec.encoding.numbers, self._block.numbers.T, strict=True):
            held = values[~np.isnan(values)]
            if column.integer and np.all((held == np.rint(held)) & (np.abs(held) < 2**53)):
                columns[column.name] = columns[column.name].cast(pa.int64())
        weight = "weight"
        while weight in columns:
            weight = f"_{weight}"
        return pa.table({**columns, weight: self.weights})

    def to_pandas(self) -> pd.DataFrame:
        return self.to_arrow().to_pandas()

    def save(self, path: PathLike) -> None:
        """Write Parquet or CSV, as the name ends."""
        from sketchcore.tables import write_tables

        table = self.to_arrow()
        write_tables(str(path), [table], table.schema)

    def fit(
        self, estimator: Any, target: str | None = None, columns: Sequence[str] | None = None
    ) -> Any:
        """Fit any scikit-learn estimator, and return it in a pipeline that takes raw rows.

        A classifier's `target` is the spec's `by` column unless another is named.
        """
        from sklearn.base import is_classifier, is_regressor
        from sklearn.pipeline import Pipeline
        from sklearn.utils.validation import has_fit_parameter

        from sketchcore.tasks.pipelines import RowEncoder

        spec = self._spec
        target = target or (spec.by if is_classifier(estimator) else None)
        if target is None and (is_classifier(estimator) or is_regressor(estimator)):
            raise TaskError("Name the column that the estimator should predict, with target=.")
        if target not in (None, spec.by):
            sketched_columns(spec, [target])
        names = list(columns or [name for name in spec.columns if name != target])
        encoding = Encoding(sketched_columns(spec, names), spec.missing)
        inputs, weights = self._cloud.points[:, spec.encoding.positions(names)], self.weights
        truth = None if target is None else self._block.as_arrow(spec.request)[target]
        known = np.ones(len(self), bool) if truth is None else truth.is_valid().to_numpy()
        chosen, extra = np.flatnonzero(known), {}
        # In a pipeline every step would need the weights, so there the points are drawn instead.
        if not isinstance(estimator, Pipeline) and has_fit_parameter(estimator, "sample_weight"):
            extra["sample_weight"] = weights[chosen]
        else:
            chosen = chosen[
                self._cloud.take(known).resampled(RESAMPLED_ROWS, np.random.default_rng(0))
            ]
        estimator.fit(inputs[chosen], None if truth is None else truth.to_numpy()[chosen], **extra)
        return Pipeline(
            [("rows", RowEncoder(encoding.columns, spec.missing)), ("model", estimator)]
        )


def coreset(sketch: Sketch, *, seed: int = 0) -> Coreset:
    """Decode a sketch into weighted synthetic rows."""
    from sketchcore.decoding import decode_points

    require_sketch(sketch)
    if seed < 0:
        raise TaskError("The seed is negative. Give 0 or more.")
    result = Coreset(sketch.spec, decode_points(sketch, grouped=True, seed=seed))
    for message in result.verdict.warnings:
        warnings.warn(message, SketchWarning, stacklevel=2)
    return result

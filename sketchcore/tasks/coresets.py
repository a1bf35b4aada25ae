"""The coreset as a product: weighted synthetic rows to export, or to fit any estimator on."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sketchcore import decoding, tables
from sketchcore.errors import Option, SketchWarning, TaskError
from sketchcore.evaluation import column_names, sketched_columns
from sketchcore.files import PathLike
from sketchcore.sketching import Encoding, Sketch, Spec, require_sketch
from sketchcore.tasks.problem import require_seed

if TYPE_CHECKING:
    import pandas as pd

    from sketchcore.decoding import WeightedPoints

# Estimators that take no weights get this many equally weighted draws.
RESAMPLED_ROWS = 50_000


class Coreset:
    """Weighted synthetic rows that stand in for a table.

    Attributes
    ----------
    points : ndarray, points x coordinates
        In the table's units.
    weights : ndarray
        They sum to the row count.
    groups : ndarray or None
        Each point's value of the spec's `by` column.
    columns, coordinates : list of str
    verdict : Verdict

    Examples
    --------
    >>> list(sc.coreset(sketch).to_pandas())
    ['x', 'y', 'weight']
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
        spec, table = self._spec, self._block.as_arrow(self._spec.request)
        columns = {name: table[name] for name in [*spec.columns, *([spec.by] if spec.by else [])]}
        for column, values in zip(spec.encoding.numbers, self._block.numbers.T, strict=True):
            present = values[~np.isnan(values)]
            if column.integer and np.all((present == np.rint(present)) & (np.abs(present) < 2**53)):
                columns[column.name] = columns[column.name].cast(pa.int64())
        weight = "weight"
        while weight in columns:
            weight = f"_{weight}"
        return pa.table({**columns, weight: self.weights})

    def to_pandas(self) -> pd.DataFrame:
        """Return the rows as a DataFrame. The last column is the weight."""
        return self.to_arrow().to_pandas()

    def save(self, path: PathLike) -> None:
        """Write Parquet or CSV, as the name ends.

        Parameters
        ----------
        path : str or path
        """
        table = self.to_arrow()
        tables.write_tables(str(path), [table], table.schema)

    def fit(
        self, estimator: Any, target: str | None = None, columns: Iterable[str] | None = None
    ) -> Any:
        """Fit any scikit-learn estimator, and return it in a pipeline that takes raw rows.

        Parameters
        ----------
        estimator : scikit-learn estimator
            It is fitted in place. If it takes no `sample_weight`, it gets 50,000 draws.
        target : str, optional
            The column to predict. For a classifier it is by default the spec's `by` column.
        columns : list of str, optional
            By default, every sketched column but the target.

        Returns
        -------
        sklearn.pipeline.Pipeline

        Examples
        --------
        >>> from sklearn.tree import DecisionTreeRegressor
        >>> tree = sc.coreset(sketch).fit(DecisionTreeRegressor(max_depth=2), target="y")
        >>> tree.predict(rows).shape
        (600,)
        """
        from sklearn.base import is_classifier, is_regressor
        from sklearn.pipeline import Pipeline
        from sklearn.utils.validation import has_fit_parameter

        from sketchcore.tasks.pipelines import RowEncoder

        if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
            raise TaskError("Give an instance of a scikit-learn estimator, such as Ridge().")
        if not isinstance(target, str | None):
            raise TaskError("Give the name of one column as ", Option("target"), ".")
        spec = self._spec
        target = target or (spec.by if is_classifier(estimator) else None)
        if target is None and (is_classifier(estimator) or is_regressor(estimator)):
            raise TaskError(
                "Name the column that the estimator should predict, with ", Option("target"), "."
            )
        if target not in (None, spec.by):
            sketched_columns(spec, [target])
        names = column_names(columns, "columns") or [
            name for name in spec.columns if name != target
        ]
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
    """Decode a sketch into weighted synthetic rows.

    Parameters
    ----------
    sketch : Sketch
    seed : int, default 0

    Returns
    -------
    Coreset

    Examples
    --------
    >>> round(sc.coreset(sketch).weights.sum())
    600
    """
    require_sketch(sketch)
    require_seed(seed)
    result = Coreset(sketch.spec, decoding.decode_points(sketch, grouped=True, seed=seed))
    for message in result.verdict.warnings:
        warnings.warn(message, SketchWarning, stacklevel=2)
    return result

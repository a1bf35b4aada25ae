"""The coreset as a product: weighted synthetic rows to export, or to fit any estimator on."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sketchcore import decoding, tables
from sketchcore.errors import Option, SketchWarning, TaskError
from sketchcore.evaluation import column_names, encoding_for, sketched_columns
from sketchcore.files import PathLike
from sketchcore.sketching import Sketch, Spec, require_sketch
from sketchcore.tables import Block
from sketchcore.tasks.model.problem import input_columns, require_seed
from sketchcore.tasks.prediction.labels import TRUTHS, default_label, label_for

if TYPE_CHECKING:
    import pandas as pd

    from sketchcore.decoding import WeightedPoints

# Estimators that take no weights get this many equally weighted draws.
RESAMPLED_ROWS = 50_000
# A sample is made in memory, so its rows x columns are limited.
MAX_SAMPLE_ROWS = 1_000_000
MAX_SAMPLE_VALUES = 20_000_000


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

    def __init__(self, spec: Spec, decoded: WeightedPoints, *, noisy: bool = False) -> None:
        self._spec, self._decoded, encoding = spec, decoded, spec.encoding
        self._block = _with_decimals(spec, decoded.as_read(spec, spec.request), noisy)
        points, numbers, at = (
            encoding.restore(decoded.points),
            self._block.numbers,
            encoding.measured,
        )
        points[:, at] = np.where(np.isnan(numbers), points[:, at], numbers)
        shown = np.union1d(encoding.shown, np.flatnonzero(points.any(axis=0)))
        self.points, self.coordinates = points[:, shown], [encoding.names[each] for each in shown]
        self.columns, self.verdict = spec.columns, decoded.verdict
        self.weights = decoded.weights.copy()
        self.groups = None if spec.by is None else self._block.labels[spec.by].as_text()

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        return f"Coreset(points={len(self)}, rows={self.weights.sum():.0f}, columns={self.columns})"

    @cached_property
    def _table(self) -> pa.Table:
        """The points, with each column in the type that the table has."""
        spec, table = self._spec, self._block.as_arrow(self._spec.request)
        columns = {name: table[name] for name in [*spec.columns, *([spec.by] if spec.by else [])]}
        for column, values in zip(spec.encoding.numbers, self._block.numbers.T, strict=True):
            present = values[~np.isnan(values)]
            if column.integer and np.all((present == np.rint(present)) & (np.abs(present) < 2**53)):
                columns[column.name] = columns[column.name].cast(pa.int64())
        for name, labels in self._block.labels.items():
            expected = spec.request.expects(name)
            is_truth = expected.levels and set(expected.levels) <= set(TRUTHS)
            of_type = expected.label_type or ("boolean" if is_truth else None)
            columns[name] = tables.typed_array(labels.as_text().tolist(), of_type)
        columns |= spec.times_in(self._block)
        parts = [column.name for column in spec.inputs if column.part]
        return pa.table(columns).drop_columns(parts)

    def to_arrow(self, *, rows: int | None = None, seed: int = 0) -> pa.Table:
        """Return the rows as the table would hold them. The last column is the weight.

        Parameters
        ----------
        rows, seed : int, optional
            Return so many unweighted rows instead, as `sample` does.

        Returns
        -------
        pyarrow.Table
        """
        table = self._table
        if rows is not None:
            require_sample_size(rows, self._spec)
            require_seed(seed)
            return table.take(self._decoded.resampled(rows, np.random.default_rng(seed)))
        weight = "weight"
        while weight in table.column_names:
            weight = f"_{weight}"
        return table.append_column(weight, pa.array(self.weights))

    def to_pandas(self) -> pd.DataFrame:
        """Return the rows as a DataFrame. The last column is the weight."""
        return self.to_arrow().to_pandas()

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draw unweighted synthetic rows, with the table's nulls, whole numbers and levels.

        Each point is drawn about as often as its weight calls for, so a large sample repeats rows.

        Parameters
        ----------
        n : int
            At most 1,000,000 rows, and 20,000,000 values in all.
        seed : int, default 0

        Returns
        -------
        DataFrame
            If the table has missing values, whole numbers have the type Int64.

        Examples
        --------
        >>> sc.coreset(sketch).sample(100).shape
        (100, 2)
        """
        import pandas as pd

        require_sample_size(n, self._spec)
        nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        types = nullable.get if any(column.null_count for column in self._table.columns) else None
        return self.to_arrow(rows=n, seed=seed).to_pandas(types_mapper=types)

    def save(self, path: PathLike, *, rows: int | None = None, seed: int = 0) -> None:
        """Write Parquet or CSV, as the name ends.

        Parameters
        ----------
        path : str or path
        rows, seed : int, optional
            Write so many unweighted rows instead, as `sample` draws them.
        """
        table = self.to_arrow(rows=rows, seed=seed)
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
            The column to predict. By default it is the spec's target or, for a classifier with no
            such category, its `by` column. A classifier also takes a condition, such as "x > 5".
            Points with no value for the target are left out.
        columns : list of str, optional
            By default, every column that the target does not use; with no target, the numbers.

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

        from sketchcore.tasks.model.pipelines import RowEncoder

        if isinstance(estimator, type) or not hasattr(estimator, "__sklearn_tags__"):
            raise TaskError("Give an instance of a scikit-learn estimator, such as Ridge().")
        if not isinstance(target, str | None):
            raise TaskError("Give the name of one column as ", Option("target"), ".")
        spec = self._spec
        if target is None and is_classifier(estimator):
            target = default_label(spec)
        elif target is None and is_regressor(estimator) and spec.target != default_label(spec):
            target = spec.target
        if target is None and (is_classifier(estimator) or is_regressor(estimator)):
            raise TaskError(
                "Name the column that the estimator should predict, with ", Option("target"), "."
            )
        truth, withheld = None, []
        if is_classifier(estimator) and target not in spec.columns:
            label = label_for(target, spec, self._decoded.labels)
            truth = pa.array(label.of(self._block, spec.request).as_text(), pa.string())
            withheld = label.columns
        elif target is not None:
            if target != spec.by:
                sketched_columns(spec, [target])
            truth = self._block.as_arrow(spec.request)[target].combine_chunks()
            withheld = [target]
        # With no target it measures distances, and takes the columns and rows that our tasks do.
        predicts, named = target is not None, column_names(columns, "columns")
        names = input_columns(spec, named, withheld, all_columns=predicts)
        known = np.ones(len(self), bool) if truth is None else np.asarray(truth.is_valid())
        held = (self._decoded.points[known] > 0.5).any(axis=0)
        encoding = encoding_for(spec, names, held, takes_gaps=predicts)
        inputs = encoding.encode(self._block.select(spec.request, encoding.request()))
        known, weights = known & np.isfinite(inputs).all(axis=1), self.weights
        if not known.any():
            lacked = f'"{target}". Choose another target' if predicts else "each column. Name fewer"
            raise TaskError(f"No row has a value for {lacked}.")
        chosen, extra = np.flatnonzero(known), {}
        # In a pipeline every step would need the weights, so there the points are drawn instead.
        if not isinstance(estimator, Pipeline) and has_fit_parameter(estimator, "sample_weight"):
            extra["sample_weight"] = weights[chosen]
        else:
            chosen = chosen[
                self._decoded.take(known).resampled(RESAMPLED_ROWS, np.random.default_rng(0))
            ]
        estimator.fit(inputs[chosen], None if truth is None else np.asarray(truth)[chosen], **extra)
        return Pipeline([("rows", RowEncoder.of(encoding, spec.read)), ("model", estimator)])


def _with_decimals(spec: Spec, block: Block, noisy: bool) -> Block:
    """Round each number to its column's decimals, into its own bin if that can be done.

    Exact sums show whether a column is whole. Under noise, the spec's word is taken for it.
    """
    places = [0 if noisy and each.integer else each.decimals for each in spec.encoding.numbers]
    if all(each is None for each in places):
        return block
    nearest, other, binning = block.numbers.copy(), block.numbers.copy(), spec.binning
    for at, (decimals, values) in enumerate(zip(places, block.numbers.T, strict=True)):
        if decimals is not None:
            nearest[:, at] = values.round(decimals)
            step = np.sign(values - nearest[:, at]) * 10.0**-decimals
            other[:, at] = (nearest[:, at] + step).round(decimals)
    if binning is None:
        return replace(block, numbers=nearest)
    bins, first, second = (
        binning.codes(replace(block, numbers=each))[list(binning.numbers)].T
        for each in (block.numbers, nearest, other)
    )
    return replace(block, numbers=np.where((first != bins) & (second == bins), other, nearest))


def require_sample_size(rows: object, spec: Spec) -> None:
    """Refuse, before any decoding, a number of synthetic rows that is not within the limits."""
    most = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // len(spec.columns))
    if isinstance(rows, bool) or not isinstance(rows, int | np.integer) or not 1 <= rows <= most:
        raise TaskError(
            f"Cannot draw {rows!r} rows. Ask for a whole number from 1 to {most:,}, and for more, "
            "draw again with another seed."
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
    decoded = decoding.decode_points(sketch, grouped=True, seed=seed)
    result = Coreset(sketch.spec, decoded, noisy=bool(sketch.pooled.noise))
    for message in result.verdict.warnings:
        warnings.warn(message, SketchWarning, stacklevel=2)
    return result

"""The scikit-learn steps that let a fitted estimator take raw rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import StandardScaler

from sketchcore.arrays import Floats
from sketchcore.sketching import Column, Encoding, MissingPolicy
from sketchcore.tasks.base import blocks_of


class RowEncoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Picks columns by name, and applies the spec's log scales, levels and filling."""

    def __init__(self, columns: Sequence[Column], missing: MissingPolicy) -> None:
        self.columns, self.missing = columns, missing

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array([column.name for column in self.columns], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: object, y: object = None) -> Self:
        return self

    def transform(self, X: object) -> Floats:
        encoding = Encoding(self.columns, self.missing)
        return np.concatenate(
            [encoding.encode(block) for block in blocks_of(X, encoding.request())]
        )

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array(Encoding(self.columns, self.missing).names, dtype=object)


def fitted(estimator: Any, width: int, **attributes: Any) -> Any:
    """Set what `fit` would have set."""
    for name, value in {"n_features_in_": width, **attributes}.items():
        setattr(estimator, name, value.copy() if isinstance(value, np.ndarray) else value)
    return estimator


def scaler(mean: Floats, scale: Floats) -> Any:
    return fitted(StandardScaler(), len(mean), mean_=mean, scale_=scale, var_=scale**2)

"""The scikit-learn steps that let a fitted estimator take raw rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sketchcore.arrays import Flags, Floats
from sketchcore.errors import TaskError
from sketchcore.evaluation import ModelEncoding, blocks_of
from sketchcore.pickling import pipeline_step, restore
from sketchcore.sketching import Column, Encoding, MissingPolicy
from sketchcore.tables import ReadOptions


class _ColumnStep(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A step that a spec's columns determine, so that it has nothing to fit."""

    def __init__(self, columns: Sequence[Column], missing: MissingPolicy) -> None:
        self.columns, self.missing = columns, missing

    @classmethod
    def from_dicts(cls, columns: Sequence[dict[str, Any]]) -> Self:
        return cls(tuple(map(Column.model_validate, columns)), "skip")

    def __reduce__(self) -> tuple[Any, ...]:
        # The columns go as a spec's file has them, and the rest is plain values.
        state = dict(vars(self))
        columns = [column.model_dump(mode="json") for column in state.pop("columns")]
        return pipeline_step, (type(self).__name__, columns), state

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: object, y: object = None) -> Self:
        return self


class TargetScale(_ColumnStep):
    """Puts a regression's targets on their log scales, and takes its predictions off them."""

    def transform(self, X: Floats) -> Floats:
        return Encoding(self.columns, self.missing).transform(X)

    def inverse_transform(self, X: Floats) -> Floats:
        return Encoding(self.columns, self.missing).restore(X)


class RowEncoder(_ColumnStep):
    """Picks columns by name and encodes them. A value that the model has no rule for is NaN."""

    unseen: Sequence[str] = ()
    read: Mapping[str, Any] | None = None

    def __init__(
        self,
        columns: Sequence[Column],
        missing: MissingPolicy,
        unseen: Sequence[str] = (),
        read: Mapping[str, Any] | None = None,
    ) -> None:
        self.columns, self.missing, self.unseen, self.read = columns, missing, unseen, read

    @classmethod
    def of(cls, encoding: ModelEncoding, read: ReadOptions | None) -> Self:
        options = read.model_dump(exclude_defaults=True) if read else None
        return cls(encoding.columns, encoding.missing, list(encoding.unseen), options)

    @property
    def _encoding(self) -> ModelEncoding:
        return ModelEncoding(self.columns, self.missing, self.unseen)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array([column.name for column in self.columns], dtype=object)

    def transform(self, X: object) -> Floats:
        encoding, read = self._encoding, ReadOptions(**self.read or {})
        return np.concatenate(
            [encoding.encode(block) for block in blocks_of(X, encoding.request(), read)]
        )

    def scorable(self, X: object) -> Flags:
        """Say which rows the model has a rule for."""
        return np.asarray(np.isfinite(self.transform(X)).all(axis=1))

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        return np.array(self._encoding.names, dtype=object)


class _ModelStep(BaseEstimator):  # type: ignore[misc]
    """A fitted model of ours, for which scikit-learn has no estimator. It takes raw rows."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    def from_dicts(cls, models: Sequence[dict[str, Any]]) -> Self:
        return cls(restore("Model.from_dict", models[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        return pipeline_step, (type(self).__name__, [self.model.model_dump(mode="json")])

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: object, y: object = None) -> Self:
        raise TaskError("This estimator is already fitted. To fit on rows, use sketchcore.refine.")

    @property
    def feature_names_in_(self) -> np.ndarray:
        return np.array(self.model.columns, dtype=object)

    @property
    def feature_importances_(self) -> Floats:
        return np.array(self.model.importances)

    def predict(self, X: object) -> np.ndarray:
        return np.asarray(self.model.predict(X))


class ModelRegressor(RegressorMixin, _ModelStep):  # type: ignore[misc]
    pass


class ModelClassifier(ClassifierMixin, _ModelStep):  # type: ignore[misc]
    @property
    def classes_(self) -> np.ndarray:
        return np.array(self.model.classes)

    def predict_proba(self, X: object) -> Floats:
        return np.asarray(self.model.predict_proba(X))


def pipeline_of(inputs: ModelEncoding, read: ReadOptions | None, steps: Sequence[Any]) -> Any:
    return make_pipeline(RowEncoder.of(inputs, read), *steps)


def in_table_units(estimator: Any, targets: Encoding) -> Any:
    """Wrap a fitted regressor so that it undoes any log scale on the targets."""
    if not any(column.knee for column in targets.columns):
        return estimator
    transformer = TargetScale(targets.columns, targets.missing)
    wrapped = TransformedTargetRegressor(estimator, transformer=transformer)
    wrapped.regressor_, wrapped.transformer_ = estimator, transformer
    wrapped._training_dim = 1 if len(targets.columns) == 1 else 2
    return wrapped


def fitted(estimator: Any, width: int, **attributes: Any) -> Any:
    """Set what `fit` would have set."""
    for name, value in {"n_features_in_": width, **attributes}.items():
        setattr(estimator, name, value.copy() if isinstance(value, np.ndarray) else value)
    return estimator


def scaler(mean: Floats, scale: Floats) -> Any:
    return fitted(StandardScaler(), len(mean), mean_=mean, scale_=scale, var_=scale**2)

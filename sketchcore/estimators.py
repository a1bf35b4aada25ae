"""scikit-learn estimators that sketch their rows, and decode a model from the sketch."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
import pyarrow as pa
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    DensityMixin,
    TransformerMixin,
)
from sklearn.metrics import pairwise_distances
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import DataError, SpecError
from sketchcore.sketching import Sketch, Spec, sketch
from sketchcore.tables import ReadOptions
from sketchcore.tasks import KMeansModel, MixtureModel, decode

Fitted = TypeVar("Fitted", KMeansModel, MixtureModel)
Seed = int | np.random.RandomState | None


def _named(X: Floats, names: list[str]) -> pa.Table:
    return pa.table(dict(zip(names, X.T, strict=True)))


class _Pending:
    """A decode that waits until it is needed, so that a batch costs only its sketching."""

    def __init__(self, total: Sketch, task: str, options: dict[str, Any]) -> None:
        self.total, self.task, self.options = total, task, options

    @cached_property
    def model(self) -> Any:
        return decode(self.total, self.task, **self.options)


class _SketchEstimator(BaseEstimator, Generic[Fitted]):  # type: ignore[misc]
    _task: str
    _options: Callable[[], dict[str, Any]]
    size: int
    spec: Spec | None
    random_state: Seed

    def fit(self, X: Any, y: object = None) -> Self:
        """Sketch X, forgetting any earlier rows, and decode the model.

        Parameters
        ----------
        X : array-like, rows x columns
            Dense and finite.
        y : ignored

        Returns
        -------
        self
        """
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=self._options()["k"])
        self._start(X)
        self._add(X)
        self.labels_ = self.model_.predict(self._table(X))
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Add X to the sketch. Without a `spec`, the first batch should resemble the rest.

        Parameters
        ----------
        X : array-like, rows x columns
            Dense and finite.
        y : ignored

        Returns
        -------
        self
        """
        first = not hasattr(self, "sketch_")
        X = validate_data(self, X, dtype=np.float64, reset=first)
        if first:
            self._start(X)
        self._add(X)
        return self

    @property
    def model_(self) -> Fitted:
        """The decoded model, with its risk and warnings."""
        check_is_fitted(self, "sketch_")
        model: Fitted = self._pending.model
        return model

    def predict(self, X: Any) -> Integers:
        """Return each row's cluster."""
        return self.model_.predict(self._table(self._checked(X)))

    def _start(self, X: Floats) -> None:
        self._seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        named = hasattr(self, "feature_names_in_")
        names = list(self.feature_names_in_) if named else [f"x{at}" for at in range(X.shape[1])]
        spec = self.spec or self._spec_of(_named(X, names))
        fits = spec.columns == names if named else len(spec.columns) == len(names)
        if spec.by or spec.encoding.categories or spec.missing == "fill" or not fits:
            raise SpecError(
                "The spec must have the columns of X, in order, as plain numbers and with no "
                f"`by`; it has {spec.coordinates[:10]}. For other specs, use sc.decode."
            )
        self.sketch_ = Sketch.empty(spec)

    def _spec_of(self, rows: pa.Table, real: tuple[str, ...] = ()) -> Spec:
        """Make a spec. As in scikit-learn, a value such as −999 is a value like any other."""
        read = ReadOptions(not_na=real)
        try:
            return Spec.from_data(rows, rows.column_names, None, self.size, self._seed, read=read)
        except DataError as error:
            marker: set[str] = {str(each.value) for each in error.advice if each.name == "not_na"}
            if marker <= set(real):
                raise
        return self._spec_of(rows, (*real, *marker))

    def _add(self, X: Floats) -> None:
        self.sketch_ += sketch(self._table(X), self.sketch_.spec)
        self._pending = _Pending(self.sketch_, self._task, {**self._options(), "seed": self._seed})
        self.__dict__.pop("labels_", None)

    def _checked(self, X: Any) -> Floats:
        check_is_fitted(self, "sketch_")
        return np.asarray(validate_data(self, X, dtype=np.float64, reset=False))

    def _table(self, X: Floats) -> pa.Table:
        return _named(X, self.sketch_.spec.columns)

    def _points(self, X: Any) -> Floats:
        """Return the rows in the modelled units."""
        return self.model_.encoding.transform(self._checked(X))


class SketchKMeans(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ClusterMixin,  # type: ignore[misc]
    _SketchEstimator[KMeansModel],
):
    """k-means from a sketch. Like `KMeans`, it works in the units of X unless told to standardise.

    Parameters
    ----------
    n_clusters : int, default 8
    standardize : bool, default False
        Measure each column in its standard deviations.
    size : int, default 2048
        The size of the spec that is made from the first rows.
    spec : Spec, optional
        An agreed spec, to use in place of that one.
    random_state : int, RandomState or None, default 0

    Attributes
    ----------
    sketch_ : Sketch
        Of all the rows seen. It merges with other sketches of its spec.
    model_ : KMeansModel
    cluster_centers_, labels_, inertia_
        As in `KMeans`, but `inertia_` is an estimate and only `fit` sets `labels_`.

    Examples
    --------
    >>> kmeans = sc.SketchKMeans(3)
    >>> for _, batch in rows.groupby("site"):
    ...     kmeans = kmeans.partial_fit(batch[["x", "y"]])
    >>> kmeans.cluster_centers_.shape
    (3, 2)
    """

    _task = "kmeans"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        standardize: bool = False,
        size: int = 2048,
        spec: Spec | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_clusters, self.standardize = n_clusters, standardize
        self.size, self.spec, self.random_state = size, spec, random_state

    def _options(self) -> dict[str, Any]:
        return {"k": self.n_clusters, "standardize": self.standardize}

    @property
    def cluster_centers_(self) -> Floats:
        return self.model_.centers

    @property
    def inertia_(self) -> float:
        """An estimate, from the sketch, of the summed squared distance of all the rows seen."""
        risk = self.model_.risk
        return risk.estimate * risk.count

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def transform(self, X: Any) -> Floats:
        """Return each row's distance to each centre."""
        model = self.model_
        centres = model.encoding.transform(model.centers)
        points, centres = ((each - centres[0]) / model.unit for each in (self._points(X), centres))
        return np.asarray(pairwise_distances(points, centres))

    def score(self, X: Any, y: object = None) -> float:
        """Return minus the summed squared distance of the rows of X to their centres."""
        return -float(self.model_.point_losses(self._points(X)).sum())


class SketchGaussianMixture(DensityMixin, _SketchEstimator[MixtureModel]):  # type: ignore[misc]
    """A Gaussian mixture from a sketch.

    Parameters
    ----------
    n_components : int, default 1
    covariance_type : {"full", "diag"}, default "full"
    regularization : float, default 1e-4
        Added to each variance, as a share of that column's variance.
    size : int, default 2048
        The size of the spec that is made from the first rows.
    spec : Spec, optional
        An agreed spec, to use in place of that one.
    random_state : int, RandomState or None, default 0

    Attributes
    ----------
    sketch_ : Sketch
        Of all the rows seen. It merges with other sketches of its spec.
    model_ : MixtureModel
    weights_, means_, covariances_
        As in `GaussianMixture`.

    Examples
    --------
    >>> sc.SketchGaussianMixture(3).fit(rows[["x", "y"]]).means_.shape
    (3, 2)
    """

    _task = "gmm"

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: Literal["full", "diag"] = "full",
        regularization: float = 1e-4,
        size: int = 2048,
        spec: Spec | None = None,
        random_state: Seed = 0,
    ) -> None:
        self.n_components, self.covariance_type = n_components, covariance_type
        self.regularization = regularization
        self.size, self.spec, self.random_state = size, spec, random_state

    def _options(self) -> dict[str, Any]:
        covariance = "diagonal" if self.covariance_type == "diag" else self.covariance_type
        return {
            "k": self.n_components,
            "covariance": covariance,
            "regularization": self.regularization,
        }

    @property
    def weights_(self) -> Floats:
        return self.model_.weights

    @property
    def means_(self) -> Floats:
        return self.model_.means

    @property
    def covariances_(self) -> Floats:
        return self.model_.covariances

    def fit_predict(self, X: Any, y: object = None) -> Integers:
        """Fit to X, and return each row's component."""
        return self.fit(X).labels_

    def predict_proba(self, X: Any) -> Floats:
        """Return the chance that each row comes from each component."""
        return np.asarray(self.model_.to_sklearn()[-1].predict_proba(self._points(X)))

    def score_samples(self, X: Any) -> Floats:
        """Return each row's log density."""
        return self.model_.log_density(self._table(self._checked(X)))

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean log density of the rows of X."""
        return float(self.score_samples(X).mean())

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion on X; lower is better."""
        return float(self.model_.to_sklearn()[-1].aic(self._points(X)))

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion on X; lower is better."""
        return float(self.model_.to_sklearn()[-1].bic(self._points(X)))

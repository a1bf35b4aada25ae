"""Each task fitted on rows by scikit-learn or NumPy, in a form that `sc.risk` can score."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import NMF, MiniBatchDictionaryLearning
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, QuantileRegressor
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC


def boosted_trees(classes: bool, seed: int) -> Any:
    kind = HistGradientBoostingClassifier if classes else HistGradientBoostingRegressor
    return kind(random_state=seed)


def fit_peer(
    rows: pd.DataFrame, whole: pd.DataFrame, task: str, options: dict[str, Any], seed: int
) -> Any:
    """Fit on `rows`. Distances are in the standard deviations of `whole`, for every contender."""
    if target := options.get("target"):
        return _fit_supervised(rows.drop(columns=target), rows[target], task, options, seed)
    mean, scale = whole.mean().to_numpy(), whole.std(ddof=0).to_numpy()
    scaled, k = (rows.to_numpy() - mean) / scale, options.get("k")
    model = {"task": task, "columns": list(rows), "scale": scale}
    match task:
        case "kmeans" | "kmedians":
            centres = KMeans(k, n_init=10, random_state=seed).fit(scaled).cluster_centers_
            centres = centres if task == "kmeans" else _to_medians(scaled, centres)
            return model | {"centers": centres * scale + mean}
        case "gmm":
            full = options.get("covariance", "full") == "full"
            kind = "full" if full else "diag"
            found = GaussianMixture(k, covariance_type=kind, reg_covar=1e-4, n_init=3)
            found.set_params(random_state=seed).fit(scaled)
            return model | {
                "weights": found.weights_,
                "means": found.means_ * scale + mean,
                "covariances": found.covariances_ * (np.outer(scale, scale) if full else scale**2),
            }
        case "nmf":
            found = NMF(k, max_iter=1000, tol=1e-5, random_state=seed).fit(rows / scale)
            return model | {"components": found.components_}
        case "dictionary":
            found = MiniBatchDictionaryLearning(k, max_iter=50, random_state=seed).fit(scaled)
            return model | {"alpha": 1, "mean": mean, "components": found.components_}
    chances = options["probabilities"]
    quantiles = {name: np.quantile(rows[name], chances) for name in rows}
    return model | {"probabilities": chances, "quantiles": quantiles}


def _fit_supervised(
    inputs: pd.DataFrame, truth: pd.Series, task: str, options: dict[str, Any], seed: int
) -> Any:
    match task, options.get("loss"):
        case "linear", _:
            found = make_pipeline(StandardScaler(), QuantileRegressor(alpha=0, solver="highs-ipm"))
            scaler, line = found.fit(inputs, truth)
            coef = line.coef_ / scaler.scale_
            fields = {"coef": coef, "intercept": line.intercept_ - coef @ scaler.mean_}
            return {"task": task, "columns": list(inputs), **options, **fields}
        case "mlp", _:
            network = MLPRegressor(hidden_layer_sizes=(32, 32), random_state=seed)
            estimator = TransformedTargetRegressor(network, transformer=StandardScaler())
        case "classifier", "logistic":
            estimator = LogisticRegression(max_iter=1000)
        case "classifier", loss:
            estimator = LinearSVC(loss=loss, max_iter=5000, random_state=seed)
        case _:
            estimator = boosted_trees(task == "tree classifier", seed)
    return make_pipeline(StandardScaler(), estimator).fit(inputs, truth)


def _to_medians(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Run Weiszfeld's iteration, since scikit-learn has no k-medians."""
    for _ in range(60):
        labels, distances = pairwise_distances_argmin_min(points, centres)
        pulls = np.eye(len(centres))[labels].T / (distances + 1e-4)
        centres = pulls @ points / pulls.sum(axis=1, keepdims=True)
    return centres

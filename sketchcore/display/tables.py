"""Results as plain rows and facts, for the command line, notebooks and the page."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.notebook import Rows as Rows

if TYPE_CHECKING:
    from sketchcore.evaluation import Risk
    from sketchcore.tasks import Model

_LOG = " (log scale)"


def risk_facts(risk: Risk) -> dict[str, object]:
    interval = f"estimate; 90% interval {risk.low:.6g} to {risk.high:.6g}"
    bound = risk.wasserstein
    within = ", within each class" * bound.within_classes
    return {
        "loss": risk.loss,
        "risk": f"{risk.estimate:.6g} ({'exact' if risk.kind == 'exact' else interval})",
        "accuracy": risk.accuracy,
        "rows": risk.count,
        "not scored": risk.skipped or None,
        "wasserstein": f"no constant. {bound.reason}"
        if bound.constant is None
        else f"constant {bound.constant:.6g} for W{bound.order}{within}",
    }


def model_facts(model: Model) -> dict[str, object]:
    logged = ", ".join(column.name for column in model.encodings if column.knee)
    meaning = "the loss and any coefficients are of asinh(value / knee)"
    facts = risk_facts(model.risk) if model.risk else {}
    return {**facts, "log scale": f"{logged}: {meaning}" if logged else None}


def parameter_table(model: Model) -> Rows:
    """Return what was fitted, or no rows for a task whose parameters tell a reader nothing."""
    return _TABLES[model.task](model) if model.task in _TABLES else []


def _numbered(name: str, model: Any, matrix: Any, **before: Any) -> Rows:
    """Lay out a row for each centre or component, after any figures that the model has for it."""
    before = {key: own for key, own in before.items() if np.shape(own) == (len(matrix),)}
    # An indicator that is 0 but for rounding should not read 3e-17.
    is_number = np.isin(np.arange(matrix.shape[1]), model.encoding.measured)
    matrix = np.where(is_number | (np.abs(matrix) > 1e-12), matrix, 0.0)
    values = np.column_stack([*before.values(), matrix]).tolist()
    return [[name, *before, *model.coordinates], *([at, *row] for at, row in enumerate(values))]


def _coefficients(model: Any, names: list[str]) -> Rows:
    values = np.column_stack([np.atleast_2d(model.coef), np.atleast_1d(model.intercept)])
    logged = {column.name: column.name + _LOG for column in model.encodings if column.knee}
    terms = zip([*model.coordinates, "(intercept)"], values.T.tolist(), strict=True)
    header = ["coefficient", *(logged.get(name, name) for name in names[-len(values) :])]
    return [header, *([logged.get(term, term), *row] for term, row in terms)]


def _quantiles(model: Any) -> Rows:
    header = ["column", *(f"{100 * chance:g}%" for chance in model.probabilities)]
    return [header, *([name, *values.tolist()] for name, values in model.quantiles.items())]


def _centres(model: Any) -> Rows:
    return _numbered("cluster", model, model.centers, share=model.weights)


_TABLES: dict[str, Callable[[Any], Rows]] = {
    "kmeans": _centres,
    "kmedians": _centres,
    "gmm": lambda model: _numbered("component", model, model.means, share=model.weights),
    "pca": lambda model: _numbered(
        "component", model, model.components, explained=model.explained_variance_ratio
    ),
    "nmf": lambda model: _numbered("component", model, model.components),
    "dictionary": lambda model: _numbered("atom", model, model.components),
    "linear": lambda model: _coefficients(model, np.atleast_1d(model.target).tolist()),
    "classifier": lambda model: _coefficients(model, model.classes),
    "quantiles": _quantiles,
}

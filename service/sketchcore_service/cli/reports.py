"""Models and risks, laid out for a person to read."""

from collections.abc import Callable
from typing import Any

import numpy as np

import sketchcore as sc
from sketchcore_service.cli.common import show_facts, show_table

Rows = list[list[Any]]


def show_model(model: sc.Model) -> None:
    """Print what was fitted, its risk and the verdict on it."""
    if model.task in _TABLES:
        header, *rows = _TABLES[model.task](model)
        show_table(header, rows)
        print()
    verdict = model.verdict
    show_facts(
        {
            "task": model.task,
            "lipschitz": getattr(model, "lipschitz", None),
            **(_risk_facts(model.risk) if model.risk else {}),
            "verdict": _verdict(model),
            "feature error": verdict.feature_error,
            "moment error": verdict.moment_error,
        }
    )


def show_sweep(models: dict[int, sc.Model]) -> None:
    """Print the risk for each k."""
    scored = [(k, model.risk, _verdict(model)) for k, model in models.items() if model.risk]
    show_table(
        ["k", scored[0][1].loss, "low", "high", "kind", "verdict"],
        ([k, risk.estimate, risk.low, risk.high, risk.kind, said] for k, risk, said in scored),
    )


def show_risk(risk: sc.Risk) -> None:
    """Print a risk and, for a classifier, its confusion matrix."""
    show_facts(_risk_facts(risk))
    if risk.confusion:
        classes = sorted({*risk.confusion}.union(*risk.confusion.values()))
        print()
        show_table(
            ["true \\ predicted", *classes],
            ([true, *(row.get(c, 0) for c in classes)] for true, row in risk.confusion.items()),
        )


def _verdict(model: sc.Model) -> str:
    count = len(model.warnings)
    return f"{count} warning{'s' * (count > 1)}" if count else "no warnings"


def _risk_facts(risk: sc.Risk) -> dict[str, object]:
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


def _numbered(name: str, model: Any, matrix: Any, **before: Any) -> Rows:
    """Lay out a row for each centre or component, with further figures in front."""
    values = np.column_stack([*before.values(), matrix]).tolist()
    return [[name, *before, *model.coordinates], *([at, *row] for at, row in enumerate(values))]


def _coefficients(model: Any, names: list[str]) -> Rows:
    values = np.column_stack([np.atleast_2d(model.coef), np.atleast_1d(model.intercept)])
    terms = zip([*model.coordinates, "(intercept)"], values.T.tolist(), strict=True)
    return [["coefficient", *names[-len(values) :]], *([term, *row] for term, row in terms)]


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

"""Models and risks, laid out for a person to read."""

import sketchcore as sc
from sketchcore.display import model_facts, parameter_table, risk_facts
from sketchcore_service.cli.common import show_facts, show_table


def show_model(model: sc.Model) -> None:
    """Print what was fitted, its risk and the verdict on it."""
    if table := parameter_table(model):
        show_table(table[0], table[1:])
        print()
    verdict = model.verdict
    show_facts(
        {
            "task": model.task,
            "lipschitz": getattr(model, "lipschitz", None),
            **model_facts(model),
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
    show_facts(risk_facts(risk))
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

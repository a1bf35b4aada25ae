"""Generalised linear models, with standard errors: Gaussian, binomial and Poisson."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field

from sketchcore import decoding
from sketchcore.arrays import Floats, Integers
from sketchcore.decoding import Verdict
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import LossTraits, marginal_of
from sketchcore.notebook import Rows
from sketchcore.sketching import Sketch
from sketchcore.tasks.model.fields import VectorOrEmpty, require_shape
from sketchcore.tasks.model.problem import FitProblem
from sketchcore.tasks.prediction.linear import LinearPredictor, linear_fields
from sketchcore.tasks.prediction.losses import curvatures, losses_and_slopes
from sketchcore.tasks.prediction.predictors import PredictorModel, PredictorOptions, target_fields
from sketchcore.tasks.prediction.solvers import newton_fit, solve
from sketchcore.tasks.prediction.terms import (
    candidate_terms,
    collinearity_warnings,
    gram_of,
    independent_terms,
    inverse,
    separation_warnings,
)

if TYPE_CHECKING:
    import pandas as pd

Family = Literal["gaussian", "binomial", "poisson"]
LOSSES = {"gaussian": "squared_error", "binomial": "logistic", "poisson": "poisson_deviance"}

# The coreset may hold a rare level with only one outcome where the rows have both. A prior of this
# precision keeps such a coefficient near enough for Newton's method to start from.
PRIOR, FAINT_PRIOR = 0.1, 1e-4

_SOURCES = {
    "sketch": "include an estimate of the sketch's own error; refine the model to remove it",
    "exact": "are those of a fit on all rows",
    "skipped": "are those of a fit on the rows that the spec did not skip",
    "step": "are those of a fit on all rows, once the refinement has converged",
}


class GlmOptions(PredictorOptions):
    family: Family | None = Field(
        default=None,
        description="By default binomial for classes or 0 and 1, and otherwise gaussian.",
    )
    reference: dict[str, str] = Field(
        default={}, description="A category's reference level; by default its first."
    )


class GlmModel(LinearPredictor, PredictorModel):
    """A generalised linear model: link(mean of the target) = coef · terms + intercept.

    The links are the identity, the log-odds and the logarithm.

    Attributes
    ----------
    family : {"gaussian", "binomial", "poisson"}
    terms : list of str
        The numbers, the levels other than each category's `reference`, and the indicators of
        missing values, less any that are collinear. `coordinates` is the same list.
    coef, standard_errors : ndarray
        One for each term.
    intercept, intercept_error : float
    errors : {"sketch", "skipped", "step", "exact"}
        Whether the standard errors include the sketch's own error, are without rows that the spec
        skipped, come from a refinement that has not yet converged, or are those of all rows.

    Examples
    --------
    >>> model = sc.decode(sketch, "glm", target="y")
    >>> model.summary()[["coef", "std_error"]].round(2)
                 coef  std_error
    term
    (intercept)  4.96       0.21
    x           -0.50       0.03
    """

    Options = GlmOptions
    task: Literal["glm"] = "glm"
    target: str = Field(min_length=1)
    family: Family = "gaussian"
    terms: list[str]
    reference: dict[str, str] = Field(default={}, description="Each category's reference level.")
    aliased: dict[str, list[str]] = Field(
        default={}, description="Each term that was left out, and those that it is collinear with."
    )
    coef: VectorOrEmpty
    intercept: float
    standard_errors: VectorOrEmpty | None = None
    intercept_error: float | None = Field(default=None, ge=0)
    errors: Literal["sketch", "skipped", "step", "exact"] = "sketch"
    dispersion: float = Field(default=1.0, ge=0, description="A Gaussian's residual variance.")
    degrees_of_freedom: float | None = Field(default=None, gt=0, description="Of the residuals.")

    def without(self, aliases: Mapping[int, Integers]) -> Self:
        """Return an unfitted model without some columns of the design, each made of others."""
        names = self._term_names
        aliased = {names[at]: [names[each] for each in aliases[at] if each] for at in aliases}
        terms = [term for term in self.terms if term not in aliased]
        return self.copy_with(
            terms=terms, coef=np.zeros(len(terms)), aliased=self.aliased | aliased
        )

    def collinearity_warnings(self) -> list[str]:
        return collinearity_warnings(self.inputs, self.aliased)

    def gram_from(self, sketch: Sketch) -> Floats:
        """Return the design's Gram matrix over all of a sketch's rows."""
        if (marginal := marginal_of(sketch, self.inputs)) is None:
            raise TaskError("The sketch encodes the columns otherwise. Use the model's own sketch.")
        design = self.design(marginal.mean + marginal.moment_points())
        return design.T @ design * (marginal.count / len(design))

    def with_fit(
        self,
        solution: Floats,
        hessian: Floats,
        loss: float,
        rows: float,
        *,
        errors: str,
        extra: Floats | float = 0.0,
    ) -> Self:
        """Return the model at a solution for its design, given the summed loss and its Hessian."""
        freedom = rows - len(solution)
        if freedom < 0.5:
            raise TaskError(
                f"There are {len(solution)} coefficients and only {rows:.0f} rows. Name fewer ",
                Option("columns"),
                ".",
            )
        dispersion = max(0.0, loss) / freedom if self.family == "gaussian" else 1.0
        covariance = dispersion * inverse(self.information(hessian)) + extra
        # From the design's units to the table's.
        centre, unit = self._frame
        change = np.diag(np.append(1, 1 / unit))
        change[0, 1:] = -centre / unit
        coef, deviations = change @ solution, np.sqrt(((change @ covariance) * change).sum(axis=1))
        return self.copy_with(
            intercept=float(coef[0]),
            coef=coef[1:],
            intercept_error=float(deviations[0]),
            standard_errors=deviations[1:],
            errors=errors,
            dispersion=dispersion,
            degrees_of_freedom=float(freedom),
        )

    def information(self, hessian: Floats) -> Floats:
        """Return Fisher's information at a dispersion of 1. A deviance is twice a likelihood."""
        return hessian if self.family == "binomial" else hessian / 2

    def separation_warnings(
        self, hessian: Floats, gram: Floats, known: Sequence[str] = ()
    ) -> list[str]:
        if self.family == "gaussian":
            return []
        return separation_warnings(self.inputs, self.terms, self.information(hessian), gram, known)

    @cached_property
    def term_positions(self) -> Integers:
        places = {name: at for at, name in enumerate(self.inputs.names)}
        return np.array([places[term] for term in self.terms], np.int64)

    @property
    def coordinates(self) -> list[str]:
        return list(self.terms)

    def _check_shapes(self) -> None:
        self._check_classes()
        if len({*self.terms} & {*self.inputs.names}) < len(self.terms):
            raise ValueError("terms must be distinct columns, levels or indicators of the inputs")
        require_shape("coef", self.coef, len(self.terms))
        if self.standard_errors is not None:
            require_shape("standard_errors", self.standard_errors, len(self.terms))
        if self.classes and (self.family != "binomial" or len(self.classes) > 2):
            raise ValueError("classes need the binomial family, and there must be two")
        if self.targets:
            _ = self.target_positions  # It refuses a category.

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits(LOSSES[self.family], quadratic=self.family == "gaussian")

    def _table(self, confidence: float) -> dict[str, Floats]:
        coef = np.append(self.intercept, self.coef)
        if self.standard_errors is None or self.intercept_error is None:
            return {"coef": coef}
        errors = np.append(self.intercept_error, self.standard_errors)
        freedom = self.degrees_of_freedom if self.family == "gaussian" else None
        law = scipy.stats.t(freedom) if freedom else scipy.stats.norm()
        half = law.isf((1 - confidence) / 2) * errors
        with np.errstate(over="ignore"):
            p_values = 2 * law.sf(np.abs(coef) / errors.clip(1e-300))
        ends = {"low": coef - half, "high": coef + half}
        return {"coef": coef, "std_error": errors, **ends, "p_value": p_values}

    def summary(self, confidence: float = 0.95) -> pd.DataFrame:
        """Return the table of coefficients, with the intercept first.

        Parameters
        ----------
        confidence : float, default 0.95

        Returns
        -------
        DataFrame
            Indexed by term, with the columns coef, std_error, low, high and p_value. Its
            ``attrs["intervals"]`` says whether they include the sketch's own error.
        """
        import pandas as pd

        if not isinstance(confidence, int | float) or not 0 < confidence < 1:
            raise TaskError(f"The confidence is {confidence!r}. Give a share, such as 0.95.")
        table = pd.DataFrame(self._table(confidence), pd.Index(self._term_names, name="term"))
        table.attrs["intervals"] = f"The standard errors and intervals {_SOURCES[self.errors]}."
        return table

    @property
    def _term_names(self) -> Sequence[str]:
        return ["(intercept)", *self.terms]

    def parameter_table(self) -> Rows:
        table = self._table(0.95)
        values = np.column_stack(list(table.values())).tolist()
        rows = ([name, *row] for name, row in zip(self._term_names, values, strict=True))
        return [["term", *table], *rows]

    def facts(self) -> dict[str, object]:
        references = ", ".join(f"{name}={level}" for name, level in self.reference.items())
        has_errors = self.standard_errors is not None
        return {
            "target": f"{self.target} ({self.classes[1]})" if self.classes else self.target,
            "family": self.family,
            "reference": references or None,
            "intervals": f"95%; they {_SOURCES[self.errors]}" if has_errors else None,
            **super().facts(),
        }

    def to_sklearn(self) -> Any:
        is_share = self.family == "binomial" and not self.classes
        return self._as_estimator() if is_share else super().to_sklearn()


def fit(problem: FitProblem, options: GlmOptions) -> GlmModel:
    fields = {**linear_fields(problem), **target_fields(problem, options)}
    family = _family(options.family, fields, problem)
    # Only a Gaussian model is of a target's log scale, since the others have links of their own.
    fields["encodings"] = [
        c if c.name in problem.columns or family == "gaussian" else c.copy_with(knee=None)
        for c in fields["encodings"]
    ]
    model = GlmModel(**fields, family=family, terms=[], coef=np.zeros(0), intercept=0.0)
    model, sketch = _with_estimable_terms(model, problem, options), problem.sketch
    if family == "gaussian" and problem.is_whole and not sketch.pooled.noise.second:
        design, truth, weights = model.design_for(problem)
        solution = model.fitted(problem).solution
        loss = float(weights @ (design @ solution - truth)[:, 0] ** 2)
        hessian, errors = 2 * gram_of(design, weights), "skipped" if sketch.skipped else "exact"
        model = model.with_fit(solution[:, 0], hessian, loss, problem.count, errors=errors)
    else:
        model = _from_coreset(model, problem)
    warnings = [*model.collinearity_warnings(), *model.warnings]
    return model.copy_with(verdict=Verdict(warnings=warnings))


def _with_estimable_terms(model: GlmModel, problem: FitProblem, options: GlmOptions) -> GlmModel:
    inputs, is_noisy = model.inputs, bool(problem.sketch.pooled.noise.second)
    counts = problem.indicator_counts[: problem.width]
    if is_noisy:
        examples, weights = model.fitting_examples(problem)
        counts = weights @ examples.inputs
    at, reference = candidate_terms(inputs, counts, options.reference)
    levels = [each for column in inputs.categories for each in inputs.positions([column.name])]
    model = model.copy_with(
        terms=[inputs.names[each] for each in at],
        reference=reference,
        unseen=[inputs.names[each] for each in levels if counts[each] <= 0.5],
    )
    if is_noisy:
        gram = gram_of(model.design(examples.inputs), weights)
    else:
        gram = model.gram_from(problem.sketch)
    return model.without(independent_terms(gram)[1])


def _from_coreset(model: GlmModel, problem: FitProblem) -> GlmModel:
    loss, is_exact = model.loss_name, problem.whole_coreset().exact
    examples, weights = model.fitting_examples(problem)
    design, truth, rows = model.design(examples.inputs), examples.truth, float(weights.sum())
    mean = float(weights @ truth[:, 0]) / rows
    if model.family != "gaussian" and not 0 < mean < (1 if loss == "logistic" else np.inf):
        raise TaskError(f'"{model.target}" is {mean:g} in every row. Choose another target.')
    ridge = np.append(0, np.ones(len(model.terms))) * (model.family != "gaussian")
    prior = (FAINT_PRIOR if is_exact else PRIOR) * ridge
    solution = solve(loss, design, truth, weights, prior, 0 * ridge)[:, 0]
    flat = newton_fit(loss, design, truth, weights, FAINT_PRIOR * ridge, solution)[1]
    scores = (design @ solution)[:, None]
    losses, slopes = losses_and_slopes(loss, scores, truth)
    hessian = gram_of(design, weights * curvatures(loss, scores)[:, 0])
    extra: Floats = np.zeros(hessian.shape)
    if not is_exact:
        others, other_weights = model.fitting_examples(problem, checking=True)
        other_design = model.design(others.inputs)
        second = newton_fit(loss, other_design, others.truth, other_weights, prior, solution)[0]
        scatter = gram_of(design, weights * slopes[:, 0] ** 2)
        verdict, gap = problem.whole_coreset().verdict, second - solution
        extra = decoding.coefficient_covariance(
            problem.sketch, verdict, gap, inverse(hessian), scatter, hessian[0, 0]
        )
    if model.family == "gaussian":  # The moments put right much of the coreset's error.
        solution = model.fitted(problem).solution[:, 0]
    warnings = model.separation_warnings(
        flat, gram_of(design, weights), _pure_levels(model, problem)
    )
    total = float(weights @ losses)
    model = model.with_fit(solution, hessian, total, rows, errors="sketch", extra=extra)
    return model.copy_with(verdict=Verdict(warnings=warnings))


def _pure_levels(model: GlmModel, problem: FitProblem) -> list[str]:
    """Return the levels whose rows all have one class, which the exact moments can show."""
    sketch, inputs = problem.sketch, model.inputs
    if not model.classes or model.target not in sketch.spec.columns or sketch.pooled.noise.second:
        return []
    moments, names = sketch.pooled.moments, sketch.spec.encoding.names
    together = moments.scatter + moments.count * np.outer(moments.mean, moments.mean)
    rows = together[[names.index(f"{model.target}={name}") for name in model.classes]][
        :, problem.at
    ]
    is_pure = (rows.min(axis=0) < 0.5) & (rows.max(axis=0) > 0.5)
    is_pure[inputs.measured] = False
    return [name for name, pure in zip(inputs.names, is_pure, strict=True) if pure]


def _family(asked: Family | None, fields: dict[str, Any], problem: FitProblem) -> Family:
    classes, target = fields.get("classes"), fields["target"]
    if classes is None:
        return asked or ("binomial" if _is_zero_or_one(problem.sketch, target) else "gaussian")
    if len(classes) > 2:
        raise TaskError(
            f'"{target}" has {len(classes)} classes, and a binomial model takes two. Give a '
            "condition as ",
            Option("target"),
            ", or use the classifier task.",
        )
    if asked not in (None, "binomial"):
        raise TaskError(
            f'"{target}" has classes, and a {asked} model predicts a number. Use ',
            Option("family", "binomial"),
            ".",
        )
    return "binomial"


def _is_zero_or_one(sketch: Sketch, name: str) -> bool:
    """Say whether a number is only 0 or 1, which alone give the mean of y(1 − y) as 0."""
    encoding, moments = sketch.spec.encoding, sketch.encoded
    column, at = sketch.spec.inputs[sketch.spec.columns.index(name)], encoding.spans[name].start
    gaps = moments.mean[at + 1] if encoding.imputes else 0.0
    total = moments.mean[at] - gaps * column.centre
    squares = moments.covariance[at, at] + moments.mean[at] ** 2 - gaps * column.centre**2
    if column.knee or not 0 < total < 1 - gaps - 1e-12:
        return False
    if not sketch.pooled.noise:
        return bool(abs(total - squares) < 1e-9 * total)
    # Noise blurs that mean, so the range must be known to be from 0 to 1.
    is_share = tuple(sketch.pooled.noise.bounds(name)) == (0, 1)
    return is_share and (column.integer or bool(total - squares < 0.1 * total))

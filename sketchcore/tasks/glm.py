"""Generalised linear models, with standard errors: Gaussian, binomial and Poisson."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import scipy
from pydantic import Field

from sketchcore.arrays import Floats, Integers
from sketchcore.decoding import Verdict
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Constant, LossTraits, Marginal
from sketchcore.notebook import Rows
from sketchcore.tasks.model.base import VectorOrEmpty, require_shape
from sketchcore.tasks.model.problem import FitProblem
from sketchcore.tasks.prediction.losses import losses_and_slopes
from sketchcore.tasks.prediction.predictors import PredictorModel, PredictorOptions, target_fields
from sketchcore.tasks.prediction.supervised import logistic_constant
from sketchcore.tasks.prediction.terms import (
    candidate_terms,
    collinearity_warnings,
    design_of,
    gram_of,
    independent_terms,
    inverse,
    newton_fit,
    separation_warnings,
)

if TYPE_CHECKING:
    import pandas as pd

Family = Literal["gaussian", "binomial", "poisson"]
LOSSES = {"gaussian": "squared_error", "binomial": "logistic", "poisson": "poisson_deviance"}

# The coreset may hold a rare level with only one outcome where the rows have both. A prior of this
# precision keeps such a coefficient near enough for Newton's method to start from.
PRIOR, FAINT_PRIOR = 0.1, 1e-4
# Two decodes share most of their error. It was measured to be within this multiple of their gap,
# plus the error of a sample of so many rows for each useful feature.
GAP_INFLATION, ROWS_PER_FEATURE = 1.5, 8.0

_SOURCES = {
    "sketch": "include an estimate of the sketch's own error; refine the model to remove it",
    "exact": "are those of a fit on all rows",
    "step": "are those of a fit on all rows, once the refinement has converged",
}


class GlmOptions(PredictorOptions):
    family: Family | None = Field(
        default=None, description="By default binomial for classes, and gaussian for a number."
    )
    reference: dict[str, str] = Field(
        default={}, description="A category's reference level; by default its first."
    )


class GlmModel(PredictorModel):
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
    errors : {"sketch", "step", "exact"}
        Whether the standard errors include the sketch's own error, come from a refinement that has
        not yet converged, or are those of a fit on all rows.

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
    errors: Literal["sketch", "step", "exact"] = "sketch"
    dispersion: float = Field(default=1.0, ge=0, description="A Gaussian's residual variance.")
    degrees_of_freedom: float | None = Field(default=None, gt=0, description="Of the residuals.")

    def _with_estimable_terms(self, problem: FitProblem, options: GlmOptions) -> Self:
        width, sketch = problem.width, problem.sketch
        is_noisy, counts = bool(sketch.pooled.noise.second), problem.count * problem.mean[:width]
        if is_noisy:
            examples, weights = self.coreset_examples(sketch, problem.seed)
            counts = weights @ examples.inputs
        elif problem.encoding.imputes and self._needed_column in sketch.spec.columns:
            both = Marginal(sketch, [*self.columns, str(self._needed_column)])
            # The last coordinate marks a missing target, and such rows are not fitted.
            counts -= problem.count * (both.covariance[-1] + both.mean[-1] * both.mean)[:width]
        at, reference = candidate_terms(self._inputs, counts, options.reference)
        model = self.copy_with(terms=[self._inputs.names[each] for each in at], reference=reference)
        if is_noisy:
            gram = gram_of(model.design(examples.inputs), weights)
        else:
            gram = model.gram_from(problem)
        return model.without(independent_terms(gram)[1])

    @property
    def _needed_column(self) -> str | None:
        """The one column, if there is one, without whose value a row has no target."""
        if self.condition_columns is None:
            return self.target
        is_plain = len(self.condition_columns) == 1 and "null" not in self.target.lower()
        return self.condition_columns[0].name if is_plain else None

    def without(self, aliases: Mapping[int, Integers]) -> Self:
        """Return an unfitted model without some columns of the design, each made of others."""
        names = self._term_names
        aliased = {names[at]: [names[each] for each in aliases[at] if each] for at in aliases}
        terms = [term for term in self.terms if term not in aliased]
        return self.copy_with(
            terms=terms, coef=np.zeros(len(terms)), aliased=self.aliased | aliased
        )

    def collinearity_warnings(self) -> list[str]:
        return collinearity_warnings(self._inputs, self.aliased)

    def gram_from(self, marginal: Marginal) -> Floats:
        """Return the design's Gram matrix, from the moments of columns that begin with ours."""
        design = self.design(marginal.mean + marginal.moment_points())
        return design.T @ design * (marginal.count / len(design))

    def _from_moments(self, problem: FitProblem) -> Self:
        points = problem.moment_points()
        design, truth = self.design(points + problem.mean), points[:, self.target_positions[0]]
        solution = np.linalg.lstsq(design, truth, rcond=None)[0]
        loss = problem.count * float(np.mean((truth - design @ solution) ** 2))
        solution[0] += problem.mean[self.target_positions[0]]
        hessian = 2 * self.gram_from(problem)
        return self.with_fit(solution, hessian, loss, problem.count, errors="exact")

    def _from_coreset(self, problem: FitProblem) -> Self:
        sketch, loss = problem.sketch, LOSSES[self.family]
        examples, weights = self.coreset_examples(sketch, problem.seed)
        design, rows = self.design(examples.inputs), float(weights.sum())
        gram, start = gram_of(design, weights), np.zeros(design.shape[1])
        mean = float(weights @ examples.truth[:, 0]) / rows
        if self.family != "gaussian" and not 0 < mean < (1 if loss == "logistic" else np.inf):
            raise TaskError(f'"{self.target}" is {mean:g} in every row. Choose another target.')
        link = {"gaussian": float, "binomial": scipy.special.logit, "poisson": np.log}
        start[0] = link[self.family](mean)
        ridge = np.append(0, np.ones(len(self.terms))) * (self.family != "gaussian")
        cloud = problem.coreset()
        prior = FAINT_PRIOR if cloud.exact else PRIOR
        solution, hessian = newton_fit(loss, design, examples.truth, weights, prior * ridge, start)
        flat = newton_fit(loss, design, examples.truth, weights, FAINT_PRIOR * ridge, solution)[1]
        scores = (design @ solution)[:, None]
        total = float(weights @ losses_and_slopes(loss, scores, examples.truth)[0])
        extra: Floats = np.zeros(hessian.shape)
        if not cloud.exact:
            others, other_weights = self.coreset_examples(sketch, problem.seed, checking=True)
            other_design = self.design(others.inputs)
            second = newton_fit(
                loss, other_design, others.truth, other_weights, prior * ridge, solution
            )[0]
            slopes = losses_and_slopes(loss, scores, examples.truth)[1][:, 0]
            extra = _sketch_covariance(
                problem, solution, second, hessian, gram_of(design, weights * slopes**2)
            )
        model = self.with_fit(solution, hessian, total, rows, errors="sketch", extra=extra)
        return model.copy_with(
            verdict=Verdict(
                warnings=self.separation_warnings(flat, gram, self._pure_levels(problem))
            )
        )

    def _pure_levels(self, problem: FitProblem) -> list[str]:
        """Return the levels whose rows all have one class, which the exact moments can show."""
        sketch = problem.sketch
        if not self.classes or self.target not in sketch.spec.columns or sketch.pooled.noise.second:
            return []
        both = Marginal(sketch, [*self.columns, self.target])
        at = [both.encoding.names.index(f"{self.target}={name}") for name in self.classes]
        rows = (both.covariance + np.outer(both.mean, both.mean))[at, : self._width] * both.count
        is_pure = (rows.min(axis=0) < 0.5) & (rows.max(axis=0) > 0.5)
        is_pure[self._inputs.measured] = False
        return [name for name, pure in zip(self._inputs.names, is_pure, strict=True) if pure]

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
        centre, unit = self._inputs.centre[self.term_positions], self.unit[self.term_positions]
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
        return separation_warnings(self._inputs, self.terms, self.information(hessian), gram, known)

    def design(self, inputs: Floats) -> Floats:
        return design_of(inputs, self.term_positions, self._inputs.centre, self.unit)

    @cached_property
    def term_positions(self) -> Integers:
        places = {name: at for at, name in enumerate(self._inputs.names)}
        return np.array([places[term] for term in self.terms], np.int64)

    @cached_property
    def _slopes(self) -> Floats:
        """The coefficient of every coordinate of the inputs, most of them 0."""
        slopes = np.zeros(self._width)
        slopes[self.term_positions] = self.coef
        return slopes

    @property
    def coordinates(self) -> list[str]:
        return list(self.terms)

    def _check_shapes(self) -> None:
        self._check_classes()
        if len({*self.terms} & {*self._inputs.names}) < len(self.terms):
            raise ValueError("terms must be distinct columns, levels or indicators of the inputs")
        require_shape("coef", self.coef, len(self.terms))
        if self.standard_errors is not None:
            require_shape("standard_errors", self.standard_errors, len(self.terms))
        if self.classes and (self.family != "binomial" or len(self.classes) > 2):
            raise ValueError("classes need the binomial family, and there must be two")
        if self.targets:
            _ = self.target_positions  # It refuses a category.

    @property
    def _needs_format_2(self) -> bool:
        return True

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits(LOSSES[self.family], quadratic=self.family == "gaussian")

    def scores(self, inputs: Floats) -> Floats:
        return (inputs @ self._slopes + self.intercept)[:, None]

    def point_losses(self, points: Floats) -> Floats:
        return self._residuals(points)[:, 0] ** 2

    def _lipschitz(self, unit: Floats) -> Constant:
        slopes = self._slopes * unit[: self._width]
        if self.family == "gaussian":
            return Constant(
                order=2, constant=np.hypot(np.linalg.norm(slopes), unit[self.target_positions[0]])
            )
        if self.classes:
            return logistic_constant(slopes[None])
        return Constant(
            reason="The loss multiplies the target by the score, so it is not Lipschitz."
        )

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

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

        from sketchcore.tasks.model.pipelines import fitted

        line = {"coef_": self._slopes, "intercept_": self.intercept}
        if self.family == "gaussian":
            return [self._in_table_units(fitted(LinearRegression(), self._width, **line))]
        if self.family == "poisson":
            estimator = PoissonRegressor(alpha=0)
            return [fitted(estimator, self._width, **line, _base_loss=estimator._get_loss())]
        values = {name: np.array([value]) for name, value in line.items()}
        return [
            fitted(LogisticRegression(), self._width, **values, classes_=np.array(self.classes))
        ]


def fit(problem: FitProblem, options: GlmOptions) -> GlmModel:
    fields = {**problem.fields(problem.deviation), **target_fields(problem, options)}
    family = _family(options.family, fields)
    # Every column keeps its centre, about which updates are summed. Only a Gaussian model is
    # of a target's log scale, since the others have links of their own.
    fields["encodings"] = [
        c if c.name in problem.columns or family == "gaussian" else c.copy_with(knee=None)
        for c in problem.encoding.columns
    ]
    model = GlmModel(**fields, family=family, terms=[], coef=np.zeros(0), intercept=0.0)
    model = model._with_estimable_terms(problem, options)
    is_whole = family == "gaussian" and not problem.imputed_shares(model.targets).any()
    if is_whole and not problem.sketch.pooled.noise.second:
        model = model._from_moments(problem)
    else:
        model = model._from_coreset(problem)
    return model.copy_with(
        verdict=Verdict(warnings=[*model.collinearity_warnings(), *model.warnings])
    )


def _family(asked: Family | None, fields: dict[str, Any]) -> Family:
    classes, target = fields.get("classes"), fields["target"]
    if classes is None:
        return asked or "gaussian"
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


def _sketch_covariance(
    problem: FitProblem, solution: Floats, second: Floats, hessian: Floats, scatter: Floats
) -> Floats:
    """Estimate the covariance of a fit on the coreset about the fit on the rows.

    `second` is the fit on an independent coreset, and `scatter` sums the squares of the rows'
    gradients. The error is taken to have the shape of a sample's, the sandwich.
    """
    bread, gap = inverse(hessian), second - solution
    sandwich = bread @ scatter @ bread
    shown = float(np.mean(gap**2 / np.diag(sandwich).clip(1e-300)))
    useful = (problem.coreset().verdict.useful_features or 0) + 4
    unseen = problem.count / (ROWS_PER_FEATURE * useful)
    covariance = (GAP_INFLATION**2 * shown + unseen) * sandwich + np.outer(gap, gap)
    # Both decodes fit the same noise, which enters the gradient through the second moments.
    noise = problem.sketch.pooled.noise.second * np.trace(scatter) / hessian[0, 0] / len(gap)
    return np.asarray(covariance + 4 * noise * bread @ bread)

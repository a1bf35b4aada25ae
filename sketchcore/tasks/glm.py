"""Generalised linear models, with standard errors: Gaussian, binomial, Poisson and gamma."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import scipy
from pydantic import Field

from sketchcore import decoding
from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.decoding import Verdict
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Constant, LossTraits, ModelEncoding, marginal_of
from sketchcore.notebook import Rows
from sketchcore.sketching import OTHER, Encoding, Sketch
from sketchcore.tables import Block
from sketchcore.tasks.model.fields import VectorOrEmpty, require_shape
from sketchcore.tasks.model.problem import MANY_LEFT_OUT, FitProblem, coreset_rows
from sketchcore.tasks.prediction.formulas import Formula, expression_of
from sketchcore.tasks.prediction.linear import LinearPredictor, linear_fields
from sketchcore.tasks.prediction.losses import curvatures, losses_and_slopes, scores_of
from sketchcore.tasks.prediction.notation import (
    Family,
    GlmOptions,
    available_columns,
    formula_of,
    frame_of,
)
from sketchcore.tasks.prediction.predictors import PredictorModel, target_fields
from sketchcore.tasks.prediction.solvers import newton_fit
from sketchcore.tasks.prediction.supervised import Examples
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

LOSSES = {
    "gaussian": "squared_error",
    "binomial": "logistic",
    "poisson": "poisson_deviance",
    "gamma": "gamma_deviance",
}
# What exp(coef) is called.
RATIOS = {"binomial": "odds_ratio", "poisson": "rate_ratio", "gamma": "mean_ratio"}

# The coreset may hold a rare level with only one outcome where the rows have both. A prior of this
# precision keeps such a coefficient near enough for Newton's method to start from.
PRIOR, FAINT_PRIOR = 0.1, 1e-4

_SOURCES = {
    "sketch": "include an estimate of the sketch's own error; refine the model to remove it",
    "exact": "are those of a fit on all rows",
    "skipped": "are those of a fit on the rows that the spec did not skip",
    "step": "are those of a fit on all rows, once the refinement has converged",
}


class Spread(NamedTuple):
    """What robust errors and the gamma family's need, beside the Hessian."""

    matrix: Floats  # The sum of the squares of the rows' gradients, or else the design's Gram.
    pearson: float


class GlmModel(LinearPredictor, PredictorModel):
    """A generalised linear model: link(mean of the target) = coef · terms + intercept.

    The links are the identity, the log-odds and the logarithm.

    Attributes
    ----------
    family : {"gaussian", "binomial", "poisson", "gamma"}
    formula : Formula or None
        The expressions, levels and knots behind any `terms`, `weights` or `offset` that were given.
    robust : bool
        Whether the standard errors are the sandwich, HC0.
    terms : list of str
        The numbers, the levels other than each category's `reference`, and any splines' parts,
        products and indicators of gaps, less any that are collinear. So is `coordinates`.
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
    >>> sc.decode(sketch, "glm", target="y", terms=["spline(x, 2)", "x > 5"]).terms
    ['spline(x)[1]', 'spline(x)[2]', '(x > 5)=true']
    """

    Options = GlmOptions
    task: Literal["glm"] = "glm"
    target: str = Field(min_length=1)
    family: Family = "gaussian"
    formula: Formula | None = Field(default=None, exclude_if=lambda formula: formula is None)
    robust: bool = Field(default=False, exclude_if=lambda robust: not robust)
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
    dispersion: float = Field(default=1.0, ge=0, description="It is 1 for two families.")
    degrees_of_freedom: float | None = Field(default=None, gt=0, description="Of the residuals.")

    # With a formula, the inputs are each of its terms, then the offset, and then the weight.

    @property
    def input_names(self) -> Sequence[str]:
        return self.formula.names if self.formula else self.inputs.names

    @property
    def weights(self) -> str | None:
        return self.formula.weights if self.formula else None

    @property
    def indicates_gaps(self) -> bool:
        return bool(self.missing == "keep" or self.option("missing") == "indicator")

    @property
    def empty_terms(self) -> list[str]:
        """The levels and cells that no fitted row was in. Rows that are in one are not scored."""
        if not self.formula or self.errors == "sketch":
            return []
        cells = zip(self.formula.names, self.formula.cells, strict=True)
        return [name for name, cell in cells if cell and self.aliased.get(name) == []]

    def _read_inputs(self, block: Block) -> tuple[Floats, Flags]:
        if not self.formula:
            return super()._read_inputs(block)
        values = self.formula.values(self.inputs.columns, block)
        values[:, -1] = np.nan_to_num(values[:, -1])
        usable = np.asarray(np.isfinite(values).all(axis=1))
        usable &= ~values[:, [*map(self.formula.names.index, self.empty_terms)]].any(axis=1)
        unknown = self.inputs.unknown_values(block)
        for name in self.scored_categories:
            usable &= ~unknown[name] | (block.labels[name].codes < 0)
        return values[usable], usable

    @cached_property
    def scored_categories(self) -> list[str]:
        """The categories that a formula's scores depend on, whose `unseen` levels have no rule."""
        assert self.formula
        texts = [*(each.expression for each in self.formula.factors), self.formula.offset]
        columns = self.inputs.columns
        named = (c for text in texts if text for c in expression_of(text, columns).named_columns)
        return sorted({column.name for column in named if column.levels is not None})

    def examples(self, block: Block) -> Examples:
        """As in R, a row of weight 0 is not among the fitted ones."""
        found = super().examples(block)
        if not self.weights:
            return found
        if (weights := found.inputs[:, -1]).min(initial=0) < 0:
            raise TaskError(f"The weights `{self.weights}` are negative in some rows. Change them.")
        scored, kept = found.scored.copy(), weights > 0
        scored[found.scored] = kept
        codes = None if found.codes is None else found.codes[kept]
        return Examples(found.inputs[kept], found.truth[kept], codes, scored)

    def example_weights(self, examples: Examples) -> Floats | None:
        return examples.inputs[:, -1] if self.weights else None

    def offsets(self, inputs: Floats) -> Floats | float:
        return inputs[:, -2] if self.formula else 0.0

    def scores(self, inputs: Floats) -> Floats:
        terms = inputs[:, self.term_positions] @ self.coef
        return np.asarray(terms + self.intercept + self.offsets(inputs))[:, None]

    @cached_property
    def _frame(self) -> tuple[Floats, Floats]:
        if not self.formula:
            return super()._frame
        frames = [self.formula.frames.get(term, (0.0, 1.0)) for term in self.terms]
        centre, unit = np.array(frames, np.float64).reshape(-1, 2).T.copy()
        return centre, unit

    def _lipschitz(self, unit: Floats) -> Constant:
        if self.formula:
            return Constant(reason="A term can change by any amount when a row moves a little.")
        return super()._lipschitz(unit)

    def without(self, aliases: Mapping[int, Integers]) -> Self:
        """Return an unfitted model without some columns of the design, each made of others."""
        names = self._term_names
        aliased = {names[at]: [names[each] for each in aliases[at] if each] for at in aliases}
        if self.formula:  # It tells a constant term from an empty one.
            aliased |= {names[at]: [names[0]] for at in aliases if aliases[at].tolist() == [0]}
        terms = [term for term in self.terms if term not in aliased]
        return self.copy_with(
            terms=terms, coef=np.zeros(len(terms)), aliased=self.aliased | aliased
        )

    def collinearity_warnings(self) -> list[str]:
        return collinearity_warnings(self.inputs, self.aliased)

    def gram_from(self, sketch: Sketch) -> Floats:
        """Return the design's Gram matrix over all of a sketch's rows."""
        if self.formula:
            examples, rows = self.coreset_examples(sketch)
            return gram_of(self.design(examples.inputs), rows * examples.inputs[:, -1])
        if (marginal := marginal_of(sketch, self.inputs)) is None:
            raise TaskError("The sketch encodes the columns otherwise. Use the model's own sketch.")
        design = self.design(marginal.mean + marginal.moment_points())
        return design.T @ design * (marginal.count / len(design))

    @property
    def needs_spread(self) -> bool:
        return self.robust or self.family == "gamma"

    def spread(
        self, design: Floats, slopes: Floats, weights: Floats | None, rows: Floats | float = 1.0
    ) -> Spread:
        """`slopes` are those of the weighted losses, and each stands for so many `rows`."""
        weights = np.ones(len(design)) if weights is None else weights
        matrix = gram_of(design, rows * (slopes**2 if self.robust else weights))
        return Spread(matrix, float((rows * slopes**2 / weights).sum()) / 4)

    def with_fit(
        self,
        solution: Floats,
        hessian: Floats,
        loss: float,
        rows: float,
        spread: Spread | None = None,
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
        covariance = dispersion * inverse(self.information(hessian))
        if spread and self.family == "gamma":
            dispersion = spread.pearson / freedom
            covariance = dispersion * inverse(spread.matrix)
        if spread and self.robust:
            covariance = inverse(hessian) @ spread.matrix @ inverse(hessian)
        covariance = covariance + extra
        # From the design's units to the table's.
        centre, unit = self._frame
        change = np.diag(np.append(1, 1 / unit))
        change[0, 1:] = -centre / unit
        coef, deviations = (
            change @ solution,
            np.sqrt(((change @ covariance) * change).sum(axis=1).clip(0)),
        )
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
        self, hessian: Floats, gram: Floats, rows: float, known: Sequence[str] = ()
    ) -> list[str]:
        if self.family in ("gaussian", "gamma"):
            return []
        weight = gram[0, 0] / rows if self.weights else 1.0
        information = self.information(hessian) / weight
        return separation_warnings(self.inputs, self.terms, information, gram / weight, known)

    @cached_property
    def term_positions(self) -> Integers:
        places = {name: at for at, name in enumerate(self.input_names)}
        return np.array([places[term] for term in self.terms], np.int64)

    @property
    def coordinates(self) -> list[str]:
        return list(self.terms)

    def _check_shapes(self) -> None:
        self._check_classes()
        try:
            for text in self.formula.expressions if self.formula else ():
                expression_of(text, self.inputs.columns)
        except TaskError as error:
            raise ValueError(f"the formula is not valid: {error}".rstrip(".")) from None
        if self.formula and self.missing != "skip":
            raise ValueError('a formula fills no gaps, so missing must be "skip"')
        if len({*self.terms} & {*self.input_names}) < len(self.terms):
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
        return LossTraits(
            LOSSES[self.family], quadratic=self.family == "gaussian" and not self.formula
        )

    def _table(self, confidence: float) -> dict[str, Floats]:
        coef = np.append(self.intercept, self.coef)
        if self.standard_errors is None or self.intercept_error is None:
            return {"coef": coef}
        errors = np.append(self.intercept_error, self.standard_errors)
        is_estimated = self.family in ("gaussian", "gamma") and not self.robust
        freedom = self.degrees_of_freedom if is_estimated else None
        law = scipy.stats.t(freedom) if freedom else scipy.stats.norm()
        half = law.isf((1 - confidence) / 2) * errors
        with np.errstate(over="ignore"):
            p_values = 2 * law.sf(np.abs(coef) / errors.clip(1e-300))
        ends = {"low": coef - half, "high": coef + half}
        table = {"coef": coef, "std_error": errors, **ends, "p_value": p_values}
        if ratio := RATIOS.get(self.family):
            logs = {ratio: coef, "ratio_low": ends["low"], "ratio_high": ends["high"]}
            table |= {name: np.exp(values.clip(None, 700)) for name, values in logs.items()}
        return table

    def summary(self, confidence: float = 0.95) -> pd.DataFrame:
        """Return the table of coefficients, with the intercept first.

        Parameters
        ----------
        confidence : float, default 0.95

        Returns
        -------
        DataFrame
            Indexed by term, with the columns coef, std_error, low, high and p_value. Unless the
            family is Gaussian, exp(coef) follows as odds_ratio, rate_ratio or mean_ratio, with
            ratio_low and ratio_high. Its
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
        has_errors, formula = self.standard_errors is not None, self.formula
        splines = [each for each in formula.factors if each.knots] if formula else []
        knots = [f"{f.expression} at {', '.join(f'{k:g}' for k in f.knots or ())}" for f in splines]
        return {
            "target": f"{self.target} ({self.classes[1]})" if self.classes else self.target,
            "family": self.family,
            "reference": references or None,
            "knots": "; ".join(knots) or None,
            "offset": formula and formula.offset,
            "weights": self.weights,
            "standard errors": "robust (HC0)" if self.robust else None,
            "intervals": f"95%; they {_SOURCES[self.errors]}" if has_errors else None,
            **super().facts(),
            **({"log scale": None} if formula else {}),
        }

    def to_sklearn(self) -> Any:
        is_share = self.family == "binomial" and not self.classes
        return self._as_estimator() if is_share or self.formula else super().to_sklearn()


def fit(problem: FitProblem, options: GlmOptions) -> GlmModel:
    fields = {**linear_fields(problem), **target_fields(problem, options)}
    family = _family(options.family, fields, problem)
    # Only a Gaussian model is of a target's log scale, since the others have links of their own.
    fields["encodings"] = [
        c if c.name in problem.columns or family == "gaussian" else c.copy_with(knee=None)
        for c in fields["encodings"]
    ]
    fields |= {"family": family, "robust": options.errors == "robust", "intercept": 0.0}
    if options.has_formula:
        model = _with_formula(fields, problem, options)
    else:
        model = GlmModel(**fields, terms=[], coef=np.zeros(0))
        model = _with_estimable_terms(model, problem, options)
    sketch = problem.sketch
    has_moments = problem.is_whole and not sketch.pooled.noise.second
    if model.loss_traits.quadratic and has_moments and not model.robust:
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


def _with_formula(fields: dict[str, Any], problem: FitProblem, options: GlmOptions) -> GlmModel:
    sketch, available = problem.sketch, available_columns(problem.sketch)
    written, read, weighing = options.written(sketch)
    inputs = ModelEncoding(
        # A row needs no weight in order to be predicted.
        [
            c.copy_with(optional=c.optional or c.name in weighing)
            for c in available
            if c.name in read
        ],
        "skip",
    )
    targets = [c.copy_with(knee=None) for c in fields["encodings"][len(problem.columns) :]]
    unseen = [] if sketch.privacy else [n for n in fields["unseen"] if n in inputs.names]
    if sketch.spec.by in read and OTHER not in sketch.groups:
        unseen.append(f"{sketch.spec.by}={OTHER}")
    rows, masses = coreset_rows(sketch, inputs.request(), problem.seed)
    texts = options.offset, options.weights
    formula = formula_of(written, *texts, options.reference, unseen, inputs.columns, rows, masses)
    scale = np.ones(len(inputs.names) + len(targets))
    if targets:
        truth = coreset_rows(sketch, Encoding(targets, "skip").request(), problem.seed)
        scale[-1] = frame_of(truth[0].numbers[:, 0], truth[1])[1]
    fields |= {
        "columns": [column.name for column in inputs.columns],
        "encodings": [*inputs.columns, *targets],
        "missing": "skip",
        "unseen": unseen,
        "scale": scale,
        "formula": formula,
        "reference": {f.expression: f.reference for f in formula.factors if f.reference},
        "terms": formula.names,
        "coef": np.zeros(len(formula.names)),
    }
    model = GlmModel(**fields)
    examples, weights = model.coreset_examples(sketch, problem.seed)
    return model.without(independent_terms(gram_of(model.design(examples.inputs), weights))[1])


def _gap_warnings(model: GlmModel, problem: FitProblem, fitted: float) -> list[str]:
    """Warn if many of the rows that have a target are not among the `fitted` ones."""
    request, classes = model.scoring_request, model.labelling
    block, rows = coreset_rows(problem.sketch, request, problem.seed)
    known = classes.codes(block, request) >= 0 if classes else np.isfinite(block.numbers[:, -1])
    if (left_out := 1 - fitted / rows[known].sum()) <= MANY_LEFT_OUT:
        return []
    cure = "fill a gap with coalesce(x, 0)" if model.formula else "set missing to indicator"
    return [
        f"This model is of the complete cases, and about {left_out:.0%} of the rows are not. To "
        f"fit more of them, leave out a term, or {cure}."
    ]


class _Sample(NamedTuple):
    """A coreset as a model fits it. A point stands for `rows` rows, each of a `weight`."""

    design: Floats
    truth: Floats
    rows: Floats
    weight: Floats
    offset: Floats | float
    scored: Flags  # Which of the coreset's points these are.

    @staticmethod
    def of(model: GlmModel, problem: FitProblem, **which: bool) -> _Sample:
        examples, rows = model.coreset_examples(problem.sketch, problem.seed, **which)
        inputs, truth, weight = examples.inputs, examples.truth, model.example_weights(examples)
        weight = np.ones(len(rows)) if weight is None else weight
        design, offset = model.design(inputs), model.offsets(inputs)
        return _Sample(design, truth, rows, weight, offset, examples.scored)

    def fit(self, loss: str, ridge: Floats, start: Floats) -> tuple[Floats, Floats]:
        weights, ridge = self.rows * self.weight, ridge * self.weight.mean()
        return newton_fit(loss, self.design, self.truth, weights, ridge, start, offset=self.offset)


def _from_coreset(model: GlmModel, problem: FitProblem) -> GlmModel:
    loss, coreset, sample = model.loss_name, problem.whole_coreset(), _Sample.of(model, problem)
    design, truth, rows, weight, offset, scored = sample
    weights = rows * weight
    mean = float(np.average(truth[:, 0], weights=weights))
    if model.family != "gaussian" and not 0 < mean < (1 if loss == "logistic" else np.inf):
        raise TaskError(f'"{model.target}" is {mean:g} in every row. Choose another target.')
    ridge = np.append(0, np.ones(len(model.terms))) * (model.family != "gaussian")
    prior = (FAINT_PRIOR if coreset.exact else PRIOR) * ridge
    start = np.append(scores_of(loss, np.array(mean)) - np.mean(offset), np.zeros(len(model.terms)))
    solution = sample.fit(loss, prior, start)[0]
    flat = sample.fit(loss, FAINT_PRIOR * ridge, solution)[1]
    scores = (design @ solution + offset)[:, None]
    losses, slopes = losses_and_slopes(loss, scores, truth)
    hessian = gram_of(design, weights * curvatures(loss, scores, truth)[:, 0])
    extra: Floats = np.zeros(hessian.shape)
    if not coreset.exact:
        others = _Sample.of(model, problem, checking=True), _Sample.of(model, problem, blurred=True)
        gap, blur = (each.fit(loss, prior, solution)[0] - solution for each in others)
        block = coreset_rows(problem.sketch, model.request, problem.seed)[0]
        columns = [*block.numbers.T, *(labels.codes for labels in block.labels.values())]
        keys = [truth[:, 0], *(each[scored].astype(np.float64) for each in columns)]
        gradients = design * (weight * slopes[:, 0])[:, None]
        extra = decoding.coefficient_covariance(
            problem.sketch, coreset.verdict, gap, blur, inverse(hessian), gradients, rows, keys
        )
    if model.loss_traits.quadratic:  # The moments put right much of the coreset's error.
        solution = model.fitted(problem).solution[:, 0]
    count, pure = float(rows.sum()), _pure_levels(model, problem)
    warnings = model.separation_warnings(flat, gram_of(design, weights), count, pure)
    spread = model.spread(design, weight * slopes[:, 0], weight, rows)
    fit = solution, hessian, float(weights @ losses), count, spread
    model = model.with_fit(*fit, errors="sketch", extra=extra)
    return model.copy_with(
        verdict=Verdict(warnings=[*warnings, *_gap_warnings(model, problem, count)])
    )


def _pure_levels(model: GlmModel, problem: FitProblem) -> list[str]:
    """Return the levels whose rows all have one class, which the exact moments can show."""
    sketch, inputs = problem.sketch, model.inputs
    is_sketched = model.classes and model.target in sketch.spec.columns
    if model.formula or not is_sketched or sketch.pooled.noise.second:
        return []
    moments, names = sketch.pooled.moments, sketch.spec.encoding.names
    together = moments.scatter + moments.count * np.outer(moments.mean, moments.mean)
    rows = together[[names.index(f"{model.target}={name}") for name in model.classes or ()]][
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

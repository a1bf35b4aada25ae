"""A GLM as users write it, and the `Formula` that follows, with levels and knots from the coreset.

A term is factors joined by colons. A factor is an expression in SQL, or spline(expression, ...).
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from sketchcore.arrays import Floats
from sketchcore.errors import Option, TaskError
from sketchcore.records import as_list
from sketchcore.sketching import FEW_ROWS, MISSING, OTHER, Column, Sketch, recode
from sketchcore.tables import Block, label_text, matches
from sketchcore.tasks.model.problem import input_columns
from sketchcore.tasks.prediction.formulas import (
    MAX_KNOTS,
    MAX_PRODUCTS,
    Factor,
    Formula,
    Text,
    expression_of,
)
from sketchcore.tasks.prediction.predictors import PredictorOptions

Family = Literal["gaussian", "binomial", "poisson", "gamma"]

_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|::|.""", re.S)
_SPLINE = re.compile(r"spline\s*\((.*)\)", re.I | re.S)
# The share of rows beyond each outer knot, by the number of knots (Harrell, 2015, table 2.3).
_BEYOND = {3: 0.1, 4: 0.05, 5: 0.05, 6: 0.05}


class GlmOptions(PredictorOptions):
    objective = ("missing",)

    terms: list[Annotated[str, Field(max_length=4000)]] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_PRODUCTS,
        description="In place of `columns`: columns, expressions in SQL, splines such as "
        "spline(age, 4), and interactions such as arm:age. A collection also has `site`.",
    )
    weights: Text | None = Field(default=None, description="A column or an expression.")
    offset: Text | None = Field(
        default=None, description="An expression that is added to the score, such as ln(years)."
    )
    errors: Literal["plain", "robust"] = Field(
        default="plain", description="Robust standard errors are the sandwich, HC0."
    )
    missing: Literal["drop", "indicator"] = Field(
        default="drop", description="Fit the complete cases, or give each column's gaps a term."
    )
    family: Family | None = Field(
        default=None,
        description="By default binomial for classes or 0 and 1, and otherwise gaussian.",
    )
    reference: dict[str, str] = Field(
        default={}, description="A category's reference level; by default its first."
    )

    _one_or_more = field_validator("terms", mode="before")(lambda terms: as_list(terms))

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.terms and self.columns:
            raise ValueError("give terms or columns, and not both")
        if self.has_formula and self.missing == "indicator":
            raise ValueError(
                "with terms, weights or an offset, write a column's gaps as the terms "
                "coalesce(x, 0) and x IS NULL, and leave out missing"
            )
        return self

    @property
    def has_formula(self) -> bool:
        return bool(self.terms or self.weights or self.offset)

    @property
    def keeps_gaps(self) -> bool:
        return self.has_formula or self.missing == "indicator"

    def written(self, sketch: Sketch) -> tuple[list[list[tuple[str, ...]]], set[str], set[str]]:
        """Return the terms' factors, the columns that are read, and those only for the weights."""
        columns, withheld = available_columns(sketch), self.outcome(sketch).withheld

        def named(*texts: str | None) -> set[str]:
            return {c.name for t in texts if t for c in expression_of(t, columns).named_columns}

        taken = () if self.columns else named(self.offset, self.weights)
        terms = self.terms or input_columns(
            sketch.spec, self.columns, [*withheld, *taken], all_columns=True
        )
        written = written_factors(terms, columns)
        scored = named(self.offset, *(each[0] for term in written for each in term))
        weighing = named(self.weights) - scored
        for name in (scored | weighing) & set(withheld):
            raise TaskError(f'Column "{name}" is in the target, so it cannot be an input too.')
        return written, scored | weighing, weighing

    def columns_in(self, sketch: Sketch) -> list[str] | None:
        if not self.has_formula:
            return self.columns
        read = self.written(sketch)[1]
        return [name for name in sketch.spec.columns if name in read]


def _split(text: str, separator: str, names: Collection[str] = ()) -> list[str]:
    """Split outside quotes and parentheses, unless the text is a column's name."""
    if matches(text, names):
        return [text]
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token == "(") - (token == ")")
        if token == separator and not depth:
            parts.append("")
        else:
            parts[-1] += token
    if not all(part.strip() for part in parts):
        raise TaskError(f'`{text}` has an empty part. Write terms as in "age, arm, age:arm".')
    return [part.strip() for part in parts]


def available_columns(sketch: Sketch) -> tuple[Column, ...]:
    """Return what a term can name: the sketched columns, and the spec's `by`."""
    spec = sketch.spec
    columns = [each for each in spec.inputs if each.name not in spec.encoding.list_of]
    if spec.by is not None:
        levels = tuple(sorted(set(sketch.groups) - {MISSING, OTHER}))
        columns.append(Column(name=spec.by, levels=levels, level_type=spec.by_type))
    return tuple(columns)


def written_factors(terms: Iterable[str], columns: Sequence[Column]) -> list[list[tuple[str, ...]]]:
    """Return each term's factors, each as its expression and then any arguments of a spline."""
    names = [column.name for column in columns]

    def factor(text: str) -> tuple[str, ...]:
        spline = None if matches(text, names) else _SPLINE.fullmatch(text)
        text, *arguments = _split(spline[1], ",", names) if spline else [text]
        column = expression_of(text, tuple(columns)).column
        return (column.name if column else text, *(arguments or ["4"] * bool(spline)))

    products: dict[frozenset[tuple[str, ...]], list[tuple[str, ...]]] = {}
    for term in (each for text in terms for each in _split(text, ",", names)):
        factors = list(dict.fromkeys(map(factor, _split(term, ":", names))))
        products.setdefault(frozenset(factors), factors)
    return sorted(products.values(), key=len)


def formula_of(
    written: Sequence[Sequence[tuple[str, ...]]],
    offset: str | None,
    weights: str | None,
    reference: Mapping[str, str],
    unseen: Collection[str],
    columns: tuple[Column, ...],
    rows: Block,
    masses: Floats,
) -> Formula:
    """Return the formula for the coreset's `rows`, which have these `masses`."""
    factors = {
        each: _factor(each[0], each[1:], reference, unseen, columns, rows, masses)
        for each in dict.fromkeys(each for term in written for each in term)
    }
    if stray := set(reference) - {each.expression for each in factors.values() if each.levels}:
        raise TaskError(f'reference names "{min(stray)}", which is not a category among the terms.')
    for text in filter(None, (offset, weights)):
        if _is_category(expression_of(text, columns).type):
            raise TaskError(f"`{text}` is not a number, as an offset and weights must be.")
    # As in R, a category has a term for every level unless the term without it is there too.
    present = [set(), *map(set, written)]
    products = [
        [
            factors[each]
            if set(term) - {each} in present
            else factors[each].copy_with(reference=None)
            for each in term
        ]
        for term in written
    ]
    fields = {"products": products, "offset": offset, "weights": weights}
    formula = Formula.checked(fields, TaskError, "The terms are not valid")
    values = formula.values(columns, rows)[:, :-2].T
    frames = {name: frame_of(v, masses) for name, v in zip(formula.names, values, strict=True)}
    return formula.copy_with(frames={name: f for name, f in frames.items() if f != (0, 1)})


def frame_of(values: Floats, masses: Floats) -> tuple[float, float]:
    """Return a centre and a unit, so rounded that they show no row. An indicator needs none."""
    values, masses = values[np.isfinite(values)], masses[np.isfinite(values)]
    if np.isin(values, (0, 1)).all():
        return 0, 1
    mean = np.average(values, weights=masses)
    deviation = np.sqrt(np.average((values - mean) ** 2, weights=masses))
    unit = float(2.0 ** np.frexp(deviation if np.ptp(values) else mean)[1])
    return float(np.round(mean / unit) * unit), unit


def _is_category(kind: pa.DataType) -> bool:
    return not any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def _factor(
    text: str,
    spline: Sequence[str],
    chosen: Mapping[str, str],
    unseen: Collection[str],
    columns: tuple[Column, ...],
    rows: Block,
    masses: Floats,
) -> Factor:
    expression = expression_of(text, columns)
    column, fields = expression.column, dict[str, object](expression=text)
    is_category = column.levels is not None if column else _is_category(expression.type)
    if spline:
        if is_category and _is_category(expression.type):
            raise TaskError(f"A spline is of a number, and `{text}` is not one.")
        fields["knots"] = _knots(text, spline, expression.numbers(rows), masses)
    elif is_category:
        labels = expression.labels(rows)
        if column:
            levels = [lv for lv in (*(column.levels or ()), OTHER) if f"{text}={lv}" not in unseen]
        elif pa.types.is_boolean(expression.type):
            levels = ["false", "true"]
        else:  # The rows may have a value that the coreset lacks.
            levels = [*sorted(set(labels.names) - {OTHER}), OTHER]
        counts = np.bincount(recode(labels, levels) + 1, masses, len(levels) + 2)[1:-1]
        usual = levels[int((counts >= min(FEW_ROWS, counts.max())).argmax())]
        reference = chosen.get(text, usual)
        reference = reference if reference in levels else label_text(reference) or reference
        if reference not in levels:
            raise TaskError(
                f'"{text}" has no rows of the level "{reference}". Choose a reference among: '
                f"{', '.join(levels[:20])}."
            )
        fields |= {"levels": levels, "reference": reference}
    return Factor.checked(fields, TaskError, f"`{text[:80]}` cannot be a term")


def _knots(text: str, arguments: Sequence[str], values: Floats, masses: Floats) -> list[float]:
    """Return the knots that were given, or rounded quantiles for so many coefficients."""
    try:
        given = [float(each) for each in arguments]
    except ValueError:
        given = []
    if len(given) > 2:
        return given
    if len(given) != 1 or given[0] not in range(2, MAX_KNOTS):
        raise TaskError(
            f"Write spline({text}, 4) for 4 coefficients, of which there can be 2 to "
            f"{MAX_KNOTS - 1}, or give three or more knots, as in spline({text}, 20, 40, 60)."
        )
    count, known = int(given[0]) + 1, np.isfinite(values)
    shares = np.linspace(beyond := _BEYOND.get(count, 0.025), 1 - beyond, count)
    knots = np.zeros(1)
    if known.any():
        knots = np.quantile(values[known], shares, weights=masses[known], method="inverted_cdf")
    digits = 2 - int(np.floor(np.log10(np.ptp(knots) or 1)))
    if len(distinct := sorted({round(knot, digits) for knot in knots.tolist()})) < count:
        raise TaskError(
            f"`{text}` has too few distinct values for a spline of {count - 1} coefficients. In ",
            Option("terms"),
            f", ask for fewer, or give the knots, as in spline({text}, 1, 2, 5).",
        )
    return distinct

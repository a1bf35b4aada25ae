"""Gradient-boosted trees: LightGBM grows them on the coreset, and our own loops apply them."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from sketchcore.arrays import Flags, Floats
from sketchcore.errors import DataError, Option, SketchWarning, TaskError
from sketchcore.evaluation import Constant, LossTraits
from sketchcore.notebook import Rows
from sketchcore.sketching import Spec, recode
from sketchcore.tables import Block, ColumnSelection, Table, matches, refuse_sentinels
from sketchcore.tasks.model.fields import Vector, require_shape
from sketchcore.tasks.model.problem import FitProblem
from sketchcore.tasks.prediction.labels import TRUTHS
from sketchcore.tasks.prediction.predictors import PredictorModel, PredictorOptions, target_fields
from sketchcore.tasks.trees.dumps import lightgbm_tree
from sketchcore.tasks.trees.forest import Forest, Tree
from sketchcore.threads import stopping_point

Loss = Literal["squared_error", "logistic", "poisson_deviance"]

MAX_LEAVES = 500_000
# LightGBM's own tolerance, where it reads zero as a missing value.
ZERO = 1e-35


class BoostedOptions(PredictorOptions):
    trees: int = Field(default=200, ge=1, le=2000, description="The rounds of boosting.")
    leaves: int = Field(default=31, ge=2, le=1024, description="The most leaves in a tree.")
    learning_rate: float = Field(default=0.1, gt=0, le=1, description="Shrinks each tree.")


class BoostedModel(PredictorModel):
    """Boosted trees: a score is the intercept plus one leaf's value from each tree.

    Attributes
    ----------
    target : str or None
        None for another library's dump, until its target is named.
    classes : list of str or None
        Two classes share one score, which is the log-odds of the second.
    intercept : ndarray
    trees : list
    importances : ndarray
        Each column's share of what the splits gain, in the order of `columns`.

    Examples
    --------
    >>> sketch = sc.sketch(rows, sc.Spec.from_data(rows, ["x", "y"], target="y"))
    >>> model = sc.decode(sketch, "boosted", target="y", trees=20)
    >>> len(model.trees), model.importances.tolist()
    (20, [1.0])
    """

    Options = BoostedOptions
    task: Literal["boosted"] = "boosted"
    target: str | None = Field(default=None, min_length=1)  # type: ignore[assignment]
    loss: Loss = "squared_error"
    classes_are_codes: bool = Field(
        default=False,
        exclude_if=lambda flag: not flag,
        description="The classes are a dump's 0, 1, ..., whose labels are not known.",
    )
    zero_is_missing: bool = Field(default=False, exclude_if=lambda flag: not flag)
    missing_value: float | Literal["unknown"] | None = Field(
        default=None,
        exclude_if=lambda value: value is None,
        description="A value that XGBoost was told is missing.",
    )
    intercept: Vector
    trees: list[Tree]
    importances: Vector | None = Field(default=None, description="One for each of `columns`.")
    decoded_trees: int | None = Field(
        default=None,
        ge=0,
        exclude_if=lambda count: count is None,
        description="In a refined model, how many of the trees it began with.",
    )
    probes: list[Tree] = Field(
        default=[],
        exclude_if=lambda trees: not trees,
        description="Trees that predict nothing yet. The next update measures their leaves.",
    )

    def grow(
        self,
        features: Floats,
        truth: np.ndarray,
        weights: Floats,
        rounds: int,
        settings: Mapping[str, Any],
        unit: float = 1.0,
    ) -> list[Tree]:
        """Return trees that LightGBM fits on this model's features, with values times `unit`."""
        import lightgbm

        # With one thread, a seed gives the same trees whatever the machine's cores.
        fixed = {"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbose": -1}
        categories = [at for at, size in enumerate(self.sizes) if size]
        rows = lightgbm.Dataset(
            features, truth, weight=weights / weights.mean(), categorical_feature=categories
        )
        booster = lightgbm.train(
            {"feature_pre_filter": False, **fixed, **settings},
            rows,
            rounds,
            callbacks=[lambda _: stopping_point()],
        )
        outputs = booster.num_model_per_iteration()
        return [
            lightgbm_tree(each["tree_structure"], at % outputs, self.sizes, unit)[0]
            for at, each in enumerate(booster.dump_model()["tree_info"])
        ]

    def with_importances(self, masses: Floats) -> Self:
        """Return the model with the importances that so many rows in each leaf give."""
        return self.copy_with(importances=self.forest.importances(masses, len(self.columns)))

    def matched_to(
        self, data: Spec | Table, target: str | None = None, columns: Sequence[str] = ()
    ) -> Self:
        if self.risk is not None:  # It was decoded here.
            return super().matched_to(data, target, columns)
        if len(columns) not in (0, len(self.columns)):
            raise TaskError(
                f"The trees read {len(self.columns)} columns. Name that many, in their order, as ",
                Option("columns"),
                ".",
            )
        # LightGBM writes a space in a name as an underscore.
        present = [*data.columns, *([data.by] if isinstance(data, Spec) and data.by else [])]
        spelled = [(matches(name, present) or [name])[0] for name in columns or self.columns]
        renamed = dict(zip(self.columns, spelled, strict=True))
        target = target or self.target or (data.target if isinstance(data, Spec) else None)
        changes: dict[str, Any] = {
            "columns": spelled,
            "encodings": [c.copy_with(name=renamed.get(c.name, c.name)) for c in self.encodings],
            "unseen": [
                f"{renamed[column.name]}={level}"
                for column in self.inputs.columns
                for level in self.inputs.levels(column)
                if f"{column.name}={level}" in self.unseen
            ],
            "target": target and (matches(target, present) or [target])[0],
        }
        if target and self.classes_are_codes:
            changes["classes_are_codes"] = False
            changes["classes"] = _classes_in(data, changes["target"], self.classes or [])
        return self.checked(self._fields() | changes, TaskError, "The trees do not fit these names")

    def _check_encoding(self) -> None:
        # Levels take no coordinates here, so their number has no limit.
        names = [*self.columns, *self.targets]
        if len(set(names)) < len(names):
            raise ValueError("a column is named twice")

    def _check_shapes(self) -> None:
        self._check_classes()
        require_shape("intercept", self.intercept, self.outputs)
        if self.importances is not None:
            require_shape("importances", self.importances, len(self.columns))
        if self.classes and self.loss != "logistic":
            raise ValueError("classes need the logistic loss")
        if self.targets:
            _ = self.target_positions  # It refuses a category.
        if any(any(probe.values) for probe in self.probes):
            raise ValueError("a probe's values must be 0")
        for tree in (*self.trees, *self.probes):
            tree.check(self.sizes, self.outputs)

    @property
    def target_unit(self) -> float:
        return float(self.unit[self.target_positions[0]]) if self.targets else 1.0

    @cached_property
    def sizes(self) -> Sequence[int]:
        """The levels of each column, with one for other values; 0 for a number."""
        return [0 if c.levels is None else len(c.levels) + 1 for c in self.inputs.columns]

    @cached_property
    def forest(self) -> Forest:
        return Forest(self.trees, self.sizes, self.outputs)

    @property
    def loss_traits(self) -> LossTraits:
        # Trees follow whatever two decodes get wrong alike, so they look better on either.
        return LossTraits(self.loss, interval_inflation=2.3, gap_share=0.27)

    @property
    def scoring_request(self) -> ColumnSelection:
        if self.target is None:
            raise TaskError(
                "A dump of trees does not say which column they predict. Name it with ",
                Option("target"),
                ', or as "target" in the dump.',
            )
        return super().scoring_request

    def _read_inputs(self, block: Block) -> tuple[Floats, Flags]:
        features = np.empty((len(block), len(self.columns)), order="F")
        numbers = iter(block.numbers.T)
        for at, column in enumerate(self.inputs.columns):
            if column.levels is None:
                values = next(numbers)
                features[:, at] = np.where(self._is_absent(at, values), np.nan, values)
            else:
                codes = recode(block.labels[column.name], column.levels)
                features[:, at] = np.where(codes < 0, np.nan, codes)
        self._refuse_gaps(self.inputs, block)
        usable = np.ones(len(block), bool)
        for rows in self.inputs.unknown_values(block).values():
            usable &= ~rows
        return features if usable.all() else features[usable], usable

    def _is_absent(self, at: int, values: Floats) -> Flags:
        # To a dump, which has no scale, an infinite value is a number as it is to its library.
        absent = np.isinf(values) & (self.scale is not None)
        if self.zero_is_missing:
            absent |= np.abs(values) <= ZERO
        if self.missing_value == "unknown":
            self._refuse_markers(at, values)
        elif self.missing_value is not None:
            with np.errstate(over="ignore"):  # XGBoost compares in single precision.
                absent |= values.astype(np.float32) == np.float32(self.missing_value)
        return np.asarray(absent)

    def _refuse_markers(self, at: int, values: Floats) -> None:
        """Stop at a value such as −999 that lies apart from a column's others, and its splits."""
        if not len(thresholds := self.forest.thresholds(at)):
            return
        try:
            refuse_sentinels(values, thresholds.tolist(), (), self.columns[at], str)
        except DataError as error:
            value = error.advice[0].value
            raise TaskError(
                f'"{self.columns[at]}" holds {value}, and XGBoost does not save whether that was '
                f'its `missing` value. Add "missing": {value} to the dump if it was, and '
                '"missing": null if not. In Python, give the estimator itself.'
            ) from None

    def scores(self, inputs: Floats) -> Floats:
        return self.forest.scores(inputs) + self.intercept

    def _lipschitz(self, unit: Floats) -> Constant:
        return Constant(reason="A tree jumps at each split, so no power of its loss is Lipschitz.")

    def facts(self) -> dict[str, object]:
        return {"target": self.target, "trees": len(self.trees), **super().facts()}

    def parameter_table(self) -> Rows:
        if self.importances is None:
            return []
        pairs = zip(self.columns, self.importances.tolist(), strict=True)
        return [["column", "importance"], *map(list, sorted(pairs, key=lambda pair: -pair[1]))]

    def to_json(self) -> str:
        return self.model_dump_json()  # A line for each number would triple the file.

    def to_sklearn(self) -> Any:
        return self._as_estimator()


def fit(problem: FitProblem, options: BoostedOptions) -> BoostedModel:
    fields = {**problem.fields(problem.deviation), **target_fields(problem, options)}
    classes = len(fields.get("classes", ()))
    outputs = classes if classes > 2 else 1
    if options.trees * options.leaves * outputs > MAX_LEAVES:
        raise TaskError(
            f"{options.trees * outputs:,} trees of {options.leaves} leaves are more than the "
            f"{MAX_LEAVES:,} leaves that a model may have. Lower ",
            Option("trees"),
            " or ",
            Option("leaves"),
            ".",
        )
    fields["loss"] = "logistic" if classes else "squared_error"
    bare = BoostedModel(**fields, intercept=np.zeros(outputs), trees=[])
    examples, weights = bare.fitting_examples(problem)
    settings: dict[str, Any] = {
        "num_leaves": options.leaves,
        "learning_rate": options.learning_rate,
    }
    # LightGBM holds targets in single precision, so they are centred and scaled for it.
    origin, unit = (0.0, 1.0) if classes else (problem.mean[problem.width], bare.target_unit)
    truth = (examples.truth[:, 0] - origin) / unit if examples.codes is None else examples.codes
    if classes:
        settings |= {
            "objective": "multiclass" if classes > 2 else "binary",
            "num_class": outputs,
        }
        # Without a bound, a class that is nearly pure in a leaf gets a step that diverges.
        settings |= {"max_delta_step": 10.0 if classes == 2 else 3.0}
    if len(weights) < 400:  # A small table's own rows, which 20 to a leaf would barely split.
        settings["min_data_in_leaf"] = max(1, len(weights) // 20)
    # A smaller gain than this is what a release's noise gives by chance.
    noise = problem.sketch.pooled.noise.pairs**0.5
    settings["min_gain_to_split"] = 0.5 * noise / max(1.0, weights.mean())
    settings["seed"] = options.seed % 2**31
    trees = bare.grow(examples.inputs, truth, weights, options.trees, settings, unit)
    masses = Forest(trees, bare.sizes, outputs).masses(examples.inputs, weights)
    # LightGBM adds the base score to the first trees' leaves, whose signs then say nothing.
    intercept, first = np.full(outputs, origin), 0
    for at, tree in enumerate(trees[:outputs]):
        base = np.average(tree.values, weights=masses[first : (first := first + len(tree.values))])
        trees[at] = tree.copy_with(values=(np.array(tree.values) - base).tolist())
        intercept[tree.output] += base
    return BoostedModel(**fields, intercept=intercept, trees=trees).with_importances(masses)


def _classes_in(data: Spec | Table, target: str, codes: list[str]) -> list[str] | None:
    """Return the labels that a dump's classes 0, 1, ... stand for, or None for a number 0 or 1."""
    if isinstance(data, Table):
        labels = _labels_in(data, target, len(codes))
    elif target not in data.columns:
        labels = list(data.groups or ())
    elif (column := data.inputs[data.columns.index(target)]).levels is not None:
        labels = list(column.levels)
    elif len(codes) == 2 and 0 < column.centre < 1:  # Any other value is refused when it is scored.
        return None
    else:
        labels = []
    if set(labels) == set(codes):
        return codes
    if len(codes) == 2 and labels and set(labels) <= set(TRUTHS):
        return list(TRUTHS)
    # Labels 1 and 2 may be two of the codes 0, 1 and 2, or of the labels 1, 2 and 3.
    if len(labels) != len(codes):
        raise TaskError(
            f'The trees have {len(codes)} classes, and "{target}" shows {len(labels)} labels, so '
            'they cannot be matched. Add "classes" to the dump: the labels, in the order of their '
            "codes. In Python, give the estimator itself."
        )
    labels.sort()
    with suppress(ValueError):
        labels = sorted(labels, key=float)
    message = (
        f"The dump does not name its classes, so they are taken in sorted order, as scikit-learn "
        f'codes them: {", ".join(labels[:20])}. If that is wrong, add "classes" to the dump.'
    )
    warnings.warn(message, SketchWarning, stacklevel=4)
    return labels


def _labels_in(table: Table, target: str, enough: int) -> list[str]:
    """Read a column until it has shown so many labels."""
    labels: set[str] = set()
    for block in table.blocks(ColumnSelection(labels=(target,))):
        seen = block.labels[target]
        labels.update(seen.names[code] for code in np.unique(seen.codes[seen.codes >= 0]))
        if len(labels) >= enough:
            break
    return list(labels)

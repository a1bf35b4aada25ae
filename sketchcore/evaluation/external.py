"""Scoring what was not fitted here: a scikit-learn estimator, or a loss function."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore import tables
from sketchcore.arrays import Flags, Floats
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation.metrics import Predicted
from sketchcore.evaluation.risks import (
    LIKELIHOOD,
    Confusion,
    Constant,
    LossTraits,
    confusion_matrix,
)
from sketchcore.records import Record, as_list
from sketchcore.sketching import Sketch
from sketchcore.tables import Block, ColumnSelection, Expected

if TYPE_CHECKING:
    import pandas as pd


def external_scorer(
    model: Any,
    is_number: Mapping[str, bool],
    columns: list[str],
    targets: list[str],
    levels: Mapping[str, Sequence[Any]],
    *,
    takes_gaps: bool,
) -> ExternalScorer:
    """Return the scorer for this kind of model. `is_number` has each column that the data holds.

    The model is given the columns in `levels` as pandas categories, and if it `takes_gaps`, rows
    with missing inputs too.
    """
    return _scorer_class(model)(model, is_number, columns, targets, levels, takes_gaps)


def _scorer_class(model: Any) -> type[ExternalScorer]:
    if isinstance(model, type):
        raise TaskError(f"{model.__name__} is a class. Give a fitted instance of it.")
    if hasattr(model, "__sklearn_tags__"):
        kind = model.__sklearn_tags__().estimator_type
        if kind == "classifier":
            return _Classifier
        if kind == "regressor":
            return _Regressor
        if kind == "clusterer" and hasattr(model, "transform"):
            return _Clusterer
        if hasattr(model, "score_samples"):
            return _Density
    elif callable(model):
        return ExternalScorer
    raise TaskError(
        f"A {type(model).__name__} has no known loss. Give a Model, a scikit-learn classifier, "
        "regressor, k-means or density, or a function from a DataFrame to a loss for each row."
    )


class ExternalScorer:
    """Scores with a function from a DataFrame to losses. Subclasses score with estimators."""

    loss_traits = LossTraits("custom")
    # None for a model that has no target.
    _target_is_number: bool | None = None

    def __init__(
        self,
        model: Any,
        is_number: Mapping[str, bool],
        columns: list[str],
        targets: list[str],
        levels: Mapping[str, Sequence[Any]],
        takes_gaps: bool,
    ) -> None:
        self._model, self._takes_gaps = model, takes_gaps
        self._takes_names = not hasattr(model, "fit") or hasattr(model, "feature_names_in_")
        target_kinds: dict[str, bool] = {}
        if self._target_is_number is not None:
            if len(targets) != 1:
                raise TaskError(
                    "Name the column that the estimator predicts, with ", Option("target"), "."
                )
            self._target = targets[0]
            target_kinds[self._target] = self._target_is_number
        readable = [name for name, number in is_number.items() if number or self._takes_names]
        default = [name for name in readable if name not in target_kinds]
        self._columns = columns or list(getattr(model, "feature_names_in_", default))
        # LightGBM writes a space in a name as an underscore.
        if takes_gaps:
            self._columns = [(tables.matches(n, is_number) or [n])[0] for n in self._columns]
        self._levels = {
            name: levels[matched[-1]]
            for name in self._columns
            if self._takes_names and (matched := tables.matches(name, levels))
        }
        kinds = {
            name: is_number.get(name, True) and name not in self._levels for name in self._columns
        }
        kinds |= target_kinds
        self.scoring_request = ColumnSelection(
            tuple(name for name in kinds if kinds[name]),
            tuple(name for name in kinds if not kinds[name]),
            expected={name: Expected("text") for name in self._columns if name not in self._levels},
        )
        # A function that is handed every column may use none of the text, so it sees those gaps.
        self._optional = [n for n in kinds if not (kinds[n] or columns or hasattr(model, "fit"))]
        self.fingerprint = _fingerprint(model, list(target_kinds))

    def constant(self) -> Constant:
        return Constant(reason="The Lipschitz constant of a loss defined elsewhere is not known.")

    def losses(self, block: Block) -> Floats:
        frame, complete = self._complete(block)
        losses = np.full(len(block), np.nan)
        if len(frame):
            values = self._frame_losses(frame)
            if values.shape != (len(frame),):
                raise TaskError(
                    f"A loss gives one number for each row, not an array of {values.shape}."
                )
            try:
                losses[complete] = values
            except (ValueError, TypeError) as error:
                raise TaskError(f"A loss gives one number for each row: {error}.") from None
        return losses

    def confusion(self, block: Block, weights: Floats) -> Confusion | None:
        return None

    def _frame_losses(self, frame: pd.DataFrame) -> np.ndarray:
        return self._apply(self._model, frame)

    def _complete(self, block: Block) -> tuple[pd.DataFrame, Flags]:
        frame = block.as_arrow(self.scoring_request).to_pandas()
        complete = frame.drop(columns=self._optional).notna().all(axis=1).to_numpy()
        complete = complete & np.isfinite(block.numbers).all(axis=1)
        # A pipeline of ours knows which gaps and levels it has a rule for.
        first = getattr(self._model, "steps", [(None, None)])[0][1]
        if self._takes_gaps or hasattr(first, "scorable"):
            frame = frame.replace([np.inf, -np.inf], np.nan)
            complete = frame.drop(columns=self._columns).notna().all(axis=1).to_numpy()
        if hasattr(first, "scorable") and len(frame):
            complete = complete & self._apply(first.scorable, frame)
        return frame[complete], complete

    def _apply(self, method: Any, frame: pd.DataFrame) -> np.ndarray:
        import pandas as pd

        inputs = frame[self._columns].copy()
        for name, levels in self._levels.items():
            codes = {tables.label_text(level): code for code, level in enumerate(levels)}
            found = frame[name].map(codes).fillna(-1).astype(int)
            inputs[name] = pd.Categorical.from_codes(found, levels)
        try:
            return np.asarray(method(inputs if self._takes_names else inputs.to_numpy()))
        except (ValueError, KeyError, AttributeError, TypeError) as error:
            raise TaskError(
                f"The model failed on the columns {self._columns}: {error}. Pass the columns that "
                "it takes as ",
                Option("columns"),
                ".",
            ) from error


class _Classifier(ExternalScorer):
    loss_traits = LossTraits("zero_one")
    _target_is_number = False

    def _frame_losses(self, frame: pd.DataFrame) -> np.ndarray:
        return np.asarray(self._classes(frame) != frame[self._target].to_numpy())

    def _classes(self, frame: pd.DataFrame) -> np.ndarray:
        names, codes = np.unique(self._apply(self._model.predict, frame), return_inverse=True)
        labels = np.array([tables.label_text(name) for name in names.tolist()], object)
        return np.asarray(labels[codes])

    def predicted(self, block: Block) -> Predicted | None:
        methods = {"predict_proba": "probabilities", "decision_function": "scores"}
        if not (method := next((each for each in methods if hasattr(self._model, each)), None)):
            return None
        classes = [tables.label_text(name) or "" for name in self._model.classes_]
        outputs, frame = classes[len(classes) == 2 :], self._complete(block)[0]
        truth = frame[self._target].to_numpy()[:, None] == np.array(outputs, object)
        values = np.zeros(truth.shape)
        if len(frame):
            values = self._apply(getattr(self._model, method), frame).reshape(len(frame), -1)
        kind: Any = methods[method]
        return Predicted(kind, outputs, truth.astype(np.float64), values[:, -len(outputs) :])

    def confusion(self, block: Block, weights: Floats) -> Confusion:
        frame, complete = self._complete(block)
        if not len(frame):
            return {}
        both = np.array([frame[self._target].to_numpy(), self._classes(frame)], str)
        names, codes = np.unique(both, return_inverse=True)
        truth, predicted = codes.reshape(both.shape)
        return confusion_matrix(names.tolist(), truth, predicted, weights[complete])


class _Regressor(ExternalScorer):
    loss_traits = LossTraits("squared_error")
    _target_is_number = True

    def _frame_losses(self, frame: pd.DataFrame) -> np.ndarray:
        predicted = self._apply(self._model.predict, frame).ravel()
        if len(predicted) != len(frame):
            raise TaskError("The estimator predicts several targets. Score it with a function.")
        return np.asarray((predicted - frame[self._target].to_numpy()) ** 2)

    def predicted(self, block: Block) -> Predicted:
        frame = self._complete(block)[0]
        truth = frame[[self._target]].to_numpy()
        values = self._apply(self._model.predict, frame) if len(frame) else truth
        return Predicted("numbers", [self._target], truth, values.reshape(truth.shape))


class _Clusterer(ExternalScorer):
    loss_traits = LossTraits("squared_distance")

    def _frame_losses(self, frame: pd.DataFrame) -> np.ndarray:
        return np.asarray(self._apply(self._model.transform, frame).min(axis=1) ** 2)


class _Density(ExternalScorer):
    loss_traits = LIKELIHOOD

    def _frame_losses(self, frame: pd.DataFrame) -> np.ndarray:
        return -self._apply(self._model.score_samples, frame)


def column_names(value: object, option: str) -> list[str]:
    """Return the names that an option holds: none, one, or any collection of them."""
    names = [] if value is None else as_list(value)
    if not isinstance(names, list):
        raise TaskError("Give column names as ", Option(option), f", not a {type(value).__name__}.")
    return [str(name) for name in names]


def _fingerprint(model: Any, targets: list[str]) -> str:
    """Hash what a model computes with, in a way that its copies in other processes agree on."""
    return sha256(repr([targets, _parameters(model, depth=12)]).encode()).hexdigest()[:16]


def _parameters(value: Any, depth: int) -> object:
    """Return the numbers, text and code within a value.

    A pickle would not do, since those of an estimator and of its copy can differ.
    """
    if isinstance(value, str | bytes | int | float | np.generic):
        return str(value)
    if isinstance(value, np.ndarray) and value.dtype.names:
        return [
            _parameters(value[name], depth) for name in value.dtype.names
        ]  # Without their padding.
    if isinstance(value, np.ndarray) and value.dtype != object:
        return sha256(value.tobytes()).hexdigest()
    if not depth or inspect.ismodule(value) or isinstance(value, type):
        return None
    if isinstance(value, list | tuple | np.ndarray):
        parts = list(value)
    elif isinstance(value, dict):
        parts = [value[key] for key in sorted(value, key=str) if key != "_sklearn_version"]
    elif inspect.isfunction(value):
        outer, code = inspect.getclosurevars(value), value.__code__
        # Lists and dicts outside a function are as often its logs and caches as its parameters.
        used = {
            name: each
            for name, each in {**outer.globals, **outer.nonlocals}.items()
            if not isinstance(each, list | dict)
        }
        parts = [code.co_code, code.co_names, code.co_consts, value.__defaults__, used]
    elif inspect.ismethod(value):
        parts = [value.__name__, value.__self__]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, Record):
        return value.model_dump_json()
    elif isinstance(value, Sketch):
        parts = [value.count, value.features]
    elif type(value).__name__ == "Booster":
        return str(value.save_raw() if hasattr(value, "save_raw") else value.model_to_string())
    elif hasattr(value, "fit") or type(value).__module__.startswith("sklearn"):
        # A search tree's state is a tuple, with counters that each query changes.
        state = value.__getstate__()
        parts = [type(value).__name__, None if isinstance(state, tuple) else state]
    else:
        return type(value).__name__
    return [_parameters(part, depth - 1) for part in parts]

"""Scoring what was not fitted here: a scikit-learn estimator, or a loss function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.evaluation.risks import Confusion, Constant, tally
from sketchcore.tables import Block, ColumnSelection

if TYPE_CHECKING:
    import pandas as pd


class ExternalScorer:
    """`available` maps each column that the data holds to whether it is a number."""

    def __init__(
        self,
        model: Any,
        available: Mapping[str, bool],
        columns: Sequence[str] | None,
        target: str | None,
    ) -> None:
        self._model, self._named = (
            model,
            not hasattr(model, "fit") or hasattr(model, "feature_names_in_"),
        )
        self.loss_name = _loss_of(model)
        supervised = self.loss_name in ("zero_one", "squared_error")
        if supervised and target is None:
            raise TaskError("Name the column that the estimator predicts, with target=.")
        self._target = target if supervised else None
        default = [
            n for n, number in available.items() if n != self._target and (number or self._named)
        ]
        self._columns = list(columns or getattr(model, "feature_names_in_", default))
        kinds = {name: available.get(name, True) for name in self._columns}
        if self._target is not None:
            kinds[self._target] = self.loss_name == "squared_error"
        self.scoring_request = ColumnSelection(
            tuple(name for name in kinds if kinds[name]),
            tuple(name for name in kinds if not kinds[name]),
        )

    def constant(self) -> Constant:
        return Constant(reason="The Lipschitz constant of a loss defined elsewhere is not known.")

    def _complete(self, block: Block) -> tuple[pd.DataFrame, np.ndarray]:
        frame = block.as_arrow(self.scoring_request).to_pandas()
        complete = np.isfinite(block.numbers).all(axis=1) & frame.notna().all(axis=1).to_numpy()
        return frame[complete], complete

    def _apply(self, method: Any, frame: pd.DataFrame) -> np.ndarray:
        inputs = frame[self._columns]
        try:
            return np.asarray(method(inputs if self._named else inputs.to_numpy()))
        except (ValueError, KeyError) as error:
            raise TaskError(
                f"The model failed on the columns {self._columns}: {error}. Pass the columns that "
                "it takes as columns=."
            ) from error

    def _classes(self, frame: pd.DataFrame) -> np.ndarray:
        from sketchcore.tables import label_text

        names, codes = np.unique(self._apply(self._model.predict, frame), return_inverse=True)
        return np.asarray(np.array([label_text(name) for name in names.tolist()], object)[codes])

    def losses(self, block: Block) -> Floats:
        frame, complete = self._complete(block)
        losses = np.full(len(block), np.nan)
        if len(frame):
            own = self._losses(frame)
            if own.shape != (len(frame),):
                raise TaskError(
                    f"A loss gives one number for each row, not an array of {own.shape}."
                )
            losses[complete] = own
        return losses

    def _losses(self, frame: pd.DataFrame) -> np.ndarray:
        model = self._model
        match self.loss_name:
            case "zero_one":
                return np.asarray(self._classes(frame) != frame[self._target].to_numpy())
            case "squared_error":
                predicted = self._apply(model.predict, frame).ravel()
                return np.asarray((predicted - frame[self._target].to_numpy()) ** 2)
            case "squared_distance":
                return np.asarray(self._apply(model.transform, frame).min(axis=1) ** 2)
            case "negative_log_likelihood":
                return -self._apply(model.score_samples, frame)
        return self._apply(model, frame)

    def confusion(self, block: Block, weights: Floats) -> Confusion | None:
        if self.loss_name != "zero_one":
            return None
        frame, complete = self._complete(block)
        if not len(frame):
            return {}
        return tally(frame[self._target].to_numpy(), self._classes(frame), weights[complete])


def _loss_of(model: Any) -> str:
    if hasattr(model, "__sklearn_tags__"):
        kind = model.__sklearn_tags__().estimator_type
        if kind in ("classifier", "regressor"):
            return "zero_one" if kind == "classifier" else "squared_error"
        if kind == "clusterer" and hasattr(model, "transform"):
            return "squared_distance"
        if hasattr(model, "score_samples"):
            return "negative_log_likelihood"
    elif callable(model):
        return "custom"
    raise TaskError(
        f"A {type(model).__name__} has no known loss. Give a Model, a scikit-learn classifier, "
        "regressor, k-means or density, or a function from a DataFrame to a loss for each row."
    )

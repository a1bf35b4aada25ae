"""What PCA, NMF and dictionaries share: a row as a sum of components, each times its code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.evaluation import Constant
from sketchcore.notebook import Rows
from sketchcore.tasks.model.base import Model, stretch
from sketchcore.tasks.model.fields import require_shape
from sketchcore.tasks.model.plane import Marks, Plane
from sketchcore.tasks.model.reports import numbered_table


class ComponentModel(Model):
    """The components act on (x − mean) / scale. A model with no mean takes it as 0."""

    if TYPE_CHECKING:
        components: Any

    def _codes(self, scaled: Floats) -> Floats:
        raise NotImplementedError

    def _sklearn_estimator(self) -> Any:
        raise NotImplementedError

    def _penalties(self, codes: Floats) -> Floats | float:
        return 0.0

    @property
    def _mean(self) -> Floats | None:
        return getattr(self, "mean", None)

    @property
    def _origin(self) -> Floats:
        return (
            np.zeros(len(self.unit)) if self._mean is None else self.encoding.transform(self._mean)
        )

    def _check_shapes(self) -> None:
        require_shape("components", self.components, None, len(self.unit))
        if self._mean is not None:
            require_shape("mean", self._mean, len(self.unit))

    def point_losses(self, points: Floats) -> Floats:
        codes = self._codes(scaled := (points - self._origin) / self.unit)
        errors = ((scaled - codes @ self.components) ** 2).sum(axis=1)
        return np.asarray(errors + self._penalties(codes))

    def _outputs(self, points: Floats) -> dict[str, np.ndarray]:
        codes = self._codes((points - self._origin) / self.unit)
        return {f"component_{at}": column for at, column in enumerate(codes.T)}

    def _lipschitz(self, unit: Floats) -> Constant:
        # For each code the root of the loss is a distance, in a larger space if it has a penalty.
        return Constant(order=2, constant=stretch(unit, self.unit))

    @property
    def k(self) -> int:
        return len(self.components)

    def parameter_table(self) -> Rows:
        name = "atom" if self.task == "dictionary" else "component"
        explained = getattr(self, "explained_variance_ratio", None)
        return numbered_table(self.encoding, name, self.components, explained=explained)

    def marks(self, plane: Plane) -> Marks:
        return plane.directions(self.encoding, self.components, self._mean, self.unit)

    def _sklearn_steps(self) -> list[Any]:
        from sketchcore.tasks.model.pipelines import scaler

        return [scaler(self._origin, self.unit), self._sklearn_estimator()]

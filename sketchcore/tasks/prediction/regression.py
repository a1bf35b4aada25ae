"""What the regression tasks share: targets that were sketched beside the other columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from pydantic import Field

from sketchcore.arrays import Integers
from sketchcore.errors import TaskError
from sketchcore.sketching import Encoding
from sketchcore.tasks.model.plane import Mark, Marks, Plane
from sketchcore.tasks.prediction.supervised import SupervisedModel


def positions_of_targets(encoding: Encoding, targets: Sequence[str]) -> Integers:
    for column in encoding.categories:
        if column.name in targets:
            raise TaskError(
                f'The target "{column.name}" is a category. To predict it, use the classifier task.'
            )
    return np.array([encoding.spans[name].start for name in targets])


class RegressionModel(SupervisedModel):
    """Predicts targets from columns. Losses are on a target's log scale, if it has one."""

    target: str | list[str] = Field(min_length=1)

    @property
    def targets(self) -> Sequence[str]:
        return [self.target] if isinstance(self.target, str) else self.target

    @cached_property
    def target_positions(self) -> Integers:
        return positions_of_targets(self.encoding, self.targets)

    def marks(self, plane: Plane) -> Marks:
        shown = [at for at, name in enumerate(plane.names) if name in self.targets]
        if not shown or len(plane.names) < 2:
            return [], "To see the fit, show the target against another column."
        target = shown[-1]
        along, edges = plane.positions[1 - target], (plane.x, plane.y)[1 - target].edges
        predicted = self._as_prediction(self.predict_block(plane.rows(self.request))).reshape(
            len(along), -1
        )
        predicted = predicted[:, self.targets.index(plane.names[target])]
        seen = np.isfinite(along) & np.isfinite(predicted)
        along, predicted, weights = along[seen], predicted[seen], plane.coreset.shares[seen]
        edges = [*edges[: -1 : 1 + len(edges) // 32], edges[-1]]
        mass, *sums = (
            np.histogram(along, edges, weights=weights * each)[0] for each in (1, along, predicted)
        )
        means = np.array(sums)[:, mass > 1e-3] / mass[mass > 1e-3]
        line = Mark.at("line", "mean prediction", means if target else means[::-1])
        return [line], "The line is the model's mean prediction for the rows at each value."

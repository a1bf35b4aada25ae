"""Drawing points from a mixture so that each could be a row of the table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from sketchcore.arrays import Floats
from sketchcore.decoding.mixture import Mixture
from sketchcore.decoding.target import Frame
from sketchcore.sketching import Encoding


@dataclass(frozen=True, eq=False)
class Support:
    """The values that rows can take. `extent` is 2 x coordinates, not standardised."""

    encoding: Encoding
    extent: Floats

    @classmethod
    def of(cls, encoding: Encoding, extent: Floats | None) -> Support:
        """Use the exact range where the sketch has one, and else any declared bounds."""
        return cls(encoding, encoding.bounds if extent is None else extent)

    def snap(self, points: Floats) -> Floats:
        """Move standardised points into the range, and to whole numbers where rows have them."""
        encoding = self.encoding
        values = (points * encoding.scale + encoding.centre).clip(*self.extent)
        for column, at in zip(encoding.numbers, encoding.measured, strict=True):
            if self._is_whole(at, column.integer and column.knee is None):
                values[:, at] = np.rint(values[:, at])
            elif column.integer and column.knee:
                values[:, at] = column.transform(np.rint(column.restore(values[:, at])))
            if encoding.missing == "fill":
                values[values[:, at + 1] > 0.5, at] = column.centre
        return np.asarray((values - encoding.centre) / encoding.scale)

    def _is_whole(self, at: int, in_pilot: bool) -> bool:
        # Ends that are fractions show that the pilot's whole numbers were not the rule.
        ends = self.extent[:, at]
        return in_pilot and (self.encoding.missing == "fill" or bool(np.all(ends == np.rint(ends))))

    @property
    def choices(self) -> list[slice]:
        """The runs of indicator coordinates: each category, and each flag for a filled value."""
        encoding = self.encoding
        flags = [slice(at + 1, at + 2) for at in encoding.measured if encoding.missing == "fill"]
        return [encoding.spans[column.name] for column in encoding.categories] + flags


def draw_points(
    mixture: Mixture, frame: Frame, support: Support, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return about `count` standardised points, and weights under which they follow the mixture."""
    # Light components are often the tails, which matter beyond their weight.
    shares = mixture.weights**0.7
    counts = np.ceil(count * shares / shares.sum()).astype(int)
    normals = _even_normals(int(counts.sum()), mixture.factors.shape[2], rng)
    choices, pieces = support.choices, []
    for mean, factor, own in zip(
        mixture.means, mixture.factors, np.split(normals, np.cumsum(counts)[:-1]), strict=True
    ):
        centre = frame.mean + frame.basis @ mean
        loadings = np.hstack([frame.basis @ factor, frame.rest])
        latent = np.hstack([own, rng.standard_normal((len(own), frame.rest.shape[1]))])
        pieces.append(_with_choices(centre, loadings, latent, choices, rng))
    return support.snap(np.concatenate(pieces)), (mixture.weights / counts).repeat(counts) + 1e-300


def _even_normals(count: int, width: int, rng: np.random.Generator) -> Floats:
    """Draw normal points more evenly than chance would; any run of them is even too."""
    if not width:
        return np.empty((count, 0))
    from scipy.stats import qmc  # Slow to import, and the service starts without it.

    uniform = qmc.Sobol(width, seed=int(rng.integers(2**31))).random_base2(count.bit_length())
    return np.asarray(ndtri(uniform[:count] + 2.0**-31))


def _with_choices(
    centre: Floats, loadings: Floats, latent: Floats, choices: list[slice], rng: np.random.Generator
) -> Floats:
    """Return centre + loadings @ latent, with each run of indicators made a valid choice.

    A level is drawn with the Gaussian's conditional mean as its probability, and the other
    coordinates are then conditioned on it. That keeps the component's first two moments.
    """
    expected, drawn = np.zeros_like(latent), []
    for span in choices:
        own = loadings[span]
        chances = (centre[span] + expected @ own.T).clip(0)
        if len(own) == 1:
            chosen = rng.random(chances.shape) < chances
        else:
            passed = chances.cumsum(axis=1)
            level = (passed <= rng.random((len(passed), 1)) * passed[:, -1:]).sum(axis=1)
            chosen = np.eye(len(own), dtype=bool)[level.clip(max=len(own) - 1)]
        drawn.append(chosen)
        if own.any():
            # The ridge stops a level that was thought impossible from flinging its point away.
            gain = np.linalg.solve(own @ own.T + 3e-3 * np.eye(len(own)), own)
            latent = latent + (chosen - centre[span] - latent @ own.T) @ gain
            expected = expected + (chosen - centre[span] - expected @ own.T) @ gain
    points = centre + latent @ loadings.T
    for span, chosen in zip(choices, drawn, strict=True):
        points[:, span] = chosen
    return points

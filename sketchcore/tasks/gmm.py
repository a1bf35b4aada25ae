"""A Gaussian mixture, fitted by likelihood, and scored by that or by Wasserstein distance."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa
import scipy
from pydantic import Field

from sketchcore import decoding
from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.evaluation import LIKELIHOOD, Constant, LossTraits
from sketchcore.notebook import Rows
from sketchcore.tables import ReadOptions
from sketchcore.tasks.centres.clustering import cluster_verdict, nearest
from sketchcore.tasks.model.base import Model, stretch
from sketchcore.tasks.model.fields import Matrices, Matrix, Vector, require_shape
from sketchcore.tasks.model.plane import Mark, Marks, Plane
from sketchcore.tasks.model.problem import FitProblem, TaskOptions, require_seed
from sketchcore.tasks.model.reports import numbered_table
from sketchcore.threads import stopping_point

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints

Loss = Literal["log_likelihood", "wasserstein"]
# Weights, means, and full covariances or their diagonals.
Parameters = tuple[Floats, Floats, Floats]


class MixtureOptions(TaskOptions):
    objective = ("regularization",)

    k: int = Field(ge=1, le=256, description="The number of components.")
    covariance: Literal["full", "diagonal"] = Field(
        default="full", description="Of each component."
    )
    regularization: float = Field(
        default=1e-4, ge=1e-10, le=1e6, description="Added to each standardised variance."
    )
    loss: Loss = Field(
        default="log_likelihood", description="How the model is scored. It is fitted by likelihood."
    )
    decoder: Literal["coreset", "matching"] = Field(
        default="coreset", description="`matching` fits k Gaussians straight to the sketch."
    )


class MixtureModel(Model):
    """A Gaussian mixture. Covariances and the density are on a column's log scale, if any.

    Attributes
    ----------
    weights : ndarray
        Each component's share of the rows, the largest first.
    means : ndarray, k x coordinates
        In the table's units.
    covariances : ndarray
        A matrix for each component, or its diagonal.

    Examples
    --------
    >>> sc.decode(sketch, "gmm", k=3).sample(5).shape
    (5, 2)
    """

    Options = MixtureOptions
    task: Literal["gmm"] = "gmm"
    loss: Loss = "log_likelihood"
    weights: Vector
    means: Matrix
    covariances: Matrices = Field(description="A matrix for each component, or its diagonal.")

    def _check_shapes(self) -> None:
        count, width = len(self.weights), len(self.unit)
        require_shape("means", self.means, count, width)
        require_shape(
            "covariances", self.covariances, count, *[width] * (self.covariances.ndim - 1)
        )
        if self.weights.min() <= 0 or abs(self.weights.sum() - 1) > 1e-4:
            raise ValueError("weights must be positive and sum to 1")
        try:
            np.linalg.cholesky(self._full_covariances)
        except np.linalg.LinAlgError:
            raise ValueError("covariances must be positive definite") from None

    @property
    def centers(self) -> Floats:
        return self.means

    @cached_property
    def _full_covariances(self) -> Floats:
        covariances = self.covariances
        return (
            covariances
            if covariances.ndim == 3
            else covariances[:, :, None] * np.eye(covariances.shape[1])
        )

    def _joint(self, points: Floats) -> Floats:
        return _log_joint(
            points, (self.weights, self.encoding.transform(self.means), self.covariances)
        )

    def responsibilities(self, points: Floats) -> tuple[Floats, Floats]:
        """Return each point's log density, and as components x points each one's share of it."""
        return _normalise(self._joint(points))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw points in the modelled units."""
        factors, means = (
            np.linalg.cholesky(self._full_covariances),
            self.encoding.transform(self.means),
        )
        sizes = rng.multinomial(count, self.weights / self.weights.sum())
        pieces = [
            mean + rng.standard_normal((size, len(mean))) @ factor.T
            for mean, factor, size in zip(means, factors, sizes, strict=True)
        ]
        return rng.permutation(np.concatenate(pieces))

    def sample(self, count: int, seed: int = 0) -> Floats:
        """Draw points, count x coordinates, in the table's units.

        Parameters
        ----------
        count : int
        seed : int, default 0

        Returns
        -------
        ndarray
        """
        require_seed(seed)
        if not isinstance(count, int | np.integer) or count < 0:
            raise TaskError(f"Cannot draw {count!r} points. Give a whole number, 0 or more.")
        return self.encoding.restore(self.draw(count, np.random.default_rng(seed)))

    def log_density(self, rows: object, *, read: ReadOptions | None = None) -> Floats:
        """Return the log density at each row, or NaN where the model has no rule for it.

        Parameters
        ----------
        rows : table
            A path, DataFrame, Arrow table or array that has the model's columns.
        read : ReadOptions, optional
            How to read a file.

        Returns
        -------
        ndarray
        """
        return np.asarray(self._over_rows(rows, read)["log_density"].to_numpy())

    @property
    def loss_traits(self) -> LossTraits:
        if self.loss == "wasserstein":
            return LossTraits("wasserstein_1", additive=False)
        traits = replace(LIKELIHOOD, quadratic=self.k == 1)
        # Diagonal components can be thin in fewer directions, so they feel a coreset's blur less.
        diagonal = replace(traits, interval_inflation=1.9, noise_error=1.2)
        return diagonal if self.covariances.ndim == 2 else traits

    def point_losses(self, points: Floats) -> Floats:
        return -_normalise(self._joint(points))[0]

    def _outputs(self, points: Floats) -> dict[str, np.ndarray]:
        joint = self._joint(points)
        return {"cluster": joint.argmax(axis=0), "log_density": _normalise(joint)[0]}

    def _as_prediction(self, outputs: pa.Table) -> np.ndarray:
        return np.asarray(outputs["cluster"].fill_null(-1).to_numpy())

    def _lipschitz(self, unit: Floats) -> Constant:
        if self.loss == "wasserstein":
            return Constant(order=1, constant=stretch(unit, self.unit))
        return Constant(
            reason="No power of a log-likelihood is Lipschitz. The wasserstein loss has one."
        )

    @property
    def k(self) -> int:
        return len(self.weights)

    @property
    def landmarks(self) -> Floats:
        return self.means

    def facts(self) -> dict[str, object]:
        note = "by likelihood; the wasserstein loss only scores it"
        return {"fitted": note if self.loss == "wasserstein" else None, **super().facts()}

    def parameter_table(self) -> Rows:
        return numbered_table(self.encoding, "component", self.means, share=self.weights)

    def marks(self, plane: Plane) -> Marks:
        centres, meaning = plane.centres(self.encoding, self.means)
        if not plane.is_numeric:
            return centres, meaning
        at = [self.encoding.spans[name].start for name in plane.names]
        turn = np.linspace(0, 2 * np.pi, 65)
        rings = []
        for number, mean in enumerate(self.encoding.transform(self.means)):
            root = np.linalg.cholesky(self._full_covariances[number][np.ix_(at, at)])
            ring = np.tile(mean, (len(turn), 1))
            ring[:, at] += 2 * (root @ [np.cos(turn), np.sin(turn)]).T
            rings.append(Mark.at("line", number, plane.place(self.encoding, ring)))
        return [*rings, *centres], f"{meaning} Rings are two standard deviations out."

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.mixture import GaussianMixture

        from sketchcore.tasks.model.pipelines import fitted

        full = self.covariances.ndim == 3
        inverse_roots = np.linalg.inv(np.linalg.cholesky(self._full_covariances)).transpose(0, 2, 1)
        estimator = fitted(
            GaussianMixture(len(self.weights), covariance_type="full" if full else "diag"),
            len(self.unit),
            weights_=self.weights,
            means_=self.encoding.transform(self.means),
            covariances_=self.covariances,
            precisions_cholesky_=inverse_roots if full else self.covariances**-0.5,
            precisions_=np.linalg.inv(self.covariances) if full else 1 / self.covariances,
        )
        return [estimator]


def fit(problem: FitProblem, options: MixtureOptions) -> MixtureModel:
    problem.require_rows(options.k)
    scale, full = problem.deviation, options.covariance == "full"
    cloud = problem.coreset().scaled(problem.mean, scale)
    decode = _match if options.decoder == "matching" and not cloud.exact else _search
    weights, means, covariances = decode(problem, cloud, options)
    order = np.argsort(-weights, kind="stable")
    categories = problem.encoding.categories if options.k > 1 else ()
    notes = [
        f'A mixture spends its components on the levels of "{column.name}". To find other '
        "structure, leave that column out of the fit."
        for column in categories
    ]
    return MixtureModel(
        **problem.fields(scale),
        loss=options.loss,
        weights=weights[order],
        means=problem.encoding.restore(means[order] * scale + problem.mean),
        covariances=covariances[order] * (np.outer(scale, scale) if full else scale**2),
        verdict=cluster_verdict(problem, cloud, len(weights), options.k).warning(*notes),
    )


def _log_joint(points: Floats, parameters: Parameters) -> Floats:
    """Return log(weight x density), components x points."""
    rows = []
    for weight, mean, covariance in zip(*parameters, strict=True):
        if covariance.ndim == 2:
            factor = np.linalg.cholesky(covariance)
            whitened, roots = (points - mean) @ np.linalg.inv(factor).T, np.diag(factor)
        else:
            roots = np.sqrt(covariance)
            whitened = (points - mean) / roots
        constant = np.log(weight) - np.log(roots * np.sqrt(2 * np.pi)).sum()
        rows.append(constant - np.einsum("ij,ij->i", whitened, whitened) / 2)
    return np.array(rows)


def _normalise(joint: Floats) -> tuple[Floats, Floats]:
    """Return each point's log density, and each component's responsibility for it."""
    top = joint.max(axis=0)
    # The floor keeps out subnormal numbers, on which arithmetic is slow.
    shares = scipy.special.softmax(np.maximum(joint - top, -60), axis=0)
    return top - np.log(shares.max(axis=0)), shares


def _maximise(cloud: WeightedPoints, responsibility: Floats, options: MixtureOptions) -> Parameters:
    masses = responsibility * cloud.shares + 1e-30
    weights = masses.sum(axis=1)
    masses /= weights[:, None]
    means, covariances = masses @ cloud.points, []
    for mass, mean in zip(masses, means, strict=True):
        gaps = cloud.points - mean
        covariances.append(
            (gaps.T * mass) @ gaps if options.covariance == "full" else mass @ gaps**2
        )
    return weights, means, _regularised(np.array(covariances), options)


def _regularised(covariances: Floats, options: MixtureOptions) -> Floats:
    ridge = np.eye(covariances.shape[1]) if covariances.ndim == 3 else 1.0
    return np.asarray(covariances + options.regularization * ridge)


def _expect_and_maximise(
    cloud: WeightedPoints, parameters: Parameters, options: MixtureOptions, steps: int
) -> tuple[float, Parameters]:
    """Run weighted EM, which scikit-learn lacks. Return the mean log-likelihood too."""
    score = -np.inf
    for _ in range(steps):
        stopping_point()
        densities, responsibility = _normalise(_log_joint(cloud.points, parameters))
        before, score = score, float(cloud.shares @ densities)
        if score - before < 3e-4:
            break
        parameters = _maximise(cloud, responsibility, options)
    return score, parameters


def _search(problem: FitProblem, cloud: WeightedPoints, options: MixtureOptions) -> Parameters:
    from sketchcore.tasks.centres.lloyd import lloyd
    from sketchcore.tasks.centres.search import search_centres  # Numba is slow to import.

    few, fits = cloud.thinned(max(5000, 30 * options.k), problem.rng), []
    centres = search_centres(few, options.k, problem.rng, starts=1)
    for _ in range(4 if len(centres) == options.k > 1 else 1):
        start = np.eye(len(centres))[:, nearest(few.points, centres)[0]]
        fits.append(_expect_and_maximise(few, _maximise(few, start, options), options, 60))
        chosen = problem.rng.choice(len(few.points), len(centres), replace=False, p=few.shares)
        centres = lloyd(few.points, few.weights, few.points[chosen], 1e-2).centres
    return _expect_and_maximise(cloud, max(fits, key=lambda each: each[0])[1], options, 30)[1]


def regroup_mixture(
    cloud: WeightedPoints,
    start: Parameters,
    options: MixtureOptions,
    tries: int,
    rng: np.random.Generator,
) -> tuple[float, Parameters]:
    """Leave a local optimum by dropping one component and splitting another (Ueda et al., 2000).

    Return the mean log-likelihood too.
    """
    few = cloud.thinned(max(6000, 30 * options.k), rng)
    score, best = _expect_and_maximise(few, start, options, 30)
    for _ in range(tries if options.k > 2 else 0):
        joint = _log_joint(few.points, best)
        # A component is missed little if others explain its points nearly as well.
        missed = -np.log1p(-_normalise(joint)[1].clip(0, 1 - 1e-6)) @ few.shares + 1e-9
        dropped = rng.choice(options.k, p=(1 / missed) / (1 / missed).sum())
        shares = _normalise(np.delete(joint, dropped, axis=0))[1]
        odds = np.sqrt(shares @ few.shares)
        split = rng.choice(options.k - 1, p=odds / odds.sum())
        mass = shares[split] * few.shares
        gaps = few.points - mass @ few.points / mass.sum()
        spread = np.sqrt(mass @ gaps**2 / mass.sum()) + 1e-12
        side = gaps[:, rng.choice(len(spread), p=spread / spread.sum())] > 0
        shares = np.vstack([shares, shares[split] * side])
        shares[split] *= ~side
        trial = _expect_and_maximise(few, _maximise(few, shares, options), options, 12)
        if trial[0] > score - 0.05:
            trial = _expect_and_maximise(few, trial[1], options, 20)
        if trial[0] > score + 0.005:
            score, best = trial
    return _expect_and_maximise(cloud, best, options, 12)


def _match(problem: FitProblem, cloud: WeightedPoints, options: MixtureOptions) -> Parameters:
    """Greedy pursuit often ends in a poor optimum, so keep the likeliest of a few."""
    tried = [_pursued(problem, options) for _ in range(3)]
    return max(tried, key=lambda each: cloud.shares @ _normalise(_log_joint(cloud.points, each))[0])


def _pursued(problem: FitProblem, options: MixtureOptions) -> Parameters:
    mixture = decoding.pursue(problem.sketch, options.k, options.covariance, problem.rng)
    factors = mixture.factors[:, problem.at] / problem.deviation[:, None]
    full = options.covariance == "full"
    covariances = factors @ factors.transpose(0, 2, 1) if full else (factors**2).sum(axis=2)
    means = (mixture.means[:, problem.at] - problem.mean) / problem.deviation
    return mixture.weights + 1e-300, means, _regularised(covariances, options)

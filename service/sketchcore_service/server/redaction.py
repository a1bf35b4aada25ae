"""The one rule for what a site may learn of other sites' rows. docs/site-view.md explains it.

A site knows its own sums, so whatever it is told of the pool, it is told of the rest. The rule
therefore works on the other sites' sums alone, before any model, query or comparison sees them:

- A group, or a tail shell, of fewer than the minimum of rows is left out.
- Features and cells cannot be left out one by one, since the totals would give them back. They get
  noise that hides a few rows, and so do moments of which an entry rests on a few rows.
- Anything that holds a single value, such as a range, is left out. So is any kind of statistic
  that is not named here.

The noise is recorded as a private release's is, so every interval and test allows for it.
"""

from __future__ import annotations

import hashlib
import math
import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from sketchcore import decoding
from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.sketching import Moments, Noise, Shell, Sketch, Spec, Sums
from sketchcore.storage import CollectionSummary, exposure_warning

# The minimum of rows is this many deviations of the noise, so fewer do not stand out in a search.
DEVIATIONS = 4


@dataclass
class _Memo:
    rest: Sketch
    pool: tuple[Sketch, Sketch] | None = None  # The site's own sums, and the total with them.


def seen_by_a_site(others: Sketch, own: Sketch | None, minimum: int, secret: str) -> Sketch:
    """Return what a site may use of the `others`, plus its `own` sums if they are given.

    While both stay the same, so does the object returned, and with it its coreset.
    """
    memo = decoding.cached_on(
        others, ("redacted", minimum), lambda: _Memo(redacted(others, minimum, secret))
    )
    if own is None:
        return memo.rest
    pool = memo.pool
    if pool is None or pool[0] is not own:
        pool = memo.pool = own, own + memo.rest
    return pool[1]


def summary_for_a_site(summary: CollectionSummary, site: str) -> CollectionSummary:
    """Return the pool's totals and the site's own line. A total of too few rows is left out."""
    own, minimum = summary.sites.get(site), summary.policy.min_other_rows
    totals = {}
    for name in ("count", "skipped", "contributions"):
        ours = getattr(own, name, 0)
        rows = "count" if name == "contributions" else name
        is_thin = getattr(summary, rows) - getattr(own, rows, 0) < minimum
        totals[name] = ours if is_thin else getattr(summary, name)
    warnings = [exposure_warning(own.exposed)] if own and own.exposed else []
    return summary.copy_with(sites={site: own} if own else {}, warnings=warnings, **totals)


def redacted(sketch: Sketch, minimum: int, secret: str) -> Sketch:
    """Return the part of a sketch that rests on `minimum` rows. `secret` seeds the noise."""
    if minimum == 1 or (sketch.privacy and not sketch.privacy.partial):
        return replace(sketch)
    parts = {}
    for label, sums in sketch.parts.items():
        if shown := _Group(sketch.spec, minimum, f"{secret}/{label}").redacted(sums):
            parts[label] = shown
    missing = {name: count for name, count in sketch.missing.items() if count >= minimum}
    skipped = sketch.skipped if sketch.skipped >= minimum else 0
    if not skipped and sketch.spec.missing == "skip":
        missing = {}
    return Sketch(sketch.spec, parts, skipped, missing, sketch.privacy)


@dataclass(frozen=True)
class _Group:
    """The rule for one group. Its noise never changes, so asking again cannot average it away."""

    spec: Spec
    minimum: int
    seed: str

    def redacted(self, sums: Sums) -> Sums | None:
        core, shells = self._layers(sums)
        layers = [*filter(None, [core]), *(shell.moments for shell in shells.values())]
        if not layers:
            return None
        is_whole = sum(layer.count for layer in layers) == sums.count
        moments = sums.moments if is_whole else reduce(operator.add, layers)
        variance = self._rows**2
        noise = Noise(features=variance * self.spec.size)
        if any(map(self._has_rare_levels, layers)) or self._has_a_spike(sums, moments):
            moments = self._noisy_moments(moments)
            noise = replace(noise, first=variance, second=variance)
        if sums.crosstabs is not None:
            noise = replace(noise, histograms=variance, pairs=variance)
        return Sums(
            moments=moments,
            features=self._noisy_features("features", sums.features),
            # A shell's moments stay exact, so one with a rare level joins the core.
            shells={
                level: self._noisy_shell(level, shell)
                for level, shell in shells.items()
                if not self._has_rare_levels(shell.moments)
            },
            crosstabs=None if sums.crosstabs is None else self._noisy_cells(sums.crosstabs),
            noise=sums.noise + noise,
        )

    def _layers(self, sums: Sums) -> tuple[Moments | None, dict[int, Shell]]:
        """Return the core and the shells, less any with too few rows."""
        shells, core = dict(sums.shells), None
        if sums.count > sum(shell.count for shell in shells.values()):
            core = reduce(operator.sub, (shell.moments for shell in shells.values()), sums.moments)
        if core and 0 in shells and shells[0].count < self.minimum:
            # An ordinary tail adds little to any column's spread, and hides in the core.
            joined = core + shells[0].moments
            at = self.spec.encoding.measured
            spread, before = np.diag(joined.scatter)[at], np.diag(core.scatter)[at]
            if np.all(spread - before <= spread / self.minimum + 1e-18):
                core = joined
        thick = {level: shell for level, shell in shells.items() if shell.count >= self.minimum}
        return core if core and core.count >= self.minimum else None, thick

    @property
    def _rows(self) -> float:
        """The deviation of the noise, in rows."""
        return self.minimum / DEVIATIONS

    def _has_rare_levels(self, moments: Moments) -> bool:
        """Say whether a few rows have, or lack, a level, a missing value, or a pair of these."""
        at = np.setdiff1d(np.arange(len(moments.mean)), self.spec.encoding.measured)
        alone = moments.count * moments.mean[at]
        both = moments.scatter[np.ix_(at, at)] + np.outer(alone, moments.mean[at])
        neither = moments.count - alone - alone[:, None] + both
        counts = np.array([both, alone - both, neither])
        return bool(np.any((counts > 0.5) & (counts < self.minimum - 0.5)))

    def _has_a_spike(self, sums: Sums, moments: Moments) -> bool:
        """Say whether a number owes its spread to a few rows, as a rare flag does."""
        spec, at = self.spec, self.spec.encoding.measured
        if (binning := spec.binning) and sums.crosstabs is not None:
            fullest = [binning.histogram(sums.crosstabs, each).max() for each in binning.numbers]
            if any(0 < sums.count - int(count) < self.minimum for count in fullest):
                return True
        if sums.extent is None:
            return False
        ends = (sums.extent - spec.encoding.centre) / spec.encoding.scale
        if moments.count < sums.count:  # The range may be that of rows which are left out.
            thick = (level for level, shell in sums.shells.items() if shell.count >= self.minimum)
            radius = spec.shell_radius(max(thick, default=-1) + 1)
            ends = ends.clip(-radius, radius)
        farthest = ((ends - moments.mean) ** 2).max(axis=0)[at]
        share = max(1 / self.minimum, DEVIATIONS**2 / moments.count)
        return bool(np.any(farthest > share * np.diag(moments.scatter)[at] + 1e-18))

    def _noisy_cells(self, cells: Integers) -> Integers:
        """Each number's last few rows at either end are counted in the bin of the next."""
        binning = self.spec.binning
        assert binning is not None
        cells, errors = cells.astype(np.int64), np.rint(self._draw("cells", len(cells)))
        for at in binning.numbers:
            counts, noise = (binning.histogram(each, at)[:-1] for each in (cells, errors))
            for ahead, noise_ahead in ((counts, noise), (counts[::-1], noise[::-1])):
                if len(reached := np.flatnonzero(np.cumsum(ahead) >= self.minimum)):
                    ahead[reached[0]] += ahead[: reached[0]].sum()
                    ahead[: reached[0]] = noise_ahead[: reached[0]] = 0
        return cells + errors.astype(np.int64)

    def _noisy_moments(self, moments: Moments) -> Moments:
        count, width = moments.count, len(moments.mean)
        mean = moments.mean + self._draw("first", width) / count
        errors = self._draw("second", width, width)
        shift = count * (np.outer(moments.mean, moments.mean) - np.outer(mean, mean))
        return Moments(count, mean, moments.scatter + shift + (errors + errors.T) / 2)

    def _noisy_shell(self, level: int, shell: Shell) -> Shell:
        features = self._noisy_features(f"shell {level}", shell.features)
        return Shell(shell.moments, features, Noise(features=self._rows**2 * len(features)))

    def _noisy_features(self, name: str, features: Complexes) -> Complexes:
        """One row adds a vector of length √size, so the noise along it is `_rows` rows."""
        errors = self._draw(name, 2 * len(features)).view(np.complex128)
        return np.asarray(features + math.sqrt(len(features)) * errors)

    def _draw(self, name: str, *shape: int) -> Floats:
        digest = hashlib.sha256(f"{name}/{self.seed}".encode(errors="backslashreplace")).digest()
        return np.random.default_rng(list(digest)).normal(0, self._rows, shape)

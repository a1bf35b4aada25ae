"""Carrying sums to an extension of their spec, with no rows.

An old row is 0 in each new coordinate, but for the indicator that a new column is missing, which no
frequency sees. So its features stay as they are, and its moments and cells only move.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching.file import SketchContent
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import CREDIBLE, Clipping, Noise
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.crosstabs import narrowed
from sketchcore.sketching.statistics.extremes import Shell
from sketchcore.sketching.statistics.gaps import GapStatistic
from sketchcore.sketching.statistics.profiles import Profile
from sketchcore.sketching.statistics.sums import Sums
from sketchcore.sketching.statistics.values import ValueCounts
from sketchcore.sketching.statistics.wide_bins import WideBins, WideBinStatistic

_LARGEST = np.finfo(np.float64).max


def carried(sketch: SketchContent, spec: Spec) -> SketchContent:
    """Return a sketch under an extension of its spec."""
    carry, old = _Carry(sketch.spec, spec), sketch.spec
    parts = {label: carry.sums(sums) for label, sums in sketch.parts.items()}
    profiles = {}
    for label, profile in sketch.skipped_profiles.items():
        moves = _Moves(carry, profile.histograms, profile, {}, 0)
        profiles[label] = moves.profile(profile)
        # Only a group records wide bins, and `describe` takes them from all.
        for first in list(parts)[:1]:
            wide_bins = WideBinStatistic.merge(parts[first].wide_bins, moves.wide_bins)
            parts[first] = replace(parts[first], wide_bins=wide_bins)
    rows = sketch.skipped + sum(sums.count for sums in parts.values())
    names = dict(zip(old.columns, spec.columns, strict=False))
    missing = {names.get(name, name): count for name, count in sketch.missing.items()}
    # A release counts no missing values apart from its cells.
    if rows and (not sketch.privacy or sketch.privacy.partial):
        missing |= {column.source: rows for column in spec.inputs[len(old.inputs) :]}
    missing = dict(sorted(missing.items()))
    return SketchContent(spec, parts, sketch.skipped, missing, sketch.privacy, profiles)


def _require_extension(old: Spec, new: Spec) -> None:
    """Raise ValueError unless all that the old spec's sums depend on is still there."""
    at, known = old.encoding.places_in(new.encoding), len(old.inputs)
    ones = [new.encoding.spans[name].stop - 1 for name in new.columns[known:]]
    holds = [len(new.inputs) >= known, new.encoding.imputes or not ones]
    holds += [
        getattr(old, each) == getattr(new, each) for each in ("by", "kernel", "version", "cubes")
    ]
    for ours, theirs in (
        (old.frequencies, new.frequencies),
        (old.shell_frequencies, new.shell_frequencies),
    ):
        holds.append(
            ours == (theirs and theirs.on(at)) and not (theirs and theirs.base[:, ones].any())
        )
    for a, b in zip(old.inputs, new.inputs, strict=False):
        holds += [
            getattr(a, each) == getattr(b, each) for each in ("centre", "scale", "knee", "aside")
        ]
        holds.append(a.levels == (b.levels and b.levels[: len(a.levels or ())]))
    before, after = old.bins.layout, new.bins.layout
    holds += [set(a.edges) <= set(b.edges) for a, b in zip(before.bins, after.bins, strict=False)]
    holds += [before.orders == after.orders, before.target == after.target]
    holds += [before.pairs == tuple(pair for pair in after.pairs if pair[1] < known)]
    if not all(holds) or bool(old.crosstabs) != bool(new.crosstabs):
        raise ValueError("not an extension")


class _Carry:
    """Where one spec's coordinates lie in an extension's. Columns and levels are only appended."""

    def __init__(self, old: Spec, new: Spec) -> None:
        _require_extension(old, new)
        self.old, self.new = old, new
        self.places = old.encoding.places_in(new.encoding)
        added = new.columns[len(old.inputs) :]
        self._ones = [new.encoding.spans[name].stop - 1 for name in added]
        self.more_numbers = len(new.encoding.numbers) - len(old.encoding.numbers)

    def sums(self, sums: Sums) -> Sums:
        old, new, noise = self.old, self.new, sums.noise
        histograms = sums.crosstabs
        if histograms is None:
            histograms = self._level_counts(sums.moments)
        floor = CREDIBLE * np.sqrt(noise.histograms or noise.first)
        moves = _Moves(self, histograms, sums.profile, sums.wide_bins, floor)
        extent = sums.extent
        if extent is not None:
            extent = np.tile(new.encoding.centre, (2, 1))
            extent[:, self._ones], extent[:, self.places] = 1, sums.extent
        values = sums.values
        if new.counted and (values or not (old.counted or noise)):
            values = (*(values or ()), *[ValueCounts()] * (len(new.counted) - len(old.counted)))
        return replace(
            sums,
            moments=self._moments(sums.moments),
            extent=extent,
            shells={
                level: Shell(self._moments(shell.moments), shell.features)
                for level, shell in sums.shells.items()
            },
            noise=self._noise(noise),
            crosstabs=None if sums.crosstabs is None else moves.cells(sums.crosstabs, sums.count),
            target_sums=None
            if sums.target_sums is None
            else narrowed(np.array([moves.cells(each) for each in sums.target_sums], np.int64)),
            profile=sums.profile and moves.profile(sums.profile),
            gap_squares=self._gap_squares(sums),
            values=values,
            wide_bins=moves.wide_bins,
        )

    def _level_counts(self, moments: Moments) -> Integers:
        """Return the histograms of a spec with no cross-tabs, as far as its levels go."""
        bins, encoding = self.old.bins, self.old.encoding
        counts = np.zeros(bins.cells, np.int64)
        for at, column in enumerate(encoding.columns):
            if column.levels is not None:
                shares = moments.mean[encoding.spans[column.name]]
                bins.histogram(counts, at)[: len(shares)] = np.rint(shares * moments.count)
        return counts

    def _moments(self, moments: Moments) -> Moments:
        width = len(self.new.encoding.names)
        mean, scatter = np.zeros(width), np.zeros((width, width))
        mean[self._ones], mean[self.places] = 1, moments.mean
        scatter[np.ix_(self.places, self.places)] = moments.scatter
        return Moments(moments.count, mean, scatter)

    def _gap_squares(self, sums: Sums) -> Floats | None:
        if sums.noise or not GapStatistic.is_kept(self.new):
            return None
        at, moments = self.old.encoding.measured, sums.moments
        squares = np.zeros((len(at) + self.more_numbers,) * 2)
        if sums.gap_squares is not None:
            squares[: len(at), : len(at)] = sums.gap_squares
        whole = np.diag(moments.scatter)[at] + moments.count * moments.mean[at] ** 2
        squares[: len(at), len(at) :] = whole[:, None]
        return squares

    def _noise(self, noise: Noise) -> Noise:
        if (old := noise.clipping) is None:
            return noise
        new, width = Clipping.first(self.new.encoding, self.new.binning), len(old.gain)
        clipping = replace(
            new,
            bounds=np.hstack([old.bounds, new.bounds[:, width:]]),
            gain=np.append(old.gain, new.gain[width:]),
            beyond=np.append(old.beyond, new.beyond[width:]),
        )
        return noise.under(clipping)


class _Moves:
    """The new fine and coarse bin for each old one, given the rows that the old ones hold.

    A bin that was split goes whole to one of its parts. If its rows may be in others too, that
    part is marked as wide.
    """

    def __init__(
        self,
        carry: _Carry,
        histograms: Integers,
        profile: Profile | None,
        wide_bins: WideBins,
        floor: float,
    ) -> None:
        self._old, self._new, self._more_numbers = (
            carry.old.bins,
            carry.new.bins,
            carry.more_numbers,
        )
        self.wide_bins: WideBins = {}
        self._fine: list[Integers] = []
        self._coarse: list[Integers] = []
        for at, column in enumerate(self._old.columns):
            counts = self._old.histogram(histograms, at)
            first, last = self._parts(at)
            homes, ends = first.copy(), np.array([first, last])
            for (wide_at, own), (low, high) in wide_bins.items():
                if wide_at == at:
                    ends[:, own] = first[low], last[high]
            if column.levels is not None:
                homes[-2] = last[-2]
                coarse = homes
            else:
                if profile and profile.extent is not None and counts[:-1].any():
                    extent = profile.extent[:, self._old.numbers.index(at)]
                    ends[:, :-1] = ends[:, :-1].clip(*self._new.layout.bins[at].locate(extent))
                is_used = counts > floor
                homes[is_used] = ends[0].clip(first, last)[is_used]
                coarse = self._keep_together(at, homes, ends, counts * is_used)
            for own in np.flatnonzero((counts > floor) & (ends != homes).any(axis=0)).tolist():
                home = int(homes[own])
                span = min(int(ends[0, own]), home), max(int(ends[1, own]), home)
                self.wide_bins = WideBinStatistic.merge(self.wide_bins, {(at, home): span})
            self._fine.append(homes)
            self._coarse.append(coarse)

    def _parts(self, at: int) -> tuple[Integers, Integers]:
        """Return the first and the last of the new fine bins that each old one covers."""
        missing, levels = len(self._new.coarse[at]) - 1, self._old.columns[at].levels
        if levels is not None:
            first = np.append(np.arange(len(levels) + 1), missing)
        else:
            points = self._new.layout.bins[at].locate(np.array(self._old.layout.bins[at].edges))
            first = np.concatenate([[0], np.add.outer(points, [0, 1]).ravel(), [missing]])
        return first, np.append(first[1:] - 1, missing)

    def _keep_together(
        self, at: int, homes: Integers, ends: Integers, counts: Integers
    ) -> Integers:
        """Choose a new coarse bin for each old one, and move all its rows into that.

        The tables do not say which of a coarse bin's rows are in which of its fine bins.
        """
        old, new = self._old.coarse[at], self._new.coarse[at]
        chosen = new[homes[np.searchsorted(old, np.arange(old[-1] + 1))]]
        is_unsure: Flags = (counts > 0) & (
            (ends != homes).any(axis=0) | (new[homes] != chosen[old])
        )
        for coarse in np.unique(old[is_unsure]).tolist():
            members = np.flatnonzero((old == coarse) & (counts > 0))
            chosen[coarse] = np.bincount(new[homes[members]], counts[members]).argmax()
            inside = np.flatnonzero(new == chosen[coarse])
            # A bin of one value cannot be wide, so these go to the nearest open one.
            open_bins = inside[inside % 2 == 0] if len(inside) > 1 else inside
            for own in members.tolist():
                if new[homes[own]] != chosen[coarse] or (ends[:, own] != homes[own]).any():
                    homes[own] = open_bins[np.abs(open_bins - homes[own]).argmin()]
        return np.asarray(chosen)

    def _histograms(self, values: Floats, total: float) -> Floats:
        """Move what lies on the fine bins. A new column's missing values get the `total`."""
        new, moved = self._new, np.zeros(self._new.starts[-1])
        for at, homes in enumerate(self._fine):
            np.add.at(new.histogram(moved, at), homes, self._old.histogram(values, at))
        moved[new.starts[len(self._fine) + 1 :] - 1] = total
        return moved

    def cells(self, cells: Integers, count: int | None = None) -> Integers:
        old, new = self._old, self._new
        total = old.histogram(cells, 0).sum(dtype=np.int64) if count is None else count
        moved = np.zeros(new.cells, np.int64)
        moved[: new.starts[-1]] = self._histograms(cells.astype(np.float64), float(total))
        for a, b in new.layout.pairs:
            table, before = new.table(moved, a, b), old.table(cells, a, b)
            assert table is not None
            if before is not None:
                table[np.ix_(self._coarse[a], self._coarse[b])] = before
            else:  # The second column is new, and so missing in every row.
                table[:, -1] = np.bincount(new.coarse[a], new.histogram(moved, a))
        new.exceptions(moved)[:] = old.exceptions(cells)
        return narrowed(moved)

    def profile(self, profile: Profile) -> Profile:
        counts, more = profile.histograms.astype(np.float64), self._more_numbers
        histograms = self._histograms(counts, self._old.histogram(counts, 0).sum())
        extent, offsets = profile.extent, profile.offsets
        if extent is not None and offsets is not None:
            extent = np.hstack([extent, np.tile([[_LARGEST], [-_LARGEST]], more)])
            homes = [
                start + each for start, each in zip(self._new.starts, self._fine, strict=False)
            ]
            shifts = self._old.origins - self._new.origins[np.concatenate(homes)]
            offsets = self._histograms(offsets + counts * shifts, 0)
        figures = (
            np.pad(each, (0, more)) for each in (profile.counts, profile.mean, profile.scatter)
        )
        return Profile(
            narrowed(histograms), next(figures), next(figures), next(figures), extent, offsets
        )

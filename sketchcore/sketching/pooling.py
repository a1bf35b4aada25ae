"""Designing a spec from the sites' summaries, by way of a stand-in pilot drawn from them.

Each site's part of the pilot is a Gaussian copula (Sklar, 1959) over its columns' distributions.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy

from sketchcore.arrays import Floats
from sketchcore.errors import Option, ReadOption, SpecError
from sketchcore.sketching.columns import choose_columns, describe_columns, notice
from sketchcore.sketching.design import Design
from sketchcore.sketching.distributions import MIN_ROWS, Distribution
from sketchcore.sketching.encoding import Column
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.options import SpecOptions, checked_options
from sketchcore.sketching.pilot import design_from_pilot, pilot_rows
from sketchcore.sketching.summaries import Summary
from sketchcore.tables import Block, ColumnSelection, Labels, join_blocks, matches

SOURCE = "the summaries"
# A small site gets this many rows of the pilot, if there is room, so that its levels are seen.
SITE_ROWS = 500
# A deviation this many times the pilot's is due to rare far values, which the shells describe.
INFLATED = 2.0


class _Site:
    """A summary of either version, with its distributions and their correlations by name."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        covariance = np.reshape(summary.covariance, (len(summary.columns),) * 2)
        deviations = np.sqrt(np.diag(covariance).clip(0))
        # The moments are all that version 1 has, and all that very few rows can give.
        from_moments = {
            name: Distribution.checked(
                {"name": name, "kind": "number", "present": 1, "mean": mean, "deviation": spread},
                SpecError,
                "A summary is not valid",
            )
            for name, mean, spread in zip(summary.columns, summary.mean, deviations, strict=True)
            if summary.count
        }
        self.columns = {
            each.name: from_moments.get(each.name, each) if each.mean is None else each
            for each in summary.distributions
        } or from_moments
        self.rows = summary.rows if summary.distributions else summary.count
        units = np.where(deviations > 0, deviations, 1)
        self._correlations = np.array(summary.correlations or covariance / np.outer(units, units))

    def draw(self, request: ColumnSelection, rows: int, rng: np.random.Generator) -> Block:
        """Return rows that have the site's distributions, correlations and orders."""
        names = [*request.numbers, *request.labels]
        places = {name: at for at, name in enumerate(self.columns)}
        at = [places[name] for name in names]
        values, vectors = np.linalg.eigh(self._correlations[np.ix_(at, at)].clip(-1, 1))
        normal = vectors * np.sqrt(values.clip(1e-6)) @ rng.standard_normal((len(at), rows))
        # Ranks make each column's shares exact, where draws would only be near them.
        chances = dict(zip(names, (normal.argsort().argsort() + 0.5) / rows, strict=True))
        present = {name: rng.random(rows) < self.columns[name].present for name in names}
        numbers = {
            name: np.where(present[name], _numbers_at(self.columns[name], chances[name]), np.nan)
            for name in request.numbers
        }
        orders = [order for order in self.summary.orders if numbers.keys() >= set(order)]
        for lower, upper in orders * len(orders):  # One change can undo another, along a chain.
            cap = np.floor(numbers[upper]) if self.columns[lower].integer else numbers[upper]
            numbers[lower] = np.where(numbers[lower] > cap, cap, numbers[lower])
        labels = {}
        for name in request.labels:
            drawn = self.columns[name].labels_at(chances[name])
            labels[name] = Labels(np.where(present[name], drawn.codes, -1), drawn.names)
        return Block(np.reshape(list(numbers.values()), (len(numbers), rows)).T, labels)


def _numbers_at(column: Distribution, chances: Floats) -> Floats:
    if column.mean is None or column.common or column.quantiles:
        return column.numbers_at(chances)
    values: Floats = column.mean + column.deviation * scipy.special.ndtri(chances)
    return np.rint(values) if column.integer else values


def design_from_summaries(summaries: Sequence[Summary], keywords: Mapping[str, Any]) -> Design:
    options = checked_options(keywords, "public")
    if not summaries or not all(isinstance(summary, Summary) for summary in summaries):
        raise SpecError("Give at least one Summary, from sc.summarize or sc.Summary.load.")
    if options.all_columns or options.categories or options.log:
        _require_distributions(summaries)
    sites = [_Site(summary) for summary in summaries]
    known = list(dict.fromkeys(name for site in sites for name in site.columns))
    options = options.resolved(partial(_spelling, known))
    names, categories = _choose(sites, known, options)
    if not names:
        raise SpecError("The summaries have no column to sketch. Name some, or take all columns.")

    numbers = tuple(name for name in names if name not in categories)
    grouped = options.by not in names and all(options.by in site.columns for site in sites)
    request = ColumnSelection(
        numbers, (*categories, *([options.by] if options.by and grouped else []))
    )
    pilot = _stand_in(sites, request, np.random.default_rng(options.seed))
    columns = describe_columns(SOURCE, names, pilot, options)
    columns = [_with_exact_scale(column, sites) for column in columns]
    return design_from_pilot(columns, names, pilot, options)


def _require_distributions(summaries: Sequence[Summary]) -> None:
    if old := [at for at, summary in enumerate(summaries, 1) if not summary.distributions]:
        raise SpecError(
            f"Summary {old[0]} has version 1, with no quantiles or levels, which categories and "
            "log scales need. Summarise that site's table again."
        )


def _spelling(known: Sequence[str], name: str) -> str:
    matched = matches(name, known)
    return matched[0] if len(matched) == 1 else name


def _choose(
    sites: list[_Site], known: list[str], options: SpecOptions
) -> tuple[list[str], list[str]]:
    """Return the columns to sketch, and those of them that are categories."""
    first = sites[0]
    if options.all_columns:
        wanted = known
    else:
        kept = options.missing == "keep"
        empty = {name for name, column in first.columns.items() if kept and column.kind == "empty"}
        default = [name for name in first.columns if name in {*first.summary.columns, *empty}]
        wanted = options.columns or default
    named = [*options.categories, *options.log, *([options.target] if options.target else [])]
    kinds = {}
    for name in dict.fromkeys(
        name for name in [*wanted, *named] if name != options.by or options.columns
    ):
        kinds[name] = _kind(sites, name)
        if kinds[name] == "absent" and (options.names(name) or not options.all_columns):
            raise SpecError(f'A summary lacks "{name}". Name columns that every site has.')
    names, categories = choose_columns(SOURCE, kinds, options)
    for name in names:
        if name in categories:
            _require_levels(sites, name, options)
        elif kinds[name] not in ("number", "boolean", "empty"):
            raise SpecError(
                f'"{name}" does not hold numbers at every site. Leave it out, or use ',
                Option("categories", name),
                ".",
            )
    names = [name for name in names if _loses_no_site(sites, name, options)]
    names = [name for name in names if name in categories or _is_described(sites, name, options)]
    return names, [name for name in categories if name in names]


def _kind(sites: list[_Site], name: str) -> str:
    """Return the kind of a column over all sites. Where it is empty, it has no say."""
    kinds = {site.columns[name].kind if name in site.columns else "absent" for site in sites}
    ranked = ("absent", "other", "time", "unique", "text", "number", "boolean", "empty")
    return next(kind for kind in ranked if kind in kinds)


def _require_levels(sites: list[_Site], name: str, options: SpecOptions) -> None:
    columns = [site.columns[name] for site in sites]
    if any(column.levels is None and column.kind in ("number", "time") for column in columns):
        raise SpecError(
            f'A summary has no levels for "{name}", which it took for numbers or times. Leave it '
            "out, or summarise again with ",
            ReadOption("text", name),
            ".",
        )
    if options.names(name) and not any(column.levels for column in columns):
        raise SpecError(
            f'No value of "{name}" is in {MIN_ROWS} rows of any site, so the summaries name none. '
            "Leave it out, or declare the ranges and levels instead."
        )


def _is_described(sites: list[_Site], name: str, options: SpecOptions) -> bool:
    if any(site.columns[name].mean is not None for site in sites):
        return True
    too_few = (
        f'Column "{name}" has under {MIN_ROWS} values at every site, too few to give its scale'
    )
    if options.names(name):
        raise SpecError(f"{too_few}. Leave it out, or declare the ranges instead.")
    notice(f"{too_few}, and is left out.")
    return False


def _loses_no_site(sites: list[_Site], name: str, options: SpecOptions) -> bool:
    """Say whether to keep a column, which would cost a site all its rows if it is empty there."""
    empty = [at for at, site in enumerate(sites, 1) if site.columns[name].kind == "empty"]
    if not empty or options.missing in ("fill", "keep"):
        return True
    outcome = "so no row of that site can be sketched" if options.names(name) else "and is left out"
    notice(
        f'Column "{name}" has no value in summary {empty[0]}, {outcome}. To keep both the column '
        "and the site's rows, use ",
        Option("missing", "keep"),
        ".",
    )
    return options.names(name)


def _stand_in(sites: list[_Site], request: ColumnSelection, rng: np.random.Generator) -> Block:
    most = pilot_rows(len(request.numbers) + len(request.labels))
    total, least = sum(site.rows for site in sites), min(SITE_ROWS, most // len(sites))
    # Whole multiples of a small table's rows keep every level that it lists.
    rate = most / total if total > most else math.ceil(SITE_ROWS / total)
    sizes = [max(math.ceil(rate * site.rows), min(least, site.rows)) for site in sites]
    blocks = [site.draw(request, size, rng) for site, size in zip(sites, sizes, strict=True)]
    return join_blocks(blocks, request)


def _with_exact_scale(column: Column, sites: list[_Site]) -> Column:
    """Put the pooled mean and deviation in place of the pilot's, unless far values sway them."""
    if column.levels is not None or column.knee:
        return column
    parts, whole, varies = [], True, False
    for site in sites:
        described = site.columns[column.name]
        if described.mean is not None:
            count = max(1, round(site.rows * described.present))
            scatter = np.array([[count * described.deviation**2]])
            parts.append(Moments(count, np.array([described.mean]), scatter))
            whole = whole and described.integer
            varies = varies or bool(described.quantiles or described.common[1:])
    if not parts:
        return column
    pooled = reduce(operator.add, parts)
    centre, scale = pooled.mean.item(), math.sqrt(pooled.covariance.item())
    column = column.copy_with(integer=whole)
    swayed = varies and scale > INFLATED * column.scale
    if 1e-14 * abs(centre) + 1e-290 < scale < math.inf and not swayed:
        return column.copy_with(centre=centre, scale=scale)
    return column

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
from sketchcore.sketching.columns import MAX_COUNTED, choose_columns, left_out
from sketchcore.sketching.design import Design
from sketchcore.sketching.distributions import MIN_ROWS, Distribution
from sketchcore.sketching.encoding import Column, CountedColumn
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.options import SpecOptions, checked_options
from sketchcore.sketching.pilot import Pilot, design_from_pilot, pilot_rows
from sketchcore.sketching.summaries import Summary
from sketchcore.tables import (
    Block,
    ColumnSelection,
    Labels,
    LabelType,
    ReadOptions,
    join_blocks,
    matches,
)

SOURCE = "the summaries"
# A small site gets this many rows of the pilot, if there is room, so that its levels are seen.
SITE_ROWS = 500
# A deviation this many times the pilot's is due to rare far values, which the shells describe.
INFLATED = 2.0


class _Site:
    """A summary, with its distributions by name."""

    def __init__(self, summary: Summary) -> None:
        self.summary, self.rows = summary, summary.count
        self.columns = {each.name: each for each in summary.distributions}
        self._correlations = np.array(summary.correlations)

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
    sites = _sites(summaries)
    options = options.resolved(
        partial(_spelling, [name for site in sites for name in site.columns])
    )
    pilot = pilot_from_summaries(summaries, options)
    if not pilot.columns:
        raise SpecError("The summaries describe no column to sketch. Name some.")
    by = options.by if options.by in pilot.block.labels else None
    return design_from_pilot(pilot, options) | {
        "origin": "summaries",
        "by_type": by and _level_type(sites, by),
        "read": _shared_reading([summary.read or ReadOptions() for summary in summaries]),
    }


def _sites(summaries: Sequence[Summary]) -> list[_Site]:
    if not summaries or not all(isinstance(summary, Summary) for summary in summaries):
        raise SpecError("Give at least one Summary, from sc.summarize or sc.Summary.load.")
    if max(summary.count for summary in summaries) < MIN_ROWS:
        raise SpecError(
            f"The summaries describe no column, as no site has {MIN_ROWS} rows. Declare the "
            "ranges and levels instead."
        )
    return [_Site(summary) for summary in summaries]


def pilot_from_summaries(summaries: Sequence[Summary], options: SpecOptions) -> Pilot:
    sites = _sites(summaries)
    kinds = {name: _kind(sites, name) for site in sites for name in site.columns}
    times = {
        name: forms[0].copy_with(zone=options.zone or forms[0].zone)
        for name, kind in kinds.items()
        if kind == "time" and name not in (*options.categories, options.by)
        for forms in [[site.columns[name].time for site in sites]]
        if forms[0] and all(form and form.kind == forms[0].kind for form in forms)
    }
    kinds |= dict.fromkeys(times, "dated")
    names, categories = _choose(sites, kinds, options)
    if not names:
        return Pilot([], Block(np.empty((0, 0))), [], left_out(kinds, [], options))
    numbers = tuple(name for name in names if name not in categories)
    grouped = options.by not in names and all(options.by in site.columns for site in sites)
    request = ColumnSelection(
        numbers, (*categories, *([options.by] if options.by and grouped else []))
    )
    pilot = _stand_in(sites, request, np.random.default_rng(options.seed))
    found = Pilot.of(SOURCE, kinds, names, pilot, times, options)
    columns = [c if c.time else _as_the_sites_have_it(c, sites) for c in found.columns]
    unique = [name for name in kinds if kinds[name] == "unique" and options.takes_all]
    counted = [*found.counted, *(CountedColumn(name=name, unique=True) for name in unique)]
    reasons = {name: reason for name, reason in found.left_out.items() if name not in unique}
    for name in () if options.columns else reasons:
        if kinds[name] in ("number", "boolean", "text") and (doubt := _doubt(sites, name, options)):
            reasons[name] = doubt
    return Pilot(columns, found.block, counted[:MAX_COUNTED], reasons)


def _shared_reading(each: list[ReadOptions]) -> ReadOptions | None:
    """Return the options that all sites gave, and the markers that none of them disputes."""
    first, *others = (options.model_dump() for options in each)
    shared = {key: value for key, value in first.items() if all(o[key] == value for o in others)}
    na, not_na = ({marker for o in (first, *others) for marker in o[k]} for k in ("na", "not_na"))
    markers = {"na": sorted(na - not_na), "not_na": sorted(not_na - na)}
    return ReadOptions.model_validate(shared | markers).lasting()


def _level_type(sites: list[_Site], name: str) -> LabelType | None:
    types = {each.level_type for site in sites if (each := site.columns[name]).present}
    if types == {"integer", "number"}:
        return "number"
    return types.pop() if len(types) == 1 else None if None in types else "text"


def _spelling(known: Sequence[str], name: str) -> str:
    matched = matches(name, dict.fromkeys(known))
    return matched[0] if len(matched) == 1 else name


def _choose(
    sites: list[_Site], kinds: Mapping[str, str], options: SpecOptions
) -> tuple[list[str], list[str]]:
    """Return the columns to sketch, and those of them that are categories."""
    for name in (*(options.columns or ()), *options.categories, *options.log, options.target):
        if name is not None and kinds.get(name, "absent") == "absent":
            raise SpecError(f'A summary lacks "{name}". Name columns that every site has.')
    names, categories = choose_columns(SOURCE, kinds, options)
    for name in names:
        if name in categories:
            _require_levels(sites, name, options)
        elif kinds[name] not in ("number", "boolean", "empty", "dated"):
            raise SpecError(
                f'"{name}" does not hold numbers at every site. Leave it out, or use ',
                Option("categories", name),
                ".",
            )
        if options.names(name) and (doubt := _doubt(sites, name, options)):
            raise SpecError(f'Cannot take "{name}", since {doubt}.')
    names = [name for name in names if not _doubt(sites, name, options)]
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


def _doubt(sites: list[_Site], name: str, options: SpecOptions) -> str | None:
    """Say why the summaries do not let a column be sketched, if so."""
    each = [site.columns[name] for site in sites]
    is_label = name in options.categories or any(column.kind == "text" for column in each)
    if not any(column.levels if is_label else column.mean is not None for column in each):
        what = "none of its levels is in" if is_label else "it has no values in"
        return f"{what} {MIN_ROWS} rows of one site (a spec from declared ranges can have it)"
    empty = [at for at, column in enumerate(each, 1) if column.kind == "empty"]
    if empty and options.missing not in ("fill", "keep"):
        return f"it has no value in summary {empty[0]}, whose rows only missing=keep would save"
    return None


def _stand_in(sites: list[_Site], request: ColumnSelection, rng: np.random.Generator) -> Block:
    most = pilot_rows(len(request.numbers) + len(request.labels))
    total, least = sum(site.rows for site in sites), min(SITE_ROWS, most // len(sites))
    # Whole multiples of a small table's rows keep every level that it lists.
    rate = most / total if total > most else math.ceil(SITE_ROWS / total)
    sizes = [max(math.ceil(rate * site.rows), min(least, site.rows)) for site in sites]
    blocks = [site.draw(request, size, rng) for site, size in zip(sites, sizes, strict=True)]
    return join_blocks(blocks, request)


def _as_the_sites_have_it(column: Column, sites: list[_Site]) -> Column:
    """Put what the summaries state in place of what the stand-in rows only suggest."""
    each = [site.columns[column.name] for site in sites]
    column = column.copy_with(complete=all(one.present == 1 for one in each))
    if column.levels is not None:
        return column.copy_with(level_type=_level_type(sites, column.name))
    each = [one for one in each if one.mean is not None]
    places = [one.decimals for one in each if not one.integer]
    ends = np.ravel([one.usual_range or column.usual_range or () for one in each])
    column = column.copy_with(
        integer=not places,
        as_printed=any(one.as_printed for one in each),
        level_type="text" if any(one.level_type == "text" for one in each) else None,
        decimals=max(filter(None, places)) if places and all(places) else None,
        usual_range=(float(ends.min()), float(ends.max())),
    )
    return column if column.knee else _with_exact_scale(column, sites)


def _with_exact_scale(column: Column, sites: list[_Site]) -> Column:
    """Put the pooled mean and deviation in place of the pilot's, unless far values sway them."""
    parts, varies = [], False
    for site in sites:
        described = site.columns[column.name]
        if described.mean is not None:
            count = max(1, round(site.rows * described.present))
            scatter = np.array([[count * described.deviation**2]])
            parts.append(Moments(count, np.array([described.mean]), scatter))
            varies = varies or bool(described.quantiles or described.common[1:])
    pooled = reduce(operator.add, parts)
    centre, scale = pooled.mean.item(), math.sqrt(pooled.covariance.item())
    swayed = varies and scale > INFLATED * column.scale
    if 1e-14 * abs(centre) + 1e-290 < scale < math.inf and not swayed:
        return column.copy_with(centre=centre, scale=scale)
    return column

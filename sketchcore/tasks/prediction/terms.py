"""The terms of a generalised linear model: which can be estimated, and how well.

A *design* is rows x (1 + terms): a constant, and then each term less its centre and over its unit.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

import numpy as np
import scipy

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.errors import TaskError
from sketchcore.sketching import MISSING, OTHER, Encoding
from sketchcore.tables import label_text

# A term is a combination of earlier ones if they leave less than this share of its square.
ALIASED = 1e-10
# A term separates if its standard error, on the link's scale and for one unit of the term, is over
# this, and its variance is so many times what its rows would give at the mean curvature.
SEPARATED_ERROR, SEPARATED_INFLATION = 2.0, 10.0
LISTED = 8


def candidate_terms(
    encoding: Encoding, counts: Floats, chosen: Mapping[str, str]
) -> tuple[Integers, dict[str, str]]:
    """Return the coordinates that get a term, and each category's reference level.

    `counts` has the rows of each indicator. The reference is by default the first level with rows.
    """
    if stray := set(chosen) - {column.name for column in encoding.categories}:
        raise TaskError(
            f'reference names "{min(stray)}", which is not a category among the inputs.'
        )
    kept, references = counts > 0.5, {}
    kept[encoding.measured] = True
    for column in encoding.categories:
        span, levels = encoding.spans[column.name], encoding.levels(column)
        present = [level for level, has in zip(levels, kept[span], strict=True) if has]
        reference = chosen.get(column.name, next(iter(present), levels[0]))
        reference = reference if reference in levels else label_text(reference) or reference
        if present and reference not in present:
            raise TaskError(
                f'"{column.name}" has no rows of the level "{reference}". Choose a reference '
                f"among: {', '.join(present[:20])}."
            )
        references[column.name] = reference
        kept[span.start + levels.index(reference)] = False
    return np.flatnonzero(kept), references


def independent_terms(gram: Floats, least: float = 0.0) -> tuple[Flags, dict[int, Integers]]:
    """Return which columns of a design to keep, and for each other one those that it is made of.

    A column is kept if the earlier ones leave more than `least` of its sum of squares.
    """
    sizes = np.sqrt(np.diag(gram).clip(0))
    unit = gram / np.outer(*[np.where(sizes > 0, sizes, 1)] * 2)
    factor, kept = np.zeros(gram.shape), np.zeros(len(gram), bool)
    aliases: dict[int, Integers] = {}
    for at in range(len(gram)):
        rest = unit[at:, at] - factor[at:, :at] @ factor[at, :at]
        kept[at] = rest[0] > ALIASED and rest[0] * gram[at, at] > least
        if kept[at]:
            factor[at:, at] = rest / np.sqrt(rest[0])
        else:
            lower = factor[np.ix_(kept, kept)]
            shares = scipy.linalg.solve_triangular(lower.T, factor[at, kept])
            aliases[at] = np.flatnonzero(kept)[np.abs(shares) > 1e-5]
    return kept, aliases


def collinearity_warnings(encoding: Encoding, aliased: Mapping[str, Sequence[str]]) -> list[str]:
    """Name the columns behind each term that was left out as a combination of others."""
    left_out: dict[str, list[str]] = {}
    for term, sources in aliased.items():
        if sources and all(name.endswith(f"={MISSING}") for name in [term, *sources]):
            continue  # Columns are often missing together, and one term then serves them all.
        if not sources and f"={OTHER}" in term:
            continue  # The term was there only in case some rows had another value.
        columns = _columns_of(encoding, [term, *sources])
        cause = (
            f"The {'columns' if columns[1:] else 'levels of'} {_listed(columns)} are collinear"
            if sources
            else f'"{term}" has one value in all the rows that are fitted'
        )
        left_out.setdefault(cause, []).append(term)
    return [
        f"{cause}, so there is no coefficient for {_listed(names)}. To choose what is left out, "
        "name the columns to fit."
        for cause, names in left_out.items()
    ]


def separation_warnings(
    encoding: Encoding,
    terms: Sequence[str],
    information: Floats,
    gram: Floats,
    known: Sequence[str] = (),
) -> list[str]:
    """Name the terms on which the likelihood is flat only because their rows are fitted exactly."""
    variances = np.diag(inverse(information))
    expected = np.diag(inverse(gram * (information[0, 0] / gram[0, 0])))
    is_flat = variances > SEPARATED_ERROR**2
    is_decided = information[0, 0] < 1e-4 * gram[0, 0] and information[0, 0] < 1
    flagged = (is_flat & ((variances > SEPARATED_INFLATION * expected) | is_decided))[1:]
    names = list(dict.fromkeys([*known, *compress(terms, flagged)]))
    if not names:
        return []
    return [
        f"There is separation in {_listed(_columns_of(encoding, names))}: some rows' outcome is "
        f"predicted exactly, or nearly so, and {_listed(names)} may have no finite coefficient. "
        "Do not rely on those figures. Merge rare levels, or leave such columns out."
    ]


def _columns_of(encoding: Encoding, terms: Iterable[str]) -> list[str]:
    """Return the terms' columns, and then the terms that are not simply one column's."""
    wanted = dict.fromkeys(terms)
    columns = [name for name, at in encoding.spans.items() if wanted.keys() & encoding.names[at]]
    return [*columns, *(term for term in wanted if term not in encoding.names)]


def _listed(names: Sequence[str]) -> str:
    shown = [f'"{name}"' for name in names[:LISTED]]
    if len(names) > LISTED:
        shown.append(f"{len(names) - LISTED} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def inverse(matrix: Floats) -> Floats:
    """Invert a positive semi-definite matrix. A flat direction gets a vast, finite variance."""
    sizes = np.sqrt(np.diag(matrix).clip(1e-12))
    values, vectors = np.linalg.eigh(matrix / np.outer(sizes, sizes))
    vectors = vectors / sizes[:, None]
    return np.asarray((vectors / values.clip(1e-13)) @ vectors.T)


def design_of(inputs: Floats, at: Integers, centre: Floats, unit: Floats) -> Floats:
    """Return the design whose terms are `at` these inputs, with these centres and units."""
    import sketchcore.tasks.prediction.loops as loops

    design = np.empty((len(inputs), 1 + len(at)))
    loops.fill_design(np.ascontiguousarray(inputs), at, centre, 1 / unit, design)
    return design


def gram_of(design: Floats, weights: Floats) -> Floats:
    """Return Σ weight · row rowᵀ, for weights that are not negative."""
    import sketchcore.tasks.prediction.loops as loops

    if 3 * np.count_nonzero(design[:64]) >= design[:64].size:
        rooted = design * np.sqrt(weights)[:, None]
        return rooted.T @ rooted
    lower = np.zeros((design.shape[1], design.shape[1]))
    loops.add_sparse_gram(design, np.ascontiguousarray(weights), lower)
    return lower + np.tril(lower, -1).T

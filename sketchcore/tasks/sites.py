"""`site` as a column of a collection's rows, which a GLM's terms can name."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce

from sketchcore import decoding
from sketchcore.errors import TaskError
from sketchcore.sketching import MAX_GROUPS, Sketch, Spec
from sketchcore.tables import matches
from sketchcore.tasks.glm import GlmModel
from sketchcore.tasks.model.base import Model
from sketchcore.tasks.model.problem import TaskOptions
from sketchcore.tasks.prediction.notation import GlmOptions

SITE = "site"


def names_sites(subject: Model | TaskOptions | None, spec: Spec) -> bool:
    """Say whether a model, or a request for one, reads a `site` that is not the table's own."""
    if isinstance(subject, GlmOptions):
        texts = [*(subject.terms or ()), subject.offset, subject.weights, subject.target]
    elif isinstance(subject, GlmModel) and subject.formula:
        texts = [*subject.formula.expressions, subject.target]
    else:
        return False

    def is_named(name: str) -> bool:
        pattern = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)", re.I)
        return any(pattern.search(re.sub(r"'[^']*'", "", text or "")) for text in texts)

    if not is_named(SITE) or matches(SITE, [*spec.columns, spec.by or ""]):
        return False
    if spec.by and is_named(spec.by):
        raise TaskError(
            f'A model cannot read both site and "{spec.by}", by which the spec groups its rows. '
            f'Leave one out, or sketch "{spec.by}" as a column.'
        )
    return True


def by_site(total: Sketch, sites: Mapping[str, Callable[[], Sketch]]) -> Sketch:
    """Return the sketch of the same rows with the sites as its groups, as if its `by` were that."""
    if len(sites) > MAX_GROUPS:
        raise TaskError(f"A model tells at most {MAX_GROUPS} sites apart. Select fewer.")

    def regrouped() -> Sketch:
        parts = {}
        for site, read in sites.items():
            own = read().under(total.spec).parts
            if chosen := [sums for label, sums in own.items() if label in total.parts]:
                parts[site] = reduce(operator.add, chosen)
        spec = total.spec.copy_with(by=SITE, by_type="text", groups=None)
        return replace(total, spec=spec, parts=parts, skipped_profiles={})

    return decoding.cached_on(total, (SITE, *sites), regrouped)

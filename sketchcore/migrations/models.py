"""Models of formats 1 and 2. They do not say which levels they were fitted without."""

from __future__ import annotations

from hashlib import sha256
from typing import Any

import numpy as np
from pydantic_core import to_json

_COLUMN_FIELDS = ("name", "centre", "scale", "knee", "integer", "bounds", "levels", "embedding")


def upgraded(model: Any) -> dict[str, Any]:
    """Return the fields that change in a checked model, so that it is one of format 3."""
    changes: dict[str, Any] = {"version": 3, "unseen": _unseen(model) if model.risk else []}
    if model.task == "boosted" and model.classes and not model.risk:  # It was read from a dump.
        changes["classes_are_codes"] = model.classes == [*map(str, range(len(model.classes)))]
    return changes | {"known_as": {model.copy_with(**changes).fingerprint: _fingerprint(model)}}


def _fingerprint(model: Any) -> str:
    """Return the fingerprint that the model's stored risks and updates carry."""
    left_out = {"risk", "verdict", "objective", "refinement"}
    content = model.model_dump(mode="json", exclude=left_out, exclude_none=True)
    for name in {"encodings", "condition_columns"} & content.keys():
        content[name] = [{k: c[k] for k in _COLUMN_FIELDS if k in c} for c in content[name]]
    is_second = (
        model.missing == "keep"
        or model.task in ("glm", "boosted")
        or ("classes" if model.task == "mlp" else "condition_columns") in content
    )
    return sha256(to_json(content | {"version": 1 + is_second})).hexdigest()[:16]


def _unseen(model: Any) -> list[str]:
    """Return the levels that a decoded model was fitted without, where its parameters show that."""
    inputs, unseen = model.inputs, []
    for column in inputs.categories:
        span = inputs.spans[column.name]
        names = inputs.names[span]
        if model.task == "glm":
            reference = f"{column.name}={model.reference.get(column.name)}"
            unseen += [n for n in names if n not in {reference, *model.terms, *model.aliased}]
        elif (
            model.task in ("linear", "classifier")
            and "lasso" not in (model.objective or {}).values()
        ):
            sizes = np.abs(np.atleast_2d(model.coef)[:, span]).max(axis=0)
            unseen += [n for n, size in zip(names, sizes, strict=True) if size < 1e-9 * sizes.max()]
        elif model.task == "boosted":
            at, other = model.columns.index(column.name), len(column.levels)
            rules = [
                r
                for t in model.trees
                for c, r in zip(t.column, t.threshold, strict=True)
                if c == at
            ]
            unseen += [names[other]] if rules and not any(other in rule for rule in rules) else []
    return unseen

"""Boosted trees in the text format that LightGBM's `Booster(model_file=...)` reads."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from itertools import chain, zip_longest
from typing import NoReturn

from sketchcore.errors import TaskError
from sketchcore.sketching import MISSING, OTHER, Column
from sketchcore.tasks import BoostedModel, Model, Tree

_OBJECTIVES = {
    "squared_error": "regression",
    "logistic": "binary sigmoid:1",
    "poisson_deviance": "poisson",
}
# The flags in a split's `decision_type`.
_BY_LEVEL, _GAPS_LEFT, _ZERO_IS_GAP, _NAN_IS_GAP = 1, 2, 4, 8


def lightgbm_text(model: Model) -> str:
    if not isinstance(model, BoostedModel):
        _refuse(f"it holds trees, and this is a {model.task} model")
    if model.targets and model.encoding.columns[-1].knee:
        _refuse(f'it could not take "{model.target}" off its log scale')
    if isinstance(model.missing_value, float):
        _refuse(f"it could not read {model.missing_value:g} as a gap")
    outputs, columns = model.outputs, model.inputs.columns
    header = {
        "version": "v4",
        "num_class": outputs,
        "num_tree_per_iteration": outputs,
        "label_index": 0,
        "max_feature_idx": len(columns) - 1,
        "objective": f"multiclass num_class:{outputs}" if outputs > 1 else _OBJECTIVES[model.loss],
        "feature_names": [re.sub(r"[\s\0]", "_", column.name) for column in columns],
        "feature_infos": [":".join(map(str, range(size))) or "[-inf:inf]" for size in model.sizes],
    }
    # Each round has a tree for every output, and the first holds the intercepts.
    by_output = [[tree for tree in model.trees if tree.output == at] for at in range(outputs)]
    rounds = zip_longest(*by_output, fillvalue=Tree.leaf(0.0))
    trees = chain(map(Tree.leaf, model.intercept.tolist()), *rounds)
    blocks = [_lines({"Tree": at, **_fields(model, tree)}) for at, tree in enumerate(trees)]
    levels = [_levels(column) for column in model.inputs.categories]
    parts = [f"tree\n{_lines(header)}", *blocks, "end of trees\n"]
    return "\n".join([*parts, f"pandas_categorical:{json.dumps(levels)}\n"])


def _levels(column: Column) -> list[object]:
    labels = column.levels or ()
    typed = column.typed(labels).to_pylist()
    return list(typed if all(isinstance(each, int | float) for each in typed) else labels)


def _fields(model: BoostedModel, tree: Tree) -> dict[str, object]:
    thresholds: list[float] = []
    kinds, children, ends, words = [], [], [0], []
    splits = zip(tree.column, tree.threshold, tree.missing_left, tree.left, tree.right, strict=True)
    for at, rule, missing_left, left, right in splits:
        if not isinstance(rule, list):
            gaps = _ZERO_IS_GAP if model.zero_is_missing else _NAN_IS_GAP
            thresholds.append(rule)
            kinds.append(gaps | _GAPS_LEFT * missing_left)
            children.append((left, right))
            continue
        # Whatever LightGBM finds no level for goes right, so the sides may have to change places.
        other = model.sizes[at] - 1
        swap = _unknown_goes_left(model, model.columns[at], missing_left, other in rule)
        bits = sum(1 << code for code in range(other) if (code in rule) != swap)
        words += [bits >> shift & 0xFFFFFFFF for shift in range(0, other + 1, 32)]
        thresholds.append(len(ends) - 1)
        ends.append(len(words))
        kinds.append(_BY_LEVEL | _NAN_IS_GAP)
        children.append((right, left) if swap else (left, right))
    return {
        "num_leaves": len(tree.values),
        "num_cat": len(ends) - 1,
        "split_feature": tree.column,
        "threshold": thresholds,
        "decision_type": kinds,
        "left_child": [pair[0] for pair in children],
        "right_child": [pair[1] for pair in children],
        "leaf_value": tree.values,
        **({"cat_boundaries": ends, "cat_threshold": words} if words else {}),
        "shrinkage": 1,
    }


def _unknown_goes_left(model: BoostedModel, name: str, gap: bool, other: bool) -> bool:
    """LightGBM reads a gap and an unlisted level alike, so the model must not tell them apart."""
    has_gaps, has_others = (model.inputs.has_rule(name, level) for level in (MISSING, OTHER))
    if has_gaps and has_others and gap != other:
        _refuse(f'it would read a rare value of "{name}" as a gap, and the trees tell them apart')
    return gap if has_gaps else other


def _lines(fields: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        is_list = isinstance(value, Iterable) and not isinstance(value, str)
        return " ".join(map(str, value)) if is_list else str(value)  # type: ignore[call-overload]

    return "".join(f"{name}={text(value)}\n" for name, value in fields.items())


def _refuse(cause: str) -> NoReturn:
    raise TaskError(f"LightGBM's format will not do: {cause}. Export to ONNX instead.")

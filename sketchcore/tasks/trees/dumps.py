"""The JSON that LightGBM and XGBoost write, read into the fields of our own tree model.

A dump names neither its target nor its classes. They, the levels of its categories and XGBoost's
marker of a missing value can be added under the keys "target", "classes", "levels" and "missing".
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from sketchcore.errors import TaskError
from sketchcore.sketching import OTHER
from sketchcore.tables import label_text
from sketchcore.tasks.trees.forest import Forest, Tree

# A tree, and the rows or weight in each of its leaves.
Grown = tuple[Tree, list[float]]
# A leaf's value and weight; or a split's column, threshold, side for missing values and children.
Node = tuple[float, float] | tuple[int, Any, bool, Any, Any]

MAX_CODE = 1_000_000
_LIGHTGBM_LOSSES = {
    **dict.fromkeys(
        ["regression", "regression_l1", "huber", "fair", "quantile", "mape"], "squared_error"
    ),
    **dict.fromkeys(["binary", "multiclass", "cross_entropy"], "logistic"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "poisson_deviance"),
}
_XGBOOST_LOSSES = {
    **dict.fromkeys(
        ["reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror"],
        "squared_error",
    ),
    **dict.fromkeys(
        ["binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax"], "logistic"
    ),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "poisson_deviance"),
}


class _Unsupported(Exception):
    """A dump is sound, but holds what our trees cannot express."""


def is_booster(model: object) -> bool:
    return type(model).__name__ == "Booster"


def dump_of(model: Any) -> object:
    """Return the dump of a LightGBM or XGBoost Booster or estimator, and anything else as it is."""
    booster = model if is_booster(model) else booster_in(model)
    if hasattr(booster, "dump_model") and not hasattr(booster, "save_raw"):
        dump = booster.dump_model()
    elif hasattr(booster, "save_raw"):
        dump = json.loads(booster.save_raw("json"))
        attributes = dump["learner"]["attributes"]
        attributes.pop("scikit_learn", None)
        if booster is not model:
            attributes["scikit_learn"] = "{}"
            dump["missing"] = (
                None if model.missing is None or math.isnan(model.missing) else model.missing
            )
    else:
        return model
    return dump | ({"classes": model.classes_.tolist()} if hasattr(model, "classes_") else {})


def booster_in(estimator: Any) -> Any:
    """Return the Booster of a fitted LightGBM or XGBoost estimator, and None for anything else."""
    booster = getattr(estimator, "_Booster", None)
    return booster if is_booster(booster) else None


def levels_in(booster: Any) -> dict[str, list[Any]]:
    """Return the levels of each pandas category that a Booster was trained on, where known."""
    with suppress(_Unsupported):
        if getattr(booster, "pandas_categorical", None):
            return _lightgbm_levels(booster.dump_model(num_iteration=1))
        if "c" in (getattr(booster, "feature_types", None) or ()):
            learner = json.loads(booster.save_raw("json"))["learner"]
            trees = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])
            return _xgboost_levels(learner, trees["model"], learner["feature_names"])
    return {}


def is_dump(content: object) -> bool:
    if isinstance(content, list):  # XGBoost's `dump_model`, which `read_dump` explains.
        return bool(content) and isinstance(content[0], dict) and "nodeid" in content[0]
    return (
        isinstance(content, dict)
        and "task" not in content
        and ("tree_info" in content or "learner" in content)
    )


def read_dump(dump: Any, name: str = "The model") -> dict[str, Any]:
    """Return the JSON of the boosted model that predicts what a dump's library would."""
    if isinstance(dump, list):
        raise TaskError(
            f"{name} is from XGBoost's dump_model, which leaves out the intercept and the "
            'objective. Write it with save_model("model.json") instead.'
        )
    library, read = ("XGBoost", _xgboost) if "learner" in dump else ("LightGBM", _lightgbm)
    try:
        return read(dump)
    except _Unsupported as error:
        raise TaskError(f"{name} cannot be read: {error}.") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a part has the wrong form"
        raise TaskError(
            f"{name} is not a whole {library} model: {cause}. Write it again."
        ) from None


def _walk(root: Any, output: int, describe: Callable[[Any], Node], most: float = math.inf) -> Grown:
    """Number the splits and leaves of a tree of at most `most` nodes, parents first."""
    parts: dict[str, list[Any]] = {name: [] for name in Tree.model_fields if name != "output"}
    masses: list[float] = []
    pending = [(root, [0], 0)]
    while pending:
        node, siblings, parent = pending.pop()
        described = describe(node)
        if len(described) == 2:
            siblings[parent] = -1 - len(masses)
            parts["values"].append(described[0])
            masses.append(described[1])
            continue
        siblings[parent] = at = len(parts["column"])
        if at > most:
            raise ValueError("a cycle")
        for part, value in zip(parts.values(), (*described[:3], 0, 0), strict=False):
            part.append(value)
        pending += [(described[4], parts["right"], at), (described[3], parts["left"], at)]
    return Tree(output=output, **parts), masses


def _finite(threshold: float) -> float:
    return min(max(threshold, -sys.float_info.max), sys.float_info.max)


def lightgbm_tree(root: Any, output: int, sizes: Sequence[int], factor: float = 1.0) -> Grown:
    """Read one tree, on columns with so many levels, and multiply its values by `factor`."""

    def describe(node: Any) -> Node:
        if "leaf_coeff" in node:
            raise _Unsupported("its leaves are linear models")
        if "leaf_value" in node:
            return factor * node["leaf_value"], float(node.get("leaf_count", 1))
        column, children = node["split_feature"], (node["left_child"], node["right_child"])
        if node["decision_type"] == "==":
            codes = sorted(map(int, str(node["threshold"]).split("||")))
            return column, codes, False, *children
        bound = _finite(float(node["threshold"]))
        # A column that had no missing value in training reads one as 0.
        missing_left = bound >= 0 if node["missing_type"] == "None" else node["default_left"]
        if sizes[column]:  # An ordered category is split as a number, and a new level is missing.
            codes = [code for code in range(sizes[column] - 1) if code <= bound]
            return column, codes + [sizes[column] - 1] * missing_left, missing_left, *children
        return column, bound, missing_left, *children

    return _walk(root, output, describe)


def _lightgbm(dump: Mapping[str, Any]) -> dict[str, Any]:
    objective, *words = dump.get("objective", "custom").split()
    if objective not in _LIGHTGBM_LOSSES or "sqrt" in words:
        raise _Unsupported(f'its objective, "{" ".join([objective, *words])}", is not supported')
    settings = dict(word.split(":") for word in words if ":" in word)
    names, outputs = dump["feature_names"], dump["num_tree_per_iteration"]
    levels = _levels(dump, names, lambda: _lightgbm_levels(dump))
    sizes = [len(levels[name]) + 1 if name in levels else 0 for name in names]
    factor = float(settings.get("sigmoid", 1))
    if dump.get("average_output"):
        factor /= max(1, len(dump["tree_info"]) // outputs)
    roots = [tree["tree_structure"] for tree in dump["tree_info"]]
    grown = [lightgbm_tree(root, at % outputs, sizes, factor) for at, root in enumerate(roots)]
    classifies = objective in ("binary", "multiclass")
    fields = _fields(dump, names, levels, grown, [0.0] * _bounded(outputs), classifies)
    if dump.get("pandas_categorical") and dump["feature_infos"]:
        # A constant column is never split on, and the dump does not say if it holds numbers.
        fields = _narrowed(fields, [name for name in names if name in dump["feature_infos"]])
    elif names == [f"Column_{at}" for at in range(len(names))]:  # It was trained on an array.
        renamed = {name: f"x{at}" for at, name in enumerate(names)}
        fields["columns"] = list(renamed.values())
        fields["encodings"] = [c | {"name": renamed[c["name"]]} for c in fields["encodings"]]
    zero_is_missing = any(node.get("missing_type") == "Zero" for node in _nodes(roots))
    return fields | {"loss": _LIGHTGBM_LOSSES[objective], "zero_is_missing": zero_is_missing}


def _narrowed(fields: dict[str, Any], kept: list[str]) -> dict[str, Any]:
    places = {fields["columns"].index(name): at for at, name in enumerate(kept)}
    trees = [tree.copy_with(column=[places[at] for at in tree.column]) for tree in fields["trees"]]
    importances = fields["importances"][list(places)]
    return fields | {"columns": kept, "trees": trees, "importances": importances}


def _nodes(roots: list[Any]) -> list[Any]:
    nodes = list(roots)
    for node in nodes:
        nodes += [node[side] for side in ("left_child", "right_child") if side in node]
    return nodes


def _lightgbm_levels(dump: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Match pandas' lists of levels, which come in order but with no names, to their columns."""
    names, infos = dump["feature_names"], dump["feature_infos"]
    codes = {name: info["values"] for name, info in infos.items() if info["values"]}
    lists = dump.get("pandas_categorical") or []
    if not lists:
        return {name: list(range(_bounded(max(values) + 1))) for name, values in codes.items()}

    def may_hold(name: str, levels: Sequence[Any]) -> bool:
        # A constant column has no entry, and an ordered category has a number's.
        low, high = (infos.get(name, {}).get(end, 0) for end in ("min_value", "max_value"))
        return bool(low >= -1 and high < len(levels) and low == int(low) and high == int(high))

    # For each count of lists placed, up to two ways to have placed them in the columns so far.
    ways: dict[int, list[dict[str, list[Any]]]] = {0: [{}]}
    for name in names:
        before, ways = ways, {} if name in codes else dict(ways)
        for placed, options in before.items():
            if placed < len(lists) and may_hold(name, lists[placed]):
                taken = [way | {name: lists[placed]} if name in infos else way for way in options]
                known = ways.get(placed + 1, [])
                ways[placed + 1] = [*known, *(way for way in taken if way not in known)][:2]
    if len(ways.get(len(lists), [])) != 1:
        raise _Unsupported(_NAME_LEVELS.format("it does not say which columns are categories"))
    return ways[len(lists)][0]


_NAME_LEVELS = (
    '{}. Add "levels" to it: for each such column, its levels in the order of their codes'
)


def _xgboost(dump: Mapping[str, Any]) -> dict[str, Any]:
    learner = dump["learner"]
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    booster = learner["gradient_booster"]
    if objective not in _XGBOOST_LOSSES:
        raise _Unsupported(f'its objective, "{objective}", is not supported')
    if booster["name"] == "gblinear" or int(shape.get("num_target", 1)) > 1:
        raise _Unsupported("it is linear, or predicts several targets")
    model, loss = booster.get("gbtree", booster)["model"], _XGBOOST_LOSSES[objective]
    width, outputs = _bounded(int(shape["num_feature"])), _bounded(max(1, int(shape["num_class"])))
    names = learner.get("feature_names") or [f"x{at}" for at in range(width)]
    levels = _levels(dump, names, lambda: _xgboost_levels(learner, model, names))
    sizes = [len(levels[name]) + 1 if name in levels else 0 for name in names]
    trees, factors = model["trees"], booster.get("weight_drop") or [1.0] * len(model["trees"])
    # After early stopping, its estimators stop at the best round, and a Booster uses every tree.
    if {"best_iteration", "scikit_learn"} <= learner.get("attributes", {}).keys():
        trees = trees[: model["iteration_indptr"][int(learner["attributes"]["best_iteration"]) + 1]]
    grown = [
        _xgboost_tree(tree, model["tree_info"][at], sizes, factors[at])
        for at, tree in enumerate(trees)
    ]
    base = np.broadcast_to(np.array(json.loads(shape["base_score"]), float), outputs).tolist()
    if loss == "poisson_deviance":
        base = [math.log(base[0])]
    elif loss == "logistic" and outputs == 1:
        base = [math.log(base[0] / (1 - base[0]))]
    classifies = objective.startswith(("binary", "multi"))
    return _fields(dump, names, levels, grown, base, classifies) | {
        "loss": loss,
        "missing_value": dump.get("missing", "unknown"),
        "unseen": [f"{name}={OTHER}" for name in levels],  # It refuses a new level.
    }


def _xgboost_tree(
    tree: Mapping[str, Any], output: int, sizes: Sequence[int], factor: float
) -> Grown:
    if int(tree["tree_param"].get("size_leaf_vector", 1)) > 1:
        raise _Unsupported("its leaves hold vectors")
    places = (tree.get(f"categories_{part}", []) for part in ("nodes", "segments", "sizes"))
    listed = {node: tree["categories"][at : at + n] for node, at, n in zip(*places, strict=True)}

    def describe(node: int) -> Node:
        left, right = tree["left_children"][node], tree["right_children"][node]
        condition = tree["split_conditions"][node]
        if left < 0:
            return factor * condition, float(tree["sum_hessian"][node])
        column, missing_left = tree["split_indices"][node], bool(tree["default_left"][node])
        if node in listed:  # It sends the listed levels right.
            return column, listed[node], not missing_left, right, left
        if sizes[column]:
            codes = [code for code in range(sizes[column]) if code < condition]
            return column, codes, missing_left, left, right
        return column, _largest_below(condition), missing_left, left, right

    return _walk(0, output, describe, len(tree["left_children"]))


def _largest_below(condition: float) -> float:
    """Return the largest double that is below a condition once both are rounded to singles."""
    with np.errstate(over="ignore"):
        single = np.float32(condition)
        middle = _finite((float(np.nextafter(single, np.float32(-np.inf))) + float(single)) / 2)
        return middle if np.float32(middle) < single else _finite(math.nextafter(middle, -math.inf))


def _xgboost_levels(
    learner: Mapping[str, Any], model: Mapping[str, Any], names: Sequence[str]
) -> dict[str, list[Any]]:
    levels, stored = {}, model.get("cats", {}).get("enc", [])
    for at, kind in enumerate(learner.get("feature_types") or ()):
        if kind != "c":
            continue
        values, offsets = (
            (stored[at]["values"], stored[at].get("offsets")) if stored else ([], None)
        )
        # It measures text in characters and stores it in bytes, so only ASCII arrives whole.
        if not values or (offsets and min(values) < 0):
            raise _Unsupported(_NAME_LEVELS.format(f'it does not hold the levels of "{names[at]}"'))
        if offsets:
            ends = pairwise(offsets)
            values = [bytes(values[start:stop]).decode() for start, stop in ends]
        levels[names[at]] = values
    return levels


def _bounded(count: int) -> int:
    if count > MAX_CODE:
        raise _Unsupported(f"it has more than {MAX_CODE:,} columns, classes or levels")
    return count


def _levels(
    dump: Mapping[str, Any], names: Sequence[str], stored: Callable[[], dict[str, list[Any]]]
) -> dict[str, list[str]]:
    levels = dump["levels"] if "levels" in dump else stored()
    if stray := set(levels) - set(names):
        raise _Unsupported(f'"levels" names "{min(stray)}", which is not among its columns')
    return {name: [label_text(level) or "" for level in levels[name]] for name in levels}


def _fields(
    dump: Mapping[str, Any],
    names: Sequence[str],
    levels: Mapping[str, list[str]],
    grown: list[Grown],
    intercept: list[float],
    classifies: bool,
) -> dict[str, Any]:
    trees, outputs = [tree for tree, _ in grown], len(intercept)
    sizes = [len(levels[name]) + 1 if name in levels else 0 for name in names]
    for tree in trees:
        tree.check(sizes, outputs)
    masses = np.array([mass for _, each in grown for mass in each])
    classes = dump.get("classes") or range(max(2, outputs)) if classifies else None
    if classes and len(classes) != max(2, outputs):
        raise _Unsupported(f'it has {max(2, outputs)} classes, and "classes" names {len(classes)}')
    return {
        "task": "boosted",
        "columns": names,
        "encodings": [{"name": name, "levels": levels[name]} for name in levels],
        "missing": "keep",
        "target": dump.get("target"),
        "classes": classes and [label_text(each) for each in classes],
        "classes_are_codes": classifies and not dump.get("classes"),
        "intercept": intercept,
        "trees": trees,
        "importances": Forest(trees, sizes, outputs).importances(masses, len(names)),
    }

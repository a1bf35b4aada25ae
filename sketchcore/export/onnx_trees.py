"""Boosted trees as ONNX's tree ensemble."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import numpy_helper

from sketchcore.export.graph import Value
from sketchcore.export.onnx_columns import GraphColumns
from sketchcore.tasks import ZERO, BoostedModel, Tree

_FIELDS = ("nodeids", "modes", "featureids", "truenodeids", "falsenodeids")
Node = tuple[int, str, int, int, int, float, bool]


def tree_scores(model: BoostedModel, columns: GraphColumns) -> Value:
    """Return rows x outputs.

    The operator answers in single precision. So each leaf is split into a multiple of `step`, whose
    sums that precision holds exactly, and a small rest; the two sums are added as doubles.
    """
    trees = model.trees or [Tree.leaf(0.0)]
    reach = sum(max(map(abs, tree.values)) for tree in trees)
    step = 2.0 ** (np.ceil(np.log2(reach or 1.0)) - 22)
    nodes: list[tuple[Any, ...]] = []
    leaves = []
    for number, tree in enumerate(trees):
        nodes += [(number, *node) for node in _nodes(tree, model.sizes)]
        for at, value in enumerate(tree.values, len(tree.column)):
            coarse = round(value / step) * step
            leaves.append((number, at, tree.output, coarse))
            leaves.append((number, at, tree.output + model.outputs, value - coarse))
    *links, thresholds, missing_left = zip(*nodes, strict=True)
    *places, values = zip(*leaves, strict=True)
    sums = _features(model, columns).apply(
        "TreeEnsembleRegressor",
        domain="ai.onnx.ml",
        n_targets=2 * model.outputs,
        **{f"nodes_{name}": each for name, each in zip(("treeids", *_FIELDS), links, strict=True)},
        nodes_values_as_tensor=numpy_helper.from_array(np.array(thresholds, np.float64)),
        nodes_missing_value_tracks_true=list(map(int, missing_left)),
        **dict(zip(("target_treeids", "target_nodeids", "target_ids"), places, strict=True)),
        target_weights_as_tensor=numpy_helper.from_array(np.array(values, np.float64)),
    )
    return sums.cast() @ np.tile(np.eye(model.outputs), (2, 1)) + model.intercept


def _features(model: BoostedModel, columns: GraphColumns) -> Value:
    features = []
    for name in model.columns:
        if name in columns.codes:
            features.append(columns.codes[name].cast())
            continue
        values = columns.numbers[name]
        if model.scale is not None:
            values = values.is_finite().where(values, np.nan)
        if model.zero_is_missing:
            values = (values.apply("Abs") > ZERO).where(values, np.nan)
        if isinstance(model.missing_value, float):
            is_marker = values.cast(np.float32).apply("Equal", np.float32(model.missing_value))
            values = is_marker.where(np.nan, values)
        features.append(values)
    return columns.graph.side_by_side([each.as_column() for each in features])


def _nodes(tree: Tree, sizes: Sequence[int]) -> Iterator[Node]:
    """Yield splits and then leaves. A split by level is a chain of tests, one for each level."""
    splits = len(tree.column)
    spare = splits + len(tree.values)
    for at, (column, rule) in enumerate(zip(tree.column, tree.threshold, strict=True)):
        left, right = (c if c >= 0 else splits - 1 - c for c in (tree.left[at], tree.right[at]))
        if not isinstance(rule, list):
            yield at, "BRANCH_LEQ", column, left, right, rule, tree.missing_left[at]
            continue
        codes = [*rule, *[sizes[column]] * tree.missing_left[at]] or [-1]
        chain = [at, *range(spare, spare := spare + len(codes) - 1), right]
        for code, node, after in zip(codes, chain, chain[1:], strict=False):
            yield node, "BRANCH_EQ", column, left, after, code, False
    for at in range(splits, splits + len(tree.values)):
        yield at, "LEAF", 0, 0, 0, 0.0, False

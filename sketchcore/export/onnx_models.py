"""A model as an ONNX graph: an input for each column, and the outputs that `predict` writes."""

from __future__ import annotations

import numpy as np

from sketchcore import tasks
from sketchcore.errors import TaskError
from sketchcore.export.graph import Graph, Value
from sketchcore.export.onnx_columns import GraphColumns
from sketchcore.export.onnx_terms import formula_scores
from sketchcore.export.onnx_trees import tree_scores
from sketchcore.tasks import Model, SupervisedModel

Outputs = dict[str, Value]
# The outputs that are not doubles, and what they hold for a row that cannot be scored.
_CLUSTER, _CLASS = (np.int64, np.int64(-1)), (object, np.array("", object))


def onnx_model(model: Model) -> bytes:
    columns, typed = GraphColumns(Graph(), model.inputs), {}
    if isinstance(model, tasks.GlmModel) and model.formula:
        scores, scorable = formula_scores(model, columns)
        outputs = _predictions(model, scores)
    else:
        outputs, scorable = _outputs(model, columns), columns.scorable()
    has_classes = isinstance(model, SupervisedModel) and model.labelling
    for name, value in outputs.items():
        special = {"cluster": _CLUSTER} | ({"prediction": _CLASS} if has_classes else {})
        dtype, nothing = special.get(name, (np.float64, np.nan))
        typed[name] = scorable.where(value, nothing), dtype
    return columns.graph.to_bytes(model.task, typed)


def _outputs(model: Model, columns: GraphColumns) -> Outputs:
    if isinstance(model, SupervisedModel):
        return _predictions(model, _scores(model, columns))
    points, encoding = columns.points(), model.encoding
    if isinstance(model, tasks.KMeansModel | tasks.KMediansModel):
        centres = encoding.transform(model.landmarks)
        points, centres = (points - centres[0]) / model.unit, (centres - centres[0]) / model.unit
        return {"cluster": (points @ (2 * centres.T) - (centres**2).sum(axis=1)).argmax()}
    if isinstance(model, tasks.PcaModel):
        codes = (points - encoding.transform(model.mean)) / model.unit @ model.components.T
        return {f"component_{at}": codes.take(at) for at in range(model.k)}
    if isinstance(model, tasks.MixtureModel):
        joint = _log_joint(model, points)
        largest = joint.apply("ReduceMax", [1])
        density = (joint - largest).apply("Exp").sum().apply("Log") + largest.take(0)
        return {"cluster": joint.argmax(), "log_density": density}
    raise TaskError(
        f"A {model.task} model has no formula that ONNX could hold. Use the model's JSON file."
    )


def _log_joint(model: tasks.MixtureModel, points: Value) -> Value:
    parts, means = [], model.encoding.transform(model.means)
    for weight, mean, covariance in zip(model.weights, means, model.covariances, strict=True):
        factor = np.linalg.cholesky(covariance if covariance.ndim == 2 else np.diag(covariance))
        white = (points - mean) @ np.linalg.inv(factor).T
        height = np.log(weight) - np.log(np.diag(factor) * np.sqrt(2 * np.pi)).sum()
        parts.append((height - (white * white).sum() / 2.0).as_column())
    return points.graph.side_by_side(parts)


def _scores(model: SupervisedModel, columns: GraphColumns) -> Value:
    if isinstance(model, tasks.BoostedModel):
        return tree_scores(model, columns)
    if isinstance(model, tasks.MlpModel):
        values = (columns.points() - model.mean) / model.unit[: len(model.mean)]
        for layer in model.layers[:-1]:
            values = (values @ layer.weights + layer.bias).apply("Max", 0.0)
        return values @ model.layers[-1].weights + model.layers[-1].bias
    assert isinstance(model, tasks.LinearPredictor)
    terms = columns.points().take(model.term_positions)
    return terms @ np.atleast_2d(model.coef).T + np.atleast_1d(model.intercept).astype(float)


def _predictions(model: SupervisedModel, scores: Value) -> Outputs:
    loss = model.loss_name
    if model.labelling:
        names = model.labelling.names
        if len(names) == 2:
            scores = scores @ np.array([[0.0, 1.0]])
        chances = scores.apply("Softmax", axis=1)
        return {
            "prediction": scores.argmax().looked_up(np.array(names, object)),
            **{
                f"probability_{n}": chances.take(at)
                for at, n in enumerate(names)
                if loss == "logistic"
            },
        }
    if loss == "logistic":
        scores = (1.0 + (0.0 - scores).apply("Exp")).apply("Reciprocal")
    elif loss.endswith("_deviance"):
        scores = scores.apply("Exp")
    outputs = {} if model.targets else {"prediction": scores.take(0)}
    for at, column in enumerate(model.encoding.columns[len(model.columns) :]):
        value = scores.take(at)
        outputs[f"predicted_{column.name}"] = value.sinh() * column.knee if column.knee else value
    return outputs

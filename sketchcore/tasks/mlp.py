"""Regression and classification by a small ReLU network."""

from __future__ import annotations

import warnings
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.evaluation import Constant, LossTraits
from sketchcore.records import Record
from sketchcore.tasks.model.fields import Matrix, Vector, require_shape
from sketchcore.tasks.model.problem import FitProblem
from sketchcore.tasks.prediction.predictors import (
    TARGET,
    PredictorModel,
    PredictorOptions,
    target_fields,
)
from sketchcore.tasks.prediction.supervised import logistic_constant
from sketchcore.threads import stopping_point


class MlpOptions(PredictorOptions):
    objective = ("alpha",)

    target: str | list[str] | None = Field(  # type: ignore[assignment]
        default=None, min_length=1, description=f"{TARGET} It may be several numbers."
    )
    hidden: list[Annotated[int, Field(ge=1, le=256)]] = Field(
        default=[32, 32], min_length=1, max_length=4, description="The width of each hidden layer."
    )
    alpha: float = Field(default=1e-4, ge=0, le=1e6, description="The ridge penalty on weights.")
    epochs: int = Field(default=40, ge=2, le=500, description="Passes over the coreset.")


class _StoppableState(np.random.RandomState):
    """scikit-learn has no callback, but it shuffles the points in each epoch."""

    def shuffle(self, x: Any) -> None:
        stopping_point()
        super().shuffle(x)


class Layer(Record):
    """One layer of a network.

    Attributes
    ----------
    weights : ndarray, inputs x outputs
    bias : ndarray

    Examples
    --------
    >>> sc.Layer(weights=[[1.0, -1.0]], bias=[0.0, 0.0]).weights.shape
    (1, 2)
    """

    weights: Matrix = Field(description="Inputs x outputs.")
    bias: Vector


class MlpModel(PredictorModel):
    """A network on (x − mean) / scale, with ReLU between its layers.

    Attributes
    ----------
    target : str or list of str
    classes : list of str or None
        Two classes share one output, which is the log-odds of the second.
    mean : ndarray
    layers : list of Layer
    lipschitz : float
        A bound on the change in prediction per unit of scale.

    Examples
    --------
    >>> model = sc.decode(sketch, "mlp", target="y", hidden=[4], epochs=2)
    >>> [layer.weights.shape for layer in model.layers]
    [(1, 4), (4, 1)]
    """

    Options = MlpOptions
    task: Literal["mlp"] = "mlp"
    mean: Vector = Field(description="On a column's log scale, if it has one.")
    layers: list[Layer] = Field(min_length=1)
    lipschitz: float | None = Field(
        default=None, description="A bound on the change in prediction per unit of scale."
    )

    def _check_shapes(self) -> None:
        self._check_classes()
        require_shape("mean", self.mean, self._width)
        width = self._width
        for layer in self.layers:
            require_shape("a layer", layer.weights, width, len(layer.bias))
            width = len(layer.bias)
        require_shape(
            "the last bias",
            self.layers[-1].bias,
            self.outputs if self.classes else len(self.target_positions),
        )

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits("logistic" if self.classes else "squared_error")

    def scores(self, inputs: Floats) -> Floats:
        values = (inputs - self.mean) / self.unit[: self._width]
        for layer in self.layers[:-1]:
            values = (values @ layer.weights + layer.bias).clip(0)
        return values @ self.layers[-1].weights + self.layers[-1].bias

    def _matrices(self, unit: Floats) -> list[Floats]:
        first = self.layers[0].weights * (unit / self.unit)[: self._width, None]
        return [first, *(layer.weights for layer in self.layers[1:])]

    def _network_bound(self, unit: Floats) -> float:
        return _product_of_norms(self._matrices(unit))

    def with_layers(self, layers: list[Layer]) -> Self:
        model = self.copy_with(layers=layers)
        return model.copy_with(lipschitz=model._network_bound(model.unit))

    def _lipschitz(self, unit: Floats) -> Constant:
        if self.classes:
            *hidden, last = self._matrices(unit)
            return logistic_constant(last.T, before=_product_of_norms(hidden))
        return Constant(
            order=2, constant=np.hypot(self._network_bound(unit), unit[self.target_positions].max())
        )

    def facts(self) -> dict[str, object]:
        return {"lipschitz": self.lipschitz, **super().facts()}

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.neural_network import MLPClassifier, MLPRegressor
        from sklearn.preprocessing import LabelBinarizer

        from sketchcore.tasks.model.pipelines import fitted, in_table_units, scaler

        network = fitted(
            (MLPClassifier if self.classes else MLPRegressor)(
                hidden_layer_sizes=[len(layer.bias) for layer in self.layers[:-1]]
            ),
            self._width,
            coefs_=[layer.weights.copy() for layer in self.layers],
            intercepts_=[layer.bias.copy() for layer in self.layers],
            n_layers_=len(self.layers) + 1,
            n_outputs_=self.outputs,
            out_activation_="identity",
        )
        if self.classes:
            binarizer = LabelBinarizer().fit(self.classes)
            network.classes_ = binarizer.classes_ = np.array(self.classes)
            network._label_binarizer = binarizer
            network.out_activation_ = "softmax" if self.outputs > 1 else "logistic"
        return [
            scaler(self.mean, self.unit[: self._width]),
            in_table_units(network, self._plain_targets),
        ]


def fit(problem: FitProblem, options: MlpOptions) -> MlpModel:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    width = problem.width
    fields = {**problem.fields(problem.deviation), **target_fields(problem, options)}
    bare = MlpModel.model_construct(**fields)
    at = None if bare.classes else bare.target_positions
    examples, shares = bare.fitting_examples(problem)
    inputs = (examples.inputs - problem.mean[:width]) / problem.deviation[:width]
    origin, unit = (0.0, 1.0) if at is None else (problem.mean[at], problem.deviation[at])
    truth = (examples.truth - origin) / unit
    targets = truth[:, 0] if bare.outputs == 1 else examples.codes if at is None else truth
    kind = MLPClassifier if bare.classes else MLPRegressor
    network = kind(hidden_layer_sizes=options.hidden, alpha=options.alpha)
    network.set_params(warm_start=True, tol=0, n_iter_no_change=options.epochs)
    # Long steps find the shape, and short ones settle it.
    for rate, share in ((5e-3, 0.7), (5e-4, 0.3)):
        network.set_params(learning_rate_init=rate, max_iter=round(share * options.epochs))
        network.set_params(random_state=_StoppableState(options.seed))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(inputs, targets, sample_weight=shares / shares.mean())
    weights, biases = network.coefs_, network.intercepts_
    weights[-1] = weights[-1] * unit
    biases[-1] = biases[-1] * unit + origin
    model = MlpModel(
        **fields,
        mean=problem.mean[:width],
        layers=[Layer(weights=w, bias=b) for w, b in zip(weights, biases, strict=True)],
    )
    return model.with_layers(model.layers)


def _product_of_norms(matrices: list[Floats]) -> float:
    return float(np.prod([np.linalg.norm(matrix, 2) for matrix in matrices]))

"""An ONNX graph, written as arithmetic on its values. All numbers are doubles."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sketchcore import __version__

OPSETS = {"": 20, "ai.onnx.ml": 3}


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    return lambda own, other: own.graph.node(name, *((other, own) if reflected else (own, other)))


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor whose first axis is the rows."""

    graph: Graph
    name: str

    __array_ufunc__ = None  # An array on the left leaves the operation to us.

    def apply(self, operator: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.node(operator, self, *others, **attributes)

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __truediv__, __matmul__ = _operator("Mul"), _operator("Div"), _operator("MatMul")
    __gt__, __and__, __or__ = _operator("Greater"), _operator("And"), _operator("Or")

    def __invert__(self) -> Value:
        return self.apply("Not")

    def cast(self, dtype: type = np.float64) -> Value:
        return self.apply("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def where(self, if_so: Any, otherwise: Any) -> Value:
        return self.apply("Where", if_so, otherwise)

    def take(self, columns: Any) -> Value:
        """Return some columns of a matrix, or one as a vector."""
        return self.apply("Gather", np.asarray(columns, np.int64), axis=1)

    def looked_up(self, table: Any) -> Value:
        """Return the entries of a table at these positions."""
        return self.graph.node("Gather", table, self)

    def as_column(self) -> Value:
        return self.apply("Unsqueeze", [1])

    def sum(self) -> Value:
        return self.apply("ReduceSum", [1], keepdims=0)

    def argmax(self) -> Value:
        return self.apply("ArgMax", axis=1, keepdims=0)

    def is_finite(self) -> Value:
        return ~(self - self).apply("IsNaN")

    # Runtimes have these two only in single precision.

    def asinh(self) -> Value:
        size = self.apply("Abs") + (self * self + 1.0).apply("Sqrt")
        return self.apply("Sign") * size.apply("Log")

    def sinh(self) -> Value:
        return (self.apply("Exp") - (0.0 - self).apply("Exp")) / 2.0


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: dict[str, onnx.ValueInfoProto] = {}

    def input(self, name: str, dtype: type, meaning: str, *shape: int) -> Value:
        self._inputs[name] = _described(name, dtype, meaning, *shape)
        return Value(self, name)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in inputs]
        name = self._new_name()
        self._nodes.append(helper.make_node(operator, names, [name], **attributes))
        return Value(self, name)

    def side_by_side(self, parts: list[Value]) -> Value:
        return self.node("Concat", *parts, axis=1)

    def _constant(self, content: Any) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(content), self._new_name()))
        return self._constants[-1].name

    def _new_name(self) -> str:
        # No column's name starts with a control character.
        return f"\x01{len(self._nodes) + len(self._constants)}"

    def to_bytes(self, title: str, outputs: Mapping[str, tuple[Value, type]]) -> bytes:
        described = []
        for name, (value, dtype) in outputs.items():
            while name in self._inputs:
                name += "_predicted"
            self._nodes.append(helper.make_node("Identity", [value.name], [name]))
            described.append(_described(name, dtype, ""))
        inputs = list(self._inputs.values())
        model = helper.make_model_gen_version(
            helper.make_graph(self._nodes, title, inputs, described, self._constants),
            opset_imports=[helper.make_opsetid(*each) for each in OPSETS.items()],
            producer_name="sketchcore",
            producer_version=__version__,
        )
        return bytes(model.SerializeToString())


def _described(name: str, dtype: type, meaning: str, *shape: int) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["rows", *shape], meaning)

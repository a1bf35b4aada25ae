"""The fields of a model that are NumPy arrays in Python and nested lists in JSON."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np
from pydantic import GetPydanticSchema
from pydantic_core import CoreSchema, core_schema

from sketchcore.arrays import Floats


def _frozen(values: Any) -> Floats:
    array = np.array(values, dtype=np.float64)
    array.flags.writeable = False
    return array


def _array_of(*depths: int, shortest: int = 1) -> GetPydanticSchema:
    def nested(depth: int) -> CoreSchema:
        if not depth:
            return core_schema.float_schema(allow_inf_nan=False)
        return core_schema.list_schema(nested(depth - 1), min_length=shortest)

    lists = core_schema.union_schema([nested(d) for d in depths]) if depths[1:] else nested(*depths)
    from_arrays = core_schema.no_info_before_validator_function(
        lambda value: value.tolist() if isinstance(value, np.ndarray) else value, lists
    )
    to_lists = core_schema.plain_serializer_function_ser_schema(
        lambda array: array.tolist(), return_schema=lists
    )
    schema = core_schema.no_info_after_validator_function(
        _frozen, from_arrays, serialization=to_lists
    )
    return GetPydanticSchema(lambda _source, _handler: schema)


NumberOrVector = Annotated[Floats, _array_of(0, 1)]
Vector = Annotated[Floats, _array_of(1)]
VectorOrEmpty = Annotated[Floats, _array_of(1, shortest=0)]
VectorOrMatrix = Annotated[Floats, _array_of(1, 2)]
Matrix = Annotated[Floats, _array_of(2)]
Matrices = Annotated[Floats, _array_of(2, 3)]


def require_shape(name: str, array: Floats, *shape: int | None) -> None:
    """Raise ValueError unless the array has this shape; None stands for any length."""
    lengths = zip(shape, array.shape, strict=False)
    if array.ndim != len(shape) or any(wanted not in (None, length) for wanted, length in lengths):
        wanted = " x ".join("k" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} has shape {array.shape}, where its columns call for {wanted}")

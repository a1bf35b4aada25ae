"""SIMD vectors for Numba, in portable LLVM IR, which lowers them to any processor's registers.

Arithmetic is IEEE, lane by lane, and a scalar operand stands for a vector of copies. Array
access is checked only under NUMBA_BOUNDSCHECK=1. Numba's cache watches only loops.py, so a change
here takes effect once that file changes too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# Two registers on x86 and four on Arm, so that four running sums keep the multipliers busy.
BYTES = 128 if "+avx512f" in _FEATURES else 64
SINGLES, DOUBLES = BYTES // 4, BYTES // 8

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype, self.lanes = dtype, lanes or 8 * BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(order)), order)
    return builder.shuffle_vector(first, second, mask)


def _convert(context: Any, builder: Any, value: Any, source: Any, wanted: Any) -> Any:
    """Change the precision of a value, and broadcast a scalar where a vector is wanted."""
    if source == wanted or not isinstance(wanted, Vector):
        return context.cast(builder, value, source, wanted)
    target = context.get_value_type(wanted)
    if isinstance(source, Vector):
        wider = wanted.dtype.bitwidth > source.dtype.bitwidth
        return (builder.fpext if wider else builder.fptrunc)(value, target)
    scalar = context.cast(builder, value, source, wanted.dtype)
    first = builder.insert_element(target(ir.Undefined), scalar, cgutils.int32_t(0))
    return _shuffle(builder, first, first, [0] * wanted.lanes)


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    """Point at array[i, j], given as the first three arguments."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    i, j = (context.cast(builder, values[k], signature.args[k], types.intp) for k in (1, 2))
    if context.enable_boundscheck:
        last = builder.add(j, j.type(getattr(pointee, "lanes", 1) - 1))
        cgutils.get_item_pointer(context, builder, kind, array, [i, last], boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, kind, array, [i, j])
    return builder.bitcast(pointer, context.get_value_type(pointee).as_pointer())


def _read(result: Any, array: Any, i: Any, j: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values, result), align=1)

    return result(array, i, j), emit


@intrinsic
def item(_: Any, array: Any, i: Any, j: Any) -> Any:
    """Return array[i, j], without the test for a negative index."""
    return _read(array.dtype, array, i, j)


@intrinsic
def load(_: Any, array: Any, i: Any, j: Any) -> Any:
    """Return the vector that starts at array[i, j]."""
    return _read(Vector(array.dtype), array, i, j)


def _write(adding: bool) -> Any:
    def write(_: Any, array: Any, i: Any, j: Any, value: Any) -> Any:
        stored = Vector(array.dtype, value.lanes) if isinstance(value, Vector) else array.dtype

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            pointer = _address(context, builder, signature, values, stored)
            new = _convert(context, builder, values[3], value, stored)
            if adding:
                new = builder.fadd(builder.load(pointer, align=1), new)
            builder.store(new, pointer, align=1)

        return types.none(array, i, j, value), emit

    return intrinsic(write)


# Each takes (array, i, j, value), and converts the vector or scalar to the array's precision.
store, add_to = _write(adding=False), _write(adding=True)


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """Return a vector of zeros, of the array's precision."""
    vector = Vector(array.dtype)
    return vector(array), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def interleave(_: Any, first: Any, second: Any) -> Any:
    """Return first[0], second[0], first[1], second[1], ..."""
    order = [lane + offset for lane in range(first.lanes) for offset in (0, first.lanes)]
    signature = Vector(first.dtype, len(order))(first, second)
    return signature, lambda _, builder, __, values: _shuffle(builder, values[0], values[1], order)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        value = values[0]
        while half := value.type.count // 2:
            halves = (list(range(start, start + half)) for start in (0, half))
            value = builder.fadd(*(_shuffle(builder, value, value, lanes) for lanes in halves))
        return builder.extract_element(value, cgutils.int32_t(0))

    return vector.dtype(vector), emit


@intrinsic
def keep_rolled(_: Any) -> Any:
    """Hint that the enclosing loops be left as written: unrolled, they compile and run slower."""

    def emit(_: Any, builder: Any, *__: Any) -> None:
        nothing = ir.FunctionType(ir.VoidType(), [])
        marker = cgutils.get_or_insert_function(builder.module, nothing, "llvm.sideeffect")
        builder.call(marker, [], attrs=["convergent"])

    return types.none(), emit


def _lanewise(function: Any, arity: int, operation: Callable[..., Any]) -> Any:
    """Teach Numba to apply `function` to vectors. All operands but the first may be scalars."""

    def result(first: Any, second: Any = None, third: Any = None) -> Any:
        return first if isinstance(first, Vector) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values, signature.args, strict=True)
        vector = signature.return_type
        return operation(builder, *(_convert(context, builder, *pair, vector) for pair in operands))

    type_callable(function)(lambda _: result)
    lower_builtin(function, Vector, *[types.Any] * (arity - 1))(emit)
    return function


def _llvm(name: str) -> Callable[..., Any]:
    def call(builder: Any, *operands: Any) -> Any:
        vector = operands[0].type
        signature = ir.FunctionType(vector, [vector] * len(operands))
        full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, signature, full_name), operands
        )

    return call


def _choose(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


_lanewise(operator.add, 2, ir.IRBuilder.fadd)
_lanewise(operator.sub, 2, ir.IRBuilder.fsub)
_lanewise(operator.mul, 2, ir.IRBuilder.fmul)
lesser = _lanewise(lambda a, b: min(a, b), 2, _choose("<"))
greater = _lanewise(lambda a, b: max(a, b), 2, _choose(">"))
rint = _lanewise(lambda a: round(a), 1, _llvm("rint"))
fma = _lanewise(lambda a, b, c: a * b + c, 3, _llvm("fmuladd"))

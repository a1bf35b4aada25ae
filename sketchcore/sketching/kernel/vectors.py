"""SIMD vectors for Numba, in portable LLVM IR, which lowers them to any processor's registers.

Arithmetic is lane by lane: IEEE for floats, and wrapping for integers. A scalar operand stands for
a vector of copies. Array access is checked only under NUMBA_BOUNDSCHECK=1.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# One register on x86 and two on Arm, so that eight running sums keep the multipliers busy.
BYTES = 64 if "+avx512f" in _FEATURES else 32
SINGLES, DOUBLES = BYTES // 4, BYTES // 8
# Whether 16-bit products are slower than sums, as they are unless one instruction does both.
SLOW_PRODUCTS = ("+avx2" in _FEATURES or "+neon" in _FEATURES) and not re.search(
    r"\+avx(512)?vnni\b", _FEATURES
)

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


def _joined(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    first, second = (
        _joined(builder, each) for each in (parts[: len(parts) // 2], parts[len(parts) // 2 :])
    )
    return _shuffle(builder, first, second, list(range(2 * first.type.count)))


def _convert(context: Any, builder: Any, value: Any, source: Any, wanted: Any) -> Any:
    """Change the precision of a value, and broadcast a scalar where a vector is wanted."""
    if source == wanted or not isinstance(wanted, Vector):
        return context.cast(builder, value, source, wanted)
    target = context.get_value_type(wanted)
    if isinstance(source, Vector) and isinstance(source.dtype, types.Integer):
        return builder.sitofp(value, target)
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


@intrinsic
def load_pair(_: Any, array: Any, i: Any, j: Any) -> Any:
    """Return a vector of copies of array[i, j : j + 2], which is of int16."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair = builder.load(_address(context, builder, signature, values, types.int32), align=1)
        copies = _convert(context, builder, pair, types.int32, Vector(types.int32))
        return builder.bitcast(copies, context.get_value_type(signature.return_type))

    return Vector(types.int16)(array, i, j), emit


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


def _choose(comparison: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _across_lanes(operation: Callable[..., Any]) -> Any:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        value = values[0]
        while half := value.type.count // 2:
            halves = (list(range(start, start + half)) for start in (0, half))
            value = operation(builder, *(_shuffle(builder, value, value, each) for each in halves))
        return builder.extract_element(value, cgutils.int32_t(0))

    def across_lanes(_: Any, vector: Any) -> Any:
        return vector.dtype(vector), emit

    return intrinsic(across_lanes)


total, least, greatest = map(_across_lanes, (ir.IRBuilder.fadd, _choose("<"), _choose(">")))


@intrinsic
def join(_: Any, first: Any, second: Any) -> Any:
    """Return one vector of twice the length. The processor then works on both halves in turn."""
    signature = Vector(first.dtype, 2 * first.lanes)(first, second)
    return signature, lambda _, builder, __, values: _joined(builder, list(values))


@intrinsic
def widen(_: Any, vector: Any) -> Any:
    """Return lanes of uint16 as uint32."""
    wide = Vector(types.uint32, vector.lanes)
    return wide(vector), lambda context, builder, _, values: builder.zext(
        values[0], context.get_value_type(wide)
    )


@intrinsic
def low_bits(_: Any, first: Any, second: Any) -> Any:
    """Return the low 16 bits of first[0], second[0], first[1], second[1], ..., from float32."""
    order = [2 * (lane + offset) for lane in range(SINGLES) for offset in (0, SINGLES)]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(signature.return_type)
        first, second = (builder.bitcast(value, kind) for value in values)
        return _shuffle(builder, first, second, order)

    return Vector(types.int16)(first, second), emit


def _wide_products(builder: Any, first: Any, second: Any) -> Any:
    wide = ir.VectorType(cgutils.int32_t, first.type.count)
    return builder.mul(builder.sext(first, wide), builder.sext(second, wide))


def _native(builder: Any, names: dict[str, tuple[str, int]], result: Any, *operands: Any) -> Any:
    """Call the first of some int16 instructions that this processor has, a register at a time."""
    count = operands[0].type.count
    for feature, (name, lanes) in names.items():
        if feature in _FEATURES and lanes <= count:
            taken = [ir.VectorType(ir.IntType(16), lanes)] * len(operands)
            given = ir.VectorType(result, 16 * lanes // result.width)
            call = cgutils.get_or_insert_function(
                builder.module, ir.FunctionType(given, taken), name
            )
            registers = [list(range(start, start + lanes)) for start in range(0, count, lanes)]
            parts = [
                builder.call(call, [_shuffle(builder, each, each, register) for each in operands])
                for register in registers
            ]
            return _joined(builder, parts)
    return None


@intrinsic
def pair_products(_: Any, first: Any, second: Any) -> Any:
    """Return first[0]·second[0] + first[1]·second[1], and so on, from int16 to int32."""
    names = {
        "+avx512bw": ("llvm.x86.avx512.pmaddw.d.512", 32),
        "+avx2": ("llvm.x86.avx2.pmadd.wd", 16),
    }

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        if native := _native(builder, names, cgutils.int32_t, *values):
            return native
        products = _wide_products(builder, *values)
        halves = (list(range(start, 2 * SINGLES, 2)) for start in (0, 1))
        return builder.add(*(_shuffle(builder, products, products, half) for half in halves))

    return Vector(types.int32)(first, second), emit


def _fixed_product(builder: Any, first: Any, second: Any) -> Any:
    names = {
        "+avx512bw": ("llvm.x86.avx512.pmul.hr.sw.512", 32),
        "+avx2": ("llvm.x86.avx2.pmul.hr.sw", 16),
        "+neon": ("llvm.aarch64.neon.sqrdmulh.v8i16", 8),
    }
    if native := _native(builder, names, ir.IntType(16), first, second):
        return native
    products = _wide_products(builder, first, second)
    rounded = builder.add(products, products.type(2**14))
    return builder.trunc(builder.ashr(rounded, products.type(15)), first.type)


def _magnitude(builder: Any, value: Any) -> Any:
    is_negative = builder.icmp_signed("<", value, value.type(None))
    return builder.select(is_negative, builder.neg(value), value)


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


def _finite_or(builder: Any, value: Any, other: Any) -> Any:
    is_finite = builder.fcmp_ordered("<", _llvm("fabs")(builder, value), value.type(math.inf))
    return builder.select(is_finite, value, other)


def _by_kind(of_floats: Any, of_integers: Any) -> Callable[..., Any]:
    return lambda builder, a, b: (
        of_integers if isinstance(a.type.element, ir.IntType) else of_floats
    )(builder, a, b)


_lanewise(operator.add, 2, _by_kind(ir.IRBuilder.fadd, ir.IRBuilder.add))
_lanewise(operator.sub, 2, _by_kind(ir.IRBuilder.fsub, ir.IRBuilder.sub))
_lanewise(operator.mul, 2, _by_kind(ir.IRBuilder.fmul, ir.IRBuilder.mul))
lesser = _lanewise(lambda a, b: min(a, b), 2, _choose("<"))
greater = _lanewise(lambda a, b: max(a, b), 2, _choose(">"))
rint = _lanewise(lambda a: round(a), 1, _llvm("rint"))
fma = _lanewise(lambda a, b, c: a * b + c, 3, _llvm("fmuladd"))
# For int16. The product is a·b / 2¹⁵ to the nearest, and needs a factor above −2¹⁵.
fixed_product = _lanewise(lambda a, b: (a * b + 2**14) >> 15, 2, _fixed_product)
magnitude = _lanewise(lambda a: abs(a), 1, _magnitude)
finite_or = _lanewise(lambda a, b: a if math.isfinite(a) else b, 2, _finite_or)

"""An eight-lane vector type for Numba. The kernels put one attention head in each lane.

Heads never interact, so all work is lane by lane, with no reduction across a register, whatever the head width or the
graph size. The types are plain LLVM vectors, which compile for any CPU.

Numba's disk cache does not see edits to this file: delete the `__pycache__` beside it after one.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
TILE_ROWS = 4

_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)
_LANE_IDS = ir.Constant(_INTS, list(range(LANES)))
# exp() of less is flushed to 0: it is far below float32's precision, and its products would be slow denormals.
_EXP_CUTOFF = -50.0


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _constant(vector_type: Any, value: float) -> Any:
    return ir.Constant(vector_type, [value] * LANES)


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(empty, scalar, _INT(0)), empty, _constant(_INTS, 0))


def _call(builder: Any, name: str, *args: Any) -> Any:
    vector_type = args[0].type
    suffix = "f32" if vector_type.element == ir.FloatType() else "f64"
    signature = ir.FunctionType(vector_type, [vector_type] * len(args))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}{suffix}"), args
    )


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    element = builder.gep(context.make_array(array_type)(context, builder, array).data, [index])
    return builder.bitcast(element, context.get_value_type(Vector(array_type.dtype)).as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index : index + LANES]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, array, *args), align=1, typ=vector_type)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index : index + LANES] = value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=1)

    return types.void(array, types.intp, value), emit


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Like :func:`load`, but reads only `count` lanes and zeroes the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        address = _address(context, builder, array, *args[:2])
        result = cgutils.alloca_once(builder, vector_type)
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(builder.load(address, align=1, typ=vector_type), result)
            with part:
                builder.store(_constant(vector_type, 0.0), result)
                scalars = builder.bitcast(address, vector_type.element.as_pointer())
                for lane in range(LANES - 1):
                    with builder.if_then(builder.icmp_signed(">", args[2], args[2].type(lane))):
                        scalar = builder.load(builder.gep(scalars, [_INT(lane)]))
                        builder.store(builder.insert_element(builder.load(result), scalar, _INT(lane)), result)
        return builder.load(result)

    return Vector(array.dtype)(array, types.intp, types.intp), emit


@intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Like :func:`store`, but writes only `count` lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, *args[:2])
        with builder.if_else(builder.icmp_signed(">=", args[2], args[2].type(LANES)), likely=True) as (whole, part):
            with whole:
                builder.store(args[3], address, align=1)
            with part:
                scalars = builder.bitcast(address, args[3].type.element.as_pointer())
                for lane in range(LANES - 1):
                    with builder.if_then(builder.icmp_signed(">", args[2], args[2].type(lane))):
                        builder.store(builder.extract_element(args[3], _INT(lane)), builder.gep(scalars, [_INT(lane)]))

    return types.void(array, types.intp, types.intp, value), emit


@intrinsic
def splat(_: Any, like: Any, value: Any) -> Any:
    """`value` in every lane, in the dtype of the array `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, args[1])

    return Vector(like.dtype)(like, like.dtype), emit


def _lanewise(operation: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda context, builder, signature, args: operation(builder, *args)

    return apply


def _overload_operator(function: Any, instruction: str) -> None:
    apply = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right, flags=["contract"]))

    @overload(function)
    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        return (lambda left, right: apply(left, right)) if isinstance(left, Vector) and left == right else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")

maximum = _lanewise(lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right))


@intrinsic
def reciprocal_or_zero(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (x,) = args
        zero = _constant(x.type, 0.0)
        return builder.select(builder.fcmp_ordered("==", x, zero), zero, builder.fdiv(_constant(x.type, 1.0), x))

    return value(value), emit


@intrinsic
def exp(_: Any, value: Any) -> Any:
    """exp(x) for x <= 0. In float32 it is 2^n · exp(r), with |r| <= ln(2) / 2 and a Taylor series good to 2e-7."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (x,) = args
        if value.dtype == types.float64:
            return _call(builder, "exp", x)
        # Adding 1.5 · 2^23 rounds to an integer in the low bits; the 127 is the exponent's bias.
        rounder = _constant(x.type, 1.5 * 2**23 + 127)
        rounded = _call(builder, "fmuladd", x, _constant(x.type, 1 / math.log(2)), rounder)
        rest = _call(builder, "fmuladd", builder.fsub(rounded, rounder), _constant(x.type, -math.log(2)), x)
        series = _constant(x.type, 1 / math.factorial(6))
        for power in reversed(range(6)):
            series = _call(builder, "fmuladd", series, rest, _constant(x.type, 1 / math.factorial(power)))
        scale = builder.bitcast(builder.shl(builder.bitcast(rounded, _INTS), _constant(_INTS, 23)), x.type)
        negligible = builder.fcmp_ordered("<", x, _constant(x.type, _EXP_CUTOFF))
        return builder.select(negligible, _constant(x.type, 0.0), builder.fmul(series, scale))

    return value(value), emit


@intrinsic
def drop(_: Any, value: Any, counter: Any, seed: Any, threshold: Any) -> Any:
    """Zeroes each lane with probability `threshold / 2^31`.

    The choice is a hash of `seed` and `counter + lane`, so backward finds the same mask without storing it.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, counter, seed, threshold = args

        def low_bits(scalar: Any) -> Any:
            return _broadcast(builder, builder.trunc(scalar, _INT))

        bits = builder.add(low_bits(builder.add(counter, seed)), _LANE_IDS)
        bits = builder.mul(bits, _constant(_INTS, 0x1E3779B1))
        bits = builder.xor(bits, low_bits(builder.lshr(seed, seed.type(32))))
        for multiplier in (0x7FEB352D, 0x2C1B3C6D):
            bits = builder.xor(bits, builder.lshr(bits, _constant(_INTS, 15)))
            bits = builder.mul(bits, _constant(_INTS, multiplier))
        dropped = builder.icmp_signed("<", builder.lshr(bits, _constant(_INTS, 1)), low_bits(threshold))
        return builder.select(dropped, _constant(x.type, 0.0), x)

    return value(value, types.int64, types.int64, types.int64), emit


def tile_product(columns: int) -> Any:
    """Makes the register tile `out[TILE_ROWS, columns] (+)= left[TILE_ROWS, depth] @ right[depth, columns]`.

    Each entry is a vector. A matrix is `(start, row stride, column stride)` in the flat array `memory`.
    """
    matrix = types.UniTuple(types.intp, 3)

    @intrinsic
    def product(_: Any, memory: Any, out: Any, left: Any, right: Any, depth: Any, accumulate: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            vector_type = context.get_value_type(Vector(memory.dtype))
            out, left, right = (cgutils.unpack_tuple(builder, arg) for arg in args[1:4])

            def address(of: Any, row: Any, column: Any) -> Any:
                row, column = (of[0].type(at) if isinstance(at, int) else at for at in (row, column))
                index = builder.add(of[0], builder.add(builder.mul(row, of[1]), builder.mul(column, of[2])))
                return _address(context, builder, memory, args[0], index)

            def read(of: Any, row: Any, column: Any) -> Any:
                return builder.load(address(of, row, column), align=1, typ=vector_type)

            cells = [(row, column) for row in range(TILE_ROWS) for column in range(columns)]
            sums = {cell: cgutils.alloca_once_value(builder, _constant(vector_type, 0.0)) for cell in cells}
            with builder.if_then(args[5]):
                for cell in cells:
                    builder.store(read(out, *cell), sums[cell])
            with cgutils.for_range(builder, args[4]) as loop:
                rights = [read(right, loop.index, column) for column in range(columns)]
                for row in range(TILE_ROWS):
                    factor = read(left, row, loop.index)
                    for column in range(columns):
                        total = sums[row, column]
                        builder.store(_call(builder, "fmuladd", factor, rights[column], builder.load(total)), total)
            for cell in cells:
                builder.store(builder.load(sums[cell]), address(out, *cell), align=1)

        return types.void(memory, matrix, matrix, matrix, types.intp, types.boolean), emit

    return product

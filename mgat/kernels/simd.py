"""SIMD vectors as values inside kernels.

Numba vectorises only simple loops over arrays. These vectors stay in registers across any loop, and
LLVM maps them to the CPU's instructions. They support `+`, `*`, `&`, `>` and `!=`, with a vector of
the same type or a scalar on the right. `count` must be a compile-time constant.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT, QUAD = 16, 4
_CACHE_LINE_BITS = 512


class SimdVector(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: SimdVector) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _emit_address(context: Any, builder: Any, signature: Any, args: Any, lanes: SimdVector) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    start = builder.gep(data, [context.cast(builder, args[1], signature.args[1], types.intp)])
    return builder.bitcast(start, context.get_value_type(lanes).as_pointer())


def _emit_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, lanes: SimdVector
) -> Any:
    if isinstance(value_type, SimdVector):
        return value
    scalar, index = context.cast(builder, value, value_type, lanes.dtype), ir.IntType(32)
    first = builder.insert_element(context.get_value_type(lanes)(ir.Undefined), scalar, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, lanes.count)(None))


@intrinsic(prefer_literal=True)
def load_vector(_: Any, array: Any, offset: Any, count: Any) -> Any:
    """Load `array.flat[offset : offset + count]` from a C-contiguous array."""
    if array.layout != "C":
        return None
    lanes = SimdVector(array.dtype, count.literal_value)

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, args, lanes), align=1)

    return lanes(array, offset, count), codegen


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """Store `lanes` at `array.flat[offset]` of a C-contiguous array."""
    if array.layout != "C" or array.dtype != lanes.dtype:
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_address(context, builder, signature, args, lanes), align=1)

    return types.void(array, offset, lanes), codegen


@intrinsic
def prefetch(_: Any, array: Any, start: Any, end: Any) -> Any:
    """Prefetch `array.flat[start:end]` into the CPU cache, to hide the latency of random access."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, int32 = context.make_array(array)(context, builder, args[0]).data, ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        prefetch_function = cgutils.get_or_insert_function(
            builder.module, function_type, "llvm.prefetch.p0"
        )
        line_length = args[1].type(_CACHE_LINE_BITS // array.dtype.bitwidth)
        stop = builder.add(args[2], builder.sub(line_length, line_length.type(1)))
        with cgutils.for_range_slice(builder, args[1], stop, line_length) as (offset, _):
            address = builder.bitcast(builder.gep(data, [offset]), cgutils.voidptr_t)
            builder.call(prefetch_function, [address, int32(0), int32(3), int32(1)])

    return types.void(array, types.intp, types.intp), codegen


@intrinsic(prefer_literal=True)
def broadcast_scalar(_: Any, scalar: Any, count: Any) -> Any:
    lanes = SimdVector(types.unliteral(scalar), count.literal_value)
    return lanes(scalar, count), lambda c, b, _s, args: _emit_broadcast(
        c, b, args[0], scalar, lanes
    )


@intrinsic
def select_lanes(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Select `if_true` where `mask` is set, else `if_false`. `if_true` may be a scalar."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(
            args[0], _emit_broadcast(context, builder, args[1], if_true, if_false), args[2]
        )

    return if_false(mask, if_true, if_false), codegen


@intrinsic
def pack_mask(_: Any, mask: Any) -> Any:
    """Pack `mask` into an integer, with its first lane in the lowest bit."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), codegen


@intrinsic
def sum_lanes(_: Any, lanes: Any) -> Any:
    """Return the sum of a float32 vector."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), args[0].type])
        name = f"llvm.vector.reduce.fadd.v{lanes.count}f32"
        reduce = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(reduce, [ir.FloatType()(0), args[0]], fastmath=("reassoc", "nsz"))

    return types.float32(lanes), codegen


@intrinsic
def as_floats(_: Any, lanes: Any) -> Any:
    floats = SimdVector(types.float32, lanes.count)
    return floats(lanes), lambda c, b, _s, args: b.sitofp(args[0], c.get_value_type(floats))


def has_vnni() -> bool:
    """Whether `add_byte_products` is one instruction of the CPU that kernels are compiled for."""
    return "+avx512vnni" in cpu_target.target_context.codegen().magic_tuple()[2]


@intrinsic
def add_byte_products(_: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each of the `LANE_COUNT` int32 `sums` the inner product of the four bytes of the
    scalar `unsigned` with the four bytes of the corresponding lane of `signed`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, left, right = (
            args[0],
            _emit_broadcast(context, builder, args[1], unsigned, sums),
            args[2],
        )
        if has_vnni():
            function_type, name = (
                ir.FunctionType(result.type, [result.type] * 3),
                "llvm.x86.avx512.vpdpbusd.512",
            )
            vnni = cgutils.get_or_insert_function(builder.module, function_type, name)
            return builder.call(vnni, [result, left, right])
        for shift in (0, 8, 16, 24):
            left_byte, right_byte = (
                builder.shl(operand, result.type(shift)) for operand in (left, right)
            )
            left_byte, right_byte = (
                builder.lshr(left_byte, result.type(24)),
                builder.ashr(right_byte, result.type(24)),
            )
            result = builder.add(result, builder.mul(left_byte, right_byte))
        return result

    return sums(sums, unsigned, signed), codegen


def _register_operator(
    function: Callable[..., Any], float_instruction: str, integer_instruction: str, *predicate: str
) -> None:
    """Implement `function` for vectors with the named LLVM instructions."""

    def infer_type(left: Any, right: Any) -> Any:
        if isinstance(left, SimdVector) and (right == left or isinstance(right, types.Number)):
            return SimdVector(types.boolean, left.count) if predicate else left
        return None

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, operand_type = signature.args
        instruction = getattr(
            builder,
            float_instruction if isinstance(lanes.dtype, types.Float) else integer_instruction,
        )
        return instruction(
            *predicate, args[0], _emit_broadcast(context, builder, args[1], operand_type, lanes)
        )

    type_callable(function)(lambda _: infer_type)
    for operand_type in (SimdVector, types.Number):
        lower_builtin(function, SimdVector, operand_type)(codegen)


_register_operator(operator.add, "fadd", "add")
_register_operator(operator.mul, "fmul", "mul")
_register_operator(operator.and_, "and_", "and_")
_register_operator(operator.gt, "fcmp_ordered", "icmp_signed", ">")
_register_operator(operator.ne, "fcmp_unordered", "icmp_signed", "!=")

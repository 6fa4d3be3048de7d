"""A 32-lane vector type for numba, which LLVM lowers to the SIMD registers of the host CPU."""

import operator
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

intrinsic: Any = extending.intrinsic  # Callers omit an intrinsic's typing context argument.

LANES = 32
BYTE_PRODUCT_INSTRUCTIONS = (
    ("+avx512bw", "llvm.x86.avx512.pmaddubs.w.512", 32),
    ("+avx2", "llvm.x86.avx2.pmadd.ub.sw", 16),
)
"""CPU feature, its instruction for `multiply_byte_pairs`, and that instruction's lane count."""
I8 = ir.IntType(8)
I16 = ir.IntType(16)
I32 = ir.IntType(32)
F32 = ir.FloatType()


def compile_kernel(function: Any, releases_gil: bool = False) -> Any:
    """Compiles `function` with numba on its first call, and caches the result on disk."""
    compiled: Any = numba.njit(
        function, error_model="numpy", fastmath={"contract"}, nogil=releases_gil
    )
    with suppress(RuntimeError):  # Without a writable cache directory, each process compiles.
        compiled.enable_caching()
    return compiled


def allocate_aligned(rows: int, columns: int, dtype: type) -> np.ndarray:
    """Returns zeros aligned to 64 bytes, with `columns` padded to a multiple of `LANES`."""
    columns += -columns % LANES
    buffer: np.ndarray = np.zeros(rows * columns + LANES, dtype)
    start = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[start : start + rows * columns].reshape(rows, columns)


class Lanes(types.Type):
    """The numba type of a vector with `LANES` elements of `dtype`."""

    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(
            manager, lanes, _make_vector_type(manager.lookup(lanes.dtype).get_value_type())
        )


FLOATS = Lanes(types.float32)
SHORTS = Lanes(types.int16)


def _make_vector_type(element: ir.Type, count: int = LANES) -> ir.VectorType:
    return ir.VectorType(element, count)


def _emit_shuffle(builder: Any, first: Any, second: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(first, second, _make_vector_type(I32, len(indices))(indices))


def _emit_broadcast(builder: Any, value: Any, count: int = LANES) -> Any:
    single = builder.insert_element(_make_vector_type(value.type, 1)(None), value, I32(0))
    return _emit_shuffle(builder, single, single, [0] * count)


def _emit_vector_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        indices = cgutils.unpack_tuple(builder, args[1])
    else:
        indices = [args[1], args[1].type(0)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(
        pointer, _make_vector_type(context.get_value_type(array_type.dtype)).as_pointer()
    )


def _get_index_type(index: Any) -> Any:
    return (
        types.UniTuple(types.intp, len(index)) if isinstance(index, types.BaseTuple) else types.intp
    )


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Returns `LANES` values from `index` on: a tuple of `intp`, or a row of a matrix."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, signature, args), align=1)

    return Lanes(array.dtype)(array, _get_index_type(index)), generate_code


@intrinsic
def store(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Writes `values` from `index` on, which is as in `load`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_vector_pointer(context, builder, signature, args), align=1)

    return types.none(array, _get_index_type(index), Lanes(array.dtype)), generate_code


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """Broadcasts `value` to all lanes."""
    return Lanes(value)(value), lambda context, builder, signature, args: _emit_broadcast(
        builder, args[0]
    )


def _make_extremum(comparison: str) -> Any:
    """Returns a maximum or minimum that propagates NaN in `values`, to expose invalid input."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, limit = args
        return builder.select(builder.fcmp_ordered(comparison, limit, values), limit, values)

    return intrinsic(lambda _, values, limit: (FLOATS(FLOATS, FLOATS), generate_code))


def _make_unary_intrinsic(name: str) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function_type = ir.FunctionType(_make_vector_type(F32), [_make_vector_type(F32)])
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.{name}.v{LANES}f32"
        )
        return builder.call(function, args)

    return intrinsic(lambda _, values: (FLOATS(FLOATS), generate_code))


maximum = _make_extremum(">")
minimum = _make_extremum("<")
sqrt = _make_unary_intrinsic("sqrt")
floor = _make_unary_intrinsic("floor")


@intrinsic
def is_greater(_: Any, left: Any, right: Any) -> Any:
    """Returns 1 where `left` > `right`, and otherwise 0."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.uitofp(builder.fcmp_ordered(">", *args), _make_vector_type(F32))

    return FLOATS(FLOATS, FLOATS), generate_code


@intrinsic
def select(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Returns `if_true` where `condition` is nonzero, and otherwise `if_false`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(
            builder.fcmp_unordered("!=", args[0], _make_vector_type(F32)(None)), *args[1:]
        )

    return FLOATS(FLOATS, FLOATS, FLOATS), generate_code


@intrinsic
def to_floats(_: Any, values: Any) -> Any:
    """Converts integer lanes to float32."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sitofp(args[0], _make_vector_type(F32))

    return FLOATS(values), generate_code


@intrinsic
def pack_bytes(_: Any, low: Any, high: Any) -> Any:
    """Rounds `low` and `high`, in [-127, 127], and packs them into the bytes of int16 lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Adding 128.5 turns truncation into rounding. Flipping each top bit subtracts the 128.
        offset = _make_vector_type(F32)([128.5] * LANES)
        low, high = (
            builder.fptosi(builder.fadd(values, offset, flags=["contract"]), _make_vector_type(I32))
            for values in args
        )
        packed = builder.or_(low, builder.shl(high, _make_vector_type(I32)([8] * LANES)))
        shorts = builder.trunc(packed, _make_vector_type(I16))
        return builder.xor(shorts, _make_vector_type(I16)([0x8080] * LANES))

    return SHORTS(FLOATS, FLOATS), generate_code


@intrinsic
def has_nonzero(_: Any, values: Any) -> Any:
    """Whether any of the int16 lanes is nonzero."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.icmp_signed("!=", args[0], _make_vector_type(I16)(None))
        return builder.icmp_signed("!=", builder.bitcast(flags, I32), I32(0))

    return types.boolean(SHORTS), generate_code


@intrinsic
def multiply_byte_pairs(_: Any, pairs: Any, weights: Any) -> Any:
    """Returns the dot product of each lane's two signed bytes with two unsigned bytes.

    `weights` repeats its two bytes, because 32 bits are the cheapest to broadcast.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        features = context.codegen().magic_tuple()[2].split(",")
        for feature, name, count in BYTE_PRODUCT_INSTRUCTIONS:
            if feature in features:
                return _emit_native_products(builder, args[0], args[1], name, count)
        byte_shift = _make_vector_type(I16)([8] * LANES)
        unsigned = _emit_broadcast(builder, builder.trunc(args[1], I16))
        low = builder.mul(
            builder.ashr(builder.shl(args[0], byte_shift), byte_shift),
            builder.and_(unsigned, _make_vector_type(I16)([255] * LANES)),
        )
        return builder.add(
            low, builder.mul(builder.ashr(args[0], byte_shift), builder.lshr(unsigned, byte_shift))
        )

    return SHORTS(SHORTS, types.int32), generate_code


def _emit_native_products(builder: Any, pairs: Any, weights: Any, name: str, count: int) -> Any:
    byte_vector = _make_vector_type(I8, 2 * count)
    function_type = ir.FunctionType(_make_vector_type(I16, count), [byte_vector, byte_vector])
    instruction = cgutils.get_or_insert_function(builder.module, function_type, name)
    unsigned = builder.bitcast(_emit_broadcast(builder, weights, count // 2), byte_vector)
    parts = [
        _emit_shuffle(builder, pairs, pairs, list(range(start, start + count)))
        for start in range(0, LANES, count)
    ]
    sums = [
        builder.call(instruction, [unsigned, builder.bitcast(part, byte_vector)]) for part in parts
    ]
    return _emit_shuffle(builder, sums[0], sums[-1], list(range(LANES)))


def _overload_operator(operation: Any, name: str) -> None:
    """Overloads `operation` for `Lanes` with the LLVM instruction `name`. Integers wrap around."""

    @intrinsic
    def apply_operator(_: Any, left: Any, right: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if left == FLOATS:
                return getattr(builder, f"f{name}")(*args, flags=["contract"])
            return getattr(builder, name)(*args)

        return left(left, left), generate_code

    @overload(operation, strict=False)
    def resolve_overload(left: Any, right: Any) -> Any:
        return (
            (lambda left, right: apply_operator(left, right)) if isinstance(left, Lanes) else None
        )


_overload_operator(operator.add, "add")
_overload_operator(operator.sub, "sub")
_overload_operator(operator.mul, "mul")
_overload_operator(operator.truediv, "div")

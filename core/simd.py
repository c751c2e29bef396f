"""Raw pointers and explicit vectors for kernels.

Vectors are generic LLVM vectors, which LLVM splits to fit the target: one source serves AVX-512, AVX2 and NEON.
They support `== > + - * & | ^ << >>` lane by lane, and a scalar on the right stands for every lane.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, models, overload, register_model, type_callable

from treekiln.core.jit import CHECKS_BOUNDS, INLINE_OPTIONS

types: Any = numba.types
Pointer = Any  # What `at` returns.
Vector = Any
INT32 = ir.IntType(32)


def cpu_has(feature: str) -> bool:
    """Whether the CPU that Numba compiles for has it."""
    context: Any = cpu_target.target_context
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's decorator, typed as seen by callers, who do not pass the typing context."""
    return cast(Callable[..., Any], numba_intrinsic(prefer_literal=True)(definition))


def address(context: Any, builder: Any, memory_type: Any, memory: Any, index: Any) -> Any:
    """Emit the address of a contiguous array's or a pointer's element."""
    if isinstance(memory_type, types.Array):
        memory = context.make_array(memory_type)(context, builder, memory).data
    return builder.gep(memory, [index])


def address_of_value(context: Any, builder: Any, memory_type: Any, memory: Any, index: Any, value_type: Any) -> Any:
    """Emit the address of an LLVM vector or integer that starts at an element. With bounds checks, it must fit."""
    if CHECKS_BOUNDS and isinstance(memory_type, types.Array):
        is_vector = isinstance(value_type, ir.VectorType)
        n_bytes = value_type.count * context.get_abi_sizeof(value_type.element) if is_vector else value_type.width // 8
        n_elements = -(-n_bytes // context.get_abi_sizeof(context.get_data_type(memory_type.dtype)))
        size = context.make_array(memory_type)(context, builder, memory).nitems
        for end in (index, builder.add(index, index.type(n_elements - 1))):
            cgutils.do_boundscheck(context, builder, end, size)
    return builder.bitcast(address(context, builder, memory_type, memory, index), value_type.as_pointer())


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to an LLVM intrinsic or a C library function."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def at(memory: Any, index: Any) -> Pointer:
    """Point at a contiguous array's element, counted flat, or further along from a pointer.

    Indexing a pointer skips Numba's test for negative indices, which blocks vectorisation. With
    NUMBA_BOUNDSCHECK=1 an array gives a checked view instead.
    """
    raise NotImplementedError("only kernels can call this")


@overload(at, strict=False, jit_options=INLINE_OPTIONS)
def _at(memory: Any, index: Any) -> Any:
    if isinstance(memory, types.Array) and memory.layout != "C":
        return None

    def checked_view(memory: Any, index: Any) -> Any:
        if index < 0:  # A slice would count from the end.
            raise IndexError("index is out of bounds")
        return memory.reshape(memory.size)[index:]

    if CHECKS_BOUNDS and isinstance(memory, types.Array):
        return checked_view
    return lambda memory, index: pointer_at(memory, index)


@intrinsic
def pointer_at(_: Any, memory: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return address(context, builder, memory, *arguments)

    return types.CPointer(memory.dtype)(memory, types.intp), emit


@intrinsic
def as_bytes(_: Any, memory: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(address(context, builder, memory, arguments[0], INT32(0)), cgutils.voidptr_t)

    return types.CPointer(types.uint8)(memory), emit


@intrinsic
def prefetch(_: Any, memory: Any, index: Any) -> Any:
    """Start loading an element's cache line. Any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = builder.bitcast(address(context, builder, memory, *arguments), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), target, INT32(0), INT32(3), INT32(1))

    return types.void(memory, types.intp), emit


def _reinterpret(source: Any, target: Any) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(target))

    return intrinsic(lambda _, value: (target(source), emit))


float_as_bits = _reinterpret(types.float64, types.int64)
bits_as_float = _reinterpret(types.int64, types.float64)


class VectorType(numba.types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype} x {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


@intrinsic
def load(_: Any, memory: Any, index: Any, lanes: Any) -> Any:
    """Read a constant number of elements, starting at `index`."""
    vector = VectorType(memory.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        source = address_of_value(context, builder, memory, arguments[0], arguments[1], context.get_value_type(vector))
        return builder.load(source, align=1)

    return vector(memory, types.intp, lanes), emit


@intrinsic
def load_bytes(_: Any, memory: Any, index: Any, count: Any) -> Any:
    """A constant number of bytes, up to eight, as one integer whose lowest byte is the first."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(8 * count.literal_value)
        source = address_of_value(context, builder, memory, arguments[0], arguments[1], word)
        return builder.zext(builder.load(source, align=1), ir.IntType(64))

    return types.int64(memory, types.intp, count), emit


@intrinsic
def store(_: Any, memory: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = address_of_value(context, builder, memory, arguments[0], arguments[1], arguments[2].type)
        builder.store(arguments[2], target, align=1)

    return (types.void(memory, types.intp, vector), emit) if vector.dtype == memory.dtype else None


@intrinsic
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    vector = VectorType(types.unliteral(scalar), lanes.literal_value)
    return vector(vector.dtype, lanes), lambda context, builder, _, arguments: _broadcast(
        builder, arguments[0], vector.lanes
    )


@intrinsic
def view(_: Any, vector: Any, dtype: Any) -> Any:
    """The same bits as lanes of another type."""
    viewed = VectorType(dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(viewed))

    return viewed(vector, dtype), emit


@intrinsic
def join_bytes(_: Any, low: Any, high: Any, like: Any) -> Any:
    """Make lanes of `like`'s element type from their low bytes and, if they have any, their high bytes."""
    vector = VectorType(like.dtype, low.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if vector == low:
            return arguments[0]
        words = context.get_value_type(vector)
        low_words, high_words = (builder.zext(argument, words) for argument in arguments[:2])
        return builder.or_(low_words, builder.shl(high_words, words([8] * vector.lanes)))

    return vector(low, high, like), emit


@intrinsic
def unzip(_: Any, pairs: Any) -> Any:
    """The first and the second numbers of 64-bit pairs, in whichever order needs no shuffle across 128 bits."""
    count = pairs.lanes // 2
    order = [2 * (lane // 2 + lane % 2 * (count // 2)) for lane in range(count)]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        places = (ir.VectorType(INT32, count)([place + second for place in order]) for second in (0, 1))
        halves = [builder.shuffle_vector(arguments[0], arguments[0], each) for each in places]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(VectorType(pairs.dtype, count), 2)(pairs), emit


@intrinsic
def permute(_: Any, vector: Any, places: Any) -> Any:
    """Lane i becomes the one at `places[i]`. With AVX2, LLVM finds the one instruction for eight 32-bit lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = arguments[0]
        for lane in map(INT32, range(vector.lanes)):
            chosen = builder.extract_element(arguments[0], builder.extract_element(arguments[1], lane))
            result = builder.insert_element(result, chosen, lane)
        return result

    return vector(vector, places), emit


@intrinsic
def any_lane(_: Any, flags: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = ir.IntType(flags.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(arguments[0], bits), bits(0))

    return types.boolean(flags), emit


@intrinsic
def count_below(_: Any, memory: Any, index: Any, lanes: Any, value: Any) -> Any:
    """Count how many of a constant number of floats, starting at `index`, are less than `value`."""
    width = lanes.literal_value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        floats, bits = ir.VectorType(arguments[3].type, width), ir.IntType(width)
        source = address_of_value(context, builder, memory, arguments[0], arguments[1], floats)
        below = builder.fcmp_ordered("<", builder.load(source, align=1), _broadcast(builder, arguments[3], width))
        return builder.zext(builder.ctpop(builder.bitcast(below, bits)), ir.IntType(64))

    return types.int64(memory, types.intp, lanes, memory.dtype), emit


def _broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(scalar.type, lanes)(ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, lanes)(None))


@intrinsic
def where(_: Any, condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Choose between two vectors lane by lane, or between two scalars without a branch."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    value = types.unliteral(chosen)
    return value(condition, value, value), emit


def _define_operator(symbol: Any, instruction: str) -> None:
    compares = instruction in ("==", ">")

    def result(left: Any, right: Any) -> Any:
        if isinstance(left, VectorType) and types.unliteral(right) in (left, left.dtype):
            return VectorType(types.boolean, left.lanes) if compares else left
        return None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector, other), (left, right) = signature.args, arguments
        right = right if vector == other else _broadcast(builder, right, vector.lanes)
        is_float = isinstance(vector.dtype, types.Float)
        if compares:
            return (builder.fcmp_ordered if is_float else builder.icmp_unsigned)(instruction, left, right)
        return getattr(builder, "f" * is_float + instruction)(left, right)

    type_callable(symbol)(lambda _: result)
    lower_builtin(symbol, VectorType, VectorType)(emit)
    lower_builtin(symbol, VectorType, types.Number)(emit)


_define_operator(operator.eq, "==")
_define_operator(operator.gt, ">")
_define_operator(operator.add, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.mul, "mul")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.xor, "xor")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")

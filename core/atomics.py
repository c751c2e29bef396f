"""Atomic operations on int64 arrays, for kernels that share work between threads. All are sequentially consistent."""

from typing import Any

from treekiln.core.simd import INT32, address, call, intrinsic, types


@intrinsic
def atomic_load(_: Any, memory: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(address(context, builder, memory, *arguments), "seq_cst", 8)

    return types.int64(memory, types.intp), emit


@intrinsic
def atomic_add(_: Any, memory: Any, index: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.atomic_rmw("add", address(context, builder, memory, *arguments[:2]), arguments[2], "seq_cst")

    return types.void(memory, types.intp, types.int64), emit


@intrinsic
def compare_and_swap(_: Any, memory: Any, index: Any, expected: Any, new: Any) -> Any:
    """Replace an element if it still holds `expected`, and return whether it did."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target = address(context, builder, memory, *arguments[:2])
        return builder.extract_value(builder.cmpxchg(target, *arguments[2:], "seq_cst"), 1)

    return types.boolean(memory, types.intp, types.int64, types.int64), emit


@intrinsic
def yield_cpu(_: Any) -> Any:
    """Let another runnable thread have this core."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call(builder, "sched_yield", INT32)

    return types.void(), emit

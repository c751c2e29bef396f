"""Look up 64 bytes or floats at once in a table of up to 256, with AVX-512's byte permutes.

A table of floats is stored as eight planes, one for each byte of its floats. A permute looks up one plane for
all 64 indices, and three rounds of interleaving put the floats together again. Every bit of them is kept.
"""

from typing import Any

import numpy as np
from llvmlite import ir

from treekiln.core.aliases import Array
from treekiln.core.simd import INT32, VectorType, address, call, cpu_has, intrinsic, types

LANES = 64
_BYTES = ir.VectorType(ir.IntType(8), LANES)


def has_byte_permutes() -> bool:
    """Without them, LLVM would abort on this module's look-ups."""
    return cpu_has("avx512vbmi")


def as_byte_planes(tables: Array) -> Array:
    """Rearrange the bytes of float64 tables that lie along the last axis."""
    planes = np.ascontiguousarray(tables)[..., None].view(np.uint8).swapaxes(-1, -2)
    return np.ascontiguousarray(planes).view(np.float64).reshape(tables.shape)


def _interleaving(width: int, upper: bool) -> list[int]:
    """An unpack instruction: half of each 16 bytes of two vectors, `width` bytes from each in turn."""
    starts = (lane + 8 * upper + part for lane in range(0, LANES, 16) for part in range(0, 8, width))
    return [source + start + byte for start in starts for source in (0, LANES) for byte in range(width)]


def _join_planes(planes: list[Any], shuffle: Any) -> list[Any]:
    for width in (1, 2, 4):
        pairs = [
            (planes[first + at], planes[first + width + at]) for first in range(0, 8, 2 * width) for at in range(width)
        ]
        planes = [shuffle(*pair, _interleaving(width, upper)) for pair in pairs for upper in (False, True)]
    return planes


# The order in which interleaving leaves the lanes, which is undone beforehand on the indices.
_ORDER = np.concatenate(_join_planes([np.arange(LANES)] * 8, lambda *each: np.concatenate(each[:2])[each[2]]))[::8]


def _permute(builder: Any, start: Any, n_parts: int, index: Any) -> Any:
    """Emit the look-up of 64 bytes in a table of one, two or four vectors."""
    start = builder.bitcast(start, _BYTES.as_pointer())
    parts = [builder.load(builder.gep(start, [INT32(part)]), align=1) for part in range(n_parts)]
    if n_parts == 1:
        return call(builder, "llvm.x86.avx512.permvar.qi.512", _BYTES, parts[0], index)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    halves = [call(builder, "llvm.x86.avx512.vpermi2var.qi.512", _BYTES, low, index, high) for low, high in pairs]
    return builder.select(builder.icmp_signed("<", index, _BYTES(None)), halves[-1], halves[0])


@intrinsic
def look_up_bytes(_: Any, table: Any, size: Any, indices: Any) -> Any:
    """`size` is a constant 64, 128 or 256, and `indices` are 64 bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start = address(context, builder, table, arguments[0], INT32(0))
        return _permute(builder, start, size.literal_value // LANES, arguments[2])

    return indices(table, size, indices), emit


@intrinsic
def look_up_floats(_: Any, table: Any, size: Any, indices: Any) -> Any:
    """The same, for a table that `as_byte_planes` has made."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def shuffle(one: Any, other: Any, order: Any) -> Any:
            return builder.shuffle_vector(one, other, ir.VectorType(INT32, len(order))([int(at) for at in order]))

        n_entries, index = size.literal_value, shuffle(arguments[2], arguments[2], np.argsort(_ORDER))
        starts = (address(context, builder, table, arguments[0], INT32(plane * n_entries // 8)) for plane in range(8))
        planes = [_permute(builder, start, n_entries // LANES, index) for start in starts]
        joined = [builder.bitcast(each, ir.VectorType(ir.DoubleType(), 8)) for each in _join_planes(planes, shuffle)]
        while len(joined) > 1:
            pairs = zip(joined[::2], joined[1::2], strict=True)
            joined = [shuffle(one, other, range(2 * one.type.count)) for one, other in pairs]
        return joined[0]

    return VectorType(types.float64, LANES)(table, size, indices), emit

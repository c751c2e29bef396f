"""Read the rows of a large JSON body into a matrix, without the GIL and without an object for each number.

The kernel knows only regular rows: all lists of one length, or all objects with the same keys in the same order.
It converts plain numbers and null. Each other cell is noted once, for orjson to read. Anything else, and every
mistake, is declined, so that the ordinary parser decides what a body means and words the errors.
"""

import re
import secrets
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import orjson
from numba import int64, uint64

from treekiln.core.aliases import Array
from treekiln.core.jit import helper, inlined, kernel
from treekiln.core.tables.rows import NAN_BITS, OTHER_BITS, PackedRows
from treekiln.service.decimals import DECLINED, byte_at, read_decimal, word_at

Place = Sequence[str | int]  # The keys that lead from the top of a body to its rows.

MAX_BYTES_BEFORE_ROWS, MAX_KEYS = 1 << 16, 1 << 14
_SLOT_BITS, _MAX_PROBES = 14, 8
_STAND_IN = secrets.token_hex()  # for the rows, while the rest of the body is parsed
_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT = b'"\\,:[]{}'
_SPACE, _TAB, _NEWLINE, _RETURN = b" \t\n\r"
_NULL = int.from_bytes(b"null", "little")


def parse_packed(body: bytes, place: Place, may_be_flat: bool = False) -> dict[str, Any] | None:
    """The body's fields with `PackedRows` at `place`, or None. The cells of a flat list are a vector."""
    found = re.compile(rb'"%s"\s*:\s*(\[)\s*([\[{]?)' % str(place[-1]).encode()).search(body, 0, MAX_BYTES_BEFORE_ROWS)
    if found is None or not (found[2] or may_be_flat) or len(body) >= 1 << 31:
        return None
    start, room = found.start(1), len(body) // 2  # Memory that the kernel leaves untouched costs nothing.
    cells, keys, others = np.empty(room, np.int64), np.empty((MAX_KEYS, 2), np.int32), np.empty((room, 2), np.int32)
    text, slots = np.frombuffer(body, np.uint8), np.zeros(1 << _SLOT_BITS, np.int32)
    end, n_rows, width, n_others = _scan(text, start, not found[2], cells, keys, others, slots)
    if end == DECLINED:
        return None
    try:
        fields: dict[str, Any] = orjson.loads(b'%s"%s"%s' % (body[:start], _STAND_IN.encode(), body[end:]))
        holder: Any = reduce(getitem, place[:-1], fields)  # type: ignore[arg-type]
        names = _read_spans(body, keys[:width]) if found[2] == b"{" else None
        if holder[place[-1]] != _STAND_IN or (names and len(set(names)) < width):
            return None
        holder[place[-1]] = PackedRows(
            names,
            cells[: n_rows * width].view(np.float64).reshape((n_rows, width) if found[2] else -1),
            _read_spans(body, others[:n_others]),
            lambda: orjson.loads(memoryview(body)[start:end]),
        )
    except (orjson.JSONDecodeError, LookupError, TypeError):
        return None
    return fields


def warm() -> None:
    parse_packed(b'{"rows": [[0]]}', ["rows"])


def _read_spans(body: bytes, spans: Array) -> list[Any]:
    return [orjson.loads(body[start:end]) for start, end in zip(spans[:, 0].data, spans[:, 1].data, strict=True)]


@kernel
def _scan(
    text: Array, start: int, is_flat: bool, cells: Array, keys: Array, others: Array, slots: Array
) -> tuple[int, int, int, int]:
    """Return where the rows end, and the numbers of rows, columns and other cells. `keys` and `others` get spans."""
    declined, n_rows, width, n_others = (DECLINED, 0, 0, 0), 0, 0, 0
    position = start if is_flat else _after_space(text, start + 1)
    opener = byte_at(text, position)
    while byte_at(text, position) == opener:
        column = 0
        while column == 0 or byte_at(text, position) == _COMMA:
            position = _after_space(text, position + 1)
            if opener == _OPEN_OBJECT:
                if n_rows == 0 and column < len(keys) and byte_at(text, position) == _QUOTE:
                    keys[column, 0], keys[column, 1] = position, _end_of_cell(text, position)
                elif column >= width or not _repeats(text, position, keys[column, 0], keys[column, 1]):
                    return declined
                position = _after_space(text, position + keys[column, 1] - keys[column, 0])
                if byte_at(text, position) != _COLON:
                    return declined
                position = _after_space(text, position + 1)
            end, bits = read_decimal(text, position)
            if end == DECLINED:
                end, bits = _end_of_cell(text, position), NAN_BITS
                if end == position:
                    return declined
                if end != position + 4 or word_at(text, position) & uint64(0xFFFF_FFFF) != uint64(_NULL):
                    number = _note(text, position, end, others, n_others, slots)
                    bits, n_others = OTHER_BITS | number, max(n_others, number + 1)
            cells[uint64(n_rows * width + column)] = bits
            position, column = _after_space(text, end), column + 1
        closer = _CLOSE_OBJECT if opener == _OPEN_OBJECT else _CLOSE_LIST
        if byte_at(text, position) != closer or (n_rows and column != width):
            return declined
        n_rows, width = n_rows + 1, column
        position = position if is_flat else _after_space(text, position + 1)
        if byte_at(text, position) == _CLOSE_LIST:
            return position + 1, n_rows, width, n_others
        if byte_at(text, position) != _COMMA:
            return declined
        position = _after_space(text, position + 1)
    return declined


@inlined
def _after_space(text: Array, position: int) -> int:
    while True:
        byte = byte_at(text, position)
        if byte > _SPACE or not (byte == _SPACE or byte == _NEWLINE or byte == _TAB or byte == _RETURN):  # noqa: SIM109
            return position
        position += 1


@helper
def _end_of_cell(text: Array, start: int) -> int:
    """`start` itself, if no string or bare word starts there."""
    end = start
    if byte_at(text, start) == _QUOTE:
        end += 1
        while end < len(text) and byte_at(text, end) != _QUOTE:
            end += 2 if byte_at(text, end) == _BACKSLASH else 1
        return min(end + 1, len(text))
    while byte_at(text, end) > _SPACE and byte_at(text, end) not in (
        _COMMA, _QUOTE, _OPEN_LIST, _CLOSE_LIST, _OPEN_OBJECT, _CLOSE_OBJECT,
    ):  # fmt: skip
        end += 1
    return end


@inlined
def _repeats(text: Array, position: int, start: int, end: int) -> bool:
    """Whether `text[start:end]` stands at `position` too."""
    for offset in range(0, end - start, 8):
        difference = word_at(text, position + offset) ^ word_at(text, start + offset)
        if difference << uint64(8 * max(0, offset + 8 - (end - start))):
            return False
    return True


@helper
def _note(text: Array, start: int, end: int, others: Array, n_others: int, slots: Array) -> Any:
    """The span's number in `others`. `slots` is a hash table; when it is crowded, a span is just noted again."""
    mixed = uint64(0)
    for position in range(start, end):
        mixed = (mixed + uint64(byte_at(text, position))) * uint64(0x9E37_79B9_7F4A_7C15)
    for probe in range(_MAX_PROBES):
        slot = (int64(mixed >> uint64(64 - _SLOT_BITS)) + probe) & (len(slots) - 1)
        number = slots[slot] - 1
        if number < 0:
            slots[slot] = n_others + 1
            break
        if others[number, 1] - others[number, 0] == end - start and _repeats(text, others[number, 0], start, end):
            return number
    others[n_others, 0], others[n_others, 1] = start, end
    return n_others

"""JSON Lines, and a JSON list of rows."""

import io
import json
from contextlib import suppress
from itertools import islice
from typing import Any

import pyarrow as pa

from treekiln.core.errors import DataError, quote
from treekiln.core.tables.csv_layout import decoded

SAMPLE_LINES = (50, 10_000)  # The second is for columns that start with nulls.
LONG_ID = 1 << 40  # Beside such integers, some may be too long for a float.


def read_json(content: bytes) -> Any:
    """An Arrow table or a list of rows."""
    content = content.removeprefix(b"\xef\xbb\xbf")
    decoded(content)
    if content.lstrip().startswith(b"[") and content.rstrip()[:-1].rstrip().endswith((b"}", b"]")):
        return _parse(content, "The file")
    lines = ((number, line) for number, line in enumerate(io.BytesIO(content), 1) if not line.isspace())
    rows = (_parse(line, f"Line {number}") for number, line in lines)
    first: list[Any] = []
    for size in SAMPLE_LINES:
        first += islice(rows, size - len(first))
        if len(first) == size and (table := _as_regular_table(content, first)) is not None:
            return table
    return [*first, *rows]


def _parse(text: bytes, what: str) -> Any:
    try:
        return json.loads(text)  # Unlike orjson, it takes the NaN that Python writes.
    except (ValueError, RecursionError) as error:
        problem = f"{what} is not valid JSON: {quote(getattr(error, 'msg', 'it is nested too deeply or too long'))}"
        raise DataError(f"{problem}. Give a JSON object on each line, or one list of them.") from None


def _as_regular_table(content: bytes, first: list[Any]) -> Any:
    """Arrow is many times quicker, where all rows have the keys and types of the first ones. Else None."""
    import pyarrow.json

    if set(map(type, first)) != {dict}:
        return None
    names = list(dict.fromkeys(name for row in first for name in row))
    if len(names) * content.count(b"\n") > len(content):  # Mostly absent, and so far larger as a table.
        return None
    types = {name: _type_of([row.get(name) for row in first]) for name in names}
    # Some writers leave out a whole number's .0, so fractions may come later.
    with_floats = {
        name: pa.float64()
        for name in names
        if types[name] == pa.int64() and not any(abs(row.get(name) or 0) > LONG_ID for row in first)
    }
    for attempt in [types, types | with_floats][: 1 + bool(with_floats)]:
        with suppress(pa.ArrowException, UnicodeError):
            options = pyarrow.json.ParseOptions(explicit_schema=pa.schema(attempt), unexpected_field_behavior="error")
            return pyarrow.json.read_json(pa.BufferReader(content), parse_options=options)
    return None


def _type_of(values: list[Any]) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int}:
        return pa.int64()
    return pa.large_string() if str in kinds else pa.bool_() if bool in kinds else pa.float64()

"""Read CSV as people save it: any usual delimiter, a title above the header, empty rows, padded cells."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from treekiln.core.cells import MISSING_WORDS, exact_number
from treekiln.core.errors import DataError, quote
from treekiln.core.schema import fold_name
from treekiln.core.tables.table import Table

DELIMITERS = ",;\t|"
HEAD_BYTES = 1 << 20  # The header is looked for in these, and no row may be longer.
HEAD_ROWS = 100
NARROW = 3  # With so few columns, a row with nothing in it may well be data.


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    data_start: int  # in bytes


def read_csv(data: bytes, expected: Sequence[str], drop_empty_rows: bool) -> Table:
    """Every cell is read as text. `expected` are column names that help to find the header."""
    layout = find_layout(data, expected)
    columns = _parse(data, layout)
    columns = _without_empty_rows(columns, drop_empty_rows)
    if layout.header is None:
        return Table(None, columns.columns, len(columns), layout.delimiter)
    named = [position for position, name in enumerate(layout.header) if name]  # not an index or a trailing delimiter
    names = [layout.header[position] for position in named]
    return Table(names, columns.select(named).columns, len(columns), layout.delimiter)


def find_layout(data: bytes, expected: Sequence[str]) -> Layout:
    """The header is the row that has most of the expected names or, with none, the first that is as wide as most."""
    head = data[:HEAD_BYTES]
    if b"\0" in head:
        raise _not_utf8()
    lines = list(io.StringIO(head.decode("utf-8", "surrogateescape"), newline=""))
    wanted = set(map(fold_name, expected))
    candidates = []
    for delimiter in DELIMITERS:
        rows = _first_rows(lines, delimiter)
        widths = Counter(len(cells) for cells, _, _ in rows)
        for cells, start, end in rows:
            is_full = sum(map(bool, cells)) > max(1, len(cells) // 2)
            merit = (len(wanted & set(map(fold_name, cells))), is_full, widths[len(cells)] if is_full else 0, -start)
            candidates.append(((*merit, len(cells)), delimiter, cells, start, end))
    if not candidates:
        raise DataError("The file has no rows. Give a table with a header and at least one row.")
    if any(candidate[0][0] for candidate in candidates):
        merit, delimiter, cells, start, end = max(candidates, key=lambda candidate: candidate[0])
    else:  # A first row with gaps is still the first row.
        _, delimiter, typical, _, _ = max(candidates, key=lambda candidate: candidate[0])
        same_shape = (each for each in candidates if each[1] == delimiter and len(each[2]) == len(typical))
        merit, _, cells, start, end = next(
            each for each in same_shape if each[0][1] or _are_numbers(each[2]) or each[2] is typical
        )
    has_header = bool(merit[0]) or not _are_numbers(cells)
    if not has_header and len(cells) >= NARROW and cells == list(map(str, range(len(cells)))):
        raise DataError("The file's first row, 0, 1, 2 and so on, could be a header or data. Give the columns names.")
    try:
        skipped = "".join(lines[: end if has_header else start]).encode()
    except UnicodeError:
        raise _not_utf8() from None
    return Layout(delimiter, cells if has_header else None, len(cells), len(skipped))


def _first_rows(lines: list[str], delimiter: str) -> list[tuple[list[str], int, int]]:
    """The first rows that hold anything, each with its first line and the line after its last."""
    reader = csv.reader((line.removeprefix("\ufeff") for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows, start = [], 0
    try:
        for cells in itertools.islice(reader, HEAD_ROWS):
            if any(cell.strip() for cell in cells):
                rows.append(([cell.strip() for cell in cells], start, reader.line_num))
            start = reader.line_num
    except csv.Error:  # With the wrong delimiter, a quote can swallow the rest of the file.
        pass
    return rows


def _are_numbers(cells: list[str]) -> bool:
    return all(cell.lower() in MISSING_WORDS or exact_number(cell.replace(",", ".")) is not None for cell in cells)


def _parse(data: bytes, layout: Layout, threaded: bool = True) -> Any:
    names = list(map(str, range(layout.width)))
    body = pa.py_buffer(data)[layout.data_start :]
    if not re.compile(rb"\S").search(data, layout.data_start):
        return pa.table({name: pa.array([], pa.string()) for name in names})
    bad_rows = []

    def skip_if_blank(row: Any) -> str:
        if row.text.strip(" \t\x1a" + layout.delimiter):
            bad_rows.append(row)
            return "error"
        return "skip"

    try:
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=threaded, block_size=4 * HEAD_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=layout.width > 1,  # In a single column, a blank line is a missing value.
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        if not bad_rows and "UTF8" in str(error):
            raise _not_utf8() from None
        if not bad_rows:
            raise DataError("A row is over 1 MiB long, or a quote is never closed. Check the file's quoting.") from None
        if threaded:  # Only a serial read knows row numbers.
            return _parse(data, layout, threaded=False)
        row, cure = (
            bad_rows[0].number - 1,
            f"Give every row a cell per column, and quote cells that hold {layout.delimiter!r}.",
        )
        found = f"Row {row} has {bad_rows[0].actual_columns} cells where the table has {layout.width} columns"
        raise DataError(f"{found}: {quote(bad_rows[0].text)}. {cure}", row=row) from None
    if (
        f'{layout.delimiter} "'.encode() in data[:HEAD_BYTES]
    ):  # Arrow keeps the quotes of a cell that starts with a space.
        unquoted = [pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1") for column in table.columns]
        table = pa.table(unquoted, names)
    return table


def _without_empty_rows(table: Any, drop_all: bool) -> Any:
    """Drop a spreadsheet's filler rows, unless that could shift predictions against the rows that they belong to."""
    empty = np.ones(len(table), bool)
    for column in table.columns:
        empty &= pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True).to_numpy()
        if not empty.any():
            return table
    if not drop_all:
        if table.num_columns <= NARROW or empty.all():
            return table
        row = int(np.argmax(empty))
        if not empty[row:].all():
            raise DataError(
                f"Row {row} is empty. Delete it or, to score it as all missing, write NA in a cell.", row=row
            )
    return table.filter(~empty)


def _not_utf8() -> DataError:
    return DataError("The file is not UTF-8 text, Parquet or Arrow. Save it as CSV in UTF-8.")

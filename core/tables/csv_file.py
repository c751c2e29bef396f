"""Read CSV as people save it: any usual delimiter, a title above the header, empty rows, padded cells."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from treekiln.core.aliases import Array
from treekiln.core.cells import MISSING_WORDS, exact_number
from treekiln.core.errors import DataError, quote
from treekiln.core.schema import fold_name
from treekiln.core.tables.table import Table

DELIMITERS = ",;\t|"
HEAD_BYTES = 1 << 20  # The header is looked for in these, and no row may be longer.
HEAD_ROWS = 100
PART_BYTES = 1 << 22
NARROW = 3  # With so few columns, a row with nothing in it may well be data.


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    first_line: int  # of the data
    data_start: int  # the same, in bytes


class _Row(NamedTuple):
    cells: list[str]
    start: int  # its first line
    end: int  # the line after its last

    @property
    def is_full(self) -> bool:
        """False for a title, which a spreadsheet pads with empty cells."""
        return sum(map(bool, self.cells)) > max(1, len(self.cells) // 2)

    @property
    def is_data(self) -> bool:
        has_number = any(exact_number(cell.replace(",", ".")) is not None for cell in self.cells)
        return has_number or all(cell.lower() in MISSING_WORDS for cell in self.cells)


def read_csv(data: bytes, expected: Sequence[str], drop_empty_rows: bool) -> Table:
    """Every cell is read as text. `expected` are column names that help to find the header."""
    layout = find_layout(data, expected)
    return next(_tables([data[layout.data_start :]], layout, drop_empty_rows))


def read_headerless_csv(data: bytes) -> Table:
    """For a caller who knows that the first row is data, whatever it looks like."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    layout = find_layout(data, (), has_header=False)
    return next(_tables([data], layout, drop_empty_rows=False))


def stream_csv(head: bytes, rest: BinaryIO, expected: Sequence[str], drop_empty_rows: bool) -> Iterator[Table]:
    """The same as `read_csv`, a part at a time. `head` is the file's first HEAD_BYTES."""
    layout = find_layout(head, expected)
    return _tables(_whole_rows(head[layout.data_start :], rest, layout), layout, drop_empty_rows)


def _whole_rows(data: bytes, rest: BinaryIO, layout: Layout) -> Iterator[bytes]:
    """Cut a file at line ends that are outside quotes."""
    edge = _cell_edges(layout)
    rows = re.compile(rb'(?:(?:[^"\r\n]++|(?<=[^%b])"|"(?:[^"]++|"")*+")*+[\r\n])*+' % edge)
    data += rest.read(PART_BYTES)
    while more := rest.read(PART_BYTES):
        stop = len(data) - data.endswith(b"\r")  # Its line feed may be still to come.
        whole = rows.match(data, 0, stop) if b'"' in data else None
        cut = whole.end() if whole else max(data.rfind(b"\n", 0, stop), data.rfind(b"\r", 0, stop)) + 1
        if cut == 0:
            raise _overlong()
        yield data[:cut]
        data = data[cut:] + more
    yield data


def _tables(parts: Iterable[bytes], layout: Layout, drop_empty_rows: bool) -> Iterator[Table]:
    """A spreadsheet's filler rows are dropped, unless that could shift predictions against their rows."""
    named = [position for position, name in enumerate(layout.header or ()) if name]  # not an index column
    first_row, first_empty = 0, None
    for data in parts:
        columns = _read_part(data, layout, first_row)
        n_rows, empty = len(columns), _empty_rows(columns)
        if first_row == 0 and n_rows and layout.header and layout.width > 1:
            _refuse_ruling(columns)
        may_be_data = layout.width <= NARROW or (first_row == 0 and empty.all() and len(data) < PART_BYTES)
        if not drop_empty_rows and not may_be_data:
            if first_empty is None and empty.any():
                first_empty = first_row + int(np.argmax(empty))
            if first_empty is not None and not empty[max(0, first_empty - first_row) :].all():
                cure = "Delete it or, to score it as all missing, write NA in a cell."
                raise DataError(f"Row {first_empty} is empty. {cure}", row=first_empty)
        if empty.any() and (drop_empty_rows or not may_be_data):
            columns = columns.filter(~empty)
        first_row += n_rows
        if layout.header is None:
            yield Table(None, columns.columns, len(columns), layout.delimiter)
        else:
            yield Table(
                [layout.header[at] for at in named], columns.select(named).columns, len(columns), layout.delimiter
            )


def _read_part(data: bytes, layout: Layout, first_row: int) -> Any:
    try:
        data.decode()
    except UnicodeError:
        raise _not_utf8() from None
    columns = _parse(data, layout, first_row)
    if b'"' in data:
        _refuse_stray_quotes(data, layout, columns, first_row)
        if f'{layout.delimiter} "'.encode() in data:  # Arrow keeps the quotes of a cell that starts with a space.
            unquoted = [pc.replace_substring_regex(column, r'^ +"(.*)" *$', r"\1") for column in columns.columns]
            columns = pa.table(unquoted, columns.column_names)
    return columns


def find_layout(data: bytes, expected: Sequence[str], has_header: bool = True) -> Layout:
    """The header is the row that has most of the expected names or, with none, the first that is as wide as most."""
    head = data[:HEAD_BYTES]
    if b"\0" in head:
        raise DataError("The file holds NUL bytes, so it is not UTF-8 text, Parquet or Arrow. Save it as CSV in UTF-8.")
    lines = list(io.StringIO(head.decode("utf-8", "surrogateescape"), newline=""))
    wanted = set(map(fold_name, expected))
    rows_by = {delimiter: _first_rows(lines, delimiter) for delimiter in DELIMITERS}
    candidates = []
    for delimiter, rows in rows_by.items():
        widths = Counter(len(row.cells) for row in rows)
        for row in rows:
            n_names = len(wanted.intersection(map(fold_name, row.cells)))
            n_alike = widths[len(row.cells)] if row.is_full else 0
            candidates.append(((n_names, n_alike, -row.start, len(row.cells)), delimiter, row))
    if not candidates:
        raise DataError("The file has no rows. Give a table with a header and at least one row.")
    (n_names, *_), delimiter, best = max(candidates, key=lambda candidate: candidate[0])
    rows, width = rows_by[delimiter], len(best.cells)
    if not has_header:
        return Layout(delimiter, None, width, 0, 0)
    first = next(row for row in rows if len(row.cells) == width and (row.is_full or row.is_data or row is best))
    # A cell of data can spell one wanted name, as `y` does. Numbers beside it give it away, and so do repeats below.
    repeats = any(row.start > best.start and not wanted.isdisjoint(map(fold_name, row.cells)) for row in rows)
    if n_names > 1 or (n_names and (best is first or not (best.is_data or repeats))):
        first = best
    elif first.is_data:
        if width >= NARROW and first.cells == list(map(str, range(width))):
            raise DataError("The file's first row, 0, 1, 2 and so on, could be a header or data. Name the columns.")
        titles = itertools.takewhile(lambda row: len(row.cells) == 1 and not row.is_data, rows)
        start = max((row.end for row in titles), default=0)
        return Layout(delimiter, None, width, start, _size_of(lines[:start]))
    return Layout(delimiter, first.cells, width, first.end, _size_of(lines[: first.end]))


def _size_of(lines: list[str]) -> int:
    try:
        return len("".join(lines).encode())
    except UnicodeError:
        raise _not_utf8() from None


def _first_rows(lines: list[str], delimiter: str) -> list[_Row]:
    """The first rows that hold anything."""
    reader = csv.reader((line.removeprefix("\ufeff") for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows, start = [], 0
    try:
        for cells in itertools.islice(reader, HEAD_ROWS):
            if any(cell.strip() for cell in cells):
                rows.append(_Row([cell.strip() for cell in cells], start, reader.line_num))
            start = reader.line_num
    except csv.Error:  # With the wrong delimiter, a quote can swallow the rest of the file.
        pass
    return rows


def _parse(data: bytes, layout: Layout, first_row: int, threaded: bool = True) -> Any:
    names = list(map(str, range(layout.width)))
    body = pa.py_buffer(data)
    if not body.size:
        return pa.table({name: pa.array([], pa.string()) for name in names})
    bad_rows = []

    def skip_if_blank(row: Any) -> str:
        if row.text.strip(" \t\x1a" + layout.delimiter):
            bad_rows.append(row)
            return "error"
        return "skip"

    try:
        return pyarrow.csv.read_csv(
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
    except pa.ArrowInvalid:
        if not bad_rows:
            raise _overlong() from None
        if threaded:  # Only a serial read knows row numbers.
            return _parse(data, layout, first_row, threaded=False)
        row = first_row + bad_rows[0].number - 1
        found = f"Row {row} has {bad_rows[0].actual_columns} cells where the table has {layout.width} columns"
        cure = f"Give every row a cell per column, and quote cells that hold {layout.delimiter!r}."
        raise DataError(f"{found}: {quote(bad_rows[0].text)}. {cure}", row=row) from None


def _cell_edges(layout: Layout) -> bytes:
    return re.escape(layout.delimiter).encode() + rb"\r\n"


def _refuse_stray_quotes(data: bytes, layout: Layout, table: Any, first_row: int) -> None:
    """Arrow lets a quote that is never properly closed swallow the rows below it."""
    if not any(pc.any(pc.match_substring_regex(column, r"[\r\n]")).as_py() for column in table.columns):
        return
    edge = _cell_edges(layout)
    for cell in re.finditer(rb'(?<![^%b])"(?:[^"]++|"")*+(" *(?![^%b]))?' % (edge, edge), data):
        if not cell[1] and len(cell[0].splitlines()) > 1:
            line = layout.first_line + first_row + len(data[: cell.start() + 1].splitlines())
            raise DataError(f"A quote on line {line} is never closed: {quote(cell[0].decode())}. Close or remove it.")


def _refuse_ruling(table: Any) -> None:
    """Dashes mean missing values, but right below the header they more likely underline it or stand for no units."""
    if re.fullmatch(r"\s*[-=][-=\s]*", "".join(column[0].as_py() or "" for column in table.columns)):
        raise DataError("Row 0 holds only dashes. Delete it or, if its values are missing, write NA in a cell.", row=0)


def _empty_rows(table: Any) -> Array:
    empty = np.ones(len(table), bool)
    for column in table.columns:
        empty &= pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True).to_numpy()
        if not empty.any():
            break
    return empty


def _overlong() -> DataError:
    return DataError("A row is over 1 MiB long, or a quote is never closed. Check the file's quoting.")


def _not_utf8() -> DataError:
    return DataError("The file is not UTF-8 text, Parquet or Arrow. Save it as CSV in UTF-8.")

"""Read CSV as people save it: any usual delimiter, a title above the header, empty rows, padded cells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from treekiln.core.aliases import Array
from treekiln.core.errors import DataError, quote
from treekiln.core.tables.ahead import map_ahead
from treekiln.core.tables.csv_layout import HEAD_BYTES, NARROW, Layout, Wanted, decoded, find_layout
from treekiln.core.tables.table import Table

PART_BYTES = 1 << 22
LAST_QUOTES = 1000  # among which one that ends a cell is looked for


def read_csv(data: bytes, wanted: Wanted) -> Table:
    """Every cell is read as text, except where `wanted.floats` are all plain numbers."""
    layout = find_layout(data, wanted)
    return next(_tables([data[layout.data_start :]], layout, wanted, threaded=len(data) > HEAD_BYTES))


def stream_csv(head: bytes, rest: BinaryIO, wanted: Wanted) -> Iterator[Table]:
    """The same as `read_csv`, a part at a time. `head` is the file's first HEAD_BYTES."""
    layout = find_layout(head, wanted)
    return _tables(_whole_rows(head[layout.data_start :], rest, layout), layout, wanted, threaded=False)


def _whole_rows(data: bytes, rest: BinaryIO, layout: Layout) -> Iterator[bytes]:
    """Cut a file at line ends that are outside quotes."""
    edge = _cell_edges(layout)
    rows = re.compile(rb'(?:(?:[^"\r\n]++|(?<=[^%b])"|"(?:[^"]++|"")*+")*+[\r\n])*+' % edge)
    data += rest.read(PART_BYTES)
    while more := rest.read(PART_BYTES):
        stop = len(data) - data.endswith(b"\r")  # Its line feed may be still to come.
        cut = max(data.rfind(b"\n", 0, stop), data.rfind(b"\r", 0, stop)) + 1
        if b'"' in data:
            start = _outside_quotes(data, cut, layout)
            whole = rows.match(data, start, stop)
            cut = whole.end() if whole and whole.end() > start else rows.match(data, 0, stop).end()  # type: ignore[union-attr]
        if cut == 0:
            raise _overlong()
        yield data[:cut]
        data = data[cut:] + more
    yield data


def _outside_quotes(data: bytes, stop: int, layout: Layout) -> int:
    """A late place that is in no quoted cell. A single quote after a letter either ends one or never opened one."""
    not_letters = f'"\r\n{layout.delimiter}'.encode()
    for _ in range(LAST_QUOTES):
        if (stop := data.rfind(b'"', 0, stop)) <= 0:
            break
        if data[stop - 1] not in not_letters and data[stop + 1] != ord('"'):
            return stop + 1
    return 0


def _tables(parts: Iterable[bytes], layout: Layout, wanted: Wanted, threaded: bool) -> Iterator[Table]:
    """A spreadsheet's filler rows are dropped, unless that could shift predictions against their rows."""
    kept = [at for at in range(layout.width) if layout.header is None or layout.header[at]]  # not an index column
    names = layout.header and [layout.header[at] for at in kept]
    first_row, first_empty = 0, None
    floats = [kept[at] for at in wanted.floats]
    for data, columns in map_ahead(partial(_try_part, layout, threaded, floats), parts):
        columns = _read_part(data, layout, first_row) if columns is None else columns
        n_rows, empty = len(columns), _empty_rows(columns)
        if first_row == 0 and n_rows and layout.header and layout.width > 1:
            _refuse_ruling(columns)
        rule = "skip" if wanted.is_training else wanted.dialect.empty_rows
        if rule is None and (layout.width <= NARROW or (first_row == 0 and empty.all() and len(data) < PART_BYTES)):
            rule = "score"
        if rule is None:
            if first_empty is None and empty.any():
                first_empty = first_row + int(np.argmax(empty))
            if first_empty is not None and not empty[max(0, first_empty - first_row) :].all():
                cure = "Leave such rows out with empty_rows=skip, or take them as all missing with empty_rows=score."
                raise DataError(f"Row {first_empty} is empty. {cure}", row=first_empty)
        if rule != "score" and empty.any():
            columns = columns.filter(~empty)
        first_row += n_rows
        cells = columns.select(kept).columns
        yield Table(names, cells, len(columns), layout.delimiter, layout.usual_mark, wanted.dialect)


def _try_part(layout: Layout, threaded: bool, floats: list[int], data: bytes) -> tuple[bytes, Any]:
    """A part with a mistake is read again, as text, once the number of its first row is known."""
    try:
        return data, _read_part(data, layout, 0, threaded, floats)
    except DataError:
        return data, None


def _read_part(data: bytes, layout: Layout, first_row: int, threaded: bool = False, floats: Sequence[int] = ()) -> Any:
    if not data.isascii():
        decoded(data)
    if has_quotes := b'"' in data:
        data = _without_padded_quotes(data, layout)
    columns = _parse(data, layout, first_row, threaded, floats)
    if has_quotes:
        _refuse_stray_quotes(data, layout, columns, first_row)
    return columns


def _without_padded_quotes(data: bytes, layout: Layout) -> bytes:
    """Arrow takes a quote after a space for text. NumPy finds that there is none far sooner than a search would."""
    pairs = (np.frombuffer(data, "<u2", (len(data) - start) // 2, start) for start in (0, 1))
    if layout.delimiter == " " or not any((each == int.from_bytes(b' "', "little")).any() for each in pairs):
        return data
    return re.sub(rb'(?<![^%b]) *+("(?:[^"]++|"")*+")' % _cell_edges(layout), rb"\1", data)


def _parse(data: bytes, layout: Layout, first_row: int, threaded: bool, floats: Sequence[int]) -> Any:
    names = list(map(str, range(layout.width)))
    types = dict.fromkeys(names, pa.large_string()) | dict.fromkeys(map(str, floats), pa.float64())
    body = pa.py_buffer(data)
    if not body.size:
        return pa.table({name: pa.array([], pa.large_string()) for name in names})
    bad_rows = []

    def skip_if_blank(row: Any) -> str:
        if row.text.strip(" \t\x1a" + layout.delimiter):
            bad_rows.append(row)
            return "error"
        return "skip"

    try:
        return pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=threaded, block_size=HEAD_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=layout.width > 1,  # In a single column, a blank line is a missing value.
                invalid_row_handler=skip_if_blank,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        if not bad_rows:
            raise _overlong() from None
        row = first_row + (bad_rows[0].number or 0) - 1  # Only a serial read knows it.
        found = f"Row {row} has {bad_rows[0].actual_columns} cells where the table has {layout.width} columns"
        cure = f"Give every row a cell per column, and quote cells that hold {layout.delimiter!r}."
        raise DataError(f"{found}: {quote(bad_rows[0].text)}. {cure}", row=row) from None


def _cell_edges(layout: Layout) -> bytes:
    return re.escape(layout.delimiter).encode() + rb"\r\n"


def _refuse_stray_quotes(data: bytes, layout: Layout, table: Any, first_row: int) -> None:
    """Arrow lets a quote that is never properly closed swallow the rows below it."""
    n_lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")) + (data[-1:] != b"\n")
    if n_lines == len(table) > 1:  # Each line is a row.
        return
    texts = (column for column in table.columns if column.type == pa.large_string())
    if not any(pc.any(pc.match_substring_regex(column, r"[\r\n]")).as_py() for column in texts):
        return
    edge = _cell_edges(layout)
    for cell in re.finditer(rb'(?<![^%b])"(?:[^"]++|"")*+(" *(?![^%b]))?' % (edge, edge), data):
        if not cell[1] and len(cell[0].splitlines()) > 1:
            line = layout.first_line + first_row + len(data[: cell.start() + 1].splitlines())
            raise DataError(f"A quote on line {line} is never closed: {quote(cell[0].decode())}. Close or remove it.")


def _refuse_ruling(table: Any) -> None:
    """Dashes mean missing values, but right below the header they more likely underline it or stand for no units."""
    if re.fullmatch(r"\s*[-=][-=\s]*", "".join(str(column[0]) for column in table.columns if column[0].is_valid)):
        raise DataError("Row 0 holds only dashes. Delete it or, if its values are missing, write NA in a cell.", row=0)


def _empty_rows(table: Any) -> Array:
    empty = np.ones(len(table), bool)
    for column in sorted(table.columns, key=lambda column: (column.null_count, column.type == pa.large_string())):
        is_blank = (
            pc.equal(pc.utf8_trim_whitespace(column), "") if column.type == pa.large_string() else column.is_null()
        )
        empty &= is_blank.fill_null(True).to_numpy()
        if not empty.any():
            break
    return empty


def _overlong() -> DataError:
    return DataError("A row is over 1 MiB long, or a quote is never closed. Check the file's quoting.")

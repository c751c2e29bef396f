"""Find where a CSV file's table starts, what separates its cells, and whether it has a header."""

import csv
import io
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from treekiln.core.cells import MISSING_WORDS, exact_number
from treekiln.core.dialect import UNSTATED, Dialect
from treekiln.core.errors import DataError
from treekiln.core.schema import fold_name
from treekiln.core.tables.numerals import usual_mark
from treekiln.core.tables.table import UsualMark

DELIMITERS = ",;\t|"
HEAD_BYTES = 1 << 20  # The header is looked for in these, and no row may be longer.
HEAD_ROWS, HEAD_LINES = 100, 10_000
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
NARROW = 3  # With so few columns, a row with nothing in it may well be data.


class Wanted(NamedTuple):
    """What a reader is told."""

    names: Sequence[str]  # of columns, which help to find the header
    is_training: bool = False
    dialect: Dialect = UNSTATED
    floats: Sequence[int] = ()  # the positions of columns that are known to hold fractions, and so need no text


class Layout(NamedTuple):
    delimiter: str
    header: list[str] | None
    width: int
    first_line: int  # of the data
    data_start: int  # the same, in bytes
    usual_mark: UsualMark | None


class _Row(NamedTuple):
    cells: list[str]
    start: int  # its first line
    end: int  # the line after its last

    def n_among(self, names: set[str]) -> int:
        return len(names.intersection(map(fold_name, self.cells)))

    @property
    def is_full(self) -> bool:
        """False for a title, which a spreadsheet pads with empty cells."""
        return sum(map(bool, self.cells)) > max(1, len(self.cells) // 2)

    @property
    def share_of_numbers(self) -> float:
        return sum(exact_number(cell.replace(",", ".")) is not None for cell in self.cells) / len(self.cells)

    @property
    def is_data(self) -> bool:
        return self.share_of_numbers > 0 or all(cell.lower() in MISSING_WORDS for cell in self.cells)


def find_layout(data: bytes, wanted: Wanted) -> Layout:
    """The header is the row that has most of the wanted names or, with none, the first that is as wide as most."""
    head = data[:HEAD_BYTES]
    if b"\0" in head:
        raise DataError("The file holds NUL bytes, so it is not UTF-8 text, Parquet or Arrow. Save it as CSV in UTF-8.")
    lines = list(itertools.islice(io.StringIO(head.decode("utf-8", "surrogateescape"), newline=""), HEAD_LINES))
    names, has_header = set(map(fold_name, wanted.names)), wanted.dialect.header
    seen = "".join(lines[:HEAD_ROWS])
    delimiters = wanted.dialect.delimiter or [each for each in DELIMITERS if each == "," or each in seen]
    if wanted.dialect.decimal == "," and delimiters == [","] and "," not in "".join(lines[:1]):
        delimiters = ";"  # One column, whose commas are not separators.
    rows_by = {delimiter: _first_rows(lines, delimiter) for delimiter in delimiters}
    candidates = []
    for delimiter, rows in rows_by.items():
        widths = Counter(len(row.cells) for row in rows)
        for row in rows:
            n_alike = widths[len(row.cells)] if row.is_full else 0
            # Without a header, 1,5;2,5 splits evenly at either mark, but into numbers at only one.
            numbers = row.share_of_numbers if row is rows[0] else 0
            candidates.append(((row.n_among(names), n_alike, -row.start, numbers, len(row.cells)), delimiter, row))
            if candidates[-1][0][0] == len(names) > 1:  # No later row can have more.
                break
    if not candidates:
        raise DataError("The file has no rows. Give a table with a header and at least one row.")
    (n_names, *_), delimiter, best = max(candidates, key=lambda candidate: candidate[0])
    rows, width = rows_by[delimiter], len(best.cells)
    first = next(row for row in rows if len(row.cells) == width and (row.is_full or row.is_data or row is best))
    if has_header is not False and (n_names > 1 or (n_names and (best is first or _is_header(best, rows, names)))):
        first, has_header = best, True
    elif has_header is None and width >= NARROW and first.cells == list(map(str, range(width))):
        problem = "The file's first row, 0, 1, 2 and so on, could be a header or data."
        raise DataError(f"{problem} Say which with header=true or header=false.", "header")
    below = [row.cells for row in rows if row.start > first.start]
    mark = usual_mark(itertools.zip_longest(first.cells, *below, fillvalue=""))
    if has_header or (has_header is None and not first.is_data):
        return Layout(delimiter, first.cells, width, first.end, _size_of(lines[: first.end]), mark)
    titles = itertools.takewhile(lambda row: len(row.cells) == 1 < width and not row.is_data, rows)
    start = max((row.end for row in titles), default=0)
    return Layout(delimiter, None, width, start, _size_of(lines[:start]) or 3 * head.startswith(BYTE_ORDER_MARK), mark)


def _is_header(row: _Row, rows: list[_Row], names: set[str]) -> bool:
    """A cell of data can spell one wanted name, as `y` does. Numbers beside it give it away, and so do repeats."""
    return not (row.is_data or any(other.start > row.start and other.n_among(names) for other in rows))


def decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeError:
        raise DataError("The file is not UTF-8 text, Parquet or Arrow. Save it as CSV in UTF-8.") from None


def _size_of(lines: list[str]) -> int:
    data = "".join(lines).encode("utf-8", "surrogateescape")
    decoded(data)
    return len(data)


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
    # Some programs end each row but the header with a delimiter.
    width = len(rows[-1].cells) if rows else 0
    if all(not row.cells[-1] for row in rows if len(row.cells) == width):
        header = next((row for row in rows if len(row.cells) >= width - 1), None)
        if header and len(header.cells) == width - 1 > 1 and not header.is_data:
            header.cells.append("")
    return rows

"""Read a sheet of an `.xlsx` file. It is written out as CSV, so that its header and cells follow the same rules."""

import io
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import pyarrow as pa
import pyarrow.csv

from treekiln.core.dialect import DecimalMark
from treekiln.core.errors import DataError, LimitError, listing, quote
from treekiln.core.schema import fold_name
from treekiln.core.tables.binary_files import reporting_damage
from treekiln.core.tables.csv_file import read_csv
from treekiln.core.tables.csv_layout import HEAD_ROWS, Wanted
from treekiln.core.tables.table import Table

ZIP = b"PK\x03\x04"
MAX_TEXT = 1 << 31
TOP_ROWS, PART_ROWS = 10, 10_000


def read_spreadsheet(content: bytes, wanted: Wanted) -> Table:
    import python_calamine as calamine

    if b"xl/workbook.xml" not in content:
        raise DataError("The file is a zip archive, but no .xlsx workbook. Unpack it, or save it as .xlsx or CSV.")
    with reporting_damage():
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [each.name for each in book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        shown = {each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible}
        stated = wanted.dialect.sheet
        chosen = [name for name in names if (fold_name(name) == fold_name(stated) if stated else name in shown)]
        best, rows = _with_most_names(
            (book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen), wanted
        )
    if not chosen:
        raise DataError(f"The workbook has no sheet {quote(stated)}. Its sheets are {listing(names)}.", "sheet")
    if len(best) > 1:
        raise DataError(f"The sheets {listing(best)} could each be the table. Name one with `sheet`.", "sheet")
    # Semicolons make a text such as 1,234 a doubt, and not a thousand.
    as_csv, mark = wanted._replace(dialect=wanted.dialect.model_copy(update={"delimiter": ";"})), wanted.dialect.decimal
    return replace(read_csv(_as_csv(rows, mark or "."), as_csv), usual_mark=".")


def _with_most_names(sheets: Iterable[Any], wanted: Wanted) -> tuple[list[str], list[list[Any]]]:
    """The sheets that have most of the wanted names near their top, and the rows of one."""
    names, best, most, rows = set(map(fold_name, wanted.names)), list[str](), -1, []
    for sheet in sheets:
        top = sheet.to_python(nrows=HEAD_ROWS)
        count = len(names & {fold_name(cell) for row in top for cell in row if type(cell) is str}) if top else -2
        if count > most:
            best, most, rows = [], count, sheet.to_python(preserve_errors=True, empty_as_none=True)
        if count == most:
            best.append(sheet.name)
    return best, rows


def _as_csv(rows: list[list[Any]], mark: DecimalMark) -> bytes:
    """Below its title and header, a column is mostly of one type, which Arrow writes far sooner."""
    file = io.BytesIO()
    for start, stop in pairwise([0, *range(TOP_ROWS, len(rows), PART_ROWS), len(rows)]):
        columns = [_as_column(cells, mark) for cells in zip(*rows[start:stop], strict=True)]
        pyarrow.csv.write_csv(
            pa.table(columns, [""] * len(columns)), file, pyarrow.csv.WriteOptions(include_header=False, delimiter=";")
        )
        if file.tell() > MAX_TEXT:
            raise LimitError("The sheet holds over 2 GiB of text. Save it as CSV.")
    return file.getvalue()


def _as_column(cells: Sequence[Any], mark: DecimalMark) -> Any:
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {float} and mark == ".":
        numbers = pa.array(cells, pa.float64())
        with suppress(pa.ArrowInvalid):
            return numbers.cast(pa.int64())
        return numbers
    return pa.array(cells if kinds <= {str} else [_spelt(cell, mark) for cell in cells], pa.large_string())


def _spelt(cell: Any, mark: DecimalMark) -> str | None:
    """A workbook has no integers, and its errors, such as #DIV/0!, must not pass for missing values."""
    if type(cell) is float:
        return repr(cell).removesuffix(".0").replace(".", mark)
    return None if cell is None else str(getattr(cell, "value", cell))

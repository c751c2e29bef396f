"""Train on a file without holding all of it. Columns of plain numbers are read again, a part at a time, when needed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from treekiln.core.aliases import Array
from treekiln.core.dialect import DecimalMark, undescribed
from treekiln.core.errors import DataError, quote
from treekiln.core.memory import free_bytes
from treekiln.core.schema import Column, fold_name
from treekiln.core.tables.ahead import map_ahead
from treekiln.core.tables.csv_layout import Wanted
from treekiln.core.tables.inference import are_flags, has_fractions, plain_quantities
from treekiln.core.tables.numerals import decimal_mark
from treekiln.core.tables.parts import stream_file
from treekiln.core.tables.sources import Source, open_source
from treekiln.core.tables.table import FileColumn, Table

LONG_BYTES = 1 << 24  # A shorter file is read whole.
KEPT_BYTES = 1 << 30  # Up to here, numbers are kept from the first reading.
KEPT_TEXT_FACTOR = 2  # Text is slow to read again, so a file of up to so many times that is kept if there is room.
PART_ROWS = 1 << 15


def open_for_training(data: Any, expected: Sequence[str], named: Sequence[str]) -> Source:
    """`expected` are names that help to find a header, and `named` the columns whose cells will be asked for."""
    path, dialect = undescribed(data)
    if isinstance(path, str | os.PathLike) and _stamp_of(Path(path))[0] > LONG_BYTES:
        return _LongFile(Path(path), Wanted(expected, True, dialect)).table(named)
    return open_source(data, expected, training=True)


@dataclass
class _Survey:
    """What one reading of the file has found, by column position."""

    chunks: dict[int, list[Any]]  # of the columns that are held as they are
    numbers: list[dict[int, Array]] | None  # the others, for each part, unless they are too many
    flags: set[int]  # those of them that hold only 0 and 1
    missed: set[int]  # columns that turned out too late to need holding
    n_rows: int = 0


class _LongFile:
    def __init__(self, path: Path, wanted: Wanted) -> None:
        self._path, self._wanted, self._stamp = path, wanted, _stamp_of(path)
        self._numbers: list[dict[int, Array]] | None = None
        self._marks: dict[int, DecimalMark | None] = {}  # of the columns that are not held
        self._repetitive: set[int] = set()  # the held ones whose texts are worth storing once

    def table(self, named: Sequence[str]) -> Source:
        first, *others = islice(self._parts(), 2)
        if not others:
            return first
        if not isinstance(first, Table):  # A NumPy file.
            return open_source(self._path, (), training=True)
        self._plan(first, set(map(fold_name, named)))
        survey = self._survey(first)
        if survey.missed:
            self._marks = {at: mark for at, mark in self._marks.items() if at not in survey.missed}
            self._wanted = self._wanted._replace(floats=[at for at in self._wanted.floats if at in self._marks])
            survey = self._survey(first)
        self._numbers = survey.numbers

        def column(at: int) -> Any:
            if at in survey.chunks:
                return _joined(survey.chunks.pop(at))
            style = "1234,5" if self._marks[at] == "," else None
            return FileColumn(self, at, Column(name=first.name_of(at), boolean=at in survey.flags, number_style=style))

        return replace(first, columns=list(map_ahead(column, range(len(first.columns)))), n_rows=survey.n_rows)

    def column(self, position: int) -> Any:
        return pa.chunked_array(
            [chunk for part in self._parts(as_text=True) for chunk in _chunks_of(part.columns[position])]
        )

    def numbers(self, positions: Sequence[int]) -> Iterator[list[Array]]:
        if self._numbers is not None:
            return ([part[at] for at in positions] for part in self._numbers)
        return map_ahead(lambda part: [np.asarray(self._numbers_in(part, at)) for at in positions], self._parts())

    def _plan(self, first: Table, named: set[str]) -> None:
        floats = []
        for at in range(len(first.columns)):
            cells = first.cells(at)
            mark = decimal_mark(cells)
            numbers = None if fold_name(cells.name) in named or cells.is_blank else plain_quantities(cells, mark)
            if numbers is not None:
                self._marks[at] = mark
                has_no_words = np.isnan(numbers).sum() == cells.stored.null_count  # such as NA
                if mark == "." and has_no_words and has_fractions(numbers):
                    floats.append(at)
            elif first.delimiter and pc.count_distinct(cells.stored).as_py() < first.n_rows / 2:
                self._repetitive.add(at)
        self._wanted = self._wanted._replace(floats=floats)

    def _survey(self, first: Table) -> _Survey:
        held = [at for at in range(len(first.columns)) if at not in self._marks]
        survey, n_bytes = _Survey({at: [] for at in held}, [], set(self._marks), set()), 0
        is_kept_text = first.delimiter and self._stamp[0] <= KEPT_TEXT_FACTOR * KEPT_BYTES
        room = max(KEPT_BYTES, free_bytes() // 4 if is_kept_text else 0)
        for n_rows, chunks, numbers in map_ahead(partial(self._divide, held), self._parts()):
            for at in held:
                survey.chunks[at] += chunks[at]
            survey.missed |= self._marks.keys() - numbers.keys()
            survey.flags = {at for at in survey.flags & numbers.keys() if are_flags(numbers[at])}
            survey.n_rows += n_rows
            n_bytes += sum(values.nbytes for values in numbers.values())
            if survey.numbers is None or n_bytes > room:
                survey.numbers = None
            else:
                survey.numbers.append(numbers)
        pa.default_memory_pool().release_unused()
        return survey

    def _divide(self, held: list[int], part: Table) -> tuple[int, dict[int, list[Any]], dict[int, Array]]:
        columns = {
            at: pc.dictionary_encode(part.columns[at]) if at in self._repetitive else part.columns[at] for at in held
        }
        numbers = {at: values for at in self._marks if (values := self._numbers_in(part, at)) is not None}
        return part.n_rows, {at: _chunks_of(column) for at, column in columns.items()}, numbers

    def _numbers_in(self, part: Table, position: int) -> Array | None:
        cells = part.cells(position)
        if cells.stored.type == pa.float32():  # Half the memory.
            return np.asarray(cells.stored.to_numpy(zero_copy_only=False))
        return plain_quantities(cells, self._marks[position])

    def _parts(self, as_text: bool = False) -> Iterator[Any]:
        for part in stream_file(self._path, self._wanted._replace(floats=()) if as_text else self._wanted, PART_ROWS):
            if _stamp_of(self._path) != self._stamp:
                raise DataError(f"{quote(str(self._path))} changed while it was being read. Train on a copy.")
            yield part


def _chunks_of(column: Any) -> list[Any]:
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def _joined(chunks: list[Any]) -> Any:
    """Text is joined now, or else each use of the column would do so."""
    column = pa.chunked_array(chunks)
    is_own_text = pa.large_string() in (column.type, getattr(column.type, "value_type", None))
    return column.combine_chunks() if is_own_text and not any(map(_has_null_value, chunks)) else column


def _has_null_value(chunk: Any) -> bool:
    return bool(isinstance(chunk, pa.DictionaryArray) and chunk.dictionary.null_count)


def _stamp_of(path: Path) -> tuple[int, int]:
    """Its size and time of change. What is wrong with a path is reported when it is opened."""
    try:
        return path.stat().st_size, path.stat().st_mtime_ns
    except (OSError, ValueError):
        return 0, 0

"""Train on a file without holding all of it. Columns of plain numbers are read again, a part at a time, when needed."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from treekiln.core.aliases import Array
from treekiln.core.errors import DataError, quote
from treekiln.core.schema import fold_name
from treekiln.core.tables.inference import plain_quantities
from treekiln.core.tables.parts import stream_file
from treekiln.core.tables.sources import Source, open_source
from treekiln.core.tables.table import FileColumn, Table

LONG_BYTES = 1 << 24  # A shorter file is read whole.
KEPT_BYTES = 1 << 30  # Up to here, numbers are kept from the first reading.
PART_ROWS = 1 << 15


def open_for_training(data: Any, expected: Sequence[str], named: Sequence[str]) -> Source:
    """`expected` are names that help to find a header, and `named` the columns whose cells will be asked for."""
    if isinstance(data, str | os.PathLike) and _stamp_of(Path(data))[0] > LONG_BYTES:
        return _LongFile(Path(data), expected).table(named)
    return open_source(data, expected, training=True)


@dataclass
class _Survey:
    """What one reading of the file has found, by column position."""

    chunks: dict[int, list[Any]]  # of the columns that are held as they are
    numbers: list[dict[int, Array]] | None  # the others, for each part, unless they are too many
    missed: set[int]  # columns that turned out too late to need holding
    n_rows: int = 0


class _LongFile:
    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        self._path, self._expected, self._stamp = path, expected, _stamp_of(path)
        self._numbers: list[dict[int, Array]] | None = None

    def table(self, named: Sequence[str]) -> Source:
        first = next(self._parts())
        if not isinstance(first, Table):  # A NumPy file.
            return open_source(self._path, self._expected, training=True)
        wanted, positions = set(map(fold_name, named)), range(len(first.columns))
        held = {at for at in positions if fold_name(first.name_of(at)) in wanted or _numbers_in(first, at) is None}
        held |= {at for at in positions if first.cells(at).is_blank}  # It may be so throughout.
        survey = self._survey(held)
        if survey.missed:
            survey = self._survey(held | survey.missed)
        self._numbers = survey.numbers
        columns = [
            pa.chunked_array(survey.chunks[at]) if at in survey.chunks else FileColumn(self, at) for at in positions
        ]
        return replace(first, columns=columns, n_rows=survey.n_rows)

    def column(self, position: int) -> Any:
        return pa.chunked_array([chunk for part in self._parts() for chunk in _chunks_of(part.columns[position])])

    def numbers(self, positions: Sequence[int]) -> Iterator[list[Array]]:
        if self._numbers is not None:
            return ([part[at] for at in positions] for part in self._numbers)
        return ([np.asarray(_numbers_in(part, at)) for at in positions] for part in self._parts())

    def _survey(self, held: set[int]) -> _Survey:
        survey, n_bytes = _Survey({position: [] for position in held}, [], set()), 0
        for part in self._parts():
            numbers = {}
            for position in set(range(len(part.columns))) - survey.missed:
                if position in held:
                    survey.chunks[position] += _chunks_of(part.columns[position])
                elif (values := _numbers_in(part, position)) is None:
                    survey.missed.add(position)
                else:
                    numbers[position] = values
            survey.n_rows += part.n_rows
            n_bytes += sum(values.nbytes for values in numbers.values())
            if survey.numbers is None or n_bytes > KEPT_BYTES:
                survey.numbers = None
            else:
                survey.numbers.append(numbers)
        pa.default_memory_pool().release_unused()
        return survey

    def _parts(self) -> Iterator[Any]:
        for part in stream_file(self._path, self._expected, PART_ROWS, drop_empty_rows=True):
            if _stamp_of(self._path) != self._stamp:
                raise DataError(f"{quote(str(self._path))} changed while it was being read. Train on a copy.")
            yield part


def _numbers_in(part: Table, position: int) -> Array | None:
    cells = part.cells(position)
    if cells.stored.type == pa.float32():
        return np.asarray(cells.stored.to_numpy(zero_copy_only=False))
    return plain_quantities(cells)


def _chunks_of(column: Any) -> list[Any]:
    return list(column.chunks) if isinstance(column, pa.ChunkedArray) else [column]


def _stamp_of(path: Path) -> tuple[int, int]:
    """Its size and time of change. What is wrong with a path is reported when it is opened."""
    try:
        return path.stat().st_size, path.stat().st_mtime_ns
    except (OSError, ValueError):
        return 0, 0

"""Hand out a table or a file a part at a time, so that predicting needs the same memory for any number of rows."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from treekiln.core.dialect import Described, undescribed
from treekiln.core.tables.csv_layout import Wanted
from treekiln.core.tables.formats import stream_content
from treekiln.core.tables.sources import Source, n_rows_of, open_source
from treekiln.core.tables.table import Table


def parts_of(data: Any, expected: Sequence[str], max_rows: int) -> Iterator[tuple[int, Source]]:
    """Each part with the number of its first row. There is always one, though it may be empty."""
    first_row, (path, dialect) = 0, undescribed(data)
    settled: dict[str, Any] = {}
    is_file = isinstance(path, str | os.PathLike)
    for source in (
        stream_file(Path(path), Wanted(expected, False, dialect), max_rows)
        if is_file
        else [open_source(data, expected)]
    ):
        if isinstance(source, Table) and source.settled is None:
            source = replace(source, settled=settled)
        n_rows = n_rows_of(source)
        if n_rows <= max_rows:
            yield first_row, source
        else:
            for start in range(0, n_rows, max_rows):
                stop = min(start + max_rows, n_rows)
                yield (
                    first_row + start,
                    source.between(start, stop) if isinstance(source, Table) else source[start:stop],
                )
        first_row += n_rows


def stream_file(path: Path, wanted: Wanted, max_rows: int) -> Iterator[Source]:
    return (open_source(Described(part, wanted.dialect), ()) for part in stream_content(path, wanted, max_rows))

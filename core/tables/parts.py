"""Hand out a table or a file a part at a time, so that predicting needs the same memory for any number of rows."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from treekiln.core.files import opened
from treekiln.core.tables import binary_files
from treekiln.core.tables.csv_file import HEAD_BYTES, stream_csv
from treekiln.core.tables.sources import Source, n_rows_of, open_source, refuse_other_formats
from treekiln.core.tables.table import Table


def parts_of(data: Any, expected: Sequence[str], max_rows: int) -> Iterator[tuple[int, Source]]:
    """Each part with the number of its first row. There is always one, though it may be empty."""
    first_row = 0
    for source in (
        stream_file(Path(data), expected, max_rows)
        if isinstance(data, str | os.PathLike)
        else [open_source(data, expected)]
    ):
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


def stream_file(path: Path, expected: Sequence[str], max_rows: int, drop_empty_rows: bool = False) -> Iterator[Source]:
    with opened(path) as file:
        head = file.read(HEAD_BYTES)
        if not binary_files.is_binary(head):
            refuse_other_formats(head)
            yield from stream_csv(head, file, expected, drop_empty_rows)
        elif len(head) < HEAD_BYTES or not file.seekable():
            yield open_source(head + file.read(), expected)
        else:
            yield from (open_source(part, expected) for part in binary_files.stream(head, path, max_rows))

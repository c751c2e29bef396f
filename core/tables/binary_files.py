"""Parquet, Arrow and `.npy` files, as Arrow tables and NumPy arrays."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from treekiln.core.errors import DataError, quote

PARQUET, ARROW_FILE, ARROW_STREAM, _NPY = b"PAR1", b"ARROW1\0", b"\xff\xff\xff\xff", b"\x93NUMPY"
PARQUET_BUFFER_BYTES = 1 << 16  # per column; without one, a whole row group is read at once


def is_binary(head: bytes) -> bool:
    is_parquet = head.startswith(PARQUET) and b"\0" in head  # A CSV's first column could be called PAR1.
    return is_parquet or head.startswith((ARROW_FILE, ARROW_STREAM, _NPY))


def read(content: bytes, is_training: bool) -> Any:
    """Prediction leaves out a Parquet file's lists and structs: no model reads them, and their size is unknown."""
    with reporting_damage():
        if content.startswith(_NPY):
            return np.load(io.BytesIO(content), allow_pickle=False)
        reader = _open(content, pa.BufferReader(content))
        if not content.startswith(PARQUET):
            return _checked(reader.read_all())
        flat = flat_names(reader)
        return _checked(reader.read(None if is_training or len(flat) == len(reader.schema) else flat))


def flat_names(parquet_file: Any) -> list[str]:
    schema = parquet_file.schema
    columns = list(map(schema.column, range(len(schema))))
    nested = {each.path for each in columns if each.max_repetition_level or each.path != each.name}
    roots = nested | {path.partition(".")[0] for path in nested}
    return [each.path for each in columns if each.path not in roots]


def column_names(head: bytes, path: Path) -> list[str] | None:
    if head.startswith(_NPY):
        return None
    with reporting_damage():
        reader = _open(head, pa.OSFile(str(path)))
        return list((reader.schema_arrow if head.startswith(PARQUET) else reader.schema).names)


def stream(head: bytes, path: Path, max_rows: int) -> Iterator[Any]:
    """An Arrow file's parts are the batches that it was written in."""
    with reporting_damage():
        if head.startswith(_NPY):
            for start in range(0, len(np.load(path, "r")) or 1, max_rows):  # A new mapping lets go of the pages read.
                yield np.array(np.load(path, "r")[start : start + max_rows])
            return
        reader = _open(head, pa.OSFile(str(path)))
        if head.startswith(PARQUET):
            yield from map(_checked, reader.iter_batches(max_rows))
            yield reader.schema_arrow.empty_table()
        else:
            is_file = head.startswith(ARROW_FILE)
            yield from map(_checked, map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader)
            yield reader.schema.empty_table()


def _open(head: bytes, file: Any) -> Any:
    if head.startswith(PARQUET):
        import pyarrow.parquet as parquet  # Slow to import, and seldom needed.

        return parquet.ParquetFile(file, buffer_size=PARQUET_BUFFER_BYTES, pre_buffer=False)
    return (pa.ipc.open_file if head.startswith(ARROW_FILE) else pa.ipc.open_stream)(file)


def _checked(table: Any) -> Any:
    table.validate(full=True)
    return table


@contextmanager
def reporting_damage() -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # These readers report damage with errors of many kinds, and one with Rust's panics.
        raise DataError(f"The file is damaged or unsupported: {quote(str(error))}. Save it again.") from None

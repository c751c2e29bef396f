"""Turn whatever was given as a table into partitions that lie on the workers."""

import glob
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from treekiln.cluster import is_dask
from treekiln.cluster.connection import Watch
from treekiln.cluster.errors import ClusterError
from treekiln.core.dialect import described
from treekiln.core.errors import DataError, FileError, ParameterError, quote
from treekiln.core.tables.csv_layout import Wanted
from treekiln.core.tables.parts import stream_file
from treekiln.core.tables.sources import Source, n_rows_of, open_source
from treekiln.core.tables.table import Table
from treekiln.core.tables.targets import vector_cells

PART_ROWS = 1 << 18

Partitions = list[Any]  # Dask futures, in the order of their rows


def place(watch: Watch, table: Any, wanted: Wanted) -> Partitions:
    if isinstance(table, str | os.PathLike) and not Path(table).is_file():
        return _read_on_workers(watch.client, os.fspath(table), wanted)
    if is_dask(table):
        return _computed(watch.client, table)
    if isinstance(table, str | os.PathLike):
        sources: Iterable[Source] = stream_file(Path(table), wanted, PART_ROWS)
    else:
        sources = [_opened(table, wanted)]
    workers = watch.workers()
    parts = (part for source in sources for part in _divided(source, len(workers)))
    return [
        watch.call(watch.client.scatter, [part], workers=[worker], hash=False)[0]
        for part, worker in zip(parts, itertools.cycle(workers))
    ]


def place_beside(watch: Watch, name: str, values: Any, lengths: Sequence[int]) -> list[Any]:
    """A value for each row, divided as the table is."""
    if not is_dask(values):
        cells, spans = vector_cells(name, values, sum(lengths)), itertools.pairwise([0, *itertools.accumulate(lengths)])
        pieces = [cells._replace(stored=_compact(cells.stored[start:stop])) for start, stop in spans]
        return list(watch.call(watch.client.scatter, pieces, hash=False))
    if values.npartitions != len(lengths):
        problem = f"`{name}` has {values.npartitions} partitions, and the table has {len(lengths)}."
        raise DataError(f"{problem} Make it a column of the table, and give its name.", name)
    return _computed(watch.client, values)


def count_rows(watch: Watch, partitions: Partitions) -> list[int]:
    return list(gather(watch, watch.client.map(_n_rows, partitions, pure=False)))


def gather(watch: Watch, futures: list[Any]) -> Any:
    """The results of tasks that read partitions."""
    from distributed import KilledWorker

    try:
        return watch.call(watch.client.gather, futures)
    except CancelledError:
        cure = "Give data that Dask can read again, such as Parquet files."
        raise ClusterError(f"Part of the table is gone, most likely with a worker that died. {cure}") from None
    except KilledWorker:
        raise ClusterError("Workers die when they read the table. Give them memory, or smaller partitions.") from None
    except ModuleNotFoundError as error:
        raise ClusterError(f"A worker lacks {error.name}. Install 'treekiln[dask]' on every worker.") from None
    except (FileNotFoundError, PermissionError, pa.ArrowException) as error:
        cure = "Every worker must find the files, whole and under the same names."
        raise FileError(f"A worker cannot read its part of the table: {error}. {cure}") from None


def _n_rows(partition: Any) -> int:
    source = open_source(partition, ())
    if not isinstance(source, Table | np.ndarray):
        problem = "A cluster cannot take a sparse matrix or a LIBSVM file."
        raise ParameterError(f"{problem} Give a dense table, or use no cluster.", "cluster")
    return n_rows_of(source)


def _computed(client: Any, collection: Any) -> Partitions:
    if not hasattr(type(collection), "ndim"):
        raise DataError(f"A Dask {type(collection).__name__} cannot be read as a table. Give a frame or an array.")
    if hasattr(type(collection), "numblocks"):  # An array, whose rows must not be divided.
        pieces = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1)).to_delayed().ravel()
        return list(client.compute(list(pieces)))
    return list(client.compute(collection.to_delayed()))


def _read_on_workers(client: Any, pattern: str, wanted: Wanted) -> Partitions:
    """Workers must find the files under the same names."""
    import dask.dataframe
    from dask.utils import natural_sort_key

    is_remote = "://" in pattern
    whole = pattern if is_remote else str(Path(pattern).absolute())
    files = [] if is_remote else sorted(glob.glob(whole), key=natural_sort_key)  # noqa: PTH207 (It is absolute.)
    if not (files or is_remote):
        raise FileError(f"No file matches {quote(pattern)}. Give a file, a folder of Parquet files or a pattern.")
    if files and all(Path(file).is_file() and Path(file).suffix not in (".parquet", ".parq", ".pq") for file in files):
        return list(client.map(partial(_opened, wanted=wanted), files, pure=False))
    try:
        frame = dask.dataframe.read_parquet(whole, index=False)
    except (OSError, ValueError, ImportError) as error:
        raise FileError(f"Cannot read {quote(pattern)} as Parquet files: {error}") from None
    return _computed(client, frame)


def _opened(table: Any, wanted: Wanted) -> Source:
    return open_source(described(table, wanted.dialect), wanted.names, wanted.is_training)


def _divided(source: Source, n_workers: int) -> Iterator[Source]:
    n_rows = n_rows_of(source)
    size = max(1, min(PART_ROWS, -(-n_rows // n_workers)))
    for start in range(0, max(n_rows, 1), size):
        if isinstance(source, Table):
            part = source.between(start, min(start + size, n_rows))
            yield replace(part, columns=list(map(_compact, part.columns)))
        else:
            yield source[start : start + size]


def _compact(column: Any) -> Any:
    """A slice of an Arrow array would travel with all of that array's memory."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    return pa.concat_arrays([column]) if isinstance(column, pa.Array) else column

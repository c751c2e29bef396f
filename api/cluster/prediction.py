"""Score partitions where they lie."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from treekiln.cluster.connection import Watch, connected
from treekiln.cluster.partitions import count_rows, gather, place
from treekiln.core.cells import rows_counted_from
from treekiln.core.dialect import Dialect
from treekiln.core.errors import DataError, FileError, ParameterError, quote
from treekiln.core.tables.csv_layout import Wanted

Writer = Callable[[Any, Any, BinaryIO], None]


def predict_lazily(model: Any, X: Any, options: dict[str, Any], beside: dict[str, Any]) -> Any:
    """A Dask frame gives a series or a frame with its index, and a Dask array gives an array."""
    import dask

    for name in (name for name, value in beside.items() if value is not None):
        cure = "Leave it out." if name == "on_features" else "Make it a column of the table."
        raise ParameterError(f"`{name}` cannot be given with a Dask table. {cure}", name)
    options = options | {"threads": options["threads"] or 1}  # Dask runs a task on each of its threads.
    shared = dask.delayed(model, name=f"treekiln-model-{dask.base.tokenize(model.to_bytes())}", traverse=False)
    if getattr(X, "ndim", None) != 2:
        raise DataError(f"A Dask {type(X).__name__} cannot be read as a table. Give a frame or a 2-D array.")
    # Scoring no rows checks the columns and the options now, and shows the result's shape.
    if hasattr(type(X), "map_partitions"):
        score = partial(_score_frame, options=options)
        return X.map_partitions(score, shared, meta=score(X._meta, model), enforce_metadata=False)
    X, none = X.rechunk({1: -1}), model.predict(np.empty((0, X.shape[1]), X.dtype), **options)
    shape = {"drop_axis": 1} if none.ndim == 1 else {"chunks": (X.chunks[0], none.shape[1:])}
    return X.map_blocks(partial(_score_block, options=options), shared, meta=none, dtype=none.dtype, **shape)


def _score_block(block: Any, model: Any, options: dict[str, Any]) -> Any:
    return model.predict(block, **options)


def _score_frame(frame: Any, model: Any, options: dict[str, Any]) -> Any:
    import pandas as pd

    scores = model.predict(frame, **options)
    if scores.ndim == 1:
        return pd.Series(scores, frame.index, name="prediction")
    return pd.DataFrame(scores, frame.index, None if options["output"] == "leaf" else model.classes)


def write_parts(cluster: Any, model: Any, data: Any, dialect: Dialect, folder: str | None, write: Writer) -> None:
    """Have the workers write a file for each partition: `write(model, partition, file)` fills it."""
    if not folder:
        raise ParameterError("A cluster's workers write Parquet files. Give --out a folder for them.", "out")
    with connected(cluster) as client:
        import dask
        import fsspec

        whole = folder if "://" in folder else os.fspath(Path(folder).absolute())
        try:
            files, path = fsspec.url_to_fs(whole)
            if files.exists(path) and (not files.isdir(path) or files.ls(path)):
                raise FileError(
                    f"{quote(folder)} is in the way. Give --out a new or empty folder for the Parquet files."
                )
            files.makedirs(path, exist_ok=True)
        except (OSError, ValueError, ImportError) as error:
            raise FileError(f"Cannot write to {quote(folder)}: {error}") from None
        partitions = place(watch := Watch(client), data, Wanted(model.feature_names, False, dialect))
        first_rows = np.cumsum([0, *count_rows(watch, partitions)])[:-1].tolist()
        paths = [f"{path}/part-{number:06}.parquet" for number in range(len(partitions))]
        shared = client.compute(dask.delayed(model, traverse=False))
        task = partial(_write_part, files, write)
        written = [
            client.submit(task, shared, *each, pure=False) for each in zip(partitions, first_rows, paths, strict=True)
        ]
        try:
            gather(watch, written)
        except BaseException:
            client.cancel(written)
            for each in filter(files.exists, paths):  # Some of the rows must not pass for all.
                files.rm(each)
            raise


def _write_part(files: Any, write: Writer, model: Any, rows: Any, first_row: int, path: str) -> None:
    try:
        with rows_counted_from(first_row), files.open(path, "wb") as file:
            write(model, rows, file)
    except OSError as error:
        raise FileError(f"A worker cannot write {quote(path)}: {error}. Give a folder that all share.") from None

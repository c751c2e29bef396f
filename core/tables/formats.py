"""Tell a file's format from its first bytes, and hand it to that format's reader."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from treekiln.core.errors import DataError
from treekiln.core.files import opened
from treekiln.core.tables import binary_files, libsvm
from treekiln.core.tables.csv_file import read_csv, stream_csv
from treekiln.core.tables.csv_layout import HEAD_BYTES, Wanted, find_layout
from treekiln.core.tables.json_lines import read_json
from treekiln.core.tables.spreadsheet import ZIP, read_spreadsheet

GZIP = b"\x1f\x8b"
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*[\[{])')
_REFUSED = {
    GZIP: "compressed twice",
    b"BZh91AY&SY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard",
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
}

Reader = Callable[[bytes, Wanted], Any]


def read_content(content: bytes, wanted: Wanted) -> Any:
    """Return something that `open_source` takes."""
    if content.startswith(GZIP):
        with _unpacking(io.BytesIO(content)) as file:
            content = file.read()
    return _reader_of(content[:HEAD_BYTES])(content, wanted)


def stream_content(path: Path, wanted: Wanted, max_rows: int) -> Iterator[Any]:
    """As `read_content`, a part at a time for the formats that allow it."""
    with opened(path) as packed, _unpacking(packed) as file:
        read = _reader_of(head := file.read(HEAD_BYTES))
        if read is read_csv:
            yield from stream_csv(head, file, wanted)
        elif read is _read_binary and len(head) == HEAD_BYTES and file is packed and file.seekable():
            yield from binary_files.stream(head, path, max_rows)
        else:
            yield read(head + file.read(), wanted)


def header_of(path: Path, wanted: Wanted) -> list[str] | None:
    """A file's column names, without reading its rows. None where they cannot be told that way."""
    with path.open("rb") as file:
        read = _reader_of(head := file.read(HEAD_BYTES))
    if read is _read_binary:
        return binary_files.column_names(head, path)
    return find_layout(head, wanted).header if read is read_csv else None


def _reader_of(head: bytes) -> Reader:
    for start, what in _REFUSED.items():
        if head.startswith(start):
            raise DataError(f"The file is {what}. Give it as CSV, gzip, Parquet, Arrow, JSON Lines, .xlsx or LIBSVM.")
    if binary_files.is_binary(head):
        return _read_binary
    if head.startswith(ZIP):
        return read_spreadsheet
    if _JSON.match(head):
        return lambda content, _: read_json(content)
    if libsvm.START.match(head):
        return lambda content, wanted: libsvm.read_libsvm(content, wanted.dialect.first_index)
    return read_csv


def _read_binary(content: bytes, wanted: Wanted) -> Any:
    return binary_files.read(content, wanted.is_training)


@contextmanager
def _unpacking(file: BinaryIO) -> Iterator[BinaryIO]:
    start = file.getvalue() if isinstance(file, io.BytesIO) else cast(io.BufferedReader, file).peek(len(GZIP))
    try:
        yield cast(BinaryIO, gzip.GzipFile(fileobj=file)) if start.startswith(GZIP) else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"The gzip file is damaged: {error}. Compress it again.") from None

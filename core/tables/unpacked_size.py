"""Refuse a small Parquet, Arrow or .xlsx file that stands for a huge table, before that table is in memory."""

import io
import re
import struct
import zipfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from flatbuffers.table import Table

from treekiln.core.errors import LimitError
from treekiln.core.tables.binary_files import ARROW_FILE, ARROW_STREAM, PARQUET, flat_names, is_binary, reporting_damage
from treekiln.core.tables.spreadsheet import ZIP

# Offsets in the vtables of Arrow's Message, DictionaryBatch and RecordBatch.
_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_BUFFERS, _BATCH_COMPRESSION = 8, 6, 8, 10


def check_unpacked_size(content: bytes, max_bytes: int) -> None:
    with reporting_damage():
        if content.startswith(ZIP):
            size = _workbook_size(content, max_bytes)
        elif is_binary(content) and content.startswith((PARQUET, ARROW_FILE, ARROW_STREAM)):
            size = (_parquet_size if content.startswith(PARQUET) else _arrow_size)(pa.py_buffer(content), max_bytes)
        else:
            return
    if size > max_bytes:
        raise LimitError(
            f"Unpacked, the table is over {max_bytes >> 20} MiB. Send fewer rows, or raise --max-request-mb."
        )


def _workbook_size(content: bytes, max_bytes: int) -> int:
    """A sheet is unpacked to the rectangle around its cells, and each use of a shared text to a copy."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if (size := sum(each.file_size for each in archive.infolist())) > max_bytes:
            return size
        files = [archive.read(each) for each in archive.infolist()]
    texts = [text for file in files for text in re.split(rb"<(?:\w+:)?si\b", file)[1:]]
    unpacked = 0
    for file in files:
        letters, rows = zip((b"", b"0"), *re.findall(rb"""\br\s*=\s*["']([A-Za-z]*)([0-9]+)""", file), strict=True)
        last_column = max(set(letters), key=lambda each: (len(each), each.upper())).upper()
        n_columns = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(last_column[::-1][:9]))
        uses = map(int, re.findall(rb"""\bt\s*=\s*["']s["'][^>]*+>\s*+<(?:\w+:)?v>\s*+([0-9]+)""", file))
        unpacked += 8 * n_columns * max(map(int, rows)) + sum(len(texts[at]) for at in uses if at < len(texts))
    return max(size, unpacked)


def _parquet_size(content: Any, max_bytes: int) -> int:
    """`RowGroupMetaData.column` is never called: on a damaged footer it aborts the process."""
    import pyarrow.parquet as parquet

    file = parquet.ParquetFile(pa.BufferReader(content))
    flat = set(flat_names(file))
    columns = [each for each in map(file.schema.column, range(len(file.schema))) if each.path in flat]
    row_bytes = sum(max(4, column.length) for column in columns)
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    size = sum(max(group.total_byte_size, row_bytes * group.num_rows, 0) for group in groups)
    texts = [column.path for column in columns if column.physical_type == "BYTE_ARRAY"]
    if size > max_bytes or not texts:
        return size
    return max(size, _spelt_out(parquet.ParquetFile(pa.BufferReader(content), read_dictionary=texts).read(texts)))


def _arrow_size(content: Any, max_bytes: int) -> int:
    is_file = content[: len(ARROW_FILE)].to_pybytes() == ARROW_FILE
    size = sum(map(body_size, pa.ipc.MessageReader.open_stream(content[8:] if is_file else content)))
    if size > max_bytes:
        return size
    table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(content).read_all()
    table.validate(full=True)
    return max(size, _spelt_out(table))


def body_size(message: Any) -> int:
    """Each buffer of a compressed batch starts with its size when unpacked."""
    metadata = message.metadata.to_pybytes()
    batch = Table(metadata, struct.unpack_from("<I", metadata)[0])
    for field in {"record batch": [_MESSAGE_HEADER], "dictionary": [_MESSAGE_HEADER, _DICTIONARY_DATA]}.get(
        message.type, ()
    ):
        batch = Table(metadata, batch.Indirect(batch.Pos + batch.Offset(field)))
    if message.type == "schema" or not batch.Offset(_BATCH_COMPRESSION):
        return len(message.body or b"")
    buffers = batch.Offset(_BATCH_BUFFERS)
    places = struct.iter_unpack("<qq", metadata[batch.Vector(buffers) :][: 16 * batch.VectorLen(buffers)])
    return sum(max(length, struct.unpack_from("<q", message.body, start)[0]) for start, length in places if length)


def _leaves(array: Any) -> Iterator[Any]:
    """Lists and structs are of no use to a model, but they are read with the rest."""
    if isinstance(array, pa.StructArray):
        yield from (leaf for field in array.flatten() for leaf in _leaves(field))
    elif isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        yield from _leaves(array.values)
    else:
        yield array


def _spelt_out(table: Any) -> int:
    """The bytes of text in columns that store each distinct text once."""
    size = 0
    for chunk in (leaf for column in table.columns for part in column.chunks for leaf in _leaves(part)):
        is_dictionary = pa.types.is_dictionary(chunk.type)
        texts = chunk.dictionary if is_dictionary else chunk
        if texts.type in (pa.string_view(), pa.binary_view()):  # Each view starts with its length.
            lengths = pa.array(memoryview(texts.buffers()[1] or b"").cast("B").cast("i")[::4].tolist(), pa.int32())
        elif texts.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            lengths = pc.binary_length(texts)
        else:
            continue
        size += pc.sum(lengths.take(chunk.indices) if is_dictionary else lengths).as_py() or 0
    return size

"""Damaged prediction requests, as the bytes that a client would write to a connection."""

import gzip
import io
import json
import math
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from forests import random_forest

from treekiln.service.admission import SMALL_BODY_BYTES

from .mutations import FLOATS, INTEGERS, mutate_bytes, mutate_document, mutate_text
from .own_files import mixed_schema, model_file, numbers_schema

WORDS = [
    "value", "raw", "label", "leaf", "codes", "values", "numbers", "mixed", "mixed:1", "mixed@latest", "a", "e", "red",
    "pd", "FP16", "FP32", "FP64", "BYTES", "BOOL", "INT8", "INT64", "UINT64", "predict_proba", "treeshap_output",
    "output__0", "binary_data_size", "inputs", "columns",
]  # fmt: skip
TEXT_TYPES = [pa.string(), pa.string_view(), pa.binary()]
HEADERS = [
    *(b"Content-Type: " + each for each in (b"application/json", b"text/csv", b"multipart/form-data")),
    *(b"Connection: " + each for each in (b"close", b"keep-alive", b"Upgrade\r\nUpgrade: websocket")),
    b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk",
    b"Content-Length: 5",
    b"Inference-Header-Content-Length: 9",
    b"Expect: 100-continue",
    b"Content-Encoding: gzip",
    b"Transfer-Encoding: chunked",
    b"Accept: application/json",
    b"Origin: null",
    *(b"Padding: " + b"x" * size for size in (5000, 40_000)),
]


def served_models():
    mixed = mixed_schema(classes=("no", "yes"))
    return {
        "numbers": model_file(random_forest(0, n_outputs=3, link="softmax"), numbers_schema(classes=(1, 2, 5))),
        "mixed": model_file(random_forest(1, n_features=mixed.n_features, link="sigmoid"), mixed),
    }


def _columns(rng, model):
    n_rows = rng.choice([1, 1, 2, 3, 3, 3, 101, 300])
    numbers = [0.5, -20, 1e-7, 123456.789e10, None, 3]
    choices = [["red", "é", None], ["5", "3"], ["x", 4], ["2024-01-31", None], numbers]
    return {
        name: rng.choices(numbers if model == "numbers" else cells, k=n_rows)
        for name, cells in zip("abcde", choices, strict=True)
    }


def _json(rng, document):
    """Padding near the start makes a body large, and leaves its rows near the end of the buffer."""
    way = rng.random()
    document = mutate_document(rng, document, WORDS) if way < 0.6 else document
    text = json.dumps(document, separators=rng.choice([None, (",", ":")])).encode()
    text = rng.choice([mutate_text, mutate_text, mutate_bytes])(rng, text) if way > 0.65 else text
    return text[:1] + rng.choice([b"", b" " * SMALL_BODY_BYTES]) + text[1:]


def _rows_request(rng, model, columns):
    lists = list(map(list, zip(*columns.values(), strict=True)))
    rows = rng.choice([lists, [dict(zip(columns, row, strict=True)) for row in lists]])
    instances = rng.choice([rows, rows, columns, [columns], {name: dict(enumerate(columns[name])) for name in columns}])
    options = rng.choice([{}, {"output": rng.choice(["raw", "label", "leaf"])}, {"categories": "values"}])
    path, document = rng.choice(
        [
            ("/predict", {"model": model, **options, "rows": rows}),
            (f"/predict?model={model}&categories=codes", {"rows": rows}),
            ("/explain", {"model": model, "rows": rows}),
            (f"/v1/models/{model}:{rng.choice(['predict', 'explain'])}", {"instances": instances}),
            ("/invocations", {rng.choice(["inputs", "dataframe_records"]): instances}),
            ("/invocations", {"dataframe_split": {"columns": list(columns), "data": lists}}),
        ]
    )
    return path, _json(rng, document), []


def _v2_request(rng, model, columns):
    n_rows, tensors, binaries = len(columns["a"]), [], []
    whole = {"x": [cell for row in zip(*columns.values(), strict=True) for cell in row]}
    for name, cells in rng.choice([columns, whole]).items():
        is_text = any(isinstance(cell, str) for cell in cells)
        datatype = "BYTES" if is_text else rng.choice(["FP64", "FP32", "INT64"])
        tensors.append({"name": name, "shape": [n_rows, len(cells) // n_rows], "datatype": datatype, "data": cells})
        texts = (str(cell or "").encode() for cell in cells)
        numbers = b"" if is_text else np.array(cells, float).astype("<f4" if datatype == "FP32" else "<f8").tobytes()
        binaries.append(numbers or b"".join(struct.pack("<I", len(text)) + text for text in texts))
    outputs = [{"name": rng.choice(["predict", "label", "treeshap_output"]), "parameters": {"binary_data": True}}]
    document = rng.choice([{}, {"id": "7", "outputs": outputs, "parameters": {"categories": "values"}}])
    path = f"/v2/models/{model}{rng.choice(['', '/versions/1'])}/infer"
    if rng.random() < 0.5:
        return path, _json(rng, document | {"inputs": tensors}), []
    for tensor, binary in zip(tensors, binaries, strict=True):
        tensor["parameters"] = {"binary_data_size": len(binary)}
        del tensor["data"]
    text, binary = json.dumps(document | {"inputs": tensors}).encode(), b"".join(binaries)
    if rng.random() < 0.6:
        text = _json(rng, json.loads(text))
    else:
        binary = mutate_bytes(rng, binary)
    return path, text + binary, [b"Inference-Header-Content-Length: %d" % len(text)]


def _npy(rng, columns):
    dtype = rng.choice(
        ["<f8", "<f8", "<f4", ">f8", "<f2", "<i8", "<u8", "|b1", "<U3", "|S3", "<M8[s]", "<c8", "<m8[D]"]
    )
    shape = (len(columns["a"]), len(columns))
    header = {"descr": dtype, "fortran_order": rng.random() < 0.3, "shape": list(shape)}
    if rng.random() < 0.5:
        header = mutate_document(rng, header, ["|O", "|V8", "<U0", "<f16", "(2,)f4", "f4,f4", "<M8[Y]", "<M8", "T"])
    if isinstance(header, dict) and isinstance(header.get("shape"), list):
        header["shape"] = tuple(header["shape"])
    text, values = repr(header).encode(), rng.choices([*FLOATS, *INTEGERS], k=math.prod(shape))
    with np.errstate(all="ignore"):
        data = np.array(values, float).astype(dtype).tobytes()
    content = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text) % 2**16) + text + data
    return mutate_bytes(rng, content) if rng.random() < 0.3 else content


def _table(rng, columns):
    """Every column is of one type half of the time, since only such a stream is read in place."""
    kinds = [pa.float64(), pa.float32(), pa.int64()]
    others = [pa.uint64(), pa.bool_(), pa.float16(), *TEXT_TYPES, pa.timestamp("s")]
    others += [pa.date32(), pa.time64("us"), pa.duration("s"), pa.timestamp("ms", "UTC"), pa.decimal128(30, 2)]
    kinds, arrays = [rng.choice(kinds)] if rng.random() < 0.5 else kinds + others, {}
    for name, cells in columns.items():
        if any(isinstance(cell, str) for cell in cells):
            array = pa.array([cell and str(cell) for cell in cells])
            arrays[name] = array.dictionary_encode() if rng.random() < 0.5 else array
        else:
            kind, has_gaps = rng.choice(kinds), rng.random() < 0.1
            whole = [None if has_gaps and cell is None else rng.randrange(9) for cell in cells]
            array = pa.array(whole, pa.int32() if kind == pa.date32() else pa.int64())
            arrays[name] = (array.cast(pa.string()) if kind in TEXT_TYPES else array).cast(kind, safe=False)
    return pa.table(arrays)


def _parquet(rng, columns):
    options = {"compression": rng.choice(["none", "snappy"]), "store_schema": rng.random() < 0.3}
    pyarrow.parquet.write_table(_table(rng, columns), file := io.BytesIO(), **options)
    return mutate_bytes(rng, file.getvalue())


def _arrow(rng, columns):
    table, file = _table(rng, columns), io.BytesIO()
    options = pa.ipc.IpcWriteOptions(compression=rng.choice([None, None, None, None, "zstd", "lz4"]))
    with rng.choice([*[pa.ipc.new_stream] * 4, pa.ipc.new_file])(file, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=rng.choice([None, None, 1 + len(table) // 2]))
    content = file.getvalue()
    return mutate_bytes(rng, content, range(0, min(len(content), 1200), 4)) if rng.random() < 0.9 else content


def _csv(rng, columns):
    rows = zip(*([name, *cells] for name, cells in columns.items()), strict=True)
    return mutate_text(rng, "".join(",".join(str(cell or "") for cell in row) + "\n" for row in rows).encode())


def _table_request(rng, model, columns):
    write = rng.choice([_npy, _npy, _npy, _arrow, _arrow, _arrow, _arrow, _parquet, _csv])
    path = rng.choice([*[f"/predict?model={model}"] * 3, f"/explain?model={model}&categories=codes", "/invocations"])
    return path, write(rng, columns), []


def _request(rng):
    model = rng.choice(["numbers", "mixed"])
    make = rng.choice([_rows_request, _rows_request, _v2_request, _table_request])
    path, body, headers = make(rng, model, _columns(rng, model))
    way = rng.random()
    if way < 0.04:
        body = gzip.compress(body, mtime=0)
        body, headers = rng.choice([body, mutate_bytes(rng, body)]), [*headers, b"Content-Encoding: gzip"]
    if 0.03 < way < 0.1:
        body, headers = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body), [*headers, b"Transfer-Encoding: chunked"]
    else:
        headers.append(b"Content-Length: %s%d" % (b"0" * 5000 * (rng.random() < 0.01), len(body)))
    headers += rng.sample(HEADERS, rng.choice([*[0] * 16, 1, 2]))
    head = b"\r\n".join([b"POST %s HTTP/1.1" % path.encode(), b"Host: localhost", *headers, b"", b""])
    return (rng.choice([mutate_text, mutate_bytes])(rng, head) if way > 0.92 else head) + body


def damaged_requests(rng):
    return b"".join(_request(rng) for _ in range(rng.choice([*[1] * 8, 2, 3])))
